"""What can be laid over the images, beside the tracked contours."""

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.tag_grid import deformed_grid
from cardiotrack.pipeline.review.state import Review
from cardiotrack.pipeline.review.tracking import Recipe, Tracking
from cardiotrack.ui import layers
from cardiotrack.ui.explorer.state import OVERLAYS, Settings
from cardiotrack.ui.planes import LONG_AXIS_NAMES, Plane, View

NONE: list = []
ECHO_WEIGHT_PIXELS = 32
"""Few, since a slider recomputes every phase of every plane, and the weights are smooth."""
MR_WEIGHT_PIXELS = 96


def on_offer(review: Review, recipe: Recipe, reference: Points | None) -> list[str]:
    """The overlays that have something to show."""
    if review.tracking is None or review.images is None:
        return []
    is_echo, analysis = review.images.views is None, review.tracking.analysis(recipe)
    applies = dict.fromkeys(("local", "global", "combined"), is_echo) | {
        "valve": analysis and analysis.valve,
        "grid": not is_echo,
        "weights": analysis or recipe.is_weighted,
        "unaligned": analysis and analysis.alignment.transforms,
        "reference": reference is not None,
    }
    return [name for name in OVERLAYS if applies[name]]


def outlines(
    tracking: Tracking, recipe: Recipe, settings: Settings, reference: Points | None
) -> list[dict]:
    chosen, tracks = settings.overlays, {}
    if tracking.images is not None and tracking.images.views is None:
        if "local" in chosen:
            tracks["local"] = tracking.combination().local_positions
        if "global" in chosen:
            tracks["global"] = tracking.combination().global_positions
        if "combined" in chosen and recipe.method != "combined":
            tracks["combined"] = tracking.combination().positions(
                **settings.recipe("combined").weighting
            )
    if "reference" in chosen and reference is not None:
        tracks["reference"] = reference
    drawn = [layers.outline(name, track) for name, track in tracks.items()]
    analysis = tracking.analysis(recipe)
    if "valve" in chosen and analysis and analysis.valve and len(analysis.valve.faces):
        drawn.append(layers.valve_outline(analysis.valve.points, analysis.valve.faces))
    return drawn


def hinges_of(review: Review, analysis: MrAnalysis | None) -> Points | None:
    """The ``(phase, hinge, 3)`` valve points, with those that were dragged since tracking."""
    if analysis is None or analysis.valve is None or review.edits is None:
        return None
    hinges = analysis.valve.points.copy()
    if not review.is_tracked and review.edits.valve_points is not None:
        hinges[review.edits.ed_phase] = review.edits.valve_points
    return hinges


def hinge_marks(review: Review, analysis: MrAnalysis | None, hinges: Points | None) -> list[dict]:
    """Each valve point shows in the view where it was found, and can be dragged at ED."""
    if hinges is None or review.edits is None or analysis is None or analysis.valve is None:
        return []
    views = [LONG_AXIS_NAMES[name] for name in analysis.valve.views]
    return [
        layers.mark(str(n), hinges[:, n], [review.edits.ed_phase], view=views[n // 2])
        for n in range(hinges.shape[1])
    ]


def weight_maps(views: list[View], tracking: Tracking, recipe: Recipe) -> list[list[Array]]:
    """For echo the local tracker's share, and for MR each image's weight in the comparison."""
    if analysis := tracking.analysis(recipe):
        return [[_mr_weights(plane, view, analysis) for plane in view.planes] for view in views]
    if not recipe.is_weighted or tracking.images is None:
        return NONE
    combination, phases = tracking.combination(), range(len(tracking.images.sequence))
    points = np.stack(
        [plane.coarse_points(ECHO_WEIGHT_PIXELS) for v in views for plane in v.planes]
    )
    shares = [combination.weight_at(points, phase, **recipe.weighting) for phase in phases]
    maps = iter(_to_bytes(np.stack(shares, axis=1)))
    return [[next(maps) for _ in view.planes] for view in views]


def moving_grids(views: list[View], result: xr.Dataset) -> list[list[Points]]:
    """Lines that are straight at ED, for each plane. On tagged images they start on the tags."""

    def lines(plane: Plane, view: View) -> Points:
        frame = plane.frame_of_phase[result.attrs["ed_phase"]]
        on_tags = view.waves is not None and len(view.waves) > 0 and frame >= 0
        tags: dict = {"waves": view.waves, "ed_image": plane.frames[frame]} if on_tags else {}
        return deformed_grid(result, plane.grid, **tags).astype(np.float32)

    return [[lines(plane, view) for plane in view.planes] for view in views]


def _mr_weights(plane: Plane, view: View, analysis: MrAnalysis) -> Array:
    points = plane.coarse_points(MR_WEIGHT_PIXELS)
    weights = np.zeros(points.shape[:2])
    for image in analysis.images:
        if image.tagged == (view.waves is not None) and _is_parallel(image.grid, plane.grid):
            scaled = image.weights / (image.weights.max() or 1)
            weights = np.maximum(weights, sample(scaled, image.grid, points, outside=0))
    return _to_bytes(weights[np.newaxis])


def _is_parallel(first: Grid, second: Grid) -> bool:
    return bool(abs(first.normal @ second.normal) > 0.98)


def _to_bytes(shares: Array) -> Array:
    return np.rint(255 * shares).astype(np.uint8)
