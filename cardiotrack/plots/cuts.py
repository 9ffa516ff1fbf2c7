"""Planes through the ventricle, turned as a cardiologist expects, and what lies in them.

Long-axis cuts have the apex at the top. Short-axis cuts are seen from the apex, like the
bull's-eye. Positions in a cut are millimetres from its centre, to the right and upwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import RING, template_of
from cardiotrack.anatomy.geometry import cavity_size, section
from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.image.sampling import sample
from cardiotrack.image.sector import sector_mask, without_text
from cardiotrack.image.sequence import grid_of, whole_phases
from cardiotrack.measures.ventricle import wall_segments_of
from cardiotrack.plots.style import (
    ON_IMAGE,
    Bounds,
    KnownWalls,
    PlotLabel,
    PlotLine,
    joined,
    known_walls,
    line_colour,
    named_lines,
    wall_name,
)
from cardiotrack.result.chambers import Chamber
from cardiotrack.result.dataset import contour_of, image_grid_of

PIXELS = 192
TEXT_SHARE = 0.045
"""The height of text, as a share of a cut's side."""
_IN_PLANE_SHARE = 0.025  # Of a cut's side: under half the distance between slices.
FIELD_OF_VIEW = 1.45
"""A cut's side, as a multiple of the ventricle's greatest extent."""

# The bull's-eye angle of the wall on the right, then the walls on the left and on the right.
LONG_AXIS_VIEWS = {
    "4-chamber": (30, "inferoseptal", "anterolateral"),
    "2-chamber": (90, "inferior", "anterior"),
    "3-chamber": (150, "inferolateral", "anteroseptal"),
}
SHORT_AXIS_DEPTHS = {"basal": 1 / 6, "mid": 1 / 2, "apical": 5 / 6}


@dataclass(frozen=True, eq=False)
class Cut:
    """A square of side ``side_mm`` around ``centre``, spanned by two unit vectors."""

    name: str
    centre: Points
    right: Floats
    up: Floats
    side_mm: float
    pixels: int = PIXELS
    sides: tuple[str, str] = ("", "")
    """The names of the walls on the left and on the right."""

    def __repr__(self) -> str:
        return f"<Cut {self.name!r}, {self.side_mm:.0f} mm in {self.pixels} pixels>"

    @property
    def normal(self) -> Floats:
        return np.cross(self.right, self.up)

    @property
    def bounds(self) -> Bounds:
        half = self.side_mm / 2
        return -half, -half, half, half

    @property
    def grid(self) -> Grid:
        """The pixels as one slice, top row first."""
        pixel_mm = self.side_mm / self.pixels
        steps = pixel_mm * np.column_stack([self.right, -self.up, -self.normal])
        first = self.to_lps(np.array([-1, 1]) * (self.side_mm - pixel_mm) / 2)
        return Grid.from_axes((1, self.pixels, self.pixels), steps, first)

    @cached_property
    def points(self) -> Points:
        """Each pixel's centre in the patient, shaped ``(row, column, 3)``."""
        return self.grid.centres()[0]

    def to_plane(self, points: Points) -> Floats:
        return (points - self.centre) @ np.stack([self.right, self.up], axis=1)

    def to_lps(self, xy: Floats) -> Points:
        return self.centre + np.asarray(xy) @ np.stack([self.right, self.up])

    def image(self, volume: Array, grid: Grid, *, outside: float = np.nan) -> Floats:
        """A ``(z, y, x)`` volume's values in the cut."""
        return sample(volume, grid, self.points, outside=outside)

    def on_slice_of(self, grid: Grid) -> "Cut":
        """This cut, moved and tilted onto the nearest slice of ``grid``."""
        likeness = self.normal @ grid.normal
        up = unit(across(self.up, grid.normal))
        right = np.cross(up, grid.normal) * np.sign(likeness)
        cut = replace(self, centre=_on_nearest_slice(self.centre, grid), right=right, up=up)
        # A wall spans 60 degrees, so a plane turned by over 30 cuts other walls.
        is_alike = abs(likeness) > np.cos(np.radians(30))
        return cut if is_alike else replace(cut, sides=("", ""))

    def outline(self, vertices: Points) -> Floats:
        """One phase's contour in the cut, as ``(point, 2)``. A row of NaN ends each piece."""
        template = template_of(vertices)
        if template.geometry == "surface":
            lines = section(vertices, self.centre, self.normal)
        else:
            lines = [np.vstack([vertices, vertices[:1]]) if template.rings.size else vertices]
        return joined([self.to_plane(line) for line in lines])

    def contour_lines(self, contours: Mapping[str, Points]) -> list[PlotLine]:
        """Named contours in their colours, in the order that leaves the first on top."""
        return named_lines({name: self.outline(each) for name, each in contours.items()}, 1.8)[::-1]

    def with_footer(self, grey: Array) -> tuple[Array, Bounds, list[PlotLabel]]:
        """An image of the cut above a black strip, the bounds of both, and the walls' names."""
        left, bottom, right, top = self.bounds
        text, rows = TEXT_SHARE * self.side_mm, round(1.6 * TEXT_SHARE * self.pixels)
        footer = rows * self.side_mm / self.pixels
        y = bottom - footer / 2
        labels = [
            PlotLabel(left + text / 2, y, self.sides[0], text, ON_IMAGE, "left"),
            PlotLabel(right - text / 2, y, self.sides[1], text, ON_IMAGE, "right"),
        ]
        return np.pad(grey, ((0, rows), (0, 0))), (left, bottom - footer, right, top), labels


def contours_of(result: xr.Dataset) -> dict[str, Points]:
    """A result's ``(phase, vertex, 3)`` tracks, by the name of their layer."""
    layers = {"endocardium": "positions", "epicardium": "epi_positions"}
    return {name: result[key].values for name, key in layers.items() if key in result}


def contours_at(result: xr.Dataset, phase: int) -> dict[str, Points]:
    return {name: track[phase] for name, track in contours_of(result).items()}


def chamber_lines(chambers: Sequence[Chamber], cut: Cut, phase: int) -> list[PlotLine]:
    """The other chambers' outlines that lie in a cut. They are those of ``aligned_chambers``."""
    lines = []
    for chamber in chambers:
        outlines = chamber.outlines_at(phase)
        heights = np.abs((outlines - cut.centre) @ cut.normal).max(axis=1)
        inside = outlines[heights < _IN_PLANE_SHARE * cut.side_mm]
        if len(inside):
            xy = joined(cut.to_plane(np.vstack([line, line[:1]])) for line in inside)
            lines.append(PlotLine(xy, line_colour(chamber.name), 1.5))
    return lines


def or_end_systole(phase: int | None, result: xr.Dataset) -> int:
    return int(cavity_size(result["positions"].values).argmin()) if phase is None else phase


def cuts_of(
    result: xr.Dataset, *, levels: Sequence[str] = ("mid",), pixels: int = PIXELS
) -> list[Cut]:
    """The standard cuts of a result, for ``CutViewer``. A 2-D view has only its own plane.

    The 4-, 2- and 3-chamber cuts come first, then a short-axis cut at each of ``levels`` ("basal",
    "mid" or "apical"). Each is a square, ``pixels`` wide.
    """
    contour = contour_of(result)
    return heart_cuts(
        contour.endo,
        image_grid_of(result),
        septum=contour.septum,
        walls=known_walls_of(result),
        mirrored=bool(result.attrs.get("mirrored")),
        levels=levels,
        pixels=pixels,
    )


def heart_cuts(
    ed_vertices: Points,
    grid: Grid,
    *,
    septum: Floats | None = None,
    walls: KnownWalls = "none",
    mirrored: bool = False,
    levels: Sequence[str] = ("mid",),
    pixels: int = PIXELS,
) -> list[Cut]:
    """The 4-, 2- and 3-chamber cuts, then a short-axis cut at each of ``levels``.

    The image on ``grid`` decides the rest: a 2-D view has only its own plane, and a stack of thick
    slices is shown on the nearest slice and not blurred between two. ``mirrored`` coordinates are
    shown as the patient is.
    """
    if grid.is_plane:
        return [acquired_cut(grid, ed_vertices, pixels=pixels)]
    frame = heart_frame(ed_vertices, septum)
    side, turn = _side_for(ed_vertices), -1 if mirrored else 1
    cuts = [
        Cut(
            view if walls == "all" else f"Long axis {number}",
            (frame.base + frame.apex) / 2 - 0.05 * frame.length * frame.towards_apex,
            frame.direction(turn * degrees),
            frame.towards_apex,
            side,
            pixels,
            (wall_name(left, walls), wall_name(right, walls)),
        )
        for number, (view, (degrees, left, right)) in enumerate(LONG_AXIS_VIEWS.items(), start=1)
    ]
    names = wall_name("septal", walls), wall_name("lateral", walls)
    for level in levels:
        centre = frame.base + SHORT_AXIS_DEPTHS[level] * (frame.apex - frame.base)
        up = turn * frame.anterior
        cut = Cut(f"Short axis, {level}", centre, frame.lateral, up, side, pixels, names)
        is_stack = thick_axis(grid) == 2 and abs(grid.normal @ cut.normal) > 0.8
        cuts.append(cut.on_slice_of(grid) if is_stack else cut)
    return cuts


def acquired_cut(grid: Grid, around: Points, *, pixels: int = PIXELS) -> Cut:
    """The plane of a one-slice image, the way up that it was stored, around some points."""
    right = grid.directions[:, 0]
    up = -unit(across(grid.directions[:, 1], right))
    whole = Cut("", grid.to_lps(np.zeros(3)), right, up, _side_for(around), pixels)
    xy = whole.to_plane(around.reshape(-1, 3))
    return replace(whole, centre=whole.to_lps((xy.min(axis=0) + xy.max(axis=0)) / 2))


def cut_on_slice(result: xr.Dataset, grid: Grid, name: str) -> Cut:
    """The slice of ``grid`` nearest to the ventricle, turned like the most similar standard cut."""
    like = max(cuts_of(result), key=lambda cut: abs(cut.normal @ grid.normal))
    return replace(like.on_slice_of(grid), name=name)


def images_of(result: xr.Dataset, sequence: xr.DataArray, cuts: Sequence[Cut]) -> Floats:
    """``cut_images`` of the tracked sequence, with its slices aligned as the tracker had them."""
    if "slice_shifts" in result:
        from cardiotrack.mr.alignment import shifted_stack

        sequence = shifted_stack(sequence, result["slice_shifts"].values)
    return cut_images(sequence, cuts, sector_only=result.attrs["modality"] == "echo")


def cut_images(sequence: xr.DataArray, cuts: Sequence[Cut], *, sector_only: bool = False) -> Floats:
    """Every phase in every cut, as ``(cut, phase, row, column)``, and NaN off the image.

    ``sector_only`` also leaves out whatever a scanner wrote around or over a 2-D echo's sector.
    """
    grid = grid_of(sequence)
    points = np.stack([cut.points for cut in cuts])
    if not grid.is_plane:
        by_phase = whole_phases(sequence).map_blocks(
            partial(sample, grid=grid, points=points, outside=np.nan),
            chunks=(1, *points.shape[:3]),
            meta=np.empty((0,) * 4, np.float32),
        )
        return by_phase.compute().swapaxes(0, 1)
    frames, shown = sequence.values, np.array(True)
    if sector_only:
        sector = sector_mask(frames)
        shown = sample(sector.astype(np.uint8), grid, points) > 0.99
        frames = without_text(frames, sector)
    return np.where(shown, sample(frames, grid, points, outside=np.nan), np.nan).swapaxes(0, 1)


def grey_window(images: Floats) -> tuple[float, float]:
    """The values to show as black and white, which a few bright pixels do not decide."""
    seen = images[np.isfinite(images)][::7]
    low, high = np.percentile(seen, [0.5, 99.7]) if seen.size else (0.0, 1.0)
    return float(low), float(high if high > low else low + 1)


def to_grey(images: Floats, window: tuple[float, float] | None = None) -> Array:
    """``(..., row, column)`` cuts as 8-bit grey levels, black where there is no image.

    By default their middle sets the window, since fat and the chest wall outshine the heart.
    """
    rows, columns = (slice(count // 5, count - count // 5) for count in images.shape[-2:])
    low, high = window or grey_window(images[..., rows, columns])
    return np.fmin(np.fmax((images - low) * (255 / (high - low)), 0), 255).astype(np.uint8)


def _side_for(points: Points) -> float:
    flat = points.reshape(-1, 3)
    farthest = flat[np.linalg.norm(flat - flat.mean(axis=0), axis=1).argmax()]
    extent = float(np.linalg.norm(flat - farthest, axis=1).max())
    # A ring's extent is the cavity's width, which leaves the wall and its neighbours outside.
    is_ring = points.shape[-2] == RING.vertex_count
    return extent * FIELD_OF_VIEW * (1.5 if is_ring else 1.0)


def _on_nearest_slice(point: Points, grid: Grid) -> Points:
    index = grid.to_index(point)
    index[2] = np.clip(np.round(index[2]), 0, grid.shape[0] - 1)
    return grid.to_lps(index)


def known_walls_of(result: xr.Dataset) -> KnownWalls:
    regions = wall_segments_of(result)
    return known_walls(regions.walls_named, regions.handed)
