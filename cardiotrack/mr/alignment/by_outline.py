"""Shift the slices of a lone short-axis stack until the ventricle's centre line is smooth."""

import numpy as np

from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats

_LEAST_SLICES = 5
_ANATOMY_MM = 1.0  # How far a well-placed slice's centre strays from the line.
_REWEIGHTINGS = 8


def outline_shifts(labels: LabelMap, *, scale: float) -> Floats:
    """Each slice's true place less its stated one, from the ED mask. Most are zero.

    The ventricle's first and last slices cut it obliquely, so their centres say nothing.
    """
    ventricle = np.isin(labels.values, [labels.cavity, labels.myocardium or labels.cavity])
    slices = np.flatnonzero(ventricle.any(axis=(1, 2)))[1:-1]
    shifts = np.zeros((len(ventricle), 3))
    if len(slices) < _LEAST_SLICES:
        return shifts
    centres = np.array([np.argwhere(ventricle[z]).mean(axis=0)[::-1] for z in slices])
    centres = centres @ labels.grid.affine[:3, :2].T
    line, weights = np.vander(slices, 2), np.ones((len(slices), 1))
    for _ in range(_REWEIGHTINGS):
        to_line = line @ np.linalg.lstsq(weights * line, weights * centres)[0] - centres
        strays = length(to_line)[:, np.newaxis] / (_ANATOMY_MM * scale)
        weights = 1 / np.sqrt(np.maximum(strays, 1))
    shifts[slices] = to_line * (1 - 1 / np.maximum(strays, 1) ** 2)
    return shifts
