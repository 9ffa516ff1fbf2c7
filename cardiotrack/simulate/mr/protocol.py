"""Plan a study's slices on the heart, as a radiographer would: nearly, not exactly, on its axes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.aha import VIEW_DEGREES
from cardiotrack.anatomy.template import SURFACE
from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.simulate.tissue import Anatomy

SERIES = ("sa", "2ch", "3ch", "4ch", "tags3d", "tags2d")


@dataclass(frozen=True)
class Protocol:
    pixel_mm: float
    field_mm: float
    slice_mm: float
    slice_step_mm: float
    tag_pixel_mm: float
    tag_slice_mm: float
    tag_spacing_mm: float
    phases: int


PROTOCOLS = {
    "paper": Protocol(1.25, 280, 8, 8, 1.25, 3.5, 7, 25),
    "small": Protocol(2.0, 208, 8, 10, 2.0, 5.0, 9, 12),
}
SIZES = tuple(PROTOCOLS)


@dataclass(frozen=True, eq=False)
class Stack:
    """The parallel slices of one series."""

    name: str
    grid: Grid
    thickness_mm: float
    tag_waves: Floats
    """``(direction, 3)``: each tag direction's LPS normal in tags per mm. Cine has none."""

    def slice(self, index: int) -> Grid:
        """One slice's grid, which is as deep as the slice is thick."""
        steps = np.column_stack([self.grid.affine[:3, :2], self.thickness_mm * self.grid.normal])
        origin = self.grid.to_lps(np.array([0, 0, index]))
        return Grid.from_axes((1, *self.grid.shape[1:]), steps, origin)


def _centred(centre: Points, normal: Floats, row: Floats, counts: Floats, steps: Floats) -> Grid:
    along = unit(across(row, normal))
    axes = np.column_stack([along, np.cross(normal, along), normal]) * steps
    x, y, z = (round(count) for count in counts)
    return Grid.from_axes((z, y, x), axes, centre - axes @ (np.array([x, y, z]) - 1) / 2)


def plan(anatomy: Anatomy, protocol: Protocol, rng: np.random.Generator) -> Iterator[Stack]:
    """Every series in ``SERIES``, of which ``tags3d`` has three stacks."""
    heart, base = anatomy.heart, anatomy.mitral_ring().mean(axis=0)
    scale, apex = heart.scale, heart.endo[SURFACE.apex]
    length, middle = float(np.linalg.norm(apex - base)), (base + apex) / 2
    down = unit(unit(apex - base) + rng.normal(0, 0.03, 3))
    pixel, step, thick = scale * np.array(
        [protocol.pixel_mm, protocol.slice_step_mm, protocol.slice_mm]
    )
    pixels, untagged = protocol.field_mm / protocol.pixel_mm, np.empty((0, 3))
    left_back = np.array([0.65, 0.75, 0.0])

    centre = middle + scale * rng.normal(0, 8, 3)
    centre = middle + across(centre - middle, down) + down * step * rng.uniform(-0.5, 0.5)
    counts = np.array([pixels, pixels, length / step + 3])
    # Seen from the apex, and ordered from the base.
    short = _centred(centre, -down, left_back, counts, np.array([pixel, pixel, -step]))
    yield Stack("sa", short, thick, untagged)

    for name, (degrees, _) in VIEW_DEGREES.items():
        turn = np.radians(degrees + rng.normal(0, 4))
        planned = heart.axes @ [np.sin(turn), -np.cos(turn), 0]
        normal = unit(across(planned, unit(apex - base)) + rng.normal(0, 0.015, 3))
        centre = base + 0.25 * (apex - base) + across(scale * rng.normal(0, 6, 3), normal)
        counts, steps = np.array([pixels, pixels, 1]), np.array([pixel, pixel, 0.75 * thick])
        grid = _centred(centre, normal, np.array([1.0, 0.1, 0.1]), counts, steps)
        yield Stack(name, grid, steps[2], untagged)

    frequency = 1 / (scale * protocol.tag_spacing_mm)
    steps = scale * np.array([protocol.tag_pixel_mm, protocol.tag_pixel_mm, protocol.tag_slice_mm])
    box = np.ptp(heart.epi @ short.directions, axis=0) + 24 * scale
    for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1]):
        row, _, normal = short.directions.T[order]
        grid = _centred(heart.epi.mean(0) / 2 + middle / 2, normal, row, box[order] / steps, steps)
        yield Stack("tags3d", grid, steps[2], frequency * row[np.newaxis])

    counts = np.array([pixels, pixels, 5])
    grid = _centred(middle, -down, left_back, counts, np.array([pixel, pixel, length / 5.5]))
    diagonals = np.array([[1, 1, 0], [1, -1, 0]]) @ grid.directions.T / np.sqrt(2)
    yield Stack("tags2d", grid, thick, frequency * diagonals)
