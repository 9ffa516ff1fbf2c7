"""An MR study's series or an echo exam's loops, each with its picture and a menu of roles."""

from base64 import b64encode
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from cardiotrack.arrays import Array
from cardiotrack.io.exam import ExamFile
from cardiotrack.io.planning import series_name
from cardiotrack.messages import InputError, with_plain_words
from cardiotrack.mr.sorting import ROLES
from cardiotrack.pipeline import loops
from cardiotrack.plots.cuts import grey_window, to_grey
from cardiotrack.result.views import EXAM_VIEWS
from cardiotrack.segment.views import Views
from cardiotrack.ui.components import Readout
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import Review, option_text
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.planes import SHORT_AXIS

PICTURE_PIXELS = 128
_ROLE_NAMES = {"sa": SHORT_AXIS, **EXAM_VIEWS}


def has_series(review: Review) -> bool:
    views = review.images.views if review.images else None
    return bool(review.exam or (views and len(views.table()) > 1))


class SeriesTable:
    def __init__(self, session: Session) -> None:
        self._session, self._worker = session, Worker(session.report)
        styles = {"max-height": "45%", "overflow": "auto", "background": "#fff", "flex": "none"}
        self.panel = Readout(visible=False, styles=styles, margin=(0, 0, 6, 0))
        self._picture_of = lru_cache(maxsize=256)(_loop_picture)
        self.panel.on_msg(lambda event: self.set_role(**event.data))
        session.param.watch(lambda _: self._fill(), "review")

    def close(self) -> None:
        self._worker.close()

    def toggle(self) -> None:
        self.panel.visible = not self.panel.visible
        self._fill()

    def set_role(self, name: str, value: str) -> None:
        choices = self._session.choices
        roles = choices.value_of("series", {})
        if self._session.review.exam and value != loops.UNUSED:  # The new choice displaces others.
            rivals = {value, loops.VOLUME} if value != loops.VOLUME else set(EXAM_VIEWS)
            roles = {loop: role for loop, role in roles.items() if role not in rivals}
        choices.param.update(series=option_text(roles | {name: value}))

    def _fill(self) -> None:
        review = self._session.review
        needs_roles = review.exam is not None and review.images is None
        self.panel.visible = needs_roles or (self.panel.visible and has_series(review))
        if self.panel.visible:
            offered = loops.ROLES if review.exam else ROLES
            roles = {role: _ROLE_NAMES.get(role, role.capitalize()) for role in offered}
            self._worker.submit(
                lambda _: self._rows(review), lambda rows: self.panel.fill("series", rows, roles)
            )

    def _rows(self, review: Review) -> list[dict[str, Any]]:
        if review.exam is None:
            assert review.images and review.images.views
            return _series_rows(review.images.views)
        files = review.exam.exam.files
        return [
            _loop_row(row, self._picture_of(files[row["series"]]))
            for row in review.exam.table
            if row["series"] in files
        ]


def _series_rows(views: Views) -> list[dict[str, Any]]:
    """Each series shows the first phase of its middle slice. One that is no cine has no picture."""
    tagged = [piece for stack in views.tagged for piece in stack.slices]
    unused = [left.sequence for left in views.unused]
    pieces = [*views.short_axis, *views.long_axis.values(), *tagged, *unused]
    rows = []
    for row in views.table():
        own = [piece for piece in pieces if series_name(piece) == row["series"]]
        picture = _picture(own[len(own) // 2][0, 0].values) if own else ""
        size = f"{row['slices']} \N{MULTIPLICATION SIGN} {row['phases']} images"
        remark = f"{size}. {with_plain_words(row['reason'])}"
        rows.append({**row, "role": row["view"], "picture": picture, "remark": remark})
    return rows


def _loop_row(row: dict[str, Any], picture: str) -> dict[str, Any]:
    units = {"frames": "frames", "frame_ms": "ms a frame", "spacing_mm": "mm a pixel"}
    facts = [
        f"{row[key]:g} {unit}" for key, unit in units.items() if row[key] and row["frames"] > 1
    ]
    description = ", ".join([*filter(None, [_ROLE_NAMES.get(row["view"])]), *facts])
    shown = {"description": description, "remark": with_plain_words(row["reason"])}
    return row | shown | {"picture": picture}


def _loop_picture(file: ExamFile) -> str:
    try:
        return _picture(file.pictures(1)[0])
    except InputError:  # The table says what is wrong with it.
        return ""


def _picture(frame: Array) -> str:
    """A frame with a third axis is in colour."""
    values = frame[..., :3] if frame.ndim == 3 else frame
    values = values.astype(np.float32)
    image, encoded = Image.fromarray(to_grey(values, grey_window(values))), BytesIO()
    image.thumbnail((PICTURE_PIXELS, PICTURE_PIXELS))
    image.save(encoded, "jpeg")
    return f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"
