"""Why an automatic segmentation may be wrong."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.voxelise import dice
from cardiotrack.messages import CaseWarning
from cardiotrack.mr.segmentation.finding import SURE, Sighting
from cardiotrack.mr.segmentation.outline import Outline
from cardiotrack.mr.segmentation.reading import Reading
from cardiotrack.mr.segmentation.tissues import CAVITY

_CLEAR = 0.8
_AGREED = 0.85
_SHORTEST = 0.7  # A cavity's length over its epicardium's width. Even a globular one has more.
_WIDEST_APEX = 0.6  # Of the largest slice's cavity.


def warnings_about(
    contour: Contour, sighting: Sighting, rings: Mapping[int, Outline], long_axis: Sequence[Outline]
) -> Iterator[CaseWarning]:
    """``rings`` and ``long_axis`` are the network's own outlines, without the atlas."""
    if sighting.stack.waves is not None:
        yield CaseWarning(
            "contour-from-tags",
            "The wall was outlined from where tags persist, which is accurate to a few millimetres "
            "only.",
            "Check the contour, and do not rely on volumes or mass.",
            ("edv_ml", "esv_ml", "sv_ml", "ef_percent", "mass_g"),
        )
    if sighting.score < SURE:
        yield CaseWarning(
            "uncertain-contour",
            "The left ventricle was not recognised with confidence.",
            "Check the ED contour.",
        )
    outlines = [*rings.values(), *long_axis]
    if np.average([o.certainty for o in outlines], weights=[o.area for o in outlines]) < _CLEAR:
        yield CaseWarning(
            "uncertain-contour",
            "The border between blood and muscle is unclear.",
            "Check the ED contour.",
        )
    if rings and (unread := max(rings) - min(rings) + 1 - len(rings)):
        yield CaseWarning(
            "uncertain-contour",
            f"{unread} of the slices could not be read and were interpolated.",
            "Check them.",
        )
    if contour.template.geometry == "apical":
        yield CaseWarning(
            "uncertain-contour",
            "In one long-axis view, another chamber can pass for the ventricle.",
            "Check it.",
        )
    elif not (long_axis or sighting.stack.grid.is_plane or _spans(contour, list(rings.values()))):
        cause = "The ventricle was not followed from base to apex, so its volumes may be too low."
        yield CaseWarning("partial-coverage", cause)


def disagreement(
    readings: Sequence[Reading], posteriors: Sequence[Reading]
) -> Iterator[CaseWarning]:
    """The network alone is a second opinion on what was labelled under the atlas."""
    alone, final = (
        np.concatenate([reading.tissues[..., CAVITY].ravel() > 0.5 for reading in own])
        for own in (readings, posteriors)
    )
    if not final.any() or dice(alone, final) < _AGREED:
        yield CaseWarning(
            "uncertain-contour",
            "The atlas and the network disagree about the cavity.",
            "Check the ED contour.",
        )


def _spans(contour: Contour, rings: list[Outline]) -> bool:
    is_long = heart_frame(contour.endo).length > _SHORTEST * 2 * max(one.radius for one in rings)
    areas = [one.area for one in rings]
    return is_long and min(areas[0], areas[-1]) < _WIDEST_APEX * max(areas)
