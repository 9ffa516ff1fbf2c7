"""Masks on an MR study's long-axis cines, each with its own pixels and frames."""

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import LEFT_ATRIUM
from cardiotrack.anatomy.geometry import voxelise, voxelise_polygon
from cardiotrack.image.cycle import covers_cycle
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import frame_positions, frames_at
from cardiotrack.result.chambers import ATRIUM, chambers_of
from cardiotrack.result.dataset import placement_of
from cardiotrack.result.motion import ventricle_labels


def long_axis_labels(
    result: xr.Dataset, reference: xr.DataArray, view: str, cine: xr.DataArray
) -> xr.DataArray:
    """The tracked surfaces, filled where they cut a long-axis ``cine``, and its left atrium.

    ``reference`` is the tracked sequence. Frames beyond its part of the cycle stay empty.
    """
    whole = bool(result.attrs["full_cycle"]) and covers_cycle(cine) is not False
    phases, grid = frame_positions(reference, cine, whole=whole), grid_of(cine)
    reached = np.flatnonzero(np.isfinite(phases))
    to_acquired = np.linalg.inv(placement_of(result, view))
    cavity, wall = ventricle_labels(result)
    labels = np.zeros(cine.shape, np.min_scalar_type(max(cavity, wall)))
    for chamber in chambers_of(result):
        if (chamber.name, chamber.view) == (ATRIUM, view) and LEFT_ATRIUM not in (cavity, wall):
            outlines = frames_at(chamber.outlines[:, 0], phases)
            for frame in reached:
                labels[frame][voxelise_polygon(outlines[frame], grid)] = LEFT_ATRIUM
    for name, label in (("epi_positions", wall), ("positions", cavity)):
        if label and name in result:
            aligned = frames_at(result[name].values, phases)
            acquired = aligned @ to_acquired[:3, :3].T + to_acquired[:3, 3]
            for frame in reached:
                labels[frame][voxelise(acquired[frame], grid)] = label
    return cine.copy(deep=False, data=labels)
