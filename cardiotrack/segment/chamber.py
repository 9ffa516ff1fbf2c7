"""Refuse a user's contour that the images show to be another structure than the LV's cavity."""

import numpy as np

from cardiotrack.anatomy.contour import (
    CAVITY,
    LEFT_ATRIUM,
    MYOCARDIUM,
    RIGHT_VENTRICLE,
    Contour,
    LabelMap,
)
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.messages import InputError
from cardiotrack.segment.phases import Segmentation

_CHAMBERS = {RIGHT_VENTRICLE: "the right ventricle", LEFT_ATRIUM: "the left atrium"}
_SURE = 0.75  # The Dice that the network expects of its own cavity, and of its wall.
# In training patients, right masks lie in the network's cavity by over 0.75 and other chambers by
# under 0.2. Right masks cover under 0.45 of its wall, and filled epicardia over 0.65.
_LEAST_IN_CAVITY, _MOST_OF_WALL = 0.25, 0.6
_MOST_IN_OTHER = 0.1  # The share in another chamber. Right masks have up to 0.02.


def check_chamber(contour: Contour, segmentation: Segmentation | None) -> None:
    """Refuse a bare cavity that is the left ventricle's in no phase, if the network is sure."""
    if segmentation is None or segmentation.view == "other":
        return
    inside = voxelise(contour.endo, segmentation.grid)
    slices = inside.any(axis=(1, 2)) | (not inside.any())
    cavity, wall = (segmentation.probability(label)[:, slices] for label in (CAVITY, MYOCARDIUM))
    if any((p**2).sum() <= _SURE * p.sum() for p in (cavity, wall)):
        return
    covered = inside[slices]
    subject = "The contour" if contour.labels is None else f"Label {contour.labels.cavity}"
    otherwise = "If it is right after all, give the myocardium as well."
    if not covered.any() or cavity[:, covered].mean(axis=1).max() < _LEAST_IN_CAVITY:
        places = [
            f"in {name}"
            for label, name in _CHAMBERS.items()
            if 2 * segmentation.probability(label)[:, inside].sum(axis=1).max() > inside.sum()
        ]
        other = _label_on_cavity(contour.labels, segmentation) if contour.labels else None
        remedy = (
            f"Label {other} looks like the cavity." if other else "Leave it out to have that found."
        )
        raise InputError(
            f"{subject} is not the left ventricle's cavity: the images show it "
            f"{(places or ['outside that'])[0]}. {remedy} {otherwise}"
        )
    fullest = cavity[:, covered].sum(axis=1).argmax()
    for label, name in _CHAMBERS.items():
        if segmentation.probability(label)[fullest][inside].mean() > _MOST_IN_OTHER:
            raise InputError(
                f"{subject} covers {name} as well. Outline the left ventricle's "
                f"cavity alone, or leave the contour out. {otherwise}"
            )
    # In systole the wall moves into the outline of ED, so every phase must say the same.
    if np.all(wall[:, covered].sum(axis=1) > _MOST_OF_WALL * wall.sum(axis=(1, 2, 3))):
        raise InputError(
            f"{subject} covers the left ventricle's wall together with its cavity, so it is an "
            f"epicardium. Outline the cavity alone, or leave the contour out. {otherwise}"
        )


def _label_on_cavity(labels: LabelMap, segmentation: Segmentation) -> int | None:
    """Another label of the mask, if it covers most of what is cavity throughout the sequence."""
    always = segmentation.probability(CAVITY).min(axis=0) > 0.5
    index = np.rint(labels.grid.to_index(segmentation.grid.centres()[always])).astype(int)
    x, y, z = np.clip(index, 0, labels.grid.size.astype(int) - 1).T
    values, counts = np.unique(labels.values[z, y, x], return_counts=True)
    value = int(values[counts.argmax()]) if len(values) else 0
    return None if value in (0, labels.cavity) else value
