"""Work out all that the explorer shows, away from the event loop."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.echo.combination import Combination
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.measure import Measures
from cardiotrack.mr.alignment import placed
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.reference import Reference
from cardiotrack.pipeline.review import basal_switches
from cardiotrack.plots.bullseye_layout import LIMITS
from cardiotrack.plots.curve_layout import axis_label
from cardiotrack.plots.style import ColourScale, KnownWalls, known_walls
from cardiotrack.result.corrections import SEPTUM
from cardiotrack.result.dataset import LAYERS, contour_of, image_grid_of, placement_of
from cardiotrack.segment.stack import slice_numbers
from cardiotrack.ui import layers
from cardiotrack.ui.explorer import overlays
from cardiotrack.ui.explorer.state import Review
from cardiotrack.ui.planes import SHORT_AXIS, CineView, blank_views, echo_views, mr_views


@dataclass(frozen=True, eq=False)
class Display:
    review: Review = field(default_factory=Review)
    clicking: bool = False
    """Whether the contour is hidden, while a new one is clicked."""
    analysis: Analysis | None = None
    measure: str = ""
    """The chosen measure, or another if this result lacks it."""
    reference: Reference | None = None
    """If it is on show."""
    compared: dict[str, float] = field(default_factory=dict)
    """That reference's own numbers."""
    overlays: list[str] = field(default_factory=list)
    """Those that can be chosen."""
    viewer: dict[str, Any] = field(default_factory=dict)
    """Parameters of the viewer. One that has not changed is the same object as before."""
    whole: Analysis | None = None
    """For an echo exam that of all its views, and else ``analysis``."""
    beside: dict[str, "Display"] = field(default_factory=dict)
    """An echo exam's other views."""


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The images and the camera: the slow part, which dragging and re-weighting leave as it is."""

    views: list[CineView]
    viewer: dict[str, Any]


class Presenter:
    """Makes one tab's displays, and remembers the last of each slow step."""

    def __init__(self) -> None:
        remember = lru_cache(maxsize=2)  # One may be a cohort's next case.
        self._backdrop, self._turned = remember(_backdrop), remember(_turned)
        self._plane_overlays = lru_cache(maxsize=1)(_plane_overlays)
        self._beside = remember(_plain_display)

    def display(
        self,
        whole: Review,
        reference: Reference | None,
        *,
        wanted: frozenset[str],
        measure: str,
        clicking: bool,
    ) -> Display:
        """A review with the ``wanted`` overlays, and its surface coloured by ``measure``."""
        review = Review(images=whole.images) if clicking else whole
        analysis, offered = review.analysis, overlays.on_offer(review, reference)
        chosen = wanted.intersection(offered)
        backdrop = self.backdrop_of(review, aligned="unaligned" not in wanted)
        shown = reference if "reference" in chosen else None
        compared = shown.summary(analysis.result, analysis.measures) if shown and analysis else {}
        combination = review.combination() if review.is_echo and "weights" in chosen else None
        measure = _available(analysis.measures, measure) if analysis else ""
        viewer = {
            "timing": _timing(review, shown),
            "sheet": _sheet(review, backdrop),
            **backdrop.viewer,
            **self._plane_overlays(backdrop, analysis, combination, chosen),
            **_colours(analysis, measure),
            "outlines": _outlines(review)
            + _chambers(analysis)
            + overlays.outlines(review, chosen, reference),
            "marks": _septum_mark(review) + overlays.hinge_marks(review),
        }
        others = whole.exam.others if whole.exam else {}
        beside = {view: self._beside(other) for view, other in others.items()}
        return Display(
            whole,
            clicking,
            analysis,
            measure,
            shown,
            compared,
            offered,
            viewer,
            review.whole,
            beside,
        )

    def backdrop_of(self, review: Review, *, aligned: bool = True) -> Backdrop:
        contour, analysis = None, review.analysis
        if (shown := _shown_contour(review)) is not None:
            septum = None if shown.septum is None else tuple(shown.septum)
            contour = self._turned(review.contour, septum)
        walls = known_walls(
            contour is not None and contour.septum is not None, _is_unmirrored(review)
        )
        if review.images is None:
            return self._backdrop(review.saved, contour, walls, None)
        alignment = None
        if aligned and analysis and review.images.views and "slice_shifts" in analysis.result:
            matrices = (
                placement_of(analysis.result, view) for view in review.images.views.long_axis
            )
            shifts = analysis.result["slice_shifts"].values
            alignment = tuple(tuple(one.ravel()) for one in (shifts, *matrices))
        return self._backdrop(review.images, contour, walls, alignment)


def _plain_display(review: Review) -> Display:
    return Presenter().display(review, None, wanted=frozenset(), measure="", clicking=False)


def _shown_contour(review: Review) -> Contour | None:
    return contour_of(review.analysis.result) if review.analysis else review.contour


def measures_on_offer(measures: Measures) -> list[str]:
    return list(measures.segments.select_dtypes(float).columns)


def _available(measures: Measures, key: str) -> str:
    offered = measures_on_offer(measures)
    return key if key in offered else offered[0]


def _turned(start: Contour, septum: tuple | None) -> Contour:
    direction = None if septum is None else np.array(septum)
    return Contour(start.endo, septum=direction, towards_base=start.towards_base)


def _backdrop(
    source: Images | Analysis | None,
    contour: Contour | None,
    walls: KnownWalls,
    alignment: tuple[tuple[float, ...], ...] | None,
) -> Backdrop:
    """``alignment`` holds the short-axis slices' shifts, then each long-axis view's matrix."""
    views: list[CineView] = []
    if isinstance(source, Analysis) and contour:
        grid, phases = image_grid_of(source.result), source.result.sizes["phase"]
        views = blank_views(contour, grid, walls, phases)
    elif isinstance(source, Images) and source.views is None:
        views = echo_views(source.sequence, contour, walls)
    elif isinstance(source, Images) and source.views is not None:
        long_axis, shifts = dict(source.views.long_axis), None
        if alignment is not None:
            shifts = np.reshape(alignment[0], (-1, 3))
            for name, matrix in zip(long_axis, alignment[1:], strict=True):
                long_axis[name] = placed(long_axis[name], np.reshape(matrix, (4, 4)))
        views = mr_views(source.views, long_axis, contour, shifts)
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
    attrs = review.saved.result.attrs if review.saved else {}
    return bool(attrs.get("handedness_known") and not attrs.get("mirrored"))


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


def _outlines(review: Review) -> list[dict]:
    """Both layers as tracked, which can be dragged, or else the contour that awaits tracking."""
    if review.analysis is not None:
        result = review.analysis.result
        phases = range(result.sizes["phase"] if review.images else 0)
        tracks = {part: result[name].values for part, name in LAYERS.items() if name in result}
        return [layers.outline(part, track, editable_at=phases) for part, track in tracks.items()]
    drawn = []
    for part in LAYERS:
        if review.images and (at_ed := getattr(review.contour, part, None)) is not None:
            track = np.full((len(review.images.sequence), *at_ed.shape), np.nan)
            track[review.ed_phase] = at_ed
            drawn.append(layers.outline(part, track))
    return drawn


def _chambers(analysis: Analysis | None) -> list[dict]:
    return layers.chamber_outlines(analysis.result) if analysis else []


def _sheet(review: Review, backdrop: Backdrop) -> dict:
    """An MR study's short-axis slices, all at once at ED and ES."""
    names = [view.name for view in backdrop.views]
    if review.is_echo or not (review.images and review.analysis and SHORT_AXIS in names):
        return {}
    numbers = slice_numbers(review.images.sequence).tolist()
    phases = [review.analysis.measures[key] for key in ("ed_phase", "es_phase")]
    switches = [list(map(basal_switches(review.analysis, one).get, numbers)) for one in phases]
    view = names.index(SHORT_AXIS)
    return {"view": view, "phases": phases, "numbers": numbers, "switches": switches}


def _septum_mark(review: Review) -> list[dict]:
    if (contour := _shown_contour(review)) is None or review.images is None:
        return []
    sequence = review.images.sequence
    label = "septum?" if contour.septum is None else "septum"
    view = SHORT_AXIS if sequence.sizes["z"] > 1 else ""
    position = layers.septum_position(contour)[np.newaxis]
    return [layers.mark(SEPTUM, position, range(len(sequence)), label=label, view=view)]


def _timing(review: Review, reference: Reference | None) -> dict:
    source: xr.DataArray | xr.Dataset
    if review.images is not None:
        source = review.images.sequence
    elif review.analysis is not None:
        source = review.analysis.result
    else:
        return {}
    count = source.sizes["phase"]
    named = {
        "ED": [review.ed_phase] if review.contour else [],
        "ES": [review.analysis.measures["es_phase"]] if review.analysis else [],
        "corrected": review.corrected_phases - {review.ed_phase},
        "reference": reference.phases if reference and len(reference.phases) < count else [],
    }
    events = {n: " · ".join(name for name in named if n in named[name]) for n in range(count)}
    return layers.timing(times_of(source), count, events)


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
