"""The line above the images: progress, an error, a warning or the next step."""

from cardiotrack.ui.components import Readout
from cardiotrack.ui.explorer.display import Display
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.widgets import button, row


class Status:
    def __init__(self, session: Session) -> None:
        self._session, self._display = session, Display()
        self._line = Readout().fill("status", "busy", "Loading…", 0)
        self._cancel = button("Cancel", session.cancel, width=70, sizing_mode=None, disabled=True)
        self.panel = row(self._line, self._cancel)
        self.panel.margin = (0, 0, 6, 0)
        session.param.watch(self._update, "error")
        session.worker.param.watch(self._update, ["busy", "compiling", "step", "done"])

    def show(self, display: Display) -> None:
        self._display = display
        self._update()

    def _update(self, *_: object) -> None:
        session, worker = self._session, self._session.worker
        self._cancel.disabled = not worker.busy
        if session.error:
            self._line.fill("status", "error", self._explained(session.error))
        elif worker.busy or self._display.review is not session.review:
            self._line.fill("status", "busy", worker.activity, worker.done)
        elif session.is_behind:
            self._line.fill("status", "error", self._explained("That choice could not be opened."))
        else:
            self._line.fill("status", *_advice(self._display))

    def _explained(self, error: str) -> str:
        if " --" in error:
            error += " In this page, look under More options."
        if self._session.is_behind:
            error += f" The page still shows {self._session.title}, as it was."
        return error


def _advice(display: Display) -> tuple[str, str]:
    review = display.review
    if display.clicking:
        return "pending", "Go to end-diastole. Click the apex, then the two mitral hinges."
    if review.edits is None:
        if review.images is None:
            return "pending", "Choose a study, or upload one."
        return "pending", "Choose a starting contour, or make one with three clicks."
    if display.reading is None or not review.is_tracked:
        return "pending", "This contour has not been tracked. Press Track to update the measures."
    if review.images is None:
        return (
            "ready",
            "A saved result, without its images. Open those, then choose it as the contour.",
        )
    quality = display.reading.measures.quality
    if quality.warnings:
        return "warning", " ".join(map(str, quality.warnings))
    if not quality.reliable:
        return (
            "warning",
            "Confidence is low. Play the loop, and correct the contour where it slips.",
        )
    return "ready", "Tracked. Play the loop to check it, and use Edit to correct any phase."
