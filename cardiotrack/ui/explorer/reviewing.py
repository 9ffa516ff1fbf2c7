"""Step through a cohort's cases in the explorer, and give each a verdict."""

import getpass
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple

import pandas as pd
import panel as pn

from cardiotrack.messages import InputError
from cardiotrack.pipeline.case_list import TABLE
from cardiotrack.pipeline.verdicts import (
    ReviewConflict,
    check_unchanged,
    give_verdict,
    history_of,
    revision_of,
)
from cardiotrack.progress import silent
from cardiotrack.ui.cohort import case_choices, open_cohort
from cardiotrack.ui.components import Readout
from cardiotrack.ui.explorer.exam import open_study_or_exam
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import OF_THE_CASE, Review
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.widgets import LOOK, button, row

_HEAD_START_S = 1.0
"""How long a verdict's files wait for the next case to be drawn, which writing them would slow."""


class Prefetched(NamedTuple):
    case: str
    revision: str
    opened: Future[tuple[Review, InputError | None]]


class ReviewBar:
    """``prepare`` gets the next case's review ahead of time, off the event loop."""

    def __init__(self, session: Session, prepare: Callable[[Review], object]) -> None:
        self._session, self._prepare = session, prepare
        self._lister, self._fetcher = Worker(session.report), ThreadPoolExecutor(max_workers=1)
        self._cases: list[str] = []
        self._revisions: dict[str, str] = {}
        """Of each case as this tab last saw it."""
        self._shown = Review()
        self._saving: set[str] = set()
        self._next: Prefetched | None = None
        self._may_write = Event()
        self._line, self._failure = Readout(), Readout()
        self.reason = pn.widgets.TextInput(
            label="Reason",
            placeholder="Reason to reject",
            css_classes=["unlabelled", "reason"],
            **LOOK,
        )
        self.reason.param.watch(lambda _: self.reject(), "enter_pressed")
        self.keys: dict[str, Callable[[], None]] = {
            "p": partial(self.step, -1),
            "n": partial(self.step, 1),
            "a": self.accept,
            "s": self.save,
        }
        labels = {"p": "Previous", "n": "Next", "a": "Accept", "s": "Save to cohort"}
        fitted: dict[str, Any] = {"sizing_mode": None, "align": "end"}
        buttons = [button(f"{labels[k]} ({k.upper()})", self.keys[k], **fitted) for k in labels]
        controls = row(*buttons, self.reason, button("Reject (R)", self.reject, **fitted))
        controls.styles = controls.styles | {"flex-wrap": "wrap"}
        self.reason.styles = {"flex": "1 1 90px", "min-width": "90px"}
        self.panel = pn.Column(
            self._line,
            self._failure,
            controls,
            visible=False,
            sizing_mode="stretch_width",
            margin=(0, 0, 6, 0),
            styles={"gap": "4px"},
        )

    def start(self) -> None:
        """Call before the session opens a linked case, so that no later change to it is missed."""
        if case := self._session.choices.case:
            try:
                self._revisions[case] = revision_of(self._folder(case))
            except InputError as error:
                self._session.choices.case = ""
                self._show_failure(error)
                return
            table = f"{case.rpartition('/')[0] or case.partition(':')[0] + ':.'}/{TABLE}"
            self._lister.submit(partial(open_cohort, self._session.library, table), self._list)

    def close(self) -> None:
        self._lister.close()
        self._fetcher.shutdown(wait=False, cancel_futures=True)

    def step(self, by: int) -> None:
        """Open the next or the previous case."""
        if (case := self._neighbour(by)) is None:
            self._session.notice = f"That was the cohort's {'last' if by > 0 else 'first'} case."
            self._may_write.set()
            return
        try:
            self._revisions[case] = revision = revision_of(self._folder(case))
        except InputError as error:
            self._session.report(error)
            return
        ahead = self._next.opened if self._next and self._next[:2] == (case, revision) else None
        self._next = None
        self._session.choose(self._texts_of(case) | {"reference": "", "cleared": ""}, ahead)

    def save(self) -> None:
        self._give("accepted")
        self._may_write.set()

    def accept(self) -> None:
        """Save what is on show, with any correction, and go on."""
        if self._give("accepted"):
            self.step(1)

    def reject(self) -> None:
        if self._give("rejected"):
            self.step(1)

    def _give(self, verdict: Literal["accepted", "rejected"]) -> bool:
        """Start writing, which goes on behind the next case. False if the verdict was refused."""
        session, review = self._session, self._shown
        case, reason = (
            review.texts.get("case", ""),
            self.reason.value_input or self.reason.value or "",
        )
        if case not in self._revisions or case in self._saving:
            return False
        folder = self._folder(case)
        try:
            if review.images is None or review.study != self._texts_of(case)["study"]:
                raise InputError("A verdict needs the case's own images, under the data folder.")
            if review.whole is None or review is not session.review or session.is_behind:
                raise InputError("Wait until the case is on show, then give the verdict.")
            if verdict == "rejected" and not reason.strip():
                raise InputError("Give a reason for the rejection.")
            check_unchanged(folder, self._revisions[case])
        except ReviewConflict as conflict:
            self._revisions[case] = revision_of(folder)
            session.error = f"{conflict} Press again to replace that with what is on show."
            self._describe()
            return False
        except InputError as error:
            session.report(error)
            return False
        said = {"reviewer": pn.state.user or getpass.getuser(), "reason": reason}
        analysis, revision = review.whole, self._revisions[case]
        self._may_write = may_write = Event()

        def write(_: object) -> str:
            may_write.wait(_HEAD_START_S)
            return give_verdict(folder, analysis, verdict, revision=revision, wait=False, **said)

        # A worker of its own, since a later request must not take this one's place.
        writer = Worker(partial(self._on_written, case))
        writer.submit(write, partial(self._on_written, case))
        self._saving.add(case)
        self.reason.param.update(value="", value_input="")
        session.error = ""
        self._describe()
        return True

    def _on_written(self, case: str, outcome: str | Exception) -> None:
        self._saving.discard(case)
        if isinstance(outcome, Exception):
            self._show_failure(outcome, f"{self._session.library.title_of(case)} was not saved. ")
        else:
            self._revisions[case] = outcome
        self._describe()

    def _show_failure(self, error: Exception, subject: str = "") -> None:
        """It stays in sight, since the reviewer may be several cases further."""
        self._failure.fill("status", "error", subject + plain_words(error))
        self.panel.visible = True

    def _list(self, table: pd.DataFrame) -> None:
        self._cases = [case for case in table["key"] if case]
        self._describe()
        self._fetch_next()

    def show(self, review: Review) -> None:
        """Follow the images on show, so that no verdict is given on a case that nobody has seen."""
        self._shown = review
        self._may_write.set()
        self._describe()
        self._fetch_next()

    def _describe(self) -> None:
        case = self._shown.texts.get("case", "")
        self.panel.visible = bool(case or self._failure.html)
        if case in self._revisions:
            place = self._cases.index(case) + 1 if case in self._cases else "…"
            last = (history_of(self._folder(case)) or [{}])[-1]
            self._line.fill("verdict", place, len(self._cases), last, case in self._saving)

    def _fetch_next(self) -> None:
        case = self._neighbour(1)
        if case is None or self._session.is_behind or (self._next and self._next.case == case):
            return

        def fetch() -> tuple[Review, InputError | None]:
            opened = open_study_or_exam(
                self._session.library, self._texts_of(case), "", None, silent
            )
            self._prepare(opened[0])
            return opened

        if self._next:
            self._next.opened.cancel()
        with suppress(InputError):  # Stepping to the case will say what is wrong with it.
            revision = revision_of(self._folder(case))
            self._next = Prefetched(case, revision, self._fetcher.submit(fetch))

    def _neighbour(self, by: int) -> str | None:
        case = self._session.choices.case
        place = self._cases.index(case) + by if case in self._cases else -1
        return self._cases[place] if 0 <= place < len(self._cases) else None

    def _texts_of(self, case: str) -> dict[str, str]:
        return dict.fromkeys(OF_THE_CASE, "") | case_choices(self._session.library, case)

    def _folder(self, case: str) -> Path:
        return self._session.library.locate(case)[0]
