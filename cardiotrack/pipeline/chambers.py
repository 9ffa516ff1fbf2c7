"""Outline the right ventricle and the left atrium in a case's segmentations, for its result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr
from contourpy import contour_generator
from scipy import ndimage

from cardiotrack.anatomy.axes import VIEW_DEGREES, long_axis
from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, LEVELS, RIGHT_VENTRICLE, LabelMap
from cardiotrack.anatomy.geometry import dice, voxelise
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import area_vector, length, resample_line, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.timing import cine_positions, frames_at
from cardiotrack.pipeline.images import Images
from cardiotrack.result.chambers import ATRIAL_WALL, ATRIUM, RIGHT, Chamber, with_chamber
from cardiotrack.result.dataset import contour_of, shifts_of, withheld_of
from cardiotrack.segment.phases import REFERENCE, Segmentation

_POINTS = 64
_PIECES = 2  # Near the base, a slice cuts the right ventricle's inflow and outflow apart.
_ABOVE_VALVE = 0.2  # Of the long axis. Beyond it lie the right atrium and the pulmonary artery.
_MOST_UNCERTAIN = 0.15  # The expected share of a chamber's pixels that are misclassified.
_SAME_CHAMBER, _SAME_BORDER = 0.5, 0.85  # Dice of a mask's label and the prediction at ED.
_MOST_CUT_OFF = 0.1  # Of the atrium's wall.
_MOST_JUMP = 0.12  # Of the largest area: a phase's distance from the mean of its neighbours.
_FEWEST_TO_SMOOTH = 12
_SAVITZKY_GOLAY = np.array([-3, 12, 17, 12, -3]) / 35  # It keeps a peak's height.


def with_chambers(
    result: xr.Dataset,
    images: Images,
    segmentations: Mapping[str, Segmentation],
    *,
    own_labels: bool,
) -> xr.Dataset:
    """The result with each other chamber that its series show in every phase.

    With ``own_labels``, masks show a chamber only where the starting mask has it.
    """
    if REFERENCE not in segmentations or result.attrs["modality"] == "tagged":
        return result
    if "motion" in withheld_of(result):
        return result
    reference, sequence = segmentations[REFERENCE], images.sequence
    cines = images.views.long_axis if images.views else {}
    start, view = contour_of(result).labels, "sa"
    if grid_of(sequence).is_plane and result.attrs["geometry"] != "ring":
        named = [name for name, cine in cines.items() if grid_of(cine).matches(grid_of(sequence))]
        views = [*named, result.attrs["view"], reference.view]
        view = next((name for name in views if name in VIEW_DEGREES), "apical")
    found = {RIGHT_VENTRICLE: _right_ventricle(result, reference, view)}
    if view != "sa":
        found[LEFT_ATRIUM] = _left_atrium(reference, sequence, view, result)
    for value, chamber in found.items():
        if chamber is not None:
            chamber = replace(chamber, label=0 if own_labels else value)
            if start is not None:
                chamber = _as_labelled(chamber, start, reference, value, result.attrs["ed_phase"])
            result = with_chamber(result, chamber)
    for name, cine in cines.items():
        if name in segmentations and name != view:
            atrium = _left_atrium(segmentations[name], cine, name, result)
            frames = cine_positions(cine, sequence, full_cycle=bool(result.attrs["full_cycle"]))
            if atrium is not None and atrium.is_whole and np.isfinite(frames).all():
                outlines = frames_at(atrium.outlines, frames)
                result = with_chamber(result, replace(atrium, outlines=outlines))
    return result


def _largest_piece(probability: Floats) -> Floats:
    """``(z, y, x)`` probabilities, with those of all but the largest likely region set to 0."""
    is_likely = probability > 0.5
    return np.where(is_likely & ~largest_part(is_likely), 0, probability)


def _borders(values: Floats, grid: Grid, z: int) -> list[Points]:
    """The closed outer lines at the level 0.5 in one slice, the largest first."""
    if not values[z].max() > 0.5:
        return []
    lines = contour_generator(z=np.pad(values[z], 1), line_type="Separate").lines(0.5)
    index = [np.column_stack([np.asarray(line) - 1, np.full(len(line), z)]) for line in lines]
    index.sort(key=lambda line: -length(area_vector(line)))
    # A hole winds the other way.
    sense = area_vector(index[0])[2]
    return [grid.to_lps(line) for line in index if area_vector(line)[2] * sense > 0]


def _outlines(values: Floats, grid: Grid) -> Points:
    """``(outline, point, 3)``: ``_PIECES`` for each slice, of which the missing ones are NaN."""
    outlines = np.full((len(values), _PIECES, _POINTS, 3), np.nan)
    for z in range(len(values)):
        for piece, line in enumerate(_borders(values, grid, z)[:_PIECES]):
            outlines[z, piece] = resample_line(line, _POINTS + 1)[:-1]
    return outlines.reshape(-1, _POINTS, 3)


def _is_in_every_phase(probability: Floats) -> bool:
    return bool((probability.max(axis=(1, 2, 3)) > 0.5).all())


def _is_certain(probability: Floats) -> bool:
    return bool(
        np.minimum(probability, 1 - probability).sum() < _MOST_UNCERTAIN * probability.sum()
    )


def _beats_like_an_atrium(areas: Floats, cavity_areas: Floats) -> bool:
    """It fills as the ventricle empties, and does so smoothly."""
    jumps = np.abs(np.diff(areas, 2)) / 2 if len(areas) >= _FEWEST_TO_SMOOTH else np.zeros(1)
    (spread, together), (_, cavity_spread) = np.cov(areas, cavity_areas)
    is_opposed = together < -0.5 * np.sqrt(spread * cavity_spread)
    return bool(is_opposed and jumps.max() < _MOST_JUMP * areas.max())


def _right_ventricle(result: xr.Dataset, segmentation: Segmentation, view: str) -> Chamber | None:
    grid, probability = segmentation.grid, segmentation.probability(RIGHT_VENTRICLE)
    is_stack = result.attrs["geometry"] == "surface" and not grid.is_plane
    if is_stack:
        base, apex = (grid.to_index(end)[:, 2:] for end in long_axis(result["positions"].values))
        is_atrial = (base - np.arange(grid.shape[0])) / (base - apex) < -_ABOVE_VALVE
        probability = probability * ~is_atrial[..., np.newaxis, np.newaxis]
    if is_stack and "segmented_labels" not in result:
        # A tracked left ventricle has the first claim on a voxel, as it does in the masks.
        outer = result.get("epi_positions", result["positions"]).values
        probability *= ~np.array(
            [voxelise(one, grid) for one in shifts_of(result).aligned_to_acquired(outer)]
        )
    probability = np.stack([_largest_piece(phase) for phase in probability])
    if not _is_in_every_phase(probability):
        return None
    outlines = np.stack([_outlines(phase, grid) for phase in probability])
    is_whole = is_stack and segmentation.view == "sax" and _is_certain(probability)
    return Chamber(RIGHT, view, outlines, is_whole=is_whole)


def atrial_outline(atrium: Floats, cavity: Floats, grid: Grid) -> Points | None:
    """From one hinge over the roof to the other, and back along the valve."""
    line = resample_line(_borders(atrium, grid, 0)[0], 4 * _POINTS + 1)[:-1]
    on_valve = sample(ndimage.maximum_filter(cavity, (1, 5, 5)), grid, line) > 0.5
    if not 0.05 < on_valve.mean() < 0.5:
        return None
    # The wall is the longest stretch between two points of the valve.
    touching = np.flatnonzero(on_valve)
    gaps = np.diff(touching, append=touching[0] + len(line))
    # Looking two pixels around for the cavity has moved each hinge that far up the wall.
    back = min(int(2 * grid.spacing[0] / length(line[1] - line[0])), (len(line) - gaps.max()) // 4)
    line, end = np.roll(line, back - touching[gaps.argmax()], axis=0), gaps.max() + 2 * back
    wall, valve = line[: end + 1], np.vstack([line[end:], line[:1]])
    # The long axis runs from the mitral centre through the middle of the atrium to the roof.
    base = (wall[0] + wall[-1]) / 2
    roof = int((unit(wall - base) @ unit(line.mean(axis=0) - base)).argmax())
    first, second = (resample_line(side, LEVELS + 1) for side in (wall[: roof + 1], wall[roof:]))
    return np.vstack([first, second[1:], resample_line(valve, _POINTS - ATRIAL_WALL + 2)[1:-1]])


def _left_atrium(
    segmentation: Segmentation, cine: xr.DataArray, view: str, result: xr.Dataset
) -> Chamber | None:
    """In the cine's own phases."""
    probability = np.stack([_largest_piece(one) for one in segmentation.probability(LEFT_ATRIUM)])
    if not _is_in_every_phase(probability):
        return None
    phases = zip(probability, segmentation.probability(CAVITY), strict=True)
    found = [atrial_outline(atrium, cavity, segmentation.grid) for atrium, cavity in phases]
    if any(outline is None for outline in found):
        # Without its valve an atrium has no axis to measure along, but masks can still show it.
        return Chamber(
            ATRIUM, view, np.stack([_outlines(one, segmentation.grid) for one in probability])
        )
    outlines = np.array(found)
    areas = length(area_vector(outlines))
    is_clear = _is_certain(probability) and _beats_like_an_atrium(
        areas, segmentation.areas(CAVITY)[:, 0]
    )
    cut_off = _beyond_view(outlines[:, :ATRIAL_WALL], segmentation.grid, cine, result).mean(axis=1)
    if len(outlines) >= _FEWEST_TO_SMOOTH:
        ends = "wrap" if result.attrs["full_cycle"] else "nearest"
        outlines = ndimage.convolve1d(outlines, _SAVITZKY_GOLAY, axis=0, mode=ends)
    is_whole = view != "3ch" and is_clear and cut_off.max() <= _MOST_CUT_OFF
    return Chamber(ATRIUM, view, outlines[:, np.newaxis], is_whole=bool(is_whole))


def _beyond_view(walls: Points, square: Grid, cine: xr.DataArray, result: xr.Dataset) -> Array:
    """Whether each point lies at the edge of the image, its sector or the network's square."""
    outwards = walls + 2 * square.spacing[0] * unit(walls - walls.mean(axis=1, keepdims=True))
    grid = grid_of(cine)
    shown = grid.contains(outwards) & square.contains(outwards)
    if result.attrs["modality"] == "echo":
        some = cine[:: max(len(cine) // 6, 1)].values
        shown &= sample(sector_mask(some).astype(np.uint8), grid, outwards) > 0.5
    return ~shown


def _as_labelled(
    chamber: Chamber, start: LabelMap, segmentation: Segmentation, value: int, ed_phase: int
) -> Chamber:
    """Under the label that the starting mask gives it, if any."""
    predicted = segmentation.labels_on(start.grid, ed_phase) == value
    labels = set(np.unique(start.values[predicted]).tolist()) - {0, start.cavity, *start.wall}
    overlap, label = max(((dice(start.values == n, predicted), n) for n in labels), default=(0, 0))
    if overlap < _SAME_CHAMBER:
        return chamber
    outlines = chamber.outlines.copy()
    # The atrium's strain compares lengths with ED's, which must therefore be the network's too.
    if chamber.name == RIGHT:
        outlines[ed_phase] = _outlines((start.values == label).astype(float), start.grid)
    is_whole = chamber.is_whole and overlap >= _SAME_BORDER
    return replace(chamber, outlines=outlines, label=label, is_whole=is_whole)
