"""Find the ventricle in a 2-D or 3-D echo with the shipped networks, unaided or from clicks."""

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.segment.echo_view import clicked_in_view, contour_in_view, segment_view
from cardiotrack.segment.network import load_network
from cardiotrack.segment.volume import contour_in_volume, segment_volume


def find_contour(sequence: xr.DataArray, *, ed_phase: int | None = None) -> Contour:
    """Find the left ventricle at end-diastole in an echo, with no input.

    Parameters
    ----------
    sequence
        A 3-D echo, or a 2-D apical or short-axis view, as ``open_sequence`` gives it.
    ed_phase
        The phase to outline, counted from 0. By default it is the one that the file states, else
        that of the largest cavity.

    Returns
    -------
    Contour
        ``endo`` and ``epi`` in LPS mm, their ``phase``, ``septum`` where it shows, and ``warnings``
        if they may be wrong.

    Examples
    --------
    >>> contour = ct.find_contour(ct.open_sequence("echo.nii.gz"))
    """
    if grid_of(sequence).is_plane:
        return contour_in_view(sequence, segment_view(sequence, load_network("echo")), ed_phase)
    return contour_in_volume(sequence, segment_volume(sequence, load_network("echo3d")), ed_phase)


def contour_from_clicks(
    sequence: xr.DataArray, phase: int | None, apex: Points, mitral_a: Points, mitral_b: Points
) -> Contour:
    """Fit the endocardium in an echo through its apex and two mitral hinges.

    Parameters
    ----------
    sequence
        A 3-D echo or a 2-D apical view, as ``open_sequence`` gives it.
    phase
        The phase that was clicked, counted from 0. None means ED, as ``find_contour`` chooses it.
    apex
        The endocardial apex, as ``(x, y, z)`` in LPS mm.
    mitral_a, mitral_b
        Two opposite hinges of the mitral valve, likewise.

    Returns
    -------
    Contour
        ``endo`` in LPS mm, its ``phase``, and ``warnings`` if much of the wall does not show.
    """
    clicks = np.array([apex, mitral_a, mitral_b], dtype=float)
    if grid_of(sequence).is_plane:
        view = segment_view(sequence, load_network("echo"), clicks)
        return clicked_in_view(sequence, view, phase, clicks)
    planes = segment_volume(sequence, load_network("echo3d"), clicks)
    return contour_in_volume(sequence, planes, phase, clicks)
