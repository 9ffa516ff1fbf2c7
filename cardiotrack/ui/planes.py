"""The image views of a study, in the form that the viewer plays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_NAMES, heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import covers_cycle
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import frame_positions
from cardiotrack.plots.cuts import Cut, cut_images, grey_window, heart_cuts, to_grey
from cardiotrack.plots.style import KnownWalls
from cardiotrack.segment.views import Views

SHORT_AXIS = "Short axis"
SHORT_AXIS_LEVELS = 9
PROBE_SLICES = 9
MOST_PIXELS = 640
"""Along an acquired slice's side. Every phase is sent to the browser."""

MARGINS = {"surface": 0.3, "apical": 0.4, "ring": 0.8}
"""What shows around a contour, as a share of its size."""


@dataclass(frozen=True, eq=False)
class CinePlane:
    grid: Grid
    """One slice, whose x runs to the right on the screen and whose y runs down."""
    frames: Array
    """8-bit ``(frame, row, column)``."""
    frame_of_phase: Array
    """-1 where the series does not reach a phase."""
    field: tuple[float, float] | None = None
    """The width and height in mm to fit on the screen at first, if not the whole."""

    def coarse_points(self, count: int) -> Points:
        """The pixel centres of a ``count`` by ``count`` image that covers the plane."""
        shares = (np.arange(count) + 0.5) / count
        x, y = np.meshgrid(*(shares * size - 0.5 for size in self.grid.size[:2]))
        return self.grid.to_lps(np.stack([x, y, 0 * x], axis=-1))

    def for_viewer(self) -> dict[str, Any]:
        grid = self.grid
        size = (grid.size * grid.spacing)[:2].tolist()
        return {
            "centre": grid.corners().mean(axis=0).tolist(),
            "right": grid.directions[:, 0].tolist(),
            "down": grid.directions[:, 1].tolist(),
            "normal": grid.normal.tolist(),
            "size": size,
            "field": list(self.field or size),
            "frames": np.ascontiguousarray(self.frames),
            "frame_of_phase": self.frame_of_phase.tolist(),
        }


@dataclass(frozen=True, eq=False)
class CineView:
    name: str
    planes: list[CinePlane]
    sides: tuple[str, ...] = ()
    """The walls on the left and on the right."""
    waves: Floats | None = None
    """The tags' directions and spacing, for tagged images."""

    def for_viewer(self, heart: Points | None) -> dict[str, Any]:
        """A stack opens on the plane through the middle of the ``heart``."""
        start = len(self.planes) // 2
        if heart is not None:
            depths = [plane.grid.to_index(heart.mean(axis=0))[2] for plane in self.planes]
            start = int(np.argmin(np.abs(depths)))
        planes = [plane.for_viewer() for plane in self.planes]
        return {
            "name": self.name,
            "planes": planes,
            "sides": list(self.sides),
            "start": start,
            "tagged": self.waves is not None,
        }


def echo_views(
    sequence: xr.DataArray, contour: Contour | None, walls: KnownWalls
) -> list[CineView]:
    """Cuts along the heart's axis, or the probe's own planes until a contour gives that axis."""
    grid = grid_of(sequence)
    if grid.is_plane:
        name = VIEW_NAMES.get(sequence.attrs.get("view", ""), "Echo")
        return [CineView(name, _acquired(list(_slices(sequence)), sequence, None))]
    stacks = _probe_cuts(grid) if contour is None else _heart_cuts(contour, grid, walls)
    greys = iter(_greys(sequence, [cut for cuts in stacks.values() for cut in cuts]))
    phases = np.arange(len(sequence))
    return [
        CineView(name, [_plane_of(cut, next(greys), phases) for cut in cuts], cuts[0].sides)
        for name, cuts in stacks.items()
    ]


def mr_views(
    views: Views,
    long_axis: Mapping[str, xr.DataArray],
    contour: Contour | None,
    slice_shifts: Floats | None,
) -> list[CineView]:
    """The acquired slices. Alignment comes in as moved ``long_axis`` views and ``slice_shifts``."""
    reference = views.reference
    stacks = {name: [long_axis[key]] for key, name in VIEW_NAMES.items() if key in long_axis}
    if views.short_axis:
        stacks[SHORT_AXIS] = list(_slices(reference))
    waves = {}
    for number, stack in enumerate(views.tagged, start=1):
        name = f"Tagged {number}" if len(views.tagged) > 1 else "Tagged"
        stacks[name] = list(stack.slices[:: -(-len(stack.slices) // 16)])
        waves[name] = stack.waves
    planes = {name: _acquired(pieces, reference, contour) for name, pieces in stacks.items()}
    if views.short_axis and slice_shifts is not None:
        planes[SHORT_AXIS] = list(map(_shifted, planes[SHORT_AXIS], slice_shifts))
    return [CineView(name, stack, waves=waves.get(name)) for name, stack in planes.items()]


def blank_views(contour: Contour, grid: Grid, walls: KnownWalls, phases: int) -> list[CineView]:
    """Planes with no image, for a saved result that is opened alone."""
    blank, absent = np.zeros((1, 2, 2), np.uint8), np.full(phases, -1)
    return [
        CineView(
            cut.name or "Contour", [_plane_of(replace(cut, pixels=2), blank, absent)], cut.sides
        )
        for cut in heart_cuts(contour.endo, grid, septum=contour.septum, walls=walls)
    ]


def _heart_cuts(contour: Contour, grid: Grid, walls: KnownWalls) -> dict[str, list[Cut]]:
    *long_axis, mid = heart_cuts(contour.endo, grid, septum=contour.septum, walls=walls)
    frame = heart_frame(contour.endo)
    depths = (np.arange(SHORT_AXIS_LEVELS) + 0.5) / SHORT_AXIS_LEVELS - 0.5
    mid = _fitted(replace(mid, side_mm=0.75 * mid.side_mm), grid)
    short_axis = [replace(mid, centre=mid.centre + d * (frame.apex - frame.base)) for d in depths]
    return {cut.name: [_fitted(cut, grid)] for cut in long_axis} | {SHORT_AXIS: short_axis}


def _probe_cuts(grid: Grid) -> dict[str, list[Cut]]:
    centre, extents = grid.corners().mean(axis=0), grid.size * grid.spacing
    offsets = np.linspace(-0.25, 0.25, PROBE_SLICES)
    stacks = {}
    for name, across, through in (("Probe plane 1", 0, 1), ("Probe plane 2", 1, 0)):
        right, step = grid.directions[:, across], grid.directions[:, through] * extents[through]
        cut = _fitted(Cut(name, centre, right, -grid.directions[:, 2], extents.max()), grid)
        stacks[name] = [replace(cut, centre=centre + offset * step) for offset in offsets]
    return stacks


def _fitted(cut: Cut, grid: Grid) -> Cut:
    """The cut with about a pixel for each voxel."""
    return replace(cut, pixels=int(np.clip(cut.side_mm / grid.spacing.min(), 96, 176)))


def _greys(sequence: xr.DataArray, cuts: list[Cut]) -> list[Array]:
    sizes = {cut.pixels for cut in cuts}
    images: dict[Cut, Floats] = {}
    for alike in ([cut for cut in cuts if cut.pixels == size] for size in sizes):
        images |= zip(alike, cut_images(sequence, alike), strict=True)
    window = grey_window(np.concatenate([each[0].ravel() for each in images.values()]))
    return [to_grey(images[cut], window) for cut in cuts]


def _plane_of(cut: Cut, frames: Array, frame_of_phase: Array) -> CinePlane:
    is_long_axis = not cut.name.startswith((SHORT_AXIS, "Probe"))
    field = (0.62 * cut.side_mm, 0.95 * cut.side_mm) if is_long_axis else None
    return CinePlane(cut.grid, frames, frame_of_phase, field)


def _slices(stack: xr.DataArray) -> Iterator[xr.DataArray]:
    loaded = stack.compute()
    return (loaded.isel(z=[z]) for z in range(stack.sizes["z"]))


def _acquired(
    pieces: list[xr.DataArray], reference: xr.DataArray, contour: Contour | None
) -> list[CinePlane]:
    """Slices under one grey window, cropped to the surroundings of any contour."""
    if contour is not None:
        margin_mm = MARGINS[contour.template.geometry] * np.ptp(contour.endo, axis=0).max()
        pieces = [
            piece.isel(grid_of(piece).box_around(contour.endo, margin_mm)) for piece in pieces
        ]
    step = -(-max(pieces[0].shape[2:]) // MOST_PIXELS)
    pieces = [piece[..., ::step, ::step] for piece in pieces]
    frames = [piece.values[:, 0].astype(np.float32) for piece in pieces]
    window = grey_window(np.concatenate([each[0].ravel() for each in frames]))
    return [
        CinePlane(grid_of(piece), to_grey(each, window), _frame_of_phase(piece, reference))
        for piece, each in zip(pieces, frames, strict=True)
    ]


def _frame_of_phase(piece: xr.DataArray, reference: xr.DataArray) -> Array:
    whole = bool(covers_cycle(piece)) and covers_cycle(reference) is not False
    positions = frame_positions(piece, reference, whole=whole)
    return np.nan_to_num(np.rint(positions) % len(piece), nan=-1).astype(int)


def _shifted(plane: CinePlane, shift: Floats) -> CinePlane:
    steps, origin = plane.grid.affine[:3, :3], plane.grid.affine[:3, 3]
    return replace(plane, grid=Grid.from_axes(plane.grid.shape, steps, origin + shift))
