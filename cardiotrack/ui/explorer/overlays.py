"""What can be laid over the images, beside the tracked contours."""

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.arrays import Array, Points
from cardiotrack.echo.combination import Combination
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.tag_images import deformed_grid
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.reference import Reference
from cardiotrack.pipeline.tracking import weights_of
from cardiotrack.result.corrections import VALVE, aligned_hinges, hinge_views
from cardiotrack.result.dataset import parameters_of
from cardiotrack.ui import layers
from cardiotrack.ui.explorer.state import OVERLAYS, Review
from cardiotrack.ui.planes import CinePlane, CineView

NONE: list = []
ECHO_WEIGHT_PIXELS = 32
"""Few, since a slider recomputes every phase of every plane, and the weights are smooth."""
MR_WEIGHT_PIXELS = 96


def on_offer(review: Review, reference: Reference | None) -> list[str]:
    """The overlays that have something to show."""
    if review.analysis is None or review.images is None:
        return []
    steps, result = review.mr_steps, review.analysis.result
    applies = dict.fromkeys(("local", "global", "combined"), review.is_echo) | {
        "valve": steps and steps.valve,
        "grid": not review.is_echo,
        "weights": steps or (review.is_echo and review.method != "joint"),
        "unaligned": "slice_shifts" in result,
        "reference": reference is not None,
    }
    return [name for name in OVERLAYS if applies[name]]


def outlines(review: Review, chosen: frozenset[str], reference: Reference | None) -> list[dict]:
    tracks, steps = {}, review.mr_steps
    if "local" in chosen:
        tracks["local"] = review.combination().local_positions
    if "global" in chosen:
        tracks["global"] = review.combination().global_positions
    if "combined" in chosen and review.method != "combined":
        tracks["combined"] = review.combination().positions(**weights_of(review.record))
    if "reference" in chosen and reference and review.analysis:
        tracks["reference"] = reference.beside(review.analysis.result)
    drawn = [layers.outline(name, track) for name, track in tracks.items()]
    if "valve" in chosen and steps and steps.valve and len(steps.valve.faces) and review.analysis:
        drawn.append(
            layers.valve_outline(aligned_hinges(review.analysis.result), steps.valve.faces)
        )
    return drawn


def hinge_marks(review: Review) -> list[dict]:
    """Each valve point shows in the view where it was found."""
    if not (review.analysis and review.images and (views := hinge_views(review.analysis.result))):
        return []
    hinges = aligned_hinges(review.analysis.result)
    return [
        layers.mark(f"{VALVE}{n}", hinges[:, n], range(len(hinges)), view=VIEW_NAMES[view])
        for n, view in enumerate(views)
    ]


def echo_weight_maps(
    views: list[CineView], analysis: Analysis, combination: Combination
) -> list[list[Array]]:
    """The local tracker's share."""
    parameters, phases = parameters_of(analysis.result), range(analysis.result.sizes["phase"])
    weights = {name: parameters[name] for name in ("balance", "exponent")}
    points = np.stack(
        [plane.coarse_points(ECHO_WEIGHT_PIXELS) for view in views for plane in view.planes]
    )
    shares = [combination.weight_at(points, phase, **weights) for phase in phases]
    maps = iter(_to_bytes(np.stack(shares, axis=1)))
    return [[next(maps) for _ in view.planes] for view in views]


def mr_weight_maps(views: list[CineView], steps: MrAnalysis) -> list[list[Array]]:
    """Each image's weight in the comparison."""
    return [[_mr_weights(plane, view, steps) for plane in view.planes] for view in views]


def moving_grids(views: list[CineView], result: xr.Dataset) -> list[list[Points]]:
    """Lines that are straight at ED, for each plane. On tagged images they start on the tags."""

    def lines(plane: CinePlane, view: CineView) -> Points:
        frame = plane.frame_of_phase[result.attrs["ed_phase"]]
        on_tags = view.waves is not None and len(view.waves) > 0 and frame >= 0
        tags: dict = {"waves": view.waves, "ed_image": plane.frames[frame]} if on_tags else {}
        return deformed_grid(result, plane.grid, **tags).astype(np.float32)

    return [[lines(plane, view) for plane in view.planes] for view in views]


def _mr_weights(plane: CinePlane, view: CineView, analysis: MrAnalysis) -> Array:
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
