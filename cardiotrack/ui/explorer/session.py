"""One tab's study, and all that a visitor can do to it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import param

from cardiotrack.arrays import Points
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.case import COMBINED_OPTIONS
from cardiotrack.pipeline.images import READING_OPTIONS
from cardiotrack.pipeline.review import move_ed
from cardiotrack.progress import Progress, silent
from cardiotrack.ui.explorer.state import (
    OFFERED_OPTIONS,
    ExplorerChoices,
    Review,
    changed_between,
    open_review,
)
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.library import Library, is_result

MOST_UNDOS = 50
UNDOS_WITH_TRACK = 4
"""Earlier steps keep only their record, since an MR study's track is large."""
SLIDERS = ("balance", "exponent")

_PLACE_THE_IMAGES = {"study", "modality", "view", "spacing", "beat", "series"}
_PLACE_THE_CONTOUR = {*_PLACE_THE_IMAGES, "contour", "ed_phase", "labels", "atlas", "towards_base"}
"""Changing one of these starts over from the contour's source. Any other keeps the edits."""


class Session(param.Parameterized):
    review = param.ClassSelector(class_=Review, default=Review(), instantiate=False)
    error = param.String()
    opened = param.Event(doc="Other images are now shown.")
    uploaded = param.Event()

    def __init__(self, library: Library, choices: ExplorerChoices) -> None:
        super().__init__()
        self.library, self.choices = library, choices
        self.worker = Worker(self.report)
        self._history: list[Review] = []
        self._listening = self._is_sliding = False
        choices.param.watch(self._on_choices, list(choices.texts()))

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    @property
    def title(self) -> str:
        return self.library.title_of(self.review.study)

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

    def cancel(self) -> None:
        """Stop any work, and make the controls say what is shown."""
        self.worker.cancel()
        self.error = ""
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
        self.cancel()
        self.worker.submit(self.review.tracked, partial(setattr, self, "review"))

    def edit(self, changes: Mapping[str, Any]) -> None:
        """Change the record. Tracking waits until it is asked for."""
        self.cancel()
        self._show(self.review.edited(changes))

    def undo(self) -> None:
        self.worker.cancel()
        if self._history:
            self._is_sliding = False
            self.review = self._history.pop()
        self.cancel()

    def move_ed(self, phase: int, layers: dict[str, Points]) -> None:
        """A contour as found or read starts over at ``phase``. Any other is kept, as tracked."""
        review, input_phase = self.review, self.review.first_phase + phase
        if review.contour is None or review.is_as_opened:
            self.choices.param.update(ed_phase=str(input_phase))
        elif phase != review.ed_phase:
            at = phase if np.isfinite(layers["endo"][phase]).all() else review.ed_phase
            endo, epi = layers["endo"][at], layers["epi"][at] if "epi" in layers else None
            self.edit(move_ed(review.record, review.contour, input_phase, endo, epi))
            self.track()

    def export(self, analysis: Analysis, name: str, save: Callable[[str, bytes], None]) -> None:
        def write(progress: Progress) -> bytes:
            progress(f"Writing {name}", 0.0)
            return analysis.export(name)

        self.worker.submit(write, partial(save, name))

    def _on_choices(self, *events: param.parameterized.Event) -> None:
        if self._listening:
            self.error = ""
            chosen = {event.name: event.new for event in events}
            self._set_choices(_implied_by(chosen) | chosen)
            self._follow_choices()

    def _follow_choices(self) -> None:
        review, texts = self.review, self.choices.texts()
        changed = changed_between(review.texts, texts)
        show = partial(self._show, is_sliding=not changed.isdisjoint(SLIDERS))
        if review.is_tracked and not self.worker.busy and changed <= {*SLIDERS, "exclude", "bsa"}:
            # These take milliseconds, in which a progress bar would only flicker.
            self.worker.submit(
                lambda _: review.with_options(self.library, texts, silent),
                show,
                quiet=True,
            )
            return
        self.worker.forget()
        if review.contour is None or changed & _PLACE_THE_CONTOUR:
            case = None if "study" in changed else review.case
            opening = partial(open_review, self.library, texts, case)
            self.worker.submit(opening, lambda opened: self._show_opened(*opened))
        else:
            self.worker.submit(partial(review.with_options, self.library, texts), show)

    def _show_opened(self, review: Review, problem: InputError | None) -> None:
        changed = changed_between(self.review.texts, review.texts)
        is_new = bool(changed & _PLACE_THE_IMAGES)
        if problem is not None and not is_new:
            raise problem
        self._set_choices(review.texts)
        self._show(review)
        if "study" in changed:
            self._history.clear()
        self.opened = is_new
        if problem is not None:
            self.report(problem)
        elif not review.is_tracked:
            self.worker.submit(review.tracked, partial(setattr, self, "review"))

    def _show(self, review: Review, *, is_sliding: bool = False) -> None:
        """Take a step that can be undone. All the moves of a slider in a row are one step."""
        if self.review.contour is not None and not (is_sliding and self._is_sliding):
            steps = [*self._history, self.review][-MOST_UNDOS:]
            earlier = [
                replace(step, analysis=None) for step in steps[:-UNDOS_WITH_TRACK] if step.case
            ]
            self._history = earlier + steps[-UNDOS_WITH_TRACK:]
        self._is_sliding, self.review = is_sliding, review

    def _place_of_result(self, key: str, _: Progress) -> dict[str, str]:
        """A result goes onto the open images if it was tracked on them, and else opens alone."""
        case, record = self.review.case, self.review.record
        if case is None:
            return {"study": key}
        stated = {name: record.get(name) for name in READING_OPTIONS}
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


def _implied_by(chosen: Mapping[str, str]) -> dict[str, Any]:
    """The other choices that a choice changes."""
    if "study" in chosen:
        return dict.fromkeys([*OFFERED_OPTIONS, "reference"], "") | {"segment": 0}
    if is_result(chosen.get("contour", "")):  # It brings its own options.
        return {name: "" for name in OFFERED_OPTIONS if name not in READING_OPTIONS}
    if "contour" in chosen:
        return {"ed_phase": ""}
    return {"method": "combined"} if any(map(chosen.get, COMBINED_OPTIONS)) else {}
