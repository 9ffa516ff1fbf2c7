"""Read a 2-D echo's view, end-diastole, contour and walls from its segmentation."""

from dataclasses import replace

import numpy as np
import scipy
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, LEVELS, MYOCARDIUM, Contour, Geometry
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.fit_shapes import fit_points
from cardiotrack.anatomy.geometry import disc_diameters
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import across, length, resample_line, unit
from cardiotrack.arrays import Points
from cardiotrack.image.cycle import choose_ed, known_ed_phase
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.segment.checks import as_warning
from cardiotrack.segment.network import Network
from cardiotrack.segment.phases import Segmentation, segment_phases
from cardiotrack.segment.region import Region
from cardiotrack.segment.wall_sides import find_septum

_LEAST_EVIDENCE, _DOUBTFUL_EVIDENCE = 0.55, 0.7
"""Speckle and other organs reach 0.5, and real apical views have 0.72 or more."""
_SURE_VIEW = 0.8
_HIDDEN_DOUBT = 0.085
"""``benchmarks.echo_segmentation --held-out`` prints the doubts of whole and of hidden walls."""
_ROUNDEST = 0.85
"""The width over the length of an apical cavity. A dilated one has about 0.7."""
_FINER = 4
"""The mask that the contour is fitted to has so many pixels along each of the network's."""
MISSED_CLICK = 0.3
"""Of the long axis. A segmentation so far from a click shows something else."""
_LANDMARKS = [LEVELS, 0, -1]


def segment_view(
    sequence: xr.DataArray, network: Network, clicks: Points | None = None
) -> Segmentation:
    """Segment every phase, where the three ``clicks`` place the heart if they are given."""
    region = None if clicks is None else _clicked_region(clicks, grid_of(sequence))
    return segment_phases(sequence, network, flips=True, region=region)


def _evidence(segmentation: Segmentation) -> float:
    """From 0 to 1, how sure the network is both of a ventricle and of the way that it is cut."""
    views = segmentation.views
    return segmentation.certainty * max(views["sax"], 1 - views["sax"] - views["other"])


def shows_ventricle(segmentation: Segmentation) -> bool:
    return _evidence(segmentation) >= _LEAST_EVIDENCE


def one_sided_doubt(segmentation: Segmentation) -> float:
    """How much the myocardium's ``uncertainty`` differs between an apical view's two walls."""
    cavity = segmentation.probability(CAVITY).sum(axis=(1, 2))
    is_left = cavity.cumsum(axis=1) < cavity.sum(axis=1, keepdims=True) / 2
    share = segmentation.probability(MYOCARDIUM)
    areas, variances = (one.sum(axis=(1, 2)) for one in (share, share * (1 - share)))
    left, right = (variances[side].sum() / (areas[side].sum() + 1) for side in (is_left, ~is_left))
    return float(abs(left - right))


def hides_a_wall(segmentation: Segmentation) -> bool:
    """Whether one wall of an apical view is guessed. Images that are poor all over do not count."""
    return segmentation.is_long_axis and one_sided_doubt(segmentation) > _HIDDEN_DOUBT


def view_of(sequence: xr.DataArray, segmentation: Segmentation) -> str:
    """The stated view, else the network's: ``"4ch"``, ``"2ch"``, ``"sa"``, or empty if in doubt."""
    if stated := sequence.attrs.get("view"):
        return str(stated)
    is_sure = segmentation.views[segmentation.view] >= _SURE_VIEW and shows_ventricle(segmentation)
    return {"sax": "sa"}.get(segmentation.view, segmentation.view) if is_sure else ""


def contour_in_view(
    sequence: xr.DataArray, segmentation: Segmentation, ed_phase: int | None = None
) -> Contour:
    """Both borders at ED: curves in an apical view, and rings in a short-axis one."""
    phase = _ed_phase(sequence, segmentation, ed_phase)
    stated = sequence.attrs.get("view")
    is_ring = stated == "sa" if stated else segmentation.view == "sax"
    geometry: Geometry = "ring" if is_ring else "apical"
    if (contour := fitted_contour(segmentation, phase, geometry)) is None:
        raise InputError(
            "No left ventricle was recognised in these images. They must be a grey-scale apical or "
            "short-axis view. If they are, give `contour`, or three `clicks`."
        )
    note = f"The ventricle was found automatically at phase {phase}."
    contour = replace(contour, notes=(note,), warnings=_warnings(contour, segmentation, sequence))
    return with_septum(contour, sequence, segmentation)


def clicked_in_view(
    sequence: xr.DataArray, segmentation: Segmentation, phase: int | None, clicks: Points
) -> Contour:
    """The segmented contour, bent through the apex and hinges. Failing that, a standard shape."""
    if view_of(sequence, segmentation) == "sa":
        raise InputError(
            "`clicks` need an apical view, and this is a short-axis one. Leave them out, or state "
            "the `view`."
        )
    phase = _ed_phase(sequence, segmentation, phase)
    size = float(length(clicks[0] - clicks[1:].mean(axis=0)))
    note = f"The contour was fitted through three clicks at phase {phase}."
    found = fitted_contour(segmentation, phase, "apical")
    if found is not None:
        ends = found.endo[_LANDMARKS]
        misses = min(clicks - ends, clicks[[0, 2, 1]] - ends, key=lambda one: length(one).sum())
        if length(misses).max() < MISSED_CLICK * size:
            bend = scipy.interpolate.RBFInterpolator(
                ends, misses, kernel="gaussian", epsilon=3 / size, degree=-1
            )
            epi = None if found.epi is None else found.epi + bend(found.epi)
            bent = Contour(found.endo + bend(found.endo), epi, phase=phase, notes=(note,))
            return with_septum(bent, sequence, segmentation)
    cause = "No border was recognised between the clicks, so the contour has a standard shape."
    warning = CaseWarning("uncertain-contour", cause, "Drag it onto the wall.")
    return Contour(standard_shape(clicks), phase=phase, notes=(note,), warnings=(warning,))


def as_ring_if_short_axis(
    contour: Contour, sequence: xr.DataArray, segmentation: Segmentation
) -> Contour:
    """A user's outline of an oval short-axis cavity passes for an apical one by its shape alone."""
    if contour.template.geometry != "apical" or view_of(sequence, segmentation) != "sa":
        return contour
    if (labels := contour.labels) is None:
        return replace(fit_points(contour.endo, geometry="ring"), phase=contour.phase)
    ring = fit_mask(
        labels.values,
        labels.grid,
        cavity=labels.cavity,
        myocardium=labels.myocardium,
        geometry="ring",
    )
    return replace(ring, phase=contour.phase)


def with_septum(contour: Contour, sequence: xr.DataArray, segmentation: Segmentation) -> Contour:
    """The contour with the septum that the images show, if it has none."""
    if contour.septum is not None or contour.template.geometry != "apical":
        return contour
    if _evidence(segmentation) < _DOUBTFUL_EVIDENCE:
        return contour
    frame, view = sequence[contour.phase or 0].values, view_of(sequence, segmentation)
    return replace(contour, septum=find_septum(frame, grid_of(sequence), contour.endo, view))


def _ed_phase(sequence: xr.DataArray, segmentation: Segmentation, stated: int | None) -> int:
    if (known := known_ed_phase(sequence, stated)) is not None:
        return known
    sizes = ndimage.gaussian_filter1d(segmentation.areas(CAVITY)[:, 0], 0.02 * len(sequence))
    return choose_ed(sizes, tolerance=0.15 * np.ptp(sizes), plateau=0.02 * np.ptp(sizes))


def fitted_contour(segmentation: Segmentation, phase: int, geometry: Geometry) -> Contour | None:
    """The template on one phase's segmentation, or None if that is no ventricle."""
    if not shows_ventricle(segmentation):
        return None
    square = segmentation.grid
    steps = square.affine[:3, :3] / [_FINER, _FINER, 1]
    fine = Grid.from_axes(
        (1, _FINER * square.shape[1], _FINER * square.shape[2]), steps, square.affine[:3, 3]
    )
    labels = segmentation.labels_on(fine, phase)
    labels *= largest_part(np.isin(labels, (CAVITY, MYOCARDIUM)))
    try:
        contour = fit_mask(labels, fine, cavity=CAVITY, myocardium=MYOCARDIUM, geometry=geometry)
    except InputError:
        return None
    return Contour(contour.endo, contour.epi, phase=phase)


def _warnings(
    contour: Contour, segmentation: Segmentation, sequence: xr.DataArray
) -> tuple[CaseWarning, ...]:
    reasons = []
    if _evidence(segmentation) < _DOUBTFUL_EVIDENCE:
        reasons.append("the wall is unclear")
    if grid_of(sequence).contains(contour.endo).mean() < 0.9:
        reasons.append("part of the ventricle lies outside the picture")
    if contour.template.geometry == "apical":
        widths, axis = disc_diameters(contour.endo)
        if widths.max() > _ROUNDEST * axis:
            reasons.append("the cavity is as round as an atrium or a short-axis view")
    remedy = "Check it, and if need be give `contour`, `clicks` or `view`."
    return as_warning("The automatic contour", reasons, remedy)


def check_clicks(clicks: Points, grid: Grid) -> None:
    if np.shape(clicks) != (3, 3):
        raise InputError("Give three clicks: the apex, then two opposite mitral hinges.")
    if not grid.contains(clicks).all():
        raise InputError("A click lies outside the image. Give the three points in LPS mm.")
    apex, first, second = clicks
    axis = (first + second) / 2 - apex
    if not 0.1 * length(axis) < length(across(second - first, unit(axis))) < 1.3 * length(axis):
        raise InputError(
            "The three points do not span a ventricle. "
            "Give the apex first, then two opposite hinges of the mitral valve."
        )


def _clicked_region(clicks: Points, grid: Grid) -> Region:
    """Where ``heart_region`` would lie, for an atrium of the usual size."""
    check_clicks(clicks, grid)
    apex, *hinges = grid.to_index(clicks)[:, 1::-1] * [grid.spacing[1] / grid.spacing[0], 1]
    down = np.mean(hinges, axis=0) - apex
    row, column = (apex + 0.65 * down).tolist()
    return Region(row, column, 2.2 * float(np.hypot(*down)), float(np.arctan2(down[1], down[0])))


def standard_shape(clicks: Points) -> Points:
    """An ellipse through the clicks, cut at the valve a little beyond its widest part."""
    apex, *hinges = clicks
    base, cut = np.mean(hinges, axis=0), np.radians(115)
    angles = np.linspace(0, cut, 4 * LEVELS)[:, np.newaxis]
    on_axis = apex + (1 - np.cos(angles)) / (1 - np.cos(cut)) * (base - apex)
    first, second = (
        resample_line(on_axis + np.sin(angles) / np.sin(cut) * (hinge - base), LEVELS + 1)
        for hinge in hinges
    )
    return np.vstack([first[:0:-1], second])
