"""Make a short-axis cine show the cavity's outline as a reader would draw it.

That is for where features cannot be followed: between phases far apart, or where the wall must
stay in its slices. Elsewhere it costs accuracy, since it hides the features.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from cardiotrack.mr.tracking.images import TrackedImage
from cardiotrack.mr.tracking.tissue import Tissue
from cardiotrack.mr.tracking.wall import Wall

_PAPILLARY_MM = 7.0


def as_outlines(image: TrackedImage, wall: Wall, tissue: Tissue | None) -> TrackedImage:
    """Fill in papillary muscles, and blend in any reading of every phase by the network."""
    pixels = _PAPILLARY_MM * wall.scale / image.grid.spacing[:2]
    x, y = (2 * np.rint((pixels - 1) / 2).astype(int) + 1).clip(1)
    cavity = np.where(wall.masks(image.grid)[0], image.frames, image.frames.min())
    frames = np.maximum(image.frames, ndimage.grey_closing(cavity, (1, 1, y, x)))
    if tissue is not None:
        frames = (frames + tissue.as_image(image.grid)) / 2
    return replace(image, frames=frames)
