"""The images with their contours."""

from collections.abc import Mapping, Sequence

import holoviews as hv
import xarray as xr

from cardiotrack.arrays import Points
from cardiotrack.plots.cuts import Cut, cut_images, cuts_of, grey_window, to_grey
from cardiotrack.plots.figure import draw, side_by_side
from cardiotrack.plots.overlays import contours_of, cut_drawing


class CutViewer:
    """A sequence's cuts, sampled once, so that showing another phase costs little.

    ``cuts`` default to the standard ones of ``result``.
    """

    def __init__(
        self, sequence: xr.DataArray, result: xr.Dataset, *, cuts: Sequence[Cut] | None = None
    ) -> None:
        self.result = result
        self.cuts = cuts or cuts_of(result)
        images = cut_images(sequence, self.cuts, sector_only=result.attrs["modality"] == "echo")
        self.greys = to_grey(images, grey_window(images))

    def show(
        self,
        phase: int,
        contours: Mapping[str, Points] | None = None,
        *,
        width: int = 240,
        columns: int = 4,
    ) -> hv.Layout:
        """One phase with the result's contours, or with named ``(phase, vertex, 3)`` tracks."""
        now = {name: track[phase] for name, track in (contours or contours_of(self.result)).items()}
        drawings = [
            cut_drawing(cut, greys[phase], now, legend=cut is self.cuts[0] and len(now) > 1)
            for cut, greys in zip(self.cuts, self.greys, strict=True)
        ]
        return side_by_side([draw(drawing, width=width) for drawing in drawings], columns=columns)
