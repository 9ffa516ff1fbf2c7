"""What a visitor has chosen, the record that this makes, and what the pipeline has made of that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_origin

import numpy as np
import param

from cardiotrack.anatomy.axes import APEX
from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.combination import Combination
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.case import COMBINED_OPTIONS, Case
from cardiotrack.pipeline.images import READING_OPTIONS, Images
from cardiotrack.pipeline.record import OPTIONS, parse_record, parse_value
from cardiotrack.pipeline.review import MEASURING_OPTIONS, open_reference, remeasure
from cardiotrack.pipeline.samples import sample
from cardiotrack.pipeline.saved import MODELS, record_of
from cardiotrack.progress import Progress
from cardiotrack.result.dataset import contour_of
from cardiotrack.ui.library import CLICKS, Library, clicks_of, is_result, sample_name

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
_DRAWN = ("correction", "clicks", "septum", "valve_points")
_FOR_SCRIPTS = ("points", "field", "movie")
OFFERED_OPTIONS = [name for name in OPTIONS if name not in (*_DRAWN, *_FOR_SCRIPTS)]
_FILES = ("contour", *MODELS)

Texts = Mapping[str, str]
"""The study's key and each option, as typed. A file is a library key, and empty is unsaid."""


class ExplorerChoices(param.Parameterized):
    """All that the page's address holds. Each of ``OFFERED_OPTIONS`` is a further text here."""

    study = param.String("sample:normal")
    contour = param.String(doc="A file, clicks or AUTOMATIC. Empty is the true one for a sample.")
    reference = param.String(doc="A file. Empty is the truth for a sample.")
    overlays = param.ListSelector([], objects=list(OVERLAYS))
    measure = param.String("")
    smooth = param.Boolean(False)
    segment = param.Integer(0, bounds=(0, APEX))

    def texts(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ("study", *OFFERED_OPTIONS)}

    def value_of(self, name: str, default: Any) -> Any:
        return _parsed(name, text) if (text := getattr(self, name)) else default

    def clear_invalid(self) -> list[InputError]:
        """Clear each option that cannot be parsed, and say why. The others get their usual form."""
        problems = []
        for name in (name for name in OFFERED_OPTIONS if name not in _FILES):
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
    if isinstance(value, tuple):
        return ",".join(map(option_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).removesuffix(".0")


def _parsed(name: str, text: str) -> Any:
    is_list = get_origin(OPTIONS[name].kind.as_text) is tuple
    return parse_value(name, text.replace(",", " ").split() if is_list else text)


def _entries(library: Library, texts: Texts, names: Iterable[str]) -> dict[str, Any]:
    """The record's entries for some options, with None for each that is unsaid."""

    def value(name: str, text: str) -> Any:
        return library.locate(text)[0] if name in _FILES else _parsed(name, text)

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
    start: Contour | None = None
    """The contour as it was opened. Views stay aligned with it while a person drags."""
    is_as_opened: bool = False
    """Whether opening again would lose nothing: no edit, saved result or true contour."""
    saved: Analysis | None = None
    """The result that was reopened."""
    analysis: Analysis | None = None
    tracked_record: Mapping[str, Any] = field(default_factory=dict)
    """The record that ``analysis`` answers, which edits may have left behind."""

    @property
    def study(self) -> str:
        return self.texts.get("study", "")

    @property
    def is_echo(self) -> bool:
        return self.images is not None and self.images.views is None

    @property
    def is_tracked(self) -> bool:
        return self.analysis is not None and self.tracked_record is self.record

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
    def corrections(self) -> dict[int, Points]:
        drawn = self.record.get("correction", {}) if self.images else {}
        shown = {phase - self.first_phase: endo for phase, endo in drawn.items()}
        return {phase: endo for phase, endo in shown.items() if phase >= 0}

    def has_untracked(self, name: str) -> bool:
        return self.record.get(name) is not self.tracked_record.get(name)

    def combination(self) -> Combination:
        assert self.case is not None
        return self.case.combination(self.tracked_record)

    def edited(self, changes: Mapping[str, Any]) -> "Review":
        """With the changes in the record, and the contour as tracking will start from it."""
        assert self.contour is not None
        contour = self.contour
        if "contour" in changes:
            contour = replace(changes["contour"], phase=changes["ed_phase"] - self.first_phase)
        if "septum" in changes:
            contour = replace(contour, septum=np.array(changes["septum"]))
        record = parse_record({**self.record, **changes})
        return replace(self, record=record, contour=contour, is_as_opened=False)

    def with_options(self, library: Library, texts: Texts, progress: Progress) -> "Review":
        """Tracked under other options, none of which bears on where the contour lies."""
        changes = _entries(library, texts, changed_between(self.texts, texts))
        record = parse_record({**self.record, **changes})
        review = replace(self, texts=texts, record=record)
        # Once stated, mirroring has replaced the header's word in the result.
        needs_header = "mirrored" in changes and "mirrored" not in record
        if self.is_tracked and set(changes) <= set(MEASURING_OPTIONS) and not needs_header:
            assert self.analysis is not None
            return replace(review, analysis=remeasure(self.analysis, record), tracked_record=record)
        return review.tracked(progress, reread=not set(changes).isdisjoint(READING_OPTIONS))

    def tracked(self, progress: Progress, *, reread: bool = False) -> "Review":
        if self.case is None or self.images is None:
            raise InputError("Tracking needs the images. Open them, then choose this result.")
        record = self.case.complete(self.record)
        # The page keeps the weights while the joint tracker, which refuses them, is on show.
        unused = COMBINED_OPTIONS if record.get("method") == "joint" else ()
        analysis = self.case.analyse({**record, **dict.fromkeys(unused)}, progress)
        images = self.case.images(record)
        is_same = not reread and images.first_phase == self.first_phase
        return replace(
            self,
            record=record,
            images=self.images if is_same else images,
            contour=self.case.contour(record),
            analysis=analysis,
            tracked_record=record,
        )


def changed_between(before: Texts, after: Texts) -> set[str]:
    return {name for name, text in after.items() if text != before.get(name)}


def open_review(
    library: Library, texts: Texts, case: Case | None, progress: Progress
) -> tuple[Review, InputError | None]:
    """Open the study unless it is ``case``. If only the images open, the error says why."""
    progress("Reading the images", 0.0)
    if is_result(texts["study"]):
        return _reopened(library, texts, None, {}), None
    case = case or _case_of(library, texts["study"], progress)
    try:
        given = _entries(library, texts, set(OFFERED_OPTIONS) - {"contour"})
        given |= _contour_entries(library, texts, given["ed_phase"])
        record = case.complete(given)
        if is_result(texts["contour"]):
            return _reopened(library, texts, case, record), None
        contour = case.contour(record, progress)
    except InputError as problem:
        record = parse_record(_entries(library, texts, READING_OPTIONS))
        return Review(texts, case, record, case.images(record)), problem
    is_true = bool(sample_name(texts["study"])) and not texts["contour"]
    return Review(texts, case, record, case.images(record), contour, contour, not is_true), None


def _case_of(library: Library, key: str, progress: Progress) -> Case:
    if name := sample_name(key):
        return sample(name, progress).own_case(library.roots, progress)
    # Several uploaded files lie in a folder whose name means nothing.
    name = library.title_of(key) if key.startswith("upload:") else ""
    return Case(library.locate(key)[0], name=name, roots=library.roots)


def _contour_entries(library: Library, texts: Texts, ed_phase: int | None) -> dict[str, Any]:
    """Where the contour is no file, any mask labels are meant for the reference."""
    key, name = texts["contour"], sample_name(texts["study"])
    if key.startswith(CLICKS):
        phase, clicks = clicks_of(key)
        ed_phase = phase if ed_phase is None else ed_phase
        return {"clicks": clicks, "ed_phase": ed_phase, "labels": None}
    if key in ("", AUTOMATIC):
        return {"contour": sample(name).contour if name and not key else None, "labels": None}
    return {"contour": library.locate(key)[0]}


def _reopened(library: Library, texts: Texts, case: Case | None, record: dict[str, Any]) -> Review:
    """A saved result shows as it was tracked, unless the record now asks for another track."""
    path, root = library.locate(texts["contour" if case else "study"])
    result = open_result(path, root=root)
    stored, contour = record_of(result), contour_of(result)
    if case is None:
        record = stored | parse_record(_entries(library, texts, MEASURING_OPTIONS))
        images, saved = None, Analysis(result, measure(result), record=record)
    else:
        images, saved = case.images(record), case.analysis_of(result, record)
    plain = [name for name in OFFERED_OPTIONS if name not in _FILES]
    changed = {name for name in plain if record.get(name) != stored.get(name)}
    changed |= {name for name in MODELS if case and texts[name]}
    texts = {**texts, **{name: option_text(record.get(name)) for name in plain}}
    review = Review(texts, case, record, images, contour, contour, saved=saved)
    # Completing the record has checked the spacing and the beat against the result.
    if changed - {"spacing", "beat", *MEASURING_OPTIONS}:
        return review
    analysis = remeasure(saved, record) if changed else saved
    return replace(review, analysis=analysis, tracked_record=record)


def reference_track(library: Library, review: Review, key: str) -> Points | None:
    """The file's contours on the review's images, or else a sample's truth."""
    if key and review.images is not None:
        path, root = library.locate(key)
        return open_reference(path, review.images, labels=review.texts["labels"] or None, root=root)
    name = sample_name(review.study)
    return sample(name).truth if name else None
