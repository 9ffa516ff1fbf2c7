"""Special cases for a study that holds nothing but a short-axis cine.

The segmentation network's prediction decides whether the base may leave its slice. Where features
cannot be followed (between phases far apart, or with the wall held in its slices), the prediction
is also blended into the image, so that outlines are matched. Elsewhere that costs accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import SURFACE, Contour
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.settings import FEW_PHASES
from cardiotrack.mr.tracking import TrackingPlan, with_base_descent
from cardiotrack.mr.weights import TrackedImage, VentricleWall, shows_long_axis
from cardiotrack.segment.atlas import Atlas, default_atlas
from cardiotrack.segment.atlas_network import Weights, predict_windows
from cardiotrack.segment.slices import (
    CAVITY,
    MYOCARDIUM,
    PIXEL_MM,
    SliceStack,
    cut_windows,
    window_grid,
)
from cardiotrack.segment.views import Views

# A mask reaches half a step beyond its last slice. Even a closed cavity stays short of the bound.
_WITHIN_SLICE = 0.6
_OUTLINE_LONG_AXIS_STIFFNESS = 0.2  # Each slice's outline is its own.

_STACK_ENDS = (
    "The stack ends inside the ventricle, so the wall was followed within its slices. Volumes are "
    "those of the imaged part, and points do not move along the long axis."
)
_BASE_HELD = (
    "The basal slice still shows the ventricle at end-systole, so the base was kept within it. "
    "Motion along the long axis is not measured, and is likely too small."
)

_USUAL_RADIUS_MM = 33.0  # Of the epicardium at mid-ventricle, as the network expects to see it.
_LEAST_DICE = 0.88

_ALIKE = 0.8
_MUSCLE_LEFT = 0.65  # Of the basal slice's at ED. With less, it shows the atrium.

_PAPILLARY_MM = 7.0


def adapt_to_lone_stack(
    plan: TrackingPlan, views: Views, contour: Contour, atlas: Atlas | None, *, ed_phase: int
) -> TrackingPlan:
    """The plan for a lone short-axis cine. That of any other study is returned unchanged."""
    (image, *others), wall, stack = plan.images, plan.wall, views.reference
    is_lone = views.short_axis and not (others or image.tagged or shows_long_axis([image], wall))
    if not (is_lone and plan.settings.reads_tissue):
        return plan
    network = (atlas or default_atlas()).network
    values = image.frames[:, image.weights > 0]
    every = phases = list(range(len(values)))
    if not (is_sparse := len(every) < FEW_PHASES):
        phases = [ed_phase, int((values - values[ed_phase]).var(axis=1).argmax())]
    prediction = _predict_phases(stack, phases, wall, network, ed_phase=ed_phase)
    is_held = False
    if not image.grid.is_plane:
        is_cut_off = _reaches_stack_end(wall, image.grid)
        stays = is_cut_off if prediction is None else _basal_slice_stays(wall, prediction)
        is_held = stays and (is_cut_off or contour.labels is not None)
        if is_held and is_cut_off:
            plan = replace(plan, through_plane="none", constraints=(), notes=(_STACK_ENDS,))
        elif is_held:
            plan = with_base_descent(plan, _BASE_HELD, _WITHIN_SLICE * image.grid.spacing[2])
    if not (is_sparse or is_held):
        return plan
    if prediction is not None and not is_sparse:
        prediction = _predict_phases(stack, every, wall, network, ed_phase=ed_phase)
    settings = replace(plan.settings, long_axis_stiffness=_OUTLINE_LONG_AXIS_STIFFNESS)
    return replace(plan, images=[_as_outlines(image, wall, prediction)], settings=settings)


@dataclass(frozen=True, eq=False)
class TissuePrediction:
    """Probabilities ``(phase, z, y, x)`` on ``grid``, at ED and some other phases."""

    cavity: Floats
    muscle: Floats
    grid: Grid
    ed: int
    """Which of them is ED."""

    def as_image(self, grid: Grid) -> Floats:
        """Each phase on ``grid``, with muscle 0, the cavity 1 and all else between."""
        points, shades = grid.centres(), (1 + self.cavity - self.muscle) / 2
        return np.stack([sample(shade, self.grid, points) for shade in shades])


def _upright(images: Floats) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The flips, then the axis order, that bring the windows' bright side to the upper left.

    That is where scanners show the right ventricle. The network's prediction for a turned or
    mirrored image differs by up to 5 points of EF.
    """
    total = images.sum(axis=0)
    offsets = np.arange(len(total)) - (len(total) - 1) / 2
    down, right = total.sum(axis=1) @ offsets, total.sum(axis=0) @ offsets
    flips = tuple(axis for axis, moment in ((1, down), (2, right)) if moment > 0)
    return flips, (0, 2, 1) if abs(down) > abs(right) else (0, 1, 2)


def _predict_phases(
    stack: xr.DataArray,
    phases: Sequence[int],
    wall: VentricleWall,
    network: Weights,
    *,
    ed_phase: int,
) -> TissuePrediction | None:
    """The prediction at ``phases``. None if at ED it misses the contour, and so is unsound."""
    centre = wall.epi.mean(axis=0)
    stack = stack.isel(phase=list(phases), z=grid_of(stack).box_around(wall.endo, 0.0)["z"])
    grid = grid_of(stack)
    radius = np.percentile(length(across(wall.epi - centre, grid.normal)), 60)
    windows = window_grid(grid, centre, PIXEL_MM * float(radius) / _USUAL_RADIUS_MM)
    box = stack.isel({**grid.box_around(windows.corners(), 0.0), "z": slice(None)})
    frames, grid = np.asarray(box.values, np.float32), grid_of(box)
    frames = frames - min(frames.min(), 0)
    ed = phases.index(ed_phase)
    flips, order = _upright(cut_windows(frames[ed], grid, windows, order=1))
    # Test-time augmentation by four rotations, which is affordable for two phases.
    slices, turns = SliceStack(stack, short_axis=True), 4 if len(phases) == 2 else 1

    def predict(frame: Floats) -> Floats:
        images = np.flip(cut_windows(frame, grid, windows, order=1), flips).transpose(order)
        found = predict_windows(images, windows, slices, network, turns=turns).tissues
        found = np.flip(found.transpose(*order, 3), flips)
        return np.stack([found[..., CAVITY], found[..., MYOCARDIUM]])

    cavity, muscle = np.stack(map_tasks(predict, frames), axis=1)
    drawn = voxelise(wall.endo, windows)
    cut = drawn.any(axis=(1, 2))
    if not cut.any() or dice(cavity[ed, cut] > 0.5, drawn[cut]) < _LEAST_DICE:
        return None
    return TissuePrediction(cavity, muscle, windows, ed)


def _reaches_stack_end(wall: VentricleWall, grid: Grid) -> bool:
    """Whether the contour's base lies in the last slice of the stack, or beyond it."""
    slice_index = grid.to_index(wall.endo[SURFACE.rim].mean(axis=0))[2]
    return not 0 < slice_index < grid.shape[0] - 1


def _basal_slice_stays(wall: VentricleWall, prediction: TissuePrediction) -> bool:
    """Whether the contour's last slice is the ventricle's last too, and still is at end-systole.

    If the next slice shows as much of it, the contour stops short of the valve and bounds nothing.
    """
    areas = wall.masks(prediction.grid)[0].sum(axis=(1, 2))
    cut = np.flatnonzero(areas > 0.3 * areas.max())
    upwards = prediction.grid.affine[:3, 2] @ wall.towards_apex < 0
    basal, beyond = (cut[-1], cut[-1] + 1) if upwards else (cut[0], cut[0] - 1)
    cavity, muscle = prediction.cavity.sum(axis=(2, 3)), prediction.muscle.sum(axis=(2, 3))
    if 0 <= beyond < len(areas) and all(
        part[prediction.ed, beyond] > _ALIKE * part[prediction.ed, basal]
        for part in (cavity, muscle)
    ):
        return False
    return bool(
        muscle[cavity.sum(axis=1).argmin(), basal] > _MUSCLE_LEFT * muscle[prediction.ed, basal]
    )


def _as_outlines(
    image: TrackedImage, wall: VentricleWall, prediction: TissuePrediction | None
) -> TrackedImage:
    """Fill in papillary muscles, and blend in the network's prediction if there is one."""
    pixels = _PAPILLARY_MM * wall.scale / image.grid.spacing[:2]
    x, y = (2 * np.rint((pixels - 1) / 2).astype(int) + 1).clip(1)
    cavity = np.where(wall.masks(image.grid)[0], image.frames, image.frames.min())
    frames = np.maximum(image.frames, ndimage.grey_closing(cavity, (1, 1, y, x)))
    if prediction is not None:
        frames = (frames + prediction.as_image(image.grid)) / 2
    return replace(image, frames=frames)
