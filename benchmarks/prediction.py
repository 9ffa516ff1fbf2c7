"""A network's prediction on bare arrays' own pixels, to score the network by itself."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.segment.network import (
    Network,
    _as_stack,
    _most_likely,
    _softmax,
    _square,
    find_region,
    predict_in_region,
)
from cardiotrack.segment.region import Region


@dataclass(frozen=True, eq=False)
class Prediction:
    network: Network
    probabilities: Floats
    """``(..., class, row, column)``, in the order of ``network.classes``."""
    view_probabilities: Floats
    """``(..., view)``, in the order of ``network.views``."""
    region: Region
    """What the network saw. Pass it to ``predict`` for further images of the same series."""

    def probability(self, name: str) -> Floats:
        return self.probabilities[..., self.network.classes.index(name), :, :]

    @property
    def labels(self) -> Array:
        """1 for the cavity, 2 the myocardium, 3 the right ventricle and 4 the left atrium."""
        return _most_likely(self.probabilities, self.network.label_values)

    @property
    def views(self) -> dict[str, float]:
        """Each view's probability, averaged over the images."""
        mean = self.view_probabilities.reshape(-1, len(self.network.views)).mean(axis=0)
        return dict(zip(self.network.views, mean.tolist(), strict=True))

    @property
    def view(self) -> str:
        """The likeliest view, or "other" if no image shows a cavity.

        The view head alone cannot say so: it learns that slices beyond the apex are short-axis.
        """
        if not (self.probability("cavity") > 0.5).any():
            return "other"
        views = self.views
        return max(views, key=views.__getitem__)


def predict(
    network: Network,
    images: Array,
    *,
    region: Region | None = None,
    pixel_aspect: float = 1.0,
) -> Prediction:
    """Segment ``(..., row, column)`` images of one series, which share one region.

    ``pixel_aspect`` is the distance between rows over that between columns. Where there is no
    heart, all is background.
    """
    region = region or find_region(network, images, pixel_aspect=pixel_aspect)
    logits, views = predict_in_region(network, _as_stack(images), region, pixel_aspect=pixel_aspect)
    probabilities = _onto_pixels(logits, region, np.shape(images)[-2:], pixel_aspect)
    leading = np.shape(images)[:-2]
    return Prediction(
        network,
        probabilities.reshape(*leading, *probabilities.shape[1:]),
        views.reshape(*leading, -1),
        region,
    )


def _onto_pixels(
    logits: Floats, region: Region, shape: tuple[int, ...], pixel_aspect: float
) -> Floats:
    """Interpolate the logits at the image's own pixels. Outside the region is background."""
    square = _square(region, logits.shape[-1])
    points = Grid((1, shape[0], shape[1]), np.diag([1.0, pixel_aspect, 1, 1])).centres()[0]
    inside = square.contains(points)
    probabilities = np.zeros((*logits.shape[:2], *shape), np.float32)
    probabilities[:, 0] = 1
    at_pixels = sample(logits[:, :, np.newaxis], square, points[inside])
    probabilities[:, :, inside] = _softmax(at_pixels, axis=1)
    return probabilities
