"""Where the review of a study stands."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.arrays import Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.review.edits import Edits
from cardiotrack.pipeline.review.tracking import Tracking
from cardiotrack.result.dataset import image_grid_of


@dataclass(frozen=True, eq=False)
class Review:
    """Any part may still be missing: a saved result has no images, and a new study no contour."""

    images: Images | None = None
    edits: Edits | None = None
    tracking: Tracking | None = None
    """The last that was run, which may be for earlier edits."""
    method: str = ""
    """The method that ``tracking`` has been run with."""

    @classmethod
    def reopened(cls, images: Images | None, result: xr.Dataset) -> "Review":
        if images is not None and not belongs_to(result, images):
            raise InputError("The result was tracked on other images than those that are open.")
        tracking = Tracking.reopened(images, result)
        return cls(images, tracking.edits, tracking, result.attrs["method"])

    @property
    def is_tracked(self) -> bool:
        return self.tracking is not None and self.tracking.edits is self.edits

    def layers(self, result: xr.Dataset | None) -> dict[str, Points]:
        """``endo`` and ``epi`` at every phase: as last tracked, with the edits made since.

        They are NaN at phases that nothing has reached yet.
        """
        if self.edits is None:
            return {}
        contour, layers = self.edits.contour, {}
        for name, key, at_ed in (
            ("endo", "positions", contour.endo),
            ("epi", "epi_positions", contour.epi),
        ):
            if at_ed is None:
                continue
            if result is None or self.tracking is None:
                assert self.images is not None
                track = np.full((len(self.images.sequence), *at_ed.shape), np.nan)
                track[self.edits.ed_phase] = at_ed
            else:
                # Tracking may seat the contour on aligned slices: an unedited one stays there.
                track = result[key].values.copy()
                if contour.endo is not self.tracking.edits.contour.endo:
                    track[self.edits.ed_phase] = at_ed
            layers[name] = track
        for phase, vertices in () if self.is_tracked else self.edits.corrections.items():
            layers["endo"][phase] = vertices
        return layers


def belongs_to(result: xr.Dataset, images: Images) -> bool:
    """Whether a result has the voxels and the times of these images."""
    own, theirs = result["time_ms"].values, images.sequence["time_ms"].values
    same_times = own.shape == theirs.shape and np.allclose(own, theirs, atol=0.1, equal_nan=True)
    return same_times and image_grid_of(result).matches(grid_of(images.sequence))
