"""Work out all that the explorer shows, away from the event loop."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.combination import Combination
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.measure import Measures
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.images import Images
from cardiotrack.plots.bullseye_layout import LIMITS
from cardiotrack.plots.curve_layout import axis_label
from cardiotrack.plots.style import ColourScale
from cardiotrack.plots.walls import KnownWalls, known_walls
from cardiotrack.result.dataset import image_grid_of
from cardiotrack.ui import layers
from cardiotrack.ui.explorer import overlays
from cardiotrack.ui.explorer.state import Review
from cardiotrack.ui.planes import SHORT_AXIS, CineView, blank_views, echo_views, mr_views

SEPTUM = "septum"


@dataclass(frozen=True, eq=False)
class Display:
    review: Review = field(default_factory=Review)
    clicking: bool = False
    """Whether the contour is hidden, while a new one is clicked."""
    analysis: Analysis | None = None
    measure: str = ""
    """The chosen measure, or another if this result lacks it."""
    layers: dict[str, Points] = field(default_factory=dict)
    hinges: Points | None = None
    overlays: list[str] = field(default_factory=list)
    """Those that can be chosen."""
    viewer: dict[str, Any] = field(default_factory=dict)
    """Parameters of the viewer. One that has not changed is the same object as before."""


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The images and the camera: the slow part, which dragging and re-weighting leave as it is."""

    views: list[CineView]
    viewer: dict[str, Any]


class Presenter:
    """Makes one tab's displays, and remembers the last of each slow step."""

    def __init__(self) -> None:
        remember = lru_cache(maxsize=1)
        self._backdrop, self._turned = remember(_backdrop), remember(_turned)
        self._plane_overlays = remember(_plane_overlays)

    def display(
        self,
        whole: Review,
        reference: Points | None,
        *,
        wanted: frozenset[str],
        measure: str,
        clicking: bool,
    ) -> Display:
        """A review with the ``wanted`` overlays, and its surface coloured by ``measure``."""
        review = Review(images=whole.images) if clicking else whole
        analysis, offered = review.analysis, overlays.on_offer(review, reference)
        chosen = wanted.intersection(offered)
        backdrop = self._backdrop_of(review, aligned="unaligned" not in wanted)
        shown, hinges = _layers(review), overlays.hinges_of(review)
        combination = review.combination() if review.is_echo and "weights" in chosen else None
        measure = _available(analysis.measures, measure) if analysis else ""
        viewer = {
            "timing": _timing(review),
            **backdrop.viewer,
            **self._plane_overlays(backdrop, analysis, combination, chosen),
            **_colours(analysis, measure),
            "outlines": _outlines(review, shown)
            + _chambers(analysis)
            + overlays.outlines(review, chosen, reference),
            "marks": _septum_mark(review) + overlays.hinge_marks(review, hinges),
        }
        return Display(whole, clicking, analysis, measure, shown, hinges, offered, viewer)

    def _backdrop_of(self, review: Review, *, aligned: bool) -> Backdrop:
        contour = None
        if review.contour is not None:
            septum = review.contour.septum
            contour = self._turned(review.start, None if septum is None else tuple(septum))
        steps, saved = review.mr_steps, review.saved
        if review.is_echo or (review.images is not None and not aligned):
            steps = saved = None
        septum_known = contour is not None and contour.septum is not None
        walls = known_walls(septum_known, _is_unmirrored(review))
        return self._backdrop(review.images, contour, walls, steps, saved)


def measures_on_offer(measures: Measures) -> list[str]:
    return list(measures.segments.select_dtypes(float).columns)


def _available(measures: Measures, key: str) -> str:
    offered = measures_on_offer(measures)
    return key if key in offered else offered[0]


def _turned(start: Contour, septum: tuple | None) -> Contour:
    direction = None if septum is None else np.array(septum)
    return Contour(start.endo, septum=direction, towards_base=start.towards_base)


def _backdrop(
    images: Images | None,
    contour: Contour | None,
    walls: KnownWalls,
    steps: MrAnalysis | None,
    saved: Analysis | None,
) -> Backdrop:
    result = steps.result if steps else saved.result if saved else None
    views: list[CineView] = []
    if images is not None and images.views is None:
        views = echo_views(images.sequence, contour, walls)
    elif images is not None and images.views is not None:
        shifts = result["slice_shifts"].values if result and "slice_shifts" in result else None
        long_axis = (steps.alignment.views if steps else images.views).long_axis
        views = mr_views(images.views, long_axis, contour, shifts)
    elif result and contour:
        views = blank_views(contour, image_grid_of(result), walls, result.sizes["phase"])
    viewer = {
        "views": [view.for_viewer(contour.endo if contour else None) for view in views],
        "camera": layers.camera(contour, walls) if contour else {},
    }
    return Backdrop(views, viewer)


def _is_unmirrored(review: Review) -> bool:
    """In a mirror image the cuts name only the septal and lateral walls, which it leaves alone."""
    if "mirrored" in review.record:
        return not review.record["mirrored"]
    if review.images is not None:
        return review.images.sequence.attrs.get("orientation", "unknown") != "unknown"
    return bool(review.saved and review.saved.result.attrs["handedness_known"])


def _plane_overlays(
    backdrop: Backdrop,
    analysis: Analysis | None,
    combination: Combination | None,
    chosen: frozenset[str],
) -> dict[str, list]:
    shading, grids = overlays.NONE, overlays.NONE
    if analysis and combination:
        shading = overlays.echo_weight_maps(backdrop.views, analysis, combination)
    elif analysis and analysis.mr_steps and "weights" in chosen:
        shading = overlays.mr_weight_maps(backdrop.views, analysis.mr_steps)
    if analysis and "grid" in chosen:
        grids = overlays.moving_grids(backdrop.views, analysis.result)
    return {"shading": shading, "grids": grids}


def _layers(review: Review) -> dict[str, Points]:
    """``endo`` and ``epi`` at every phase: as last tracked, with the edits made since.

    They are NaN at phases that nothing has reached yet.
    """
    if (contour := review.contour) is None:
        return {}
    shown = {}
    for name, key in (("endo", "positions"), ("epi", "epi_positions")):
        if (at_ed := getattr(contour, name)) is None:
            continue
        if review.analysis is None:
            assert review.images is not None
            shown[name] = np.full((len(review.images.sequence), *at_ed.shape), np.nan)
        else:
            shown[name] = review.analysis.result[key].values.copy()
        # Tracking may seat the contour on aligned slices: an unedited one stays there.
        if review.analysis is None or review.has_untracked("contour"):
            shown[name][review.ed_phase] = at_ed
    for phase, vertices in () if review.is_tracked else review.corrections.items():
        shown["endo"][phase] = vertices
    return shown


def _outlines(review: Review, shown: dict[str, Points]) -> list[dict]:
    def editable_at(name: str) -> list[int]:
        if review.images is None:
            return []
        return list(range(len(shown[name]))) if name == "endo" else [review.ed_phase]

    return [layers.outline(name, shown[name], editable_at=editable_at(name)) for name in shown]


def _chambers(analysis: Analysis | None) -> list[dict]:
    return layers.chamber_outlines(analysis.result) if analysis else []


def _septum_mark(review: Review) -> list[dict]:
    if review.contour is None or review.images is None:
        return []
    contour, sequence = review.contour, review.images.sequence
    label = "septum?" if contour.septum is None else "septum"
    view = SHORT_AXIS if sequence.sizes["z"] > 1 else ""
    position = layers.septum_position(contour)[np.newaxis]
    return [layers.mark(SEPTUM, position, range(len(sequence)), label=label, view=view)]


def _timing(review: Review) -> dict:
    source: xr.DataArray | xr.Dataset
    if review.images is not None:
        source = review.images.sequence
    elif review.analysis is not None:
        source = review.analysis.result
    else:
        return {}
    events = {}
    if review.analysis and review.is_tracked:
        events[review.analysis.measures["es_phase"]] = "ES"
    if review.contour is not None:
        events |= dict.fromkeys(review.corrections, "corrected") | {review.ed_phase: "ED"}
    return layers.timing(times_of(source), source.sizes["phase"], events)


def _colours(analysis: Analysis | None, key: str) -> dict:
    if analysis is None:
        return {"colouring": {}, "vertex_segments": None}
    maps, table = analysis.measures.maps, analysis.measures.segments.set_index("segment")
    segments = maps["segment"].values
    values = maps[key].values if key in maps else table[key].reindex(segments).to_numpy()[None]
    scale = ColourScale.for_values(values, LIMITS.get(key))
    return {
        "colouring": layers.colouring(values, scale, axis_label(key)),
        "vertex_segments": segments.astype(np.uint8),
    }
