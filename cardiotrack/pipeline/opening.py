"""The public readers. They lie above ``io``, since picking a beat takes a network."""

from dataclasses import replace

import xarray as xr

from cardiotrack.io import sequence as readers
from cardiotrack.io.source import PathLike
from cardiotrack.io.study import Study
from cardiotrack.io.units import Spacing


def open_sequence(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    beat: int | None = None,
    root: PathLike | None = None,
) -> xr.DataArray:
    """Open a recording as a lazy ``(phase, z, y, x)`` array, placed in LPS mm.

    Of an MR study this gives the largest stack of parallel slices; ``open_study`` gives all views.
    What was assumed or repaired is listed in the attribute ``notes``.

    Parameters
    ----------
    path
        A NIfTI, NRRD, MetaImage, DICOM or video file, or a folder or zip of frames or slices.
    spacing
        Voxel size in mm, in place of the header's: one number, or one for each of x, y and z.
    frame_ms
        Time between frames in ms, in place of the header's.
    beat
        One heartbeat of a long recording, counting from 0.
    root
        A folder outside which nothing is read, whatever links and headers point at.

    Raises
    ------
    InputError
        If the input is damaged, too large, or not one sequence of at least two frames.

    Examples
    --------
    >>> sequence = ct.open_sequence("echo.nii.gz", spacing=0.3, frame_ms=20)
    >>> sequence.isel(phase=0).values.shape  # Reads one frame.
    (1, 320, 384)
    """
    return _picked(readers.open_sequence(path, spacing=spacing, frame_ms=frame_ms, root=root), beat)


def open_input(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    beat: int | None = None,
    root: PathLike | None = None,
) -> xr.DataArray | Study:
    """Open MR DICOM as a ``Study`` with all its views, and anything else as a sequence.

    The parameters are those of ``open_sequence``. In a study they apply to every slice.
    """
    opened = readers.open_input(path, spacing=spacing, frame_ms=frame_ms, root=root)
    if isinstance(opened, Study):
        return replace(opened, series=tuple(_picked(one, beat) for one in opened.series))
    return _picked(opened, beat)


def _picked(sequence: xr.DataArray, beat: int | None) -> xr.DataArray:
    if beat is None:
        return sequence
    from cardiotrack.pipeline.beats import select_beat  # Plain reading needs none of its imports.

    return select_beat(sequence, beat)
