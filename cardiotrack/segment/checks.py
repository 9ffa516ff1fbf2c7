"""The checks that warn about a starting contour: a user's, or one found in echo or in MR."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, template_of
from cardiotrack.anatomy.geometry import dice, outward_normals, vertex_weights
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid, slice_normal
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import CaseWarning
from cardiotrack.segment.outline import CONFIDENT, SlicePrediction

_BORDER_OFFSETS = np.linspace(-0.45, 0.45, 37)
"""Along the wall's normal, as shares of the ventricle's radius."""

# Speckle and drop-out blur echo's border, most of all in a single plane.
_LEAST_FIT = {"mr": 0.6, "echo": 0.5, "echo plane": 0.4}

_LEAST_DICE = 0.85  # Between the cavities of the MR network and of the atlas.


def border_fit(frame: Array, grid: Grid, endo: Points) -> float:
    """The edge on the contour, as a share of the strongest edge near it, over the whole wall.

    It is 1 for a contour on a clear border, bright or dark, and near 0 for one that is elsewhere.
    """
    template, normals, weights = template_of(endo), outward_normals(endo), vertex_weights(endo)
    radius = weights @ length(endo - weights @ endo)
    if (through := slice_normal(grid)) is not None:  # Thick slices show edges only within them.
        normals = across(normals, through)
        weights, normals = weights * (length(normals) > 0.7), unit(normals)
    lines = template.rings if len(template.rings) else np.arange(len(endo))[np.newaxis]
    weights = (weights * grid.contains(endo))[lines].ravel()
    steps = radius * _BORDER_OFFSETS[:, np.newaxis] * normals[lines][..., np.newaxis, :]
    profiles = sample(frame, grid, endo[lines][..., np.newaxis, :] + steps)
    around = "wrap" if len(template.rings) else "nearest"
    edges = ndimage.gaussian_filter(
        profiles, 2, order=(0, 0, 1), mode=("nearest", around, "nearest")
    ).reshape(len(weights), -1)
    middle = len(_BORDER_OFFSETS) // 2
    on_contour = np.abs(weights @ edges[:, middle - 1 : middle + 2]).max()
    return float(on_contour / max(weights @ np.abs(edges).max(axis=1), 1e-30))


def border_warnings(
    sequence: xr.DataArray, endo: Points, phase: int, modality: str
) -> list[CaseWarning]:
    """A warning if the contour does not fit that phase's image. Fresh tags hide the border."""
    if modality == "tagged":
        return []
    grid = grid_of(sequence)
    least = _LEAST_FIT["echo plane" if modality == "echo" and grid.is_plane else modality]
    if (fit := border_fit(sequence[phase].values, grid, endo)) >= least:
        return []
    cause = (
        f"The contour hardly follows a border in phase {phase} (fit {fit:.2f}, expected {least} or "
        "more). It may belong to another phase or patient, or the image may be too poor."
    )
    return [CaseWarning("contour-misfit", cause)]


def as_warning(subject: str, reasons: list[str], remedy: str) -> tuple[CaseWarning, ...]:
    """One warning that lists all ``reasons``, or none if there are none."""
    cause = f"{subject} may be wrong: {'; '.join(reasons)}."
    return (CaseWarning("uncertain-contour", cause, remedy),) if reasons else ()


def mr_warnings(
    predictions: Sequence[SlicePrediction], *, unread: int, tagged: bool
) -> Iterator[CaseWarning]:
    """``predictions`` start with the reference's, of which ``unread`` slices were interpolated."""
    if tagged:
        yield CaseWarning(
            "contour-from-tags",
            "The wall was outlined from where tags persist, which is accurate to a few millimetres "
            "only.",
            "Check the contour.",
        )
    if predictions[0].score < CONFIDENT:
        yield CaseWarning(
            "uncertain-contour",
            "The left ventricle was not recognised with confidence.",
            "Check the ED contour.",
        )
    if unread:
        yield CaseWarning(
            "uncertain-contour",
            f"{unread} of the slices could not be read and were interpolated.",
            "Check them.",
        )


def disagreement_warnings(
    predictions: Sequence[SlicePrediction], posteriors: Sequence[SlicePrediction]
) -> Iterator[CaseWarning]:
    """A warning if the network alone and the atlas's posterior give different cavities."""
    alone, final = (
        np.concatenate([prediction.tissues[..., CAVITY].ravel() > 0.5 for prediction in own])
        for own in (predictions, posteriors)
    )
    if not final.any() or dice(alone, final) < _LEAST_DICE:
        yield CaseWarning(
            "uncertain-contour",
            "The atlas and the network disagree about the cavity.",
            "Check the ED contour.",
        )
