"""Add to an echo's track what its segmentation shows: the borders in every phase, and the view."""

import json
from dataclasses import asdict, replace

import numpy as np
import scipy
import xarray as xr
from scipy.ndimage import uniform_filter1d

from cardiotrack.anatomy.geometry import cavity_size, ventricle_size
from cardiotrack.arrays import Points
from cardiotrack.result.borders import follow_borders
from cardiotrack.result.corrections import with_layers
from cardiotrack.result.dataset import contour_of, image_grid_of, notes_of, warnings_of, withhold
from cardiotrack.segment.echo_view import fitted_contour, hides_a_wall, view_of, with_septum
from cardiotrack.segment.phases import Segmentation

_TRACKER_WEIGHT = 3.0
"""What the track of a clear, finely sampled wall counts for beside a certain border."""
_POOR_RESIDUAL = 0.3
_FINE_PIXELS = 60
"""Along the wall's root-mean-square radius. Coarser pictures have lost the speckle to track."""
_PAIR_WEIGHT = 0.005
"""Likewise for an ED/ES pair, in which tracking finds about two thirds of the motion."""
_MOST_PAIR_PHASES = 3
_MOST_MISSED = 0.1
"""The share of the cavity's change that a track may miss, and still have matched the tissue."""
_VIEW_NAMES = {"4ch": "a 4-chamber", "2ch": "a 2-chamber", "sa": "a short-axis"}


def with_borders(result: xr.Dataset, segmentation: Segmentation) -> xr.Dataset:
    """The track on the segmented borders. A few phases keep strain only if their tissue matched."""
    result, seen = result.assign(segmentation.uncertainties()), [segmentation.borders()]
    if result.sizes["phase"] > _MOST_PAIR_PHASES:
        return follow_borders(result, seen, tracker_weight=_tracker_weight(result))
    result = follow_borders(result, seen, tracker_weight=_PAIR_WEIGHT)
    segmented, warnings = result["segmented_size"].values, warnings_of(result)
    missed = np.abs(result["tracked_size"].values - segmented).max()
    others = [asdict(one) for one in warnings if one.code != "too-few-phases"]
    if len(others) == len(warnings) and missed <= _MOST_MISSED * np.ptp(segmented):
        return result
    if missed > _MOST_MISSED * np.ptp(segmented):
        result = _on_outlines(result, segmentation)
    reason = "The few phases differ too much for the tissue to be matched. Give the whole sequence."
    return withhold(result.assign_attrs(warnings=json.dumps(others)), "strain", reason)


def _on_outlines(result: xr.Dataset, segmentation: Segmentation) -> xr.Dataset:
    """The ED contour moved as the segmented outlines move, in place of a track that has failed.

    Such a track ends far from the border, and pulling it along its own normals leaves spikes.
    """
    start, ed_phase = contour_of(result), int(result.attrs["ed_phase"])
    phases, geometry = range(result.sizes["phase"]), start.template.geometry
    outlines = [one for phase in phases if (one := fitted_contour(segmentation, phase, geometry))]
    if len(outlines) < len(phases):
        return result

    def moved(vertices: Points, lines: Points) -> Points:
        shifts = (lines - lines[ed_phase]).swapaxes(0, 1)
        shift_at = scipy.interpolate.RBFInterpolator(
            lines[ed_phase], shifts, kernel="linear", smoothing=1e-9
        )
        return vertices + shift_at(vertices).swapaxes(0, 1)

    endo = np.array([one.endo for one in outlines])
    layers = {"positions": moved(start.endo, endo)}
    if start.epi is not None:
        epi = [one.epi for one in outlines if one.epi is not None]
        layers["epi_positions"] = moved(start.epi, np.array(epi) if len(epi) == len(endo) else endo)
    sizes = cavity_size(layers["positions"])
    return with_layers(result, layers).assign(segmented_size=("phase", sizes))


def _tracker_weight(result: xr.Dataset) -> float:
    """One weight for the whole wall, since a hidden part blinds the network too.

    The less visible half sets it: one wall alone cannot tell contraction from a shift.
    """
    visibility, endo = result["visibility"].values, contour_of(result).endo
    worse_half = uniform_filter1d(visibility, len(visibility) // 2, mode="wrap").min()
    matching = 1 / (1 + (float(result["residual"].mean()) / _POOR_RESIDUAL) ** 4)
    pixels = float(ventricle_size(endo)) / image_grid_of(result).spacing[:2].max()
    return _PAIR_WEIGHT + _TRACKER_WEIGHT * worse_half * matching * min(pixels / _FINE_PIXELS, 1)


def with_walls_judged(
    result: xr.Dataset, segmentation: Segmentation, *, is_given: bool
) -> xr.Dataset:
    """The result, less what a hidden wall spoils. A contour that ``is_given`` keeps its size."""
    if not hides_a_wall(segmentation):
        return result
    reason = "One wall is hidden, so its place could only be guessed. Use a view that shows both."
    for need in ("motion",) if is_given else ("motion", "volume", "end-diastole"):
        result = withhold(result, need, reason)
    return result


def with_view(result: xr.Dataset, sequence: xr.DataArray, segmentation: Segmentation) -> xr.Dataset:
    """The result with the view and the septum that the images show, unless they were stated."""
    contour, view = contour_of(result), view_of(sequence, segmentation)
    if not view or (view == "sa") != (contour.template.geometry == "ring"):
        return result
    if not result.attrs["view"]:
        note = f"The images were taken as {_VIEW_NAMES[view]} view. `view` overrides this."
        notes = json.dumps([*notes_of(result), note])
        result = result.assign_attrs(view=view, view_seen=1, notes=notes)
    seen = with_septum(replace(contour, septum=None), sequence, segmentation).septum
    if seen is None or (contour.septum is not None and contour.septum @ seen < 0.9):
        return result
    result = result.assign(septum=("xyz", seen if contour.septum is None else contour.septum))
    # The anatomy has named both walls, so it no longer matters whether the picture is mirrored.
    return result.assign_attrs(handedness_known=1, walls_seen=1)
