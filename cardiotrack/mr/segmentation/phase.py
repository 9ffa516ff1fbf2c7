"""Find end-diastole: the phase in which the cavity is largest."""

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Floats
from cardiotrack.mr.segmentation.finding import Sighting, glance
from cardiotrack.mr.segmentation.network import Weights

_AS_LARGE = {True: 0.975, False: 0.9}
"""A cine starts at the R wave, so its first phase is ED unless another is clearly larger.

In a long-axis view the open valve lets part of the atrium pass for cavity, so it takes more."""


def cavity_areas(sighting: Sighting, network: Weights) -> Floats:
    """The cavity's area in mm² in each phase, summed over three slices in the stack's middle."""
    stack = sighting.stack
    phases = range(stack.sequence.sizes["phase"])
    readings = [glance(sighting, stack.image(phase), network, count=3) for phase in phases]
    areas = np.array([[one.area if one else 0 for one in r.outlines] for r in readings])
    quality = np.array([[one.quality if one else 0 for one in r.outlines] for r in readings])
    # A slice that the ventricle leaves during the beat would make the sum jump.
    steady = np.quantile(quality, 0.2, axis=0)
    return areas[:, steady >= 0.8 * steady.max()].sum(axis=1)


def find_ed_phase(sighting: Sighting, network: Weights) -> int:
    if sighting.stack.waves is not None:
        return 0  # Tags are laid down at the R wave.
    areas = cavity_areas(sighting, network)
    if len(areas) > 10:
        areas = ndimage.median_filter(areas, 3, mode="mirror") + areas
    as_large = _AS_LARGE[bool(sighting.stack.short_axis)] * areas.max()
    return 0 if areas[0] >= as_large else int(areas.argmax())
