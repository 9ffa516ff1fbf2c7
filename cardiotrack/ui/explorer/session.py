"""One tab's study, and all that a visitor can do to it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import param

from cardiotrack.io.frames import without_extension
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.case_list import folder_names
from cardiotrack.pipeline.images import READING_OPTIONS
from cardiotrack.pipeline.review import after_drag, after_switch
from cardiotrack.pipeline.tracking import COMBINED_OPTIONS
from cardiotrack.progress import Progress, silent
from cardiotrack.result.corrections import NEW_ED, Edit
from cardiotrack.ui.explorer.exam import open_study_or_exam
from cardiotrack.ui.explorer.state import (
    OF_THE_CASE,
    OFFERED_OPTIONS,
    PLACE_THE_IMAGES,
    SLIDERS,
    ExplorerChoices,
    Review,
    Texts,
    changed_between,
    option_text,
)
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.library import Library, is_result, sample_name

MOST_UNDOS = 50
UNDOS_WITH_TRACK = 8
"""Earlier steps keep only their record, since an MR study's track is large."""

_QUICK = {*SLIDERS, "exclude", "bsa", "edits"}
"""These take milliseconds, in which a progress bar would only flicker."""
_MOVE_THE_WALL = {"contour", "ed_phase", "spacing", "beat"}
"""After a change in one of these, the drags would lie on another wall."""
_HELP_TO_OPEN = {*READING_OPTIONS, "study", "labels", "ed_phase", "towards_base"}


class Session(param.Parameterized):
    review = param.ClassSelector(class_=Review, default=Review(), instantiate=False)
    error = param.String()
    notice = param.String(doc="What the last step did beyond what was asked.")
    opened = param.Event(doc="Other images are now shown.")
    uploaded = param.Event()

    def __init__(self, library: Library, choices: ExplorerChoices) -> None:
        super().__init__()
        self.library, self.choices = library, choices
        self.worker = Worker(self._on_failure)
        self._history: list[Review] = []
        self._undone: list[Review] = []
        self._listening = self._is_sliding = self.has_failed = False
        choices.param.watch(self._on_choices, list(choices.texts()))

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def title(self) -> str:
        texts = self.review.texts
        return self.library.title_of(texts.get("case") or self.review.study)

    @property
    def is_behind(self) -> bool:
        """Whether the controls say something other than what is shown."""
        return bool(changed_between(self.choices.texts(), self.review.texts))

    def report(self, error: Exception) -> None:
        self.error = plain_words(error)

    def start(self) -> None:
        """Open what the choices name, and follow them from now on."""
        self._listening = True
        self._follow_choices()

    def choose(self, texts: Texts, ahead: Future | None = None) -> None:
        """Set these choices and no others. ``ahead`` is their ``open_review``, if it has begun."""
        self.has_failed = False
        self.param.update(error="", notice="")
        self._set_choices(texts)
        if ahead is None:
            self._follow_choices()
        else:
            self.worker.forget()
            self.worker.submit(lambda _: ahead.result(), lambda opened: self._show_opened(*opened))

    def cancel(self) -> None:
        """Stop any work, and make the controls say what is shown."""
        self.worker.cancel()
        self.param.update(error="", notice="")
        self._set_choices(self.review.texts)

    def upload(self, field: str, folder: Path) -> None:
        """Use uploaded files as the study, the contour, the reference or a model."""
        first, *results = self.library.add_upload(folder)
        self.uploaded = True
        if field == "study" and results:
            self.choices.param.update(study=first, contour=results[0])
        elif field == "study" and is_result(first):
            self.worker.submit(partial(self._place_of_result, first), self.choices.param.update)
        else:
            self.choices.param.update({field: first})

    def track(self) -> None:
        """Take up what Cancel or an error has stopped."""
        self.cancel()
        if self.review.contour is None:
            self._follow_choices()
        else:
            self.worker.submit(self.review.tracked, partial(setattr, self, "review"))

    def drag(self, drag: Edit) -> None:
        """Add a drag, whose phase counts in the beat that is shown, to the edits."""
        review = self.review
        if review.analysis is None:
            raise InputError("Wait until the contour is tracked, then edit it.")
        if self.has_failed:  # The choice that failed may have cleared the edits that are on show.
            self.cancel()
        # The drag before this one may not be on show yet.
        edits = [Edit.parse(text) for text in self.choices.value_of("edits", ())]
        drag = drag._replace(phase=review.first_phase + drag.phase)
        changes = after_drag(review.analysis, edits, drag, review.first_phase + review.ed_phase)
        self.choices.param.update({name: option_text(value) for name, value in changes.items()})

    def switch_slice(self, number: int, phase: int) -> None:
        """Count a basal slice in at ``phase`` if it is out, and else out."""
        if analysis := self.review.analysis:
            self.choices.param.update(slices=option_text(after_switch(analysis, number, phase)))

    def undo(self) -> None:
        self._step(self._history, self._undone)

    def redo(self) -> None:
        self._step(self._undone, self._history)

    def move_ed(self, phase: int) -> None:
        """A contour as found or read starts over at ``phase``. Any other is kept, as tracked."""
        review, key = self.review, self.review.texts.get("contour", "")
        is_true = sample_name(review.study) and not key
        is_own = review.edits or is_true or is_result(key)
        if review.contour is None or not is_own:
            self.choices.param.update(ed_phase=str(review.first_phase + phase))
        elif phase != review.ed_phase:
            self.track_anew(phase)

    def track_anew(self, phase: int) -> None:
        """Track again, starting from the contour that is on show at ``phase``."""
        edits = (*self.review.edits, Edit(NEW_ED, self.review.first_phase + phase))
        self.choices.param.update(edits=",".join(map(str, edits)))

    def export(self, analysis: Analysis, name: str, save: Callable[[str, bytes], None]) -> None:
        """Hand one of the result's files to ``save``, under a name that starts with the case's."""

        def write(progress: Progress) -> bytes:
            progress(f"Writing {name}", 0.0)
            return replace(analysis, name=title).export(name)

        title = self.title
        stem = title[: len(without_extension(title))] if "." in title else title
        [safe] = folder_names([stem.replace(",", "")])
        self.worker.submit(write, partial(save, f"{safe.replace(' ', '_')}_{name}"))

    def _on_failure(self, error: Exception) -> None:
        self.has_failed = True
        self.report(error)

    def _step(self, source: list[Review], other: list[Review]) -> None:
        """A step that is still under way is only cancelled."""
        is_pending = self.is_behind
        self.worker.cancel()
        if source and not is_pending:
            self._is_sliding = False
            other.append(self.review)
            self._set_choices(source[-1].texts)
            self.review = source.pop()
        self.cancel()
        self._note_cleared()
        if self.review.contour is not None and not self.review.is_tracked:
            self.track()

    def _on_choices(self, *events: param.parameterized.Event) -> None:
        if not self._listening:
            return
        chosen = {event.name: event.new for event in events}
        # A choice that failed gives way to the next, unless that may be what it lacked.
        gives_way = (
            self.has_failed and self.review.images and chosen.keys().isdisjoint(_HELP_TO_OPEN)
        )
        texts = {**(self.review.texts if gives_way else {}), **_implied_by(chosen), **chosen}
        loses_edits = (
            self.choices.texts()["edits"] and "edits" not in chosen and texts.get("edits") == ""
        )
        if self.review.exam and "study" not in chosen and chosen.keys() & {"view", "series"}:
            texts |= self.review.exam.put_aside(self.choices.texts())
        self.choose(texts)
        if loses_edits and "study" not in chosen:
            self.notice = "The drags belonged to the earlier contour. Undo brings both back."

    def _follow_choices(self) -> None:
        review, texts = self.review, self.choices.texts()
        changed = changed_between(review.texts, texts)
        show = partial(self._show, is_sliding=not changed.isdisjoint(SLIDERS))
        if not review.can_follow(texts):
            if review.saved and not changed & {"study", "case", "contour"}:
                self._note_cleared()
            opened = review.exam.case if review.exam else review.case
            case = None if "study" in changed else opened
            opening = partial(open_study_or_exam, self.library, texts, self.choices.cleared, case)
            self.worker.forget()
            self.worker.submit(opening, lambda opened: self._show_opened(*opened))
        elif review.is_tracked and not self.worker.busy and _is_quick(review.texts, texts):
            work = partial(review.with_options, self.library, texts, silent)
            self.worker.submit(lambda _: work(), show, quiet=True)
        else:
            self.worker.forget()
            self.worker.submit(partial(review.with_options, self.library, texts), show)

    def _show_opened(self, review: Review, problem: InputError | None) -> None:
        changed = changed_between(self.review.texts, review.texts)
        is_new = bool(changed & PLACE_THE_IMAGES)
        # Roles that cannot be sorted leave the exam on show as it was.
        is_unsorted = review.exam and not review.images and "study" not in changed
        if problem is not None and (not is_new or (is_unsorted and self.review.images)):
            raise problem
        self._set_choices(review.texts)
        self._show(review, is_other_case=bool(changed & {"study", "case"}))
        self.opened = is_new
        if problem is not None:
            self.report(problem)
        elif not review.is_tracked:
            self.worker.submit(review.tracked, partial(setattr, self, "review"))

    def _show(
        self, review: Review, *, is_sliding: bool = False, is_other_case: bool = False
    ) -> None:
        """Take a step that can be undone. All the moves of a slider in a row are one step."""
        self._undone = []
        if is_other_case:
            self._history = []
        elif self.review.contour is not None and not (is_sliding and self._is_sliding):
            steps = [*self._history, self.review][-MOST_UNDOS:]
            earlier = [
                replace(step, analysis=None) for step in steps[:-UNDOS_WITH_TRACK] if step.case
            ]
            self._history = earlier + steps[-UNDOS_WITH_TRACK:]
        self._is_sliding, self.review = is_sliding, review
        self._note_cleared()

    def _note_cleared(self) -> None:
        """Without this a link would bring back what was saved, since it omits empty options."""
        stored = self.review.saved.record if self.review.saved else {}
        names = (name for name in OFFERED_OPTIONS if name in stored and name != "contour")
        self.choices.cleared = ",".join(n for n in names if not getattr(self.choices, n))

    def _place_of_result(self, key: str, _: Progress) -> dict[str, str]:
        """A result goes onto the open images if it was tracked on them, and else opens alone."""
        case, record = self.review.case, self.review.record
        if case is None:
            return {"study": key}
        stated = {name: record.get(name) for name in READING_OPTIONS}
        if self.review.exam:  # Each view checks its own part of the result.
            return {"contour": key}
        try:
            case.complete(stated | {"contour": self.library.locate(key)[0]})
        except InputError:
            return {"study": key}
        return {"contour": key}

    def _set_choices(self, texts: Mapping[str, Any]) -> None:
        """Change the controls without acting on the change."""
        listening, self._listening = self._listening, False
        try:
            self.choices.param.update(dict(texts))
        finally:
            self._listening = listening


def _is_quick(before: Texts, after: Texts) -> bool:
    return changed_between(before, after) <= _QUICK and after["edits"].startswith(before["edits"])


def _implied_by(chosen: Mapping[str, str]) -> dict[str, Any]:
    """The other choices that a choice changes."""
    if "study" in chosen:
        return dict.fromkeys([*OF_THE_CASE, "reference", "case", "cleared"], "") | {"segment": 0}
    if is_result(chosen.get("contour", "")):  # It brings its own options.
        return {name: "" for name in [*OF_THE_CASE, "cleared"] if name not in READING_OPTIONS}
    if not _MOVE_THE_WALL.isdisjoint(chosen):
        return {"edits": ""} | ({"ed_phase": ""} if "contour" in chosen else {"valve_points": ""})
    return {"method": "combined"} if any(map(chosen.get, COMBINED_OPTIONS)) else {}
