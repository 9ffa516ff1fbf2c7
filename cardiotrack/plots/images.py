"""The images, with contours, motion or a map over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import holoviews as hv
import xarray as xr

from cardiotrack.arrays import Floats, Points
from cardiotrack.plots.cuts import Cut, cuts_of, images_of, to_grey
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.figure import draw, side_by_side
from cardiotrack.plots.overlays import arrows, contours_of, cut_drawing, legend_of, with_map
from cardiotrack.plots.palette import ColourScale, line_colour


class CutViewer:
    """A sequence's cuts, sampled once, so that showing another phase costs little.

    ``cuts`` default to the standard ones of ``result``. Each is shown ``width`` pixels wide.
    """

    def __init__(
        self,
        sequence: xr.DataArray,
        result: xr.Dataset,
        *,
        cuts: Sequence[Cut] | None = None,
        width: int = 240,
    ) -> None:
        self.result, self.width = result, width
        self.cuts = cuts or cuts_of(result)
        self._greys = to_grey(images_of(result, sequence, self.cuts))

    def drawings(self, phase: int, tracks: Mapping[str, Points] | None = None) -> list[Drawing]:
        """What ``show`` draws, a cut at a time."""
        now = {name: track[phase] for name, track in (tracks or contours_of(self.result)).items()}
        return [
            cut_drawing(cut, greys[phase], now, legend=cut is self.cuts[0] and len(now) > 1)
            for cut, greys in zip(self.cuts, self._greys, strict=True)
        ]

    def show(self, phase: int, tracks: Mapping[str, Points] | None = None) -> hv.Layout:
        """One phase with the result's contours, or with named ``(phase, vertex, 3)`` tracks."""
        return self._row(self.drawings(phase, tracks))

    def show_map(
        self,
        phase: int,
        value_at: Callable[[Points], Floats],
        tracks: Mapping[str, Points] | None = None,
        *,
        limits: tuple[float, float],
        units: str = "",
    ) -> hv.Layout:
        """The same, coloured by a function of LPS points."""
        return self._row(
            with_map(drawing, value_at(cut.points), ColourScale(*limits), units=units)
            for cut, drawing in zip(self.cuts, self.drawings(phase, tracks), strict=True)
        )

    def show_arrows(self, phase: int, starts: Points, ends: Mapping[str, Points]) -> hv.Layout:
        """One phase, with arrows from ``starts`` to each named set of ``(point, 3)`` ends."""
        colours = {name: line_colour(name, position) for position, name in enumerate(ends)}
        return self._row(
            cut_drawing(
                cut,
                greys[phase],
                {},
                extra=[
                    *(arrows(cut, starts, ends[name], colours[name]) for name in ends),
                    *legend_of(cut, ends),
                ],
            )
            for cut, greys in zip(self.cuts, self._greys, strict=True)
        )

    def _row(self, drawings: Iterable[Drawing]) -> hv.Layout:
        return side_by_side([draw(drawing, width=self.width) for drawing in drawings], columns=4)
