"""The explorer on one study of the caller's, in a notebook or inside a Panel app."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Unpack

import numpy as np
import panel as pn
import xarray as xr

from cardiotrack.io.source import confine
from cardiotrack.io.store import save_result
from cardiotrack.messages import InputError, label_of
from cardiotrack.pipeline.analysis import RESULT, Analysis
from cardiotrack.pipeline.images import Input
from cardiotrack.pipeline.record import FilePath, Record, lists_options, parse_record
from cardiotrack.pipeline.saved import MODELS
from cardiotrack.plots.images import notebook_bundle
from cardiotrack.progress import silent
from cardiotrack.ui.explorer import Explorer
from cardiotrack.ui.explorer.exam import open_study_or_exam
from cardiotrack.ui.explorer.state import OFFERED_OPTIONS, option_text
from cardiotrack.ui.library import Library, clicks_key

HEIGHT_PIXELS = 720


@lists_options
def explore(
    source: Input | xr.Dataset, *, reference: FilePath | None = None, **options: Unpack[Record]
) -> "InlineExplorer":
    """The app's explorer on one study. It shows itself in Jupyter, and ``.servable()`` shares it.

    Its visitors can open this study, the samples and their own uploads, and no other file.

    >>> ct.explore("study.zip", bsa=1.9)
    <Explorer of study.zip>
    >>> explorer = ct.explore("echo.nii.gz", contour=result)

    Parameters
    ----------
    source
        A path, a sequence or a study, as for ``track``; or a result or its file. One that
        ``track`` has just made from a path shows on its images. Give others as their ``contour``.
    reference
        A file of contours to compare with.
    """
    if isinstance(source, xr.Dataset) and "images" in source.encoding:
        source, options["contour"] = source.encoding["images"], options.get("contour", source)
    record, library = parse_record(options), Library()
    if refused := record.keys() - {*OFFERED_OPTIONS, "clicks"}:
        raise InputError(f"The explorer takes no `{min(refused)}`. Give it to track.")
    texts = {"study": _key_of(source, "study", library)}
    if reference is not None:
        texts["reference"] = _key_of(reference, "reference", library)
    for name, value in record.items():
        if name in ("contour", *MODELS):
            if name == "model" and len(value) > 1:
                raise InputError("The explorer takes one `model`.")
            texts[name] = _key_of(value[0] if name == "model" else value, name, library)
        elif name != "clicks":
            texts[name] = option_text(value)
    if "clicks" in record:
        if "contour" in record:
            raise InputError("Give `contour` or `clicks`, not both.")
        texts["contour"] = clicks_key(record.get("ed_phase", 0), list(np.ravel(record["clicks"])))
    return InlineExplorer(library, texts)


def _key_of(value: Any, option: str, library: Library) -> str:
    """The name in a key is all that a page shows of a file's path."""
    if isinstance(value, xr.Dataset):
        save_result(value, path := library.uploads / f"{option}-{RESULT}")
        return library.give(option, RESULT, path)
    if isinstance(value, str | PathLike):
        return library.give(option, (path := confine(value)).name, path)
    return library.give(option, f"The given {label_of(option).lower()}", value)


class InlineExplorer(Explorer):
    """What ``explore`` returns. It leaves the address and the keys to the page around it."""

    def __init__(self, library: Library, texts: Mapping[str, str]) -> None:
        super().__init__(library, inline=texts)
        if pn.state.curdoc is not None and pn.state.curdoc.session_context:
            pn.state.on_session_destroyed(lambda _: self.close())

    def __repr__(self) -> str:
        return f"<Explorer of {self.session.library.title_of(self.choices.study)}>"

    def __panel__(self) -> pn.Row:
        return pn.Row(
            super().__panel__(),
            height=HEIGHT_PIXELS,
            sizing_mode="stretch_width",
            css_classes=["cardiotrack-inline"],
            styles={"background": "#f3f5f8", "color": "#1c2530"},
        )

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        return notebook_bundle(self.__panel__(), include, exclude)

    @property
    def analysis(self) -> Analysis:
        """The case with every choice and edit so far. If none is on show, it is tracked now."""
        session, choices = self.session, self.choices
        review = session.review
        if review.contour is None or session.is_behind:
            review, problem = open_study_or_exam(
                session.library, choices.texts(), choices.cleared, None, silent
            )
            if problem is not None:
                raise problem
        analysis = review.whole or review.tracked(silent).whole
        assert analysis is not None
        return analysis
