"""Why an automatic segmentation may be wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import length
from cardiotrack.mr.segmentation.finding import SURE, Sighting
from cardiotrack.mr.segmentation.outline import Outline

_CLEAR = 0.8
_SHORTEST = 0.8  # A cavity's length over its epicardium's width. Even a globular one has more.


def doubts_about(
    contour: Contour, sighting: Sighting, outlines: Sequence[Outline]
) -> Iterator[str]:
    """``outlines`` are the network's own, of the slices that the contour rests on."""
    if sighting.stack.waves is not None:
        yield (
            "The wall was outlined from where tags persist, which is accurate to a few millimetres "
            "only. Check the contour, and do not rely on volumes or mass."
        )
    if sighting.score < SURE:
        yield "The left ventricle was not recognised with confidence. Check the ED contour."
    weights = [one.area for one in outlines]
    if np.average([one.certainty for one in outlines], weights=weights) < _CLEAR:
        yield "The border between blood and muscle is unclear. Check the ED contour."
    if contour.template.geometry == "apical":
        yield "In one long-axis view, another chamber can pass for the ventricle. Check it."
    if contour.template.geometry == "surface":
        base, apex = long_axis(contour.endo)
        widest = 2 * max(one.radius for one in outlines)
        if sighting.stack.short_axis and length(base - apex) < _SHORTEST * widest:
            yield "The ventricle was found in too few slices to span it, so volumes will be low."
