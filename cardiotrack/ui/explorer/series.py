"""An MR study's series, each with its picture and a menu of roles."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.io.planning import series_name
from cardiotrack.messages import with_plain_words
from cardiotrack.mr.sorting import ROLES
from cardiotrack.plots.cuts import grey_window, to_grey
from cardiotrack.segment.views import Views
from cardiotrack.ui.components import Readout
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import Review, option_text
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.planes import SHORT_AXIS

PICTURE_PIXELS = 128
_ROLE_NAMES = {"sa": SHORT_AXIS, **VIEW_NAMES}


def has_series(review: Review) -> bool:
    return bool(review.images and review.images.views and len(review.images.views.table()) > 1)


class SeriesTable:
    def __init__(self, session: Session) -> None:
        self._session, self._worker = session, Worker(session.report)
        styles = {"max-height": "45%", "overflow": "auto", "background": "#fff", "flex": "none"}
        self.panel = Readout(visible=False, styles=styles, margin=(0, 0, 6, 0))
        self.panel.on_msg(lambda event: self.set_role(**event.data))
        session.param.watch(lambda _: self._fill(), "review")

    def close(self) -> None:
        self._worker.close()

    def toggle(self) -> None:
        self.panel.visible = not self.panel.visible
        self._fill()

    def set_role(self, name: str, value: str) -> None:
        choices = self._session.choices
        choices.param.update(series=option_text(choices.value_of("series", {}) | {name: value}))

    def _fill(self) -> None:
        review = self._session.review
        self.panel.visible = self.panel.visible and has_series(review)
        if self.panel.visible and review.images and (views := review.images.views):
            roles = {role: _ROLE_NAMES.get(role, role.capitalize()) for role in ROLES}
            self._worker.submit(
                lambda _: _rows(views), lambda rows: self.panel.fill("series", rows, roles)
            )


def _rows(views: Views) -> list[dict[str, Any]]:
    """Each series shows the first phase of its middle slice. One that is no cine has no picture."""
    tagged = [piece for stack in views.tagged for piece in stack.slices]
    unused = [left.sequence for left in views.unused]
    pieces = [*views.short_axis, *views.long_axis.values(), *tagged, *unused]
    rows = []
    for row in views.table():
        own = [piece for piece in pieces if series_name(piece) == row["series"]]
        picture = _picture(own[len(own) // 2]) if own else ""
        rows.append({**row, "picture": picture, "reason": with_plain_words(row["reason"])})
    return rows


def _picture(piece: xr.DataArray) -> str:
    frame = np.asarray(piece[0, 0], np.float32)
    image, encoded = Image.fromarray(to_grey(frame, grey_window(frame))), BytesIO()
    image.thumbnail((PICTURE_PIXELS, PICTURE_PIXELS))
    image.save(encoded, "jpeg")
    return f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"
