"""Work out all that the explorer shows, away from the event loop."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.measure import Measures
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.review.reading import Reading
from cardiotrack.pipeline.review.state import Review
from cardiotrack.pipeline.review.tracking import Recipe, Tracking
from cardiotrack.plots.bullseye_layout import LIMITS
from cardiotrack.plots.curve_layout import axis_label
from cardiotrack.plots.style import ColourScale
from cardiotrack.plots.walls import KnownWalls, known_walls
from cardiotrack.result.dataset import image_grid_of
from cardiotrack.ui import layers
from cardiotrack.ui.explorer import overlays
from cardiotrack.ui.explorer.settings import Settings
from cardiotrack.ui.planes import SHORT_AXIS, View, blank_views, echo_views, mr_views

SEPTUM = "septum"


@dataclass(frozen=True, eq=False)
class Display:
    review: Review = field(default_factory=Review)
    clicking: bool = False
    """Whether the contour is hidden, while a new one is clicked."""
    reading: Reading | None = None
    measure: str = ""
    """The chosen measure, or another if this result lacks it."""
    layers: dict[str, Points] = field(default_factory=dict)
    hinges: Points | None = None
    overlays: list[str] = field(default_factory=list)
    """Those that can be chosen."""
    viewer: dict[str, Any] = field(default_factory=dict)
    """Parameters of the viewer. One that has not changed is the same object as before."""


@dataclass(frozen=True, eq=False)
class Scenery:
    """The slow part of a display, which dragging and re-weighting leave as it is."""

    views: list[View]
    viewer: dict[str, Any]


class Presenter:
    """Makes one tab's displays, and remembers the last of each slow step."""

    def __init__(self) -> None:
        remember = lru_cache(maxsize=1)
        self._read, self._scenery = remember(_read), remember(_scenery)
        self._turned, self._extras = remember(_turned), remember(_extras)

    def display(
        self, review: Review, settings: Settings, reference: Points | None, *, clicking: bool
    ) -> Display:
        """A ``review`` under the ``settings``, with the ``reference`` track among its overlays."""
        if clicking:
            bare = self.display(Review(review.images), settings, None, clicking=False)
            return replace(bare, review=review, clicking=True)
        tracking, recipe = review.tracking, _recipe(review, settings)
        reading = analysis = None
        if tracking is not None:
            excluded = tuple(settings.excluded)
            reading = self._read(tracking, recipe, excluded, settings.bsa, settings.mirrored)
            analysis = tracking.analysis(recipe)
        scenery = self._scenery_of(review, analysis, settings)
        shown = review.layers(reading.result if reading else None)
        hinges = overlays.hinges_of(review, analysis)
        outlines = _editable_outlines(review, shown)
        if tracking is not None:
            outlines += overlays.outlines(tracking, recipe, settings, reference)
        viewer = {
            "timing": _timing(review, reading),
            **scenery.viewer,
            **self._extras(scenery, tracking, recipe, frozenset(settings.overlays)),
            "outlines": outlines,
            "marks": _septum_mark(review) + overlays.hinge_marks(review, analysis, hinges),
        }
        measure = _available(reading.measures, settings.measure) if reading else ""
        viewer |= _colours(reading, measure)
        offered = overlays.on_offer(review, recipe, reference)
        return Display(review, False, reading, measure, shown, hinges, offered, viewer)

    def _scenery_of(
        self, review: Review, analysis: MrAnalysis | None, settings: Settings
    ) -> Scenery:
        contour = None
        if (edits := review.edits) is not None:
            septum = edits.contour.septum
            contour = self._turned(edits.start, None if septum is None else tuple(septum))
        is_echo = review.images is not None and review.images.views is None
        tracking = review.tracking
        saved = tracking if tracking and tracking.saved and not (is_echo or analysis) else None
        if review.images is not None and "unaligned" in settings.overlays:
            analysis = saved = None
        septum_known = contour is not None and contour.septum is not None
        walls = known_walls(septum_known, _is_unmirrored(review, settings))
        return self._scenery(review.images, contour, walls, analysis, saved)


def measures_on_offer(measures: Measures) -> list[str]:
    return list(measures.segments.select_dtypes(float).columns)


def _recipe(review: Review, settings: Settings) -> Recipe:
    """Without its images, a saved result can only show as it was saved."""
    saved = review.tracking.saved if review.tracking and review.images is None else None
    return (settings.recipe(review.method) if saved is None else Recipe.of(saved)).essence()


def _available(measures: Measures, key: str) -> str:
    offered = measures_on_offer(measures)
    return key if key in offered else offered[0]


def _read(
    tracking: Tracking, recipe: Recipe, excluded: tuple, bsa: float | None, mirrored: str
) -> Reading:
    result = tracking.result(recipe)
    if mirrored:
        result = with_handedness(result, mirrored=mirrored == "yes")
    return Reading.of(result, excluded=excluded, bsa_m2=bsa)


def _turned(start: Contour, septum: tuple | None) -> Contour:
    direction = None if septum is None else np.array(septum)
    return Contour(start.endo, septum=direction, towards_base=start.towards_base)


def _scenery(
    images: Images | None,
    contour: Contour | None,
    walls: KnownWalls,
    analysis: MrAnalysis | None,
    saved: Tracking | None,
) -> Scenery:
    result = analysis.result if analysis else saved and saved.saved
    views: list[View] = []
    if images is not None and images.views is None:
        views = echo_views(images.sequence, contour, walls)
    elif images is not None and images.views is not None:
        shifts = result["slice_shifts"].values if result and "slice_shifts" in result else None
        long_axis = (analysis.alignment.views if analysis else images.views).long_axis
        views = mr_views(images.views, long_axis, contour, shifts)
    elif result and contour:
        views = blank_views(contour, image_grid_of(result), walls, result.sizes["phase"])
    viewer = {
        "views": [view.for_viewer(contour.endo if contour else None) for view in views],
        "camera": layers.camera(contour, walls) if contour else {},
    }
    return Scenery(views, viewer)


def _is_unmirrored(review: Review, settings: Settings) -> bool:
    """In a mirror image the cuts name only the septal and lateral walls, which it leaves alone."""
    if settings.mirrored:
        return settings.mirrored == "no"
    if review.images is not None:
        return review.images.sequence.attrs.get("orientation", "unknown") != "unknown"
    saved = review.tracking and review.tracking.saved
    return bool(saved and saved.attrs["handedness_known"])


def _extras(scenery: Scenery, tracking: Tracking | None, recipe: Recipe, chosen: frozenset) -> dict:
    extras: dict[str, list] = {"shading": overlays.NONE, "grids": overlays.NONE}
    if tracking is not None and "weights" in chosen:
        extras["shading"] = overlays.weight_maps(scenery.views, tracking, recipe)
    if tracking is not None and "grid" in chosen:
        extras["grids"] = overlays.moving_grids(scenery.views, tracking.result(recipe))
    return extras


def _editable_outlines(review: Review, shown: dict[str, Points]) -> list[dict]:
    if review.edits is None:
        return []
    phases = {
        "endo": range(len(shown["endo"])),
        "epi": range(review.edits.ed_phase, review.edits.ed_phase + 1),
    }
    return [
        layers.outline(name, track, editable_at=phases[name] if review.images else ())
        for name, track in shown.items()
    ]


def _septum_mark(review: Review) -> list[dict]:
    if review.edits is None or review.images is None:
        return []
    contour, sequence = review.edits.contour, review.images.sequence
    label = "septum?" if contour.septum is None else "septum"
    view = SHORT_AXIS if sequence.sizes["z"] > 1 else ""
    position = layers.septum_position(contour)[np.newaxis]
    return [layers.mark(SEPTUM, position, range(len(sequence)), label=label, view=view)]


def _timing(review: Review, reading: Reading | None) -> dict:
    source: xr.DataArray | xr.Dataset
    if review.images is not None:
        source = review.images.sequence
    elif reading is not None:
        source = reading.result
    else:
        return {}
    events = {reading.measures["es_phase"]: "ES"} if reading and review.is_tracked else {}
    if review.edits is not None:
        events |= dict.fromkeys(review.edits.corrections, "corrected") | {
            review.edits.ed_phase: "ED"
        }
    return layers.timing(times_of(source), source.sizes["phase"], events)


def _colours(reading: Reading | None, key: str) -> dict:
    if reading is None:
        return {"colouring": {}, "vertex_segments": None}
    maps, table = reading.measures.maps, reading.measures.segments.set_index("segment")
    segments = maps["segment"].values
    values = maps[key].values if key in maps else table[key].reindex(segments).to_numpy()[None]
    scale = ColourScale.for_values(values, LIMITS.get(key))
    return {
        "colouring": layers.colouring(values, scale, axis_label(key)),
        "vertex_segments": segments.astype(np.uint8),
    }
