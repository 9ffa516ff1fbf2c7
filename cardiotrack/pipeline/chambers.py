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
from cardiotrack.image.timing import cine_positions, frames_at
from cardiotrack.pipeline.images import Images
from cardiotrack.result.chambers import ATRIAL_WALL, ATRIUM, RIGHT, Chamber, with_chamber
from cardiotrack.result.dataset import contour_of, image_grid_of, shifts_of, withheld_of
from cardiotrack.segment.phases import REFERENCE, Segmentation

_POINTS = 64
_PIECES = 2  # Near the base, a slice cuts the right ventricle's inflow and outflow apart.
_ABOVE_VALVE = 0.2  # Of the long axis. Beyond it lie the right atrium and the pulmonary artery.
_MOST_UNCERTAIN = 0.15  # The expected share of a chamber's pixels that are misclassified.
_SAME_CHAMBER, _SAME_BORDER = 0.5, 0.85  # Dice of a mask's label and the prediction at ED.
_SAME_VOLUME = 0.1
"""A mask further from the prediction at ED does not compare with its other phases."""
_ODDS = np.exp(np.linspace(-6, 6, 49)).tolist()  # They move a border by up to about 3 mm.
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
    label, _ = _label_in(start, reference, RIGHT_VENTRICLE, result.attrs["ed_phase"])
    drawn = start.values == label if start and label else None
    if right := _right_ventricle(result, reference, view, drawn):
        result = with_chamber(
            result, replace(right, label=label or (0 if own_labels else RIGHT_VENTRICLE))
        )
    if view != "sa" and (atrium := _left_atrium(reference, sequence, view, result)):
        label, overlap = _label_in(start, reference, LEFT_ATRIUM, result.attrs["ed_phase"])
        # Its strain compares lengths with ED's, whose outline must therefore stay the network's.
        is_whole = atrium.is_whole and (not label or overlap >= _SAME_BORDER)
        label = label or (0 if own_labels else LEFT_ATRIUM)
        result = with_chamber(result, replace(atrium, label=label, is_whole=is_whole))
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


def _drawn_alike(segmentation: Segmentation, drawn: Floats, ed_phase: int) -> Floats:
    """The right ventricle's probability in every phase, by the convention of its mask at ED.

    The odds against the background shift by what best matches the slices' areas at ED, which moves
    the free wall. A slice that the mask leaves out is left out throughout.
    """
    right, outside = (segmentation.probability(label) for label in (RIGHT_VENTRICLE, 0))

    def shifted(odds: float, phases: int | slice) -> Floats:
        inside, other = right[phases], outside[phases]
        return (inside + other) * odds * inside / (odds * inside + other + 1e-30)

    def misfit(odds: float) -> float:
        return float(np.abs((shifted(odds, ed_phase) - drawn).sum(axis=(1, 2))).sum())

    return shifted(min(_ODDS, key=misfit), slice(None)) * drawn.any(axis=(1, 2), keepdims=True)


def _right_ventricle(
    result: xr.Dataset, segmentation: Segmentation, view: str, drawn: Array | None
) -> Chamber | None:
    """``drawn`` is the user's mask of it at ED, on the result's grid."""
    grid, probability = segmentation.grid, segmentation.probability(RIGHT_VENTRICLE)
    ed_phase, own_grid = result.attrs["ed_phase"], image_grid_of(result)
    if drawn is not None:
        on_square = sample(drawn.astype(np.float32), own_grid, grid.centres(), outside=0)
        probability = _drawn_alike(segmentation, on_square * (on_square > 1e-3), ed_phase)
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
    if drawn is not None:
        seen = probability[ed_phase].sum() * grid.voxel_volume
        is_whole &= bool(abs(seen / (drawn.sum() * own_grid.voxel_volume) - 1) < _SAME_VOLUME)
        outlines[ed_phase] = _outlines(drawn.astype(float), own_grid)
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


def _label_in(
    start: LabelMap | None, segmentation: Segmentation, value: int, ed_phase: int
) -> tuple[int, float]:
    """The starting mask's label for a chamber, or 0, and its Dice with the prediction."""
    if start is None:
        return 0, 0.0
    predicted = segmentation.labels_on(start.grid, ed_phase) == value
    labels = set(np.unique(start.values[predicted]).tolist()) - {0, start.cavity, *start.wall}
    overlap, label = max(((dice(start.values == n, predicted), n) for n in labels), default=(0, 0))
    return label * (overlap >= _SAME_CHAMBER), overlap
