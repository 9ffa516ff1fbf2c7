"""Lay the template's vertices on a border."""

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.axes import COLUMN_DEGREES, HeartFrame
from cardiotrack.anatomy.border import Border
from cardiotrack.anatomy.template import CAP_RINGS, LEVELS
from cardiotrack.anatomy.vectors import across, dot, length, resample_line, unit
from cardiotrack.arrays import Floats, Points

_RAYS = 97
# The rim is where the border's normal has turned this far from the valve's towards the wall's.
_CORNER = np.radians(40)


def _outlines(border: Border, frame: HeartFrame, sideways: Floats) -> Points:
    """The border from the apex to the valve's middle, ``(line, ray, 3)``, on each given side."""
    angle = np.linspace(0, np.pi, _RAYS)[:, np.newaxis]
    rays = np.cos(angle) * frame.towards_apex + 0.8 * np.sin(angle) * sideways[:, np.newaxis]
    return border.cast(frame.base + 0.4 * (frame.apex - frame.base), unit(rays))


def _corners(outlines: Points, sideways: Floats, valve_normal: Floats) -> Floats:
    """Where along each outline the wall meets the valve, as a fractional ray number."""
    outwards = unit(across(sideways, valve_normal))
    diagonal = np.cos(_CORNER) * valve_normal + np.sin(_CORNER) * outwards
    reach = dot(outlines, diagonal[:, np.newaxis])
    size = length(outlines[0, 0] - outlines[0, -1])
    weights = np.exp((reach - reach.max(axis=1, keepdims=True)) / (0.002 * size))
    return weights @ np.arange(_RAYS) / weights.sum(axis=1)


def _part(outline: Points, first: float, last: float, count: int) -> Points:
    rays = np.linspace(first, last, 2 * _RAYS)
    line = np.column_stack([np.interp(rays, np.arange(_RAYS), values) for values in outline.T])
    return resample_line(line, count)


def _smooth(values: Floats, sigma: float, axis: int, mode: str) -> Floats:
    """Blur, then restore what the blur took from large shapes, so that nothing shrinks."""
    blurred = ndimage.gaussian_filter1d(values, sigma, axis, mode=mode)
    return blurred + ndimage.gaussian_filter1d(values - blurred, sigma, axis, mode=mode)


def _smooth_line(line: Points, sigma: float) -> Points:
    """Smooth along the second last axis. Both ends stay where they are."""
    margin = int(8 * sigma)
    widths = [(0, 0)] * (line.ndim - 2) + [(margin, margin), (0, 0)]
    continued = np.pad(line, widths, mode="reflect", reflect_type="odd")
    return _smooth(continued, sigma, -2, "nearest")[..., margin:-margin, :]


def wrap_surface(border: Border, frame: HeartFrame, valve_normal: Floats) -> Points:
    sideways = frame.direction(COLUMN_DEGREES)
    outlines = _smooth(_outlines(border, frame, sideways), 1.2, 0, "wrap")
    corners = _smooth(_corners(outlines, sideways, valve_normal), 2.5, 0, "wrap")
    pairs = list(zip(outlines, corners, strict=True))
    walls = np.stack([_part(line, 0, corner, 2 * LEVELS + 1) for line, corner in pairs])
    caps = np.stack([_part(line, corner, _RAYS - 1, CAP_RINGS + 2) for line, corner in pairs])
    # Each meridian joins the opposite one, so that the apex is smoothed like any other point.
    opposite = np.roll(walls, len(walls) // 2, axis=0)[:, :0:-1]
    walls = _smooth_line(np.concatenate([opposite, walls], axis=1), 1.5)[:, 2 * LEVELS :: 2]
    rings = np.concatenate([walls[:, 1:], caps[:, 1:-1]], axis=1).swapaxes(0, 1)
    return np.vstack([walls[:, 0].mean(axis=0), rings.reshape(-1, 3), caps[0, -1]])


def wrap_apical(border: Border, frame: HeartFrame, valve_normal: Floats) -> Points:
    """The curve whose first hinge is on the side of ``frame.septum``, which lies in the plane."""
    sideways = np.stack([frame.septum, frame.lateral])
    outlines = _outlines(border, frame, sideways)
    corners = _corners(outlines, sideways, valve_normal)
    first, second = (
        _part(line, 0, corner, 2 * LEVELS + 1)
        for line, corner in zip(outlines, corners, strict=True)
    )
    return _smooth_line(np.vstack([first[:0:-1], second]), 1.0)[::2]


def wrap_ring(border: Border, frame: HeartFrame) -> Points:
    return _smooth(border.cast(frame.base, frame.direction(COLUMN_DEGREES)), 1.0, 0, "wrap")
