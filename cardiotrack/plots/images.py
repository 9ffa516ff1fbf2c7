"""The images in their cuts, with contours, motion or a map over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import holoviews as hv
import numpy as np
import panel as pn
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.io.study import Study
from cardiotrack.plots.cuts import TEXT_SHARE, Cut, contours_of, cuts_of, images_of, to_grey
from cardiotrack.plots.elements import as_picture, grey_element, line_element, side_by_side
from cardiotrack.plots.movie import pictures_of
from cardiotrack.plots.style import ColourScale, PlotLabel, PlotLine, joined, line_colour
from cardiotrack.result.dataset import stored_record


class CutViewer:
    """A sequence's cuts, sampled once, so that showing another phase costs little.

    ``result`` was tracked on ``sequence``, which may be an MR study. ``cuts`` default to
    ``cuts_of(result)``, or to a study's short-axis levels and acquired long-axis views. Each is
    shown ``width`` pixels wide. In a notebook the viewer shows itself, with a player.

    >>> figure = ct.CutViewer(sequence, result).show(phase=3)
    """

    def __init__(
        self,
        sequence: xr.DataArray | Study,
        result: xr.Dataset,
        *,
        cuts: Sequence[Cut] | None = None,
        width: int = 240,
    ) -> None:
        self.result, self.width = result, width
        long_axis: Mapping[str, xr.DataArray] = {}
        if isinstance(sequence, Study):
            from cardiotrack.mr.sorting import sort_study

            roles = stored_record(result).get("series")
            views = sort_study(sequence, overrides=roles)
            images, long_axis = views.reference, views.long_axis
        else:
            images = sequence
        self.cuts: Sequence[Cut]
        if long_axis and not cuts:
            phases = list(range(len(images)))
            self.cuts, self._greys = pictures_of(result, images, long_axis, phases)
        else:
            self.cuts = cuts or cuts_of(result)
            self._greys = to_grey(images_of(result, images, self.cuts))

    def __repr__(self) -> str:
        return f"<CutViewer of {len(self.cuts)} cuts, {self._greys.shape[1]} phases>"

    def __panel__(self) -> pn.Column:
        player = pn.widgets.Player(
            label="Phase",
            end=self._greys.shape[1] - 1,
            value=int(self.result.attrs["ed_phase"]),
            interval=200,
            loop_policy="loop",
            show_loop_controls=False,
        )
        return pn.Column(player, hv.DynamicMap(pn.bind(self.show, player)))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        return notebook_bundle(self.__panel__(), include, exclude)

    def show(self, phase: int, tracks: Mapping[str, Points] | None = None) -> hv.Layout:
        """One phase with the result's contours, or with named ``(phase, vertex, 3)`` tracks."""
        return self._with_contours(phase, tracks, {})

    def show_map(
        self,
        phase: int,
        value_at: Callable[[Points], Floats],
        tracks: Mapping[str, Points] | None = None,
        *,
        limits: tuple[float, float],
        units: str = "",
    ) -> hv.Layout:
        """As ``show``, coloured between ``limits`` by a function of LPS points in mm."""
        scale = ColourScale(*limits)
        maps = {cut: ColourMap(value_at(cut.points), scale, units) for cut in self.cuts}
        return self._with_contours(phase, tracks, maps)

    def show_arrows(self, phase: int, starts: Points, ends: Mapping[str, Points]) -> hv.Layout:
        """One phase, with arrows from ``starts`` to each named set of ``(point, 3)`` ends (LPS)."""
        figures = []
        for cut, grey in zip(self.cuts, self._greys[:, phase], strict=True):
            lines = [
                PlotLine(_arrows(cut, starts, ends[name]), line_colour(name, position), 2.0)
                for position, name in enumerate(ends)
            ]
            figures.append(cut_figure(cut, grey, lines, legend=ends, width=self.width))
        return side_by_side(figures, columns=4)

    def _with_contours(
        self, phase: int, tracks: Mapping[str, Points] | None, maps: Mapping[Cut, "ColourMap"]
    ) -> hv.Layout:
        now = {name: track[phase] for name, track in (tracks or contours_of(self.result)).items()}
        figures = [
            cut_figure(
                cut,
                grey,
                cut.contour_lines(now),
                colours=maps.get(cut),
                legend=now if cut is self.cuts[0] and len(now) > 1 else (),
                width=self.width,
            )
            for cut, grey in zip(self.cuts, self._greys[:, phase], strict=True)
        ]
        return side_by_side(figures, columns=4)


def notebook_bundle(view: pn.viewable.Viewable, include: Any, exclude: Any) -> Any:
    """What Jupyter shows of a view, whether or not the notebook has set Panel up."""
    _load_panel()
    return view._repr_mimebundle_(include, exclude)


@cache
def _load_panel() -> None:
    pn.extension(inline=True)  # Needs no network.


class ColourMap(NamedTuple):
    """``(row, column)`` values to lay over a cut in colour. NaN is clear."""

    values: Floats
    scale: ColourScale
    units: str = ""
    opacity: float = 0.75


def cut_figure(
    cut: Cut,
    grey: Array,
    lines: Iterable[PlotLine] = (),
    *,
    markers: hv.Scatter | None = None,
    colours: ColourMap | None = None,
    legend: Iterable[str] = (),
    title: str | None = None,
    width: int = 240,
) -> hv.Overlay:
    """An 8-bit image of a cut with its walls' names. ``legend`` names lines in their colours."""
    image, bounds, labels = cut.with_footer(grey)
    left, bottom, right, top = bounds
    text = TEXT_SHARE * cut.side_mm
    layers = [grey_element(image, bounds)]
    if colours is not None:
        values, scale, units, opacity = colours
        alpha = np.where(np.isnan(values), 0, round(255 * opacity)).astype(np.uint8)
        bar = (left + 4 * text, bottom - 1.2 * text, right - 4 * text, bottom - 0.5 * text)
        key, key_labels = scale.key(bar, units, text)
        layers.append(hv.RGB(np.dstack([scale.colours(values), alpha]), bounds=cut.bounds))
        layers.append(hv.RGB(key, bounds=bar))
        labels, bounds = labels + key_labels, (left, bottom - 2.8 * text, right, top)
    layers += [line_element(line._replace(name="")) for line in lines]
    layers += [] if markers is None else [markers]
    for row, name in enumerate(legend):
        y = top - 1.2 * text * (row + 0.7)
        labels.append(PlotLabel(left + text / 2, y, name, text, line_colour(name, row), "left"))
    return as_picture(
        layers, bounds, labels, title=cut.name if title is None else title, width=width
    )


def _arrows(cut: Cut, starts: Points, ends: Points) -> Floats:
    """An arrow from each start to its end, as seen in the cut."""
    tails, tips = cut.to_plane(starts), cut.to_plane(ends)
    back = 0.3 * (tails - tips)
    sideways = 0.5 * back[:, ::-1] * (1, -1)
    strokes = [tails, tips, tips + back + sideways, tips, tips + back - sideways]
    return joined(np.stack(strokes, axis=1))
