"""Join an MR track with the segmentation of every phase.

A short-axis stack alone is measured as experts measure it, by summing whole slices: the basal slice
says how far the base descends, and the slices' areas give the volume. Any other surface keeps its
tracked base, and follows the borders only where the track has clearly left them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import CAVITY, SURFACE, Contour
from cardiotrack.anatomy.geometry import dice, enclosed_volume, voxelise
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import cine_positions
from cardiotrack.mr.alignment import Alignment
from cardiotrack.result.borders import Borders, follow_borders
from cardiotrack.result.dataset import (
    IMAGE_DIMS,
    SliceShifts,
    deformation_of,
    notes_of,
)
from cardiotrack.segment.mr import ventricle_in, ventricle_labels
from cardiotrack.segment.phases import REFERENCE, Segmentation
from cardiotrack.segment.stack import (
    SliceChoices,
    VentricleSlices,
    right_ventricle_turn,
    slice_numbers,
    without_strays,
)
from cardiotrack.segment.views import Views

_LEAST_DICE = 0.75
"""With less overlap at ED, the network has not seen the ventricle that the contour outlines."""
_SAME_BASE = 1.5
"""In slices. A contour that ends further from the network's base does not end at the valve."""
_BORDER_ERROR = 0.055
"""As a share of the wall's radius: 2 mm in an adult. A border shifts so far against the tissue, as
trabeculae close up and the wall passes through thick slices."""
_APICAL_SHARE = 0.2
"""Of the long axis. Short-axis slices graze this part, so it is left to long-axis views."""
_SAME_VOLUME = 0.02  # Repairs to a mask, and aligning its slices, change a little.
_EF_NOISE = 0.04  # The track's own EF is usually this far from the experts'.
_MOST_WITHIN_SLICE = 0.95  # A base that descends further has left its slice.
_MOST_LEAP_PHASES = 3  # So few phases are too far apart for the track to be a witness.
_CLEAR_TURN = 20.0
"""Degrees. Real right ventricles turn by up to 60 the usual way, and hardly at all the other."""


@dataclass(frozen=True, eq=False)
class SeenAnatomy:
    """What the segmentations add to a track."""

    borders: list[Borders]
    """In the aligned frame, from each view in which the network agrees with the contour."""
    stack: VentricleSlices | None
    """Only where its slices decide the base, for want of a long-axis view."""
    is_base_chosen: bool
    uncertainties: dict[str, tuple[str, Floats]]
    """Those of a short-axis stack that agrees with the contour, as variables for the result."""


def anatomy_seen(
    acquired: Views,
    alignment: Alignment,
    segmentations: Mapping[str, Segmentation],
    endo: Points,
    ed_phase: int,
    *,
    full_cycle: bool,
    slices: SliceChoices | None = None,
) -> SeenAnatomy:
    """The borders around ``endo``, the contour at ED in the aligned frame."""
    reference, borders, stack = acquired.reference, [], None
    is_surface = len(endo) == SURFACE.vertex_count
    if REFERENCE in segmentations:
        is_stack = reference.sizes["z"] > 1
        own, stack, _ = ventricle_in(segmentations[REFERENCE], is_stack, slices)
        shifts = SliceShifts(grid_of(reference), alignment.slice_shifts)
        cut = _slices_alike(own, shifts.aligned_to_acquired(endo), ed_phase)
        if cut.any():
            used = cut | is_surface
            if is_stack and is_surface and acquired.long_axis:
                base, apex = own.grid.to_index(np.array(long_axis(endo)))[:, 2]
                used = (np.arange(len(used)) - apex) / (base - apex) > _APICAL_SHARE
            # A surface's rim follows the tracked valve, which is more exact than these hinges.
            seen = own.borders(None, np.tile(used, (len(reference), 1)), hinges=not is_surface)
            borders.append(seen.moved(shifts.acquired_to_aligned))
    uncertainties = own.uncertainties(stack.basal_uncertainty) if stack and borders else {}
    if not (stack and borders and is_surface and _spans(stack, endo)) or acquired.long_axis:
        stack = None
    for name, cine in acquired.long_axis.items():
        if not (is_surface and name in segmentations):
            continue
        matrix = alignment.placements.get(name, np.eye(4))
        positions = cine_positions(cine, reference, full_cycle=full_cycle)
        phases = np.rint(np.nan_to_num(positions)).astype(int) % len(cine)
        own = without_strays(segmentations[name])
        if _slices_alike(own, _placed(np.linalg.inv(matrix), endo), phases[ed_phase]).any():
            weights = np.isfinite(positions)[:, np.newaxis]
            seen = own.borders(phases, weights, hinges=False)
            borders.append(seen.moved(partial(_placed, matrix)))
    return SeenAnatomy(borders, stack, bool(slices), uncertainties)


def _spans(stack: VentricleSlices, endo: Points) -> bool:
    """Whether the contour points the same way as the stack, and ends within a slice of it."""
    ends = np.array(long_axis(endo))
    base, apex = _heights(ends, stack)
    index = stack.segmentation.grid.to_index(ends)[:, 2]
    return bool(base > apex and index.min() > -1.5 and index.max() < stack.shown.shape[1] + 0.5)


def _placed(matrix: Floats, points: Points) -> Points:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _slices_alike(segmentation: Segmentation, endo: Points, phase: int) -> Array:
    """The slices that ``endo`` cuts, or none if the network's cavity in them is another."""
    drawn = voxelise(endo, segmentation.grid)
    cut, seen = drawn.any(axis=(1, 2)), segmentation.probability(CAVITY)[phase] > 0.5
    return np.logical_and(cut, cut.any() and dice(drawn[cut], seen[cut]) >= _LEAST_DICE)


def join_with_borders(
    result: xr.Dataset, seen: SeenAnatomy, sequence: xr.DataArray, contour: Contour
) -> xr.Dataset:
    """The result with its wall on the borders.

    That of a lone stack gains ``basal_slice`` by phase, numbered as the option ``slices`` does. If
    it started from a mask, it also keeps the network's mask of each phase as ``segmented_labels``.
    """
    result = result.assign(seen.uncertainties)
    stack, ed_phase = seen.stack, int(result.attrs["ed_phase"])
    if stack is not None:
        result = result.assign(basal_slice=("phase", slice_numbers(sequence)[stack.basal]))
    if stack is None or not (seen.is_base_chosen or _is_drawn_by_slice(contour)):
        tolerance = _BORDER_ERROR if contour.template is SURFACE else 0.0
        return follow_borders(result, seen.borders, tolerance=tolerance)
    heights = _heights(result["positions"].values[:, SURFACE.rim], stack).mean(axis=1)
    labels_at = partial(ventricle_labels, stack.segmentation, sequence)
    masks = np.stack(map_tasks(labels_at, range(len(sequence))))
    pixels = (masks == CAVITY).sum(axis=(2, 3), dtype=np.int32)
    areas = pixels * grid_of(sequence).spacing[:2].prod()
    tracked_size = enclosed_volume(result["positions"].values)
    base = _base_heights(stack, heights, ed_phase)
    volumes = _slice_volumes(stack, areas, base, contour.endo, ed_phase)
    # A base that is seen above the contour's, even at end-systole, cannot have descended below it.
    stays = np.ptp(base) == 0 and (stack.step_to_base * stack.basal).min() < base[ed_phase]
    if stays and not seen.is_base_chosen and len(base) > _MOST_LEAP_PHASES:
        lowest = base - _emptied(stack, ed_phase) * min(np.ptp(heights), _MOST_WITHIN_SLICE)
        least = _slice_volumes(stack, areas, lowest, contour.endo, ed_phase)
        share = _share_of_descent(volumes, least, tracked_size, ed_phase)
        base, lost = base + share * (lowest - base), share * (volumes - least)
        volumes = volumes - lost
        uncertainty = np.hypot(result["size_uncertainty"], lost / volumes)
        result = result.assign(size_uncertainty=uncertainty)
    result = _with_base_at(result, stack, base)
    joined = follow_borders(result, seen.borders, sizes=volumes)
    if contour.labels is not None:
        is_start = np.array_equal(contour.labels.values, masks[ed_phase])
        is_below = stack.step_to_base * np.arange(masks.shape[1]) < base[:, np.newaxis] + 0.5
        masks *= is_below[..., np.newaxis, np.newaxis]
        joined["segmented_labels"] = (("phase", *IMAGE_DIMS), masks, {"is_start": int(is_start)})
    return joined.assign(tracked_size=("phase", tracked_size))


def _share_of_descent(summed: Floats, least: Floats, tracked: Floats, ed_phase: int) -> float:
    """How far from ``summed`` volumes to the ``least`` the track's own emptying asks to go.

    A base can descend by nearly a slice's thickness and still be rounded to the same slice. A small
    deficit in EF is noise and changes nothing, as experts count whole slices too.
    """
    by_slices, most, by_track = (1 - one.min() / one[ed_phase] for one in (summed, least, tracked))
    if (deficit := by_track - by_slices) <= _EF_NOISE or most <= by_slices:
        return 0.0
    # Breiman's non-negative garrote, which has no jump and leaves a wide deficit whole.
    return float(min((deficit - _EF_NOISE**2 / deficit) / (most - by_slices), 1))


def with_seen_handedness(result: xr.Dataset, stack: VentricleSlices | None) -> xr.Dataset:
    """The result with the handedness that a stack clearly shows, where its header gives none."""
    if stack is None or result.attrs["handedness_known"]:
        return result
    turn = right_ventricle_turn(stack, int(result.attrs["ed_phase"]))
    if abs(turn) < _CLEAR_TURN:
        return result
    note = (
        f"The right ventricle's shape shows that the image's axes are {'' if turn < 0 else 'not '}"
        "mirrored, which tells anterior from inferior. `mirrored` overrides this."
    )
    notes = json.dumps([*notes_of(result), note])
    return result.assign_attrs(handedness_known=1, mirrored=int(turn < 0), notes=notes)


def _heights(points: Points, stack: VentricleSlices) -> Floats:
    """Slice numbers, signed so that they rise towards the base."""
    return stack.step_to_base * stack.segmentation.grid.to_index(points)[..., 2]


def _is_drawn_by_slice(contour: Contour) -> bool:
    """Whether the contour is its mask's slices summed. A mesh places the valve between slices."""
    if (labels := contour.labels) is None:
        return False
    summed = np.count_nonzero(labels.values == labels.cavity) * labels.grid.voxel_volume
    return bool(abs(enclosed_volume(contour.endo) / summed - 1) < _SAME_VOLUME)


def _base_heights(stack: VentricleSlices, tracked: Floats, ed_phase: int) -> Floats:
    """The base's height in each phase: the contour's at ED, and the basal slice's at end-systole.

    Between them it descends in step with contraction, so that the volume curve has no jumps.
    """
    tops, es_phase = stack.step_to_base * stack.basal + 0.5, int(stack.sizes.argmin())
    start = np.rint(tracked[ed_phase] - 0.5) + 0.5
    ends_at_valve = abs(start - tops[ed_phase]) < _SAME_BASE
    descent = (start if ends_at_valve else tops[ed_phase]) - tops[es_phase]
    return start - max(descent, 0) * _emptied(stack, ed_phase)


def _emptied(stack: VentricleSlices, ed_phase: int) -> Floats:
    """By phase, from 0 at ED to 1 at end-systole."""
    emptied = np.maximum(stack.sizes[ed_phase] - stack.sizes, 0)
    return emptied / (emptied.max() or 1)


def _slice_volumes(
    stack: VentricleSlices, areas: Floats, base: Floats, endo: Points, ed_phase: int
) -> Floats:
    """The slices' summed volume below ``base``, by the border convention of the contour at ED."""
    grid, step = stack.segmentation.grid, stack.step_to_base
    numbers = step * np.arange(grid.shape[0])
    shares = np.clip(base[:, np.newaxis] - numbers + 0.5, 0, 1)
    # A slice that the base is still leaving has the area of the one below it.
    for z in np.argsort(numbers)[1:]:
        areas[:, z] = np.where(stack.shown[:, z], areas[:, z], areas[:, z - step])
    radii, thickness = np.sqrt(areas / np.pi), abs(grid.affine[:3, 2] @ grid.normal)

    def volumes(offset: float | Floats) -> Floats:
        discs = np.pi * np.maximum(radii + offset, 0) ** 2 * (radii > 0)
        return thickness * (shares * discs).sum(axis=-1)

    # The contour lies a constant distance from the network's border: that which gives its volume.
    offsets = np.linspace(-0.3, 0.3, 61) * radii.max()
    at_ed = volumes(offsets[:, np.newaxis, np.newaxis])[:, ed_phase]
    found = volumes(float(np.interp(enclosed_volume(endo), at_ed, offsets)))
    return found * enclosed_volume(endo) / found[ed_phase]


def _with_base_at(result: xr.Dataset, stack: VentricleSlices, base: Floats) -> xr.Dataset:
    """Stretch each phase along the stack, about the apex, until its base has descended as given.

    The map is affine, so moving the control points moves every point of the deformation exactly.
    """
    endo, ed_phase = result["positions"].values, int(result.attrs["ed_phase"])
    rim, apex = _heights(endo[:, SURFACE.rim], stack).mean(axis=1), _heights(endo[:, 0], stack)
    stretch = (base - base[ed_phase] + rim[ed_phase] - rim) / (rim - apex)
    step = stack.step_to_base * stack.segmentation.grid.affine[:3, 2]

    def moves(points: Points) -> Floats:
        above = _heights(points, stack).T - apex
        return (above * stretch).T[..., np.newaxis] * step

    deformation = deformation_of(result)
    nodes = deformation.lattice.centres() + deformation.coefficients
    changes = {"deformation": moves(nodes).astype(np.float32)}
    changes |= {
        name: moves(result[name].values)
        for name in ("positions", "epi_positions")
        if name in result
    }
    return result.assign(
        {name: result[name].copy(data=result[name].values + one) for name, one in changes.items()}
    )
