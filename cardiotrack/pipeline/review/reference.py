"""A contour from elsewhere, to compare the tracking with."""

from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.arrays import Points
from cardiotrack.io.contour import open_contour, open_contour_sequence
from cardiotrack.io.frames import infer_time_axis, is_image_file, read_image
from cardiotrack.io.source import Source
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.start import placed_contour


def open_reference(path: Path, images: Images, *, labels: str | None, root: Path) -> Points:
    """The ``(phase, vertex, 3)`` endocardium of a file, and NaN at the phases that it lacks."""
    sequence = images.sequence
    if _is_mask_of_every_phase(Source(path, root), sequence):
        return np.array([one.endo for one in open_contour_sequence(path, labels=labels, root=root)])
    contour = open_contour(path, sequence, labels=labels, root=root)
    contour = placed_contour(contour, images, contour.phase)
    track = np.full((len(sequence), *contour.endo.shape), np.nan)
    track[contour.phase] = contour.endo
    return track


def _is_mask_of_every_phase(source: Source, sequence: xr.DataArray) -> bool:
    return bool(is_image_file(source)) and infer_time_axis(read_image(source)).phases == len(
        sequence
    )
