"""One tab's study, and all that a visitor can do to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import param

from cardiotrack.arrays import Points
from cardiotrack.pipeline.case import methods_for
from cardiotrack.pipeline.choices import measured_with
from cardiotrack.pipeline.review.edits import Edits
from cardiotrack.pipeline.review.state import Review, belongs_to
from cardiotrack.pipeline.review.tracking import Recipe, Tracking
from cardiotrack.progress import Progress
from cardiotrack.segment.outline import SlicePrediction
from cardiotrack.ui.explorer.opening import Opening, open_review, saved_result
from cardiotrack.ui.explorer.state import READING_OPTIONS, Settings
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.library import Library, is_result
from cardiotrack.ui.readout import plain_words

MOST_UNDOS = 50
_OF_ONE_STUDY = (*READING_OPTIONS, "contour", "reference", "ed_phase", "labels", "method")
_OF_ONE_PATIENT = ("segment", "excluded", "bsa", "mirrored")
_OF_THE_START = ("study", "contour", "ed_phase", "labels", *READING_OPTIONS)


class Session(param.Parameterized):
    review = param.ClassSelector(class_=Review, default=Review(), instantiate=False)
    error = param.String()
    opened = param.Event(doc="Another study is now shown.")
    uploaded = param.Event()

    def __init__(self, library: Library, settings: Settings) -> None:
        super().__init__()
        self.library, self.settings = library, settings
        self.worker = Worker(self._on_failure)
        self._history: list[tuple[Review, dict[str, Any]]] = []
        self._shown: dict[str, Any] = {}
        """The settings from which the review came. They return if others cannot be opened."""
        self._as_opened: Edits | None = None
        self._listening = False
        settings.param.watch(self._on_settings, [*_OF_THE_START, "method", "balance", "exponent"])

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    @property
    def study(self) -> str:
        """The key of the study that is shown."""
        return self._shown.get("study", "")

    @property
    def title(self) -> str:
        return self.library.title_of(self.study)

    @property
    def is_behind(self) -> bool:
        """Whether the controls name a study or a contour other than the one shown."""
        return any(getattr(self.settings, name) != shown for name, shown in self._shown.items())

    def report(self, error: Exception) -> None:
        self.error = plain_words(error)

    def start(self) -> None:
        """Open what the settings name, and follow them from now on."""
        self._listening = True
        self._open()

    def cancel(self) -> None:
        self.worker.cancel()
        self.error = ""
        self._take_back_settings()

    def upload(self, field: str, folder: Path) -> None:
        """Use uploaded files as the study, the contour or the reference."""
        first, *results = self.library.add_upload(folder)
        self.uploaded = True
        if field == "study" and results:
            self.settings.param.update(study=first, contour=results[0])
        elif field == "study" and is_result(first):
            self.worker.submit(partial(self._place_of_result, first), self.settings.param.update)
        else:
            self.settings.param.update({field: first})

    def track(self) -> None:
        self.cancel()
        self._track()

    def edit(self, edits: Edits) -> None:
        self.cancel()
        self._remember()
        self.review = replace(self.review, edits=edits)

    def undo(self) -> None:
        self.cancel()
        if self._history:
            earlier, self._shown = self._history.pop()
            self._take_back_settings()
            now, then = self.review.edits, earlier.edits
            same_start = now is not None and then is not None and now.start is then.start
            self.review = replace(self.review, edits=then) if same_start else earlier

    def move_ed(self, phase: int, layers: dict[str, Points]) -> None:
        """A contour as found or read starts over at ``phase``. Any other is kept, as tracked."""
        edits = self.review.edits
        if edits is None or edits is self._as_opened:
            self.settings.ed_phase = phase
        elif phase != edits.ed_phase:
            at = phase if np.isfinite(layers["endo"][phase]).all() else edits.ed_phase
            epi = layers["epi"][at] if "epi" in layers else None
            self.edit(edits.with_ed_phase(phase, layers["endo"][at], epi))
            self.track()

    def export(
        self, reading: SlicePrediction, name: str, save: Callable[[str, bytes], None]
    ) -> None:
        sequence = None if self.review.images is None else self.review.images.sequence

        def write(progress: Progress) -> bytes:
            progress(f"Writing {name}", 0.0)
            return reading.export(name, sequence)

        self.worker.submit(write, partial(save, name))

    def _on_failure(self, error: Exception) -> None:
        """A study or contour stays chosen, for an option to put right. A method does not."""
        if self.review.is_tracked:
            with self._quietly():
                self.settings.method = self.review.method or self.settings.method
        self.report(error)

    def _on_settings(self, *events: param.parameterized.Event) -> None:
        if not self._listening:
            return
        self.error = ""
        settings, changed = self.settings, {event.name for event in events}
        if "study" in changed:
            with self._quietly():
                settings.reset(*(name for name in _OF_ONE_STUDY if name not in changed))
        elif "contour" in changed:
            with self._quietly():
                settings.reset("ed_phase")
        if changed.intersection(_OF_THE_START):
            self._open()
        elif "method" in changed:
            self._track()
        elif settings.method != "combined":
            settings.method = "combined"  # The weights belong to this method alone.

    def _open(self) -> None:
        self.worker.forget()
        settings = self.settings.copy()
        self.worker.submit(partial(open_review, self.library, settings), self._show_opened)

    def _track(self) -> None:
        review = self.review
        if review.edits is None:
            return
        tracking = review.tracking if review.is_tracked else Tracking(review.images, review.edits)
        assert tracking is not None
        recipe = self.settings.recipe(self.settings.method)

        # Samples are for teaching, so their weights must answer at the first touch.
        is_echo = review.images is not None and review.images.modality == "echo"
        is_lesson = is_echo and self.study.startswith("sample:")

        def work(progress: Progress) -> None:
            tracking.result(recipe, progress)
            if is_lesson:
                tracking.prepare_weighting(progress)

        def show(_: object) -> None:
            self.review = replace(self.review, tracking=tracking, method=recipe.method)

        self.worker.submit(work, show)

    def _show_opened(self, opening: Opening) -> None:
        self.worker.forget()  # Whatever was asked for meanwhile was meant for the earlier review.
        review, settings = opening.review, self.settings
        chosen = {name: getattr(settings, name) for name in _OF_THE_START}
        is_new = any(chosen[name] != self._shown.get(name) for name in ("study", *READING_OPTIONS))
        if opening.problem is not None and not is_new:
            raise opening.problem
        with self._quietly():
            if self.study not in ("", settings.study):
                settings.reset(*_OF_ONE_PATIENT)
            self._take_on_method(opening)
        self._remember()
        if is_new:
            self._history.clear()
        self._shown, self._as_opened = chosen, None if review.tracking else review.edits
        self.param.update(review=review, opened=is_new)
        if opening.problem is not None:
            self.report(opening.problem)
        elif opening.saved is None:
            self._track()

    def _take_on_method(self, opening: Opening) -> None:
        review, settings = opening.review, self.settings
        if opening.saved is not None:
            recipe, choices = Recipe.of(opening.saved), measured_with(opening.saved)
            settings.param.update(
                method=recipe.method, excluded=choices["excluded"], bsa=choices["bsa_m2"]
            )
            settings.mirrored = {0: "no", 1: "yes"}.get(opening.saved.attrs.get("mirrored", -1), "")
            if recipe.is_weighted:
                settings.param.update(balance=recipe.balance, exponent=recipe.exponent)
        elif review.images is not None:
            methods = methods_for(review.images.modality)
            if settings.method not in methods:
                # A link that states weights asks for the method that has them.
                has_weights = not self.study and settings.recipe("combined") != Recipe("combined")
                is_combined = has_weights and "combined" in methods
                settings.method = "combined" if is_combined else methods[0]

    def _place_of_result(self, key: str, _: Progress) -> dict[str, str]:
        """A result goes onto the open images if it was tracked on them, and else opens alone."""
        images = self.review.images
        fits = images is not None and belongs_to(saved_result(self.library, key), images)
        return {"contour" if fits else "study": key}

    def _remember(self) -> None:
        if self.review.edits is not None:
            untracked = Review(self.review.images, self.review.edits)
            self._history = [*self._history, (untracked, self._shown)][-MOST_UNDOS:]

    def _take_back_settings(self) -> None:
        """Make the controls name what is shown, after a choice that came to nothing."""
        with self._quietly():
            self.settings.param.update(
                self._shown, method=self.review.method or self.settings.method
            )

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        listening, self._listening = self._listening, False
        try:
            yield
        finally:
            self._listening = listening
