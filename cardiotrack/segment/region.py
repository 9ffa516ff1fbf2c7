"""The square, centred on the heart and turned upright, that a network is shown."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.arrays import Array, Floats

LABELS = {
    "background": 0,
    "cavity": CAVITY,
    "myocardium": MYOCARDIUM,
    "right_ventricle": RIGHT_VENTRICLE,
    "left_atrium": LEFT_ATRIUM,
}
SIZE = 128
"""Pixels along each side of a network's input."""
# An ellipse is four standard deviations long, so this leaves a sixth of its length at each end.
_SIDE_IN_DEVIATIONS = 5.3


@dataclass(frozen=True)
class Region:
    """A square in an image's pixels. ``angle`` is 0 where its rows run as the image's do."""

    row: float
    column: float
    side: float
    angle: float = 0.0

    @property
    def axes(self) -> Floats:
        """The square's downward and rightward edges, as (row, column) vectors."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return self.side * np.array([[cos, sin], [-sin, cos]])

    def to_image(self, points: Floats) -> Floats:
        """Map ``(..., 2)`` points from the square, which spans -0.5 to 0.5, to image pixels."""
        return points @ self.axes + (self.row, self.column)

    def from_image(self, pixels: Floats) -> Floats:
        return (pixels - (self.row, self.column)) @ self.axes.T / self.side**2


def unit_grid(size: int) -> Floats:
    """The ``(size, size, 2)`` pixel centres of a square that spans -0.5 to 0.5."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size - 0.5
    return np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1)


def heart_region(labels: Array) -> Region | None:
    """The region around the heart in ``(image, row, column)`` labels, or None with no cavity.

    It is turned so that the left atrium, or failing that the right ventricle, lies below the
    cavity. A network that meets the heart in one pose learns its borders in far fewer steps.
    """
    cavity = (labels == CAVITY).sum(axis=0)
    if not cavity.any():
        return None
    heart = largest_part((labels > 0).max(axis=0), cavity)
    pixels = np.argwhere(heart)
    variance = np.linalg.eigvalsh(np.cov(pixels.T, bias=True))[-1]
    angle = 0.0
    for label in (LEFT_ATRIUM, RIGHT_VENTRICLE):
        chamber = (labels == label).sum(axis=0)[heart]
        if chamber.sum() > 0.08 * cavity[heart].sum():
            down = np.average(pixels, 0, chamber) - np.average(pixels, 0, cavity[heart])
            angle = float(np.arctan2(down[1], down[0]))
            break
    row, column = pixels.mean(axis=0).tolist()
    return Region(row, column, _SIDE_IN_DEVIATIONS * float(np.sqrt(variance + 1)), angle)
