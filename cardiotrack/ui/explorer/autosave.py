"""Keep each study's edits in the visitor's browser, and bring them back when it is opened again.

They are filed under a digest of the pixels, so they follow the study through a new upload, and
survive the server.
"""

import hashlib

import panel as pn

from cardiotrack.ui.components import Tab
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import OF_THE_CASE, Review, Texts
from cardiotrack.ui.library import CLICKS, is_result

BY_HAND = ("edits", "valve_points", "exclude", "slices")


class Autosave:
    def __init__(self, session: Session, tab: Tab) -> None:
        self._session, self._tab = session, tab
        self._source: tuple[str, ...] = ()
        self._key, self._opened = "", Review()
        self._may_restore = False
        stated = {name for name, text in session.choices.texts().items() if text}
        self._is_linked = bool(stated - {"study", "case", "contour"})
        session.param.watch(self._on_review, "review")
        tab.param.watch(lambda _: self._restore(), "kept")

    def _on_review(self, _: object) -> None:
        review = self._session.review
        if review.images is None or not review.is_tracked:
            return
        # An uploaded contour cannot be kept, and a result has edits of its own.
        contour = review.texts["contour"]
        is_file = contour.startswith("upload:") or is_result(contour)
        source = review.study, review.texts["case"], contour * is_file
        if source != self._source:
            is_new = is_file or source[:2] != self._source[:2]
            self._may_restore, self._is_linked = is_new and not self._is_linked, False
            self._source, self._key, self._opened = source, self._key_of(review, source[2]), review
            self._restore()
        elif _by_hand(review.texts):
            self._may_restore = False
            texts = {name: review.texts[name] for name in OF_THE_CASE}
            self._tab.keep(self._key, {n: t for n, t in texts.items() if "upload:" not in t})
            self._opened = review
        elif _by_hand(self._opened.texts):
            self._tab.keep(self._key, None)

    def _key_of(self, review: Review, contour: str) -> str:
        assert review.images is not None
        library = self._session.library
        parts = [pn.state.user, review.images.digest, library.title_of(contour)]
        if review.saved:  # Saving to a cohort replaces the result, and so retires these edits.
            parts.append(review.saved.result.attrs.get("record"))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def _restore(self) -> None:
        session, kept = self._session, self._tab.kept.get(self._key)
        if not (kept and self._may_restore and session.review is self._opened):
            return
        self._may_restore = False
        texts = {name: str(kept[name]) for name in OF_THE_CASE if name in kept}
        if any(session.review.texts[name] != text for name, text in texts.items()):
            session.choose(texts)
            session.notice = "Your earlier edits are back. Undo takes them away."


def _by_hand(texts: Texts) -> bool:
    in_others = any(f'"{word}' in texts["others"] for word in (CLICKS, *BY_HAND))
    return in_others or texts["contour"].startswith(CLICKS) or any(map(texts.get, BY_HAND))
