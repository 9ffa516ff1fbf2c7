"""What a visitor has chosen, the record that this makes, and what the pipeline has made of that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_origin

import numpy as np
import param

from cardiotrack.anatomy.axes import APEX
from cardiotrack.anatomy.contour import Contour
from cardiotrack.echo.combination import Combination
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.images import READING_OPTIONS, Images
from cardiotrack.pipeline.record import (
    OF_THE_PATIENT,
    OPTIONS,
    numbers_kind,
    parse_record,
    parse_value,
)
from cardiotrack.pipeline.reference import Reference, open_reference
from cardiotrack.pipeline.review import MEASURING_OPTIONS, can_revise, edits_in, last_new_ed, revise
from cardiotrack.pipeline.samples import sample
from cardiotrack.pipeline.saved import MODELS, check_tracked_on, record_of
from cardiotrack.pipeline.tracking import COMBINED_OPTIONS
from cardiotrack.progress import Progress
from cardiotrack.result.corrections import Edit, dragged_phases
from cardiotrack.result.dataset import contour_of
from cardiotrack.result.views import views_of
from cardiotrack.ui.library import CLICKS, Library, clicks_of, is_result, sample_name

if TYPE_CHECKING:
    from cardiotrack.ui.explorer.exam import ExamReview

AUTOMATIC = "automatic"
OVERLAYS = {
    "local": "Local",
    "global": "Global",
    "combined": "Combined",
    "valve": "Valve",
    "grid": "Grid",
    "weights": "Weights",
    "unaligned": "Before alignment",
    "reference": "Reference",
}
_NOT_OFFERED = ("correction", "clicks", "points", "field", "movie", "dicom", "per_loop")
OFFERED_OPTIONS = [name for name in OPTIONS if name not in _NOT_OFFERED]
OF_THE_CASE = [*OFFERED_OPTIONS, "others"]
_FILES = ("contour", *MODELS)

_PLAIN = [name for name in OFFERED_OPTIONS if name not in _FILES]
SLIDERS = ("balance", "exponent")
PLACE_THE_IMAGES = {"study", "case", "modality", "view", "spacing", "beat", "series"}
_PLACE_THE_CONTOUR = {*PLACE_THE_IMAGES, "contour", "ed_phase", "labels", "atlas", "towards_base"}
"""Changing one of these opens the contour again. The edits then apply to that one."""
_OF_ALL_VIEWS = {*OF_THE_PATIENT, "others"}
_REVISED = {*MEASURING_OPTIONS, "edits"}
_COORDINATES = numbers_kind(*range(3, 19, 3))

Texts = Mapping[str, str]
"""The study's key and each option, as typed. A file is a library key, and empty is unsaid."""


class ExplorerChoices(param.Parameterized):
    """All that the page's address holds. Each of ``OFFERED_OPTIONS`` is a further text here."""

    study = param.String("sample:normal")
    case = param.String(doc="The folder of the cohort's case that is under review.")
    cleared = param.String(doc="The options that a saved result brings, and that are now unsaid.")
    others = param.String(doc="As JSON, the choices for an echo exam's other loops.")
    contour = param.String(doc="A file, clicks or AUTOMATIC. Empty is the true one for a sample.")
    reference = param.String(doc="A file. Empty is the truth for a sample.")
    overlays = param.ListSelector([], objects=list(OVERLAYS))
    measure = param.String("")
    smooth = param.Boolean(False)
    segment = param.Integer(0, bounds=(0, APEX))

    def texts(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ("study", "case", *OF_THE_CASE)}

    def value_of(self, name: str, default: Any) -> Any:
        return parsed_option(name, text) if (text := getattr(self, name)) else default

    def clear_invalid(self) -> list[InputError]:
        """Clear each option that cannot be parsed, and say why. The others get their usual form."""
        problems = []
        for name in _PLAIN:
            try:
                setattr(self, name, option_text(self.value_of(name, None)))
            except InputError as problem:
                setattr(self, name, "")
                problems.append(problem)
        return problems


for _name in set(OFFERED_OPTIONS).difference(ExplorerChoices.param):
    ExplorerChoices.param.add_parameter(_name, param.String())


def option_text(value: Any) -> str:
    """An option's value as a person would type it.

    >>> option_text((3, 9)), option_text({"7": "3ch"}), option_text(20.0), option_text(False)
    ('3,9', '7=3ch', '20', 'no')
    """
    if isinstance(value, Mapping):
        return ",".join(f"{key}={one}" for key, one in value.items())
    if isinstance(value, np.ndarray):
        return option_text(tuple(value.round(2).ravel().tolist()))
    if isinstance(value, tuple):
        return ",".join(map(option_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).removesuffix(".0")


def parsed_option(name: str, text: str) -> Any:
    if name == "valve_points":
        return np.reshape(parse_value(name, text, _COORDINATES), (-1, 3))
    is_list = get_origin(OPTIONS[name].kind.as_text) is tuple
    return parse_value(name, text.replace(",", " ").split() if is_list else text)


def _entries(library: Library, texts: Texts, names: Iterable[str]) -> dict[str, Any]:
    """The record's entries for some options, with None for each that is unsaid."""

    def value(name: str, text: str) -> Any:
        return library.value_of(text) if name in _FILES else parsed_option(name, text)

    return {name: value(name, texts[name]) if texts[name] else None for name in names}


@dataclass(frozen=True, eq=False)
class Review:
    """A case and its record. A saved result may lack the images, and a new study its contour."""

    texts: Texts = field(default_factory=dict)
    """The choices from which the record came."""
    case: Case | None = None
    record: Mapping[str, Any] = field(default_factory=dict)
    images: Images | None = None
    contour: Contour | None = None
    """As it was opened. Views stay aligned with it while a person drags."""
    saved: Analysis | None = None
    """The result that was reopened."""
    analysis: Analysis | None = None
    exam: "ExamReview | None" = None
    """If all else here is one view of an echo exam."""

    @cached_property
    def whole(self) -> Analysis | None:
        """The analysis whose numbers count: for an echo exam, that of all its views."""
        return self.exam.joined(self.analysis) if self.exam else self.analysis

    @property
    def study(self) -> str:
        return self.texts.get("study", "")

    @property
    def is_echo(self) -> bool:
        return self.images is not None and self.images.views is None

    @property
    def is_tracked(self) -> bool:
        return self.analysis is not None

    @property
    def method(self) -> str:
        return self.analysis.result.attrs["method"] if self.analysis else ""

    @property
    def mr_steps(self) -> MrAnalysis | None:
        return self.analysis.mr_steps if self.analysis else None

    @property
    def first_phase(self) -> int:
        """The record counts phases in the input, and the page in the beat that is shown."""
        return self.images.first_phase if self.images else 0

    @property
    def ed_phase(self) -> int:
        return (self.contour.phase or 0) if self.contour else 0

    @property
    def edits(self) -> list[Edit]:
        """All of them. The record holds only those since tracking last started anew."""
        return [Edit.parse(text) for text in self.texts.get("edits", "").split(",") if text]

    @property
    def corrected_phases(self) -> set[int]:
        phases = {*self.record.get("correction", ()), *dragged_phases(edits_in(self.record))}
        return {phase - self.first_phase for phase in phases}

    def combination(self) -> Combination:
        assert self.case is not None
        return self.case.combination(self.record)

    def prepare_for_edits(self, progress: Progress) -> None:
        """Run the stages that a reopened MR result has skipped, and a moved valve point needs."""
        if self.case and self.images and self.images.views and self.mr_steps is None:
            self.case.tracking(self.case.complete(self.record), progress).aligned_study()

    def can_follow(self, texts: Texts) -> bool:
        """Whether ``with_options`` will do. A contour from a new ED depends on the track before."""
        changed = changed_between(self.texts, texts)
        if self.contour is None or changed & _PLACE_THE_CONTOUR:
            return False
        if self.exam and changed & _OF_ALL_VIEWS:
            return False
        before, after = (_up_to_new_ed(one["edits"]) for one in (self.texts, texts))
        return before == after and (not before or changed <= _REVISED)

    def with_options(self, library: Library, texts: Texts, progress: Progress) -> "Review":
        """Tracked under other options, none of which bears on where the contour lies."""
        changes = _entries(library, texts, changed_between(self.texts, texts))
        if changes.get("edits") and (place := last_new_ed(self.edits)) is not None:
            changes["edits"] = changes["edits"][place + 1 :] or None
        record = parse_record({**self.record, **changes})
        review = replace(self, texts=texts, record=record)
        if self.analysis and set(changes) <= _REVISED and can_revise(self.record, record):
            return replace(review, analysis=revise(self.analysis, record, self.first_phase))
        return review.tracked(progress, reread=not set(changes).isdisjoint(READING_OPTIONS))

    def tracked(self, progress: Progress, *, reread: bool = False) -> "Review":
        if self.case is None or self.images is None:
            raise InputError("Tracking needs the images. Open them, then choose this result.")
        record = self.case.complete(self.record)
        analysis = self.case.analyse(_for_method(record), progress)
        images = self.case.images(record)
        is_same = not reread and images.first_phase == self.first_phase
        return replace(
            self,
            record=record,
            images=self.images if is_same else images,
            contour=self.case.contour(record),
            analysis=analysis,
        )


def _up_to_new_ed(edits: str) -> list[str]:
    texts = edits.split(",") if edits else []
    place = last_new_ed([Edit.parse(text) for text in texts])
    return [] if place is None else texts[: place + 1]


def _for_method(record: Mapping[str, Any]) -> dict[str, Any]:
    """The page keeps the weights while the joint tracker, which refuses them, is on show."""
    return {**record, **dict.fromkeys(COMBINED_OPTIONS if record.get("method") == "joint" else ())}


def changed_between(before: Texts, after: Texts) -> set[str]:
    return {name for name, text in after.items() if text != before.get(name)}


def open_review(
    library: Library, texts: Texts, cleared: str, case: Case | None, progress: Progress
) -> tuple[Review, InputError | None]:
    """Open the study unless it is ``case``. If only the images open, the error says why."""
    progress("Reading the images", 0.0)
    if is_result(texts["study"]):
        return _reopened(library, texts, cleared, None), None
    case = case or case_of(library, texts["study"], progress)
    try:
        if is_result(texts["contour"]):
            return _reopened(library, texts, cleared, case), None
        given = _entries(library, texts, set(OFFERED_OPTIONS) - {"contour"})
        given |= _contour_entries(library, texts, given["ed_phase"])
        record = case.complete(_for_method(given))
        record |= parse_record({name: given[name] for name in SLIDERS})
        contour = case.contour(record, progress)
    except InputError as problem:
        record = parse_record(_entries(library, texts, READING_OPTIONS))
        return Review(texts, case, record, case.images(record)), problem
    return Review(texts, case, record, case.images(record), contour), None


def case_of(library: Library, key: str, progress: Progress) -> Case:
    if name := sample_name(key):
        return sample(name, progress).own_case(library.roots, progress)
    # Several uploaded files lie in a folder whose name means nothing.
    name = library.title_of(key) if key.startswith("upload:") else ""
    return Case(library.value_of(key), name=name, roots=library.roots)


def _contour_entries(library: Library, texts: Texts, ed_phase: int | None) -> dict[str, Any]:
    """Where the contour is no file, any mask labels are meant for the reference."""
    key, name = texts["contour"], sample_name(texts["study"])
    if key.startswith(CLICKS):
        phase, clicks = clicks_of(key)
        ed_phase = phase if ed_phase is None else ed_phase
        return {"clicks": clicks, "ed_phase": ed_phase, "labels": None}
    if key in ("", AUTOMATIC):
        return {"contour": sample(name).contour if name and not key else None, "labels": None}
    return {"contour": library.value_of(key)}


def _reopened(library: Library, texts: Texts, cleared: str, case: Case | None) -> Review:
    """A saved result shows as it was tracked, unless the record now asks for another track."""
    path, root = library.locate(texts["contour" if case else "study"])
    result = open_result(path, root=root)
    if case:
        result = views_of(result).get(texts["view"] or "3d", result)
    stored = record_of(result)
    as_saved = {name: option_text(stored.get(name)) for name in _PLAIN}
    if case is None:
        texts = {**texts, **dict.fromkeys(set(_PLAIN) - set(MEASURING_OPTIONS), "")}
    texts = {
        **texts,
        **{n: as_saved[n] for n in _PLAIN if not texts[n] and n not in cleared.split(",")},
    }
    changed = {name for name in _PLAIN if texts[name] != as_saved[name]}
    changed |= {name for name in MODELS if case and texts[name]}
    if changed & {*COMBINED_OPTIONS} and "method" not in changed:
        texts["method"] = "combined"
    record = parse_record(stored | _entries(library, texts, changed | {"method"}))
    if case is None:
        images, contour = None, contour_of(result)
        saved = Analysis(result, measure(result), record=stored)
    else:
        # Another role for a series makes other images, on which the case is tracked anew.
        read_with = {name: record.get(name) for name in (*READING_OPTIONS, "contour", "ed_phase")}
        as_read = case.complete(read_with | {"series": stored.get("series")})
        images = case.images(as_read)
        check_tracked_on(result, images.sequence, images.digest)
        saved = replace(case.analysis_of(result, as_read), record=stored)
        record = case.complete(_for_method(record))
        images, contour = case.images(record), contour_of(result)
    # The check has shown that the spacing and the beat are the result's.
    is_revision = changed <= {"spacing", "beat", *_REVISED} and "ed@" not in texts["edits"]
    if case and not (is_revision and can_revise(stored, record)):
        return Review(texts, case, record, images, case.contour(record), saved)
    review = Review(texts, case, record, images, contour, saved, saved)
    if changed & _REVISED:
        return replace(review, analysis=revise(saved, record, review.first_phase))
    return review


def reference_of(library: Library, review: Review, key: str) -> Reference | None:
    """The file's contours on the review's images, or else a sample's truth."""
    if key and review.images is not None:
        path, root = library.locate(key)
        return open_reference(path, review.images, labels=review.texts["labels"] or None, root=root)
    name = sample_name(review.study)
    return Reference(sample(name).truth) if name else None
