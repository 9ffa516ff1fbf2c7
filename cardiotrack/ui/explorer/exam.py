"""An echo exam in the explorer: one view is corrected as a single loop is, beside the others.

The page's choices are those of the view that ``view`` names. ``others`` holds those of the rest.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import xarray as xr

from cardiotrack.io.store import open_result
from cardiotrack.io.study import SortingError
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.exam import Exam, as_view, saved_view
from cardiotrack.pipeline.record import OF_ONE_LOOP, OF_THE_PATIENT
from cardiotrack.pipeline.saved import record_of
from cardiotrack.progress import Progress
from cardiotrack.result.views import EXAM_VIEWS, Table, chosen_in, loops_of
from cardiotrack.ui.explorer.state import (
    OFFERED_OPTIONS,
    Review,
    Texts,
    case_of,
    open_review,
    option_text,
    parsed_option,
)
from cardiotrack.ui.library import Library, is_result

_SHARED = ("series", *OF_THE_PATIENT, "view", "modality")
_OWN = [name for name in OFFERED_OPTIONS if name not in _SHARED]


@dataclass(frozen=True, eq=False)
class ExamReview:
    case: Case
    exam: Exam
    table: Table
    series: Mapping[str, str] = field(default_factory=dict)
    view: str = ""
    """The one that is being corrected."""
    others: Mapping[str, Review] = field(default_factory=dict)

    def joined(self, analysis: Analysis | None) -> Analysis | None:
        """The exam's analysis with this one for ``view``, if every view is tracked."""
        each = {view: one.analysis for view, one in self.others.items()} | {self.view: analysis}
        views = {view: one for view in EXAM_VIEWS if (one := each.get(view))}
        return (
            self.exam.joined(views, self.table, {"series": self.series})
            if len(views) == len(each)
            else None
        )

    def put_aside(self, texts: Texts) -> dict[str, str]:
        """The choices that make room for another view's, and keep this one's in ``others``."""
        kept = _kept(texts)
        if self.view:
            kept.setdefault(chosen_in(self.table)[self.view], _own(texts))
        return dict.fromkeys(_OWN, "") | {"others": _as_text(kept)} if kept else {}


def open_study_or_exam(
    library: Library, texts: Texts, cleared: str, case: Case | None, progress: Progress
) -> tuple[Review, InputError | None]:
    """``open_review``, or the same for each view if the study proves to be an echo exam."""
    if is_result(texts["study"]):
        return open_review(library, texts, cleared, case, progress)
    case = case or case_of(library, texts["study"], progress)
    try:
        if case.exam is None:
            return open_review(library, texts, cleared, case, progress)
    except InputError:
        if case.find_exam() is None:
            raise
    return _open_exam(library, dict(texts), cleared, case, progress)


def _open_exam(
    library: Library, texts: dict[str, str], cleared: str, case: Case, progress: Progress
) -> tuple[Review, InputError | None]:
    assert case.exam is not None
    kept = _kept(texts)
    keys = [texts["contour"], *(own.get("contour", "") for own in kept.values())]
    key, saved = _saved_exam(library, keys)
    if saved is not None and not texts["series"]:
        texts["series"] = option_text(record_of(saved).get("series"))
    series = parsed_option("series", texts["series"])
    try:
        table = case.exam.table(series, saved, progress)
    except SortingError as error:
        return Review(texts, exam=ExamReview(case, case.exam, list(map(dict, error.series)))), error
    chosen = chosen_in(table)
    shown = texts["view"] if texts["view"] in chosen else next(iter(chosen))
    reviews, problems = {}, []
    for view, name in chosen.items():
        own, unsaid = dict(texts), cleared
        if name in kept:  # These are whole: what they lack, a saved result must not bring back.
            own |= dict.fromkeys(_OWN, "") | kept[name]
            unsaid = ",".join([cleared, *_OWN])
        elif view != shown:
            own |= {one: "" for one in _OWN if kept or one in OF_ONE_LOOP}
            own["contour"], unsaid = key, ",".join({*cleared.split(",")} - {*_OWN})
        if own["contour"] == key and saved_view(saved, view, name) is None:
            own["contour"] = ""
        own |= {"series": "", "view": ""} | as_view(view)
        review, problem = open_review(library, own, unsaid, case.exam.cases[name], progress)
        reviews[view] = review if problem or review.is_tracked else review.tracked(progress)
        problems += [InputError(f"In the {EXAM_VIEWS[view]} view: {problem}")] * bool(problem)
    kept |= {chosen[view]: _own(review.texts) for view, review in reviews.items()}
    del kept[chosen[shown]]
    review = reviews.pop(shown)
    texts = {**review.texts, **{name: texts[name] for name in ("series", "modality")}}
    exam = ExamReview(case, case.exam, table, series, shown, reviews)
    review = replace(review, texts=texts | {"others": _as_text(kept)}, exam=exam)
    return review, next(iter(problems), None)


def _saved_exam(library: Library, keys: list[str]) -> tuple[str, xr.Dataset | None]:
    for key in filter(is_result, dict.fromkeys(keys)):
        path, root = library.locate(key)
        if loops_of(result := open_result(path, root=root)):
            return key, result
    return "", None


def _own(texts: Texts) -> dict[str, str]:
    return {name: texts[name] for name in _OWN if texts[name]}


def _as_text(kept: Mapping[str, Texts]) -> str:
    return json.dumps(kept, separators=(",", ":"), sort_keys=True) if kept else ""


def _kept(texts: Texts) -> dict[str, dict[str, str]]:
    """By loop, the choices in ``others``, which may come from a link."""
    try:
        kept = json.loads(texts["others"] or "{}")
        return {loop: {n: str(own[n]) for n in _OWN if n in own} for loop, own in kept.items()}
    except (ValueError, AttributeError, TypeError):
        raise InputError("The address holds a value for others that is not valid.") from None
