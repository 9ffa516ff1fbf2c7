"""Give a cavity to a mask that holds the wall alone, as is usual for a tagged slice."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Array
from cardiotrack.messages import InputError

_SMALLEST_CAVITY = 0.1  # Of the ring's area. Papillary muscles may be larger, but lie off centre.


def with_enclosed_cavity(
    values: Array, labels: Mapping[str, int]
) -> tuple[Array, Mapping[str, int], tuple[str, ...]]:
    """The mask, its labels and a note, with the inside of a lone ring labelled as the cavity.

    Taken for a cavity with a hole, the ring would give the epicardium's strain as endocardial.
    """
    present = np.unique(values[values != 0])
    if len(present) != 1 or "cavity" in labels:
        return values, labels, ()
    wall = int(present[0])
    if labels.get("myocardium", wall) != wall:
        return values, labels, ()
    inside = _inside_of_ring(values == wall)
    if inside is None:
        if "myocardium" in labels:
            raise InputError(
                "The mask holds the myocardium alone, and not as a closed ring in one slice. "
                "Label the cavity as well."
            )
        return values, labels, ()
    cavity = 2 if wall == 1 else 1
    note = (
        f"The mask is a ring, so label {wall} was taken as the myocardium, "
        f"and its inside became the cavity with label {cavity}."
    )
    filled = np.where(inside, cavity, values).astype(values.dtype)
    return filled, {"cavity": cavity, "myocardium": wall}, (note,)


def _inside_of_ring(wall: Array) -> Array | None:
    """The hole at the centre of a mask that lies in one slice."""
    slices = np.flatnonzero(wall.any(axis=(1, 2)))
    if len(slices) > 1:
        return None
    ring = wall[slices[0]]
    solid = ndimage.binary_fill_holes(ring)
    holes, _ = ndimage.label(solid & ~ring)
    central = holes[tuple(np.rint(ndimage.center_of_mass(solid)).astype(int))]
    inside = np.zeros_like(wall)
    inside[slices[0]] = holes == central
    return inside if central and inside.sum() > _SMALLEST_CAVITY * ring.sum() else None
