"""Keep a recording's other beats inside the result of the one that is shown.

They are kept as tracks, not as numbers, so that ``measure`` can take any options to all of them.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy
import xarray as xr
from scipy.spatial import KDTree

from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.arrays import Array, Floats
from cardiotrack.result.dataset import LAYERS

_SHARED_ATTRS = ("record", "mirrored", "handedness_known")


def with_beats(
    result: xr.Dataset, frames: Sequence[range], others: Mapping[int, xr.Dataset], plain: xr.Dataset
) -> xr.Dataset:
    """The result, with the ``frames`` of each whole beat and, by number, the tracked ``others``.

    ``plain`` is the result without the user's corrections.
    """
    variables: dict[str, Any] = {
        f"uncorrected_{name}": plain[name].variable for name in LAYERS.values() if name in plain
    }
    tracked = {}
    for number, other in others.items():
        kept = {str(name): one for name, one in other.variables.items() if "y" not in one.dims}
        del kept["xyz"]
        for name, one in kept.items():
            variables[f"beat{number}_{name}"] = [f"beat{number}_{d}" for d in one.dims], one.values
        parts = {name: (one.dims, one.attrs) for name, one in kept.items()}
        tracked[number] = {"attrs": other.attrs, "parts": parts}
    layout = {"frames": [(one.start, one.stop) for one in frames], "others": tracked}
    text = json.dumps(layout, default=lambda value: value.tolist())
    return result.assign(variables).assign_attrs(beats=text)


def beat_frames(result: xr.Dataset) -> list[range]:
    """The recording's frames in each whole beat. Empty if it held no more than one cycle."""
    return [range(*ends) for ends in json.loads(result.attrs.get("beats", "{}")).get("frames", ())]


def other_beats(result: xr.Dataset) -> dict[int, xr.Dataset]:
    """By number, the other beats' results, moved as the user has moved this one's walls."""
    others = {}
    for number, kept in json.loads(result.attrs["beats"])["others"].items():
        variables = {
            name: (dims, result[f"beat{number}_{name}"].values, attrs)
            for name, (dims, attrs) in kept["parts"].items()
        }
        attrs = kept["attrs"] | {k: v for k, v in result.attrs.items() if k in _SHARED_ATTRS}
        other = xr.Dataset(variables, {"xyz": list("xyz")}, attrs).set_coords("time_ms")
        others[int(number)] = _corrected_alike(other, result)
    return others


def _corrected_alike(other: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """Each change goes to the same place on the wall, at the same share of systole or diastole."""
    layers = [name for name in LAYERS.values() if name in result and name in other]
    changes = {name: (result[name] - result[f"uncorrected_{name}"]).values for name in layers}
    if not any(change.any() for change in changes.values()):
        return other
    order, stages, ed = _stages(result["uncorrected_positions"].values, result.attrs["ed_phase"])
    own_order, own_stages, own_ed = _stages(other["positions"].values, other.attrs["ed_phase"])
    nearest = KDTree(ed).query(own_ed)[1]
    for name, change in changes.items():
        around = change[[*order, order[0]]][:, nearest]
        moved = other[name].values.copy()
        moved[own_order] += scipy.interpolate.make_interp_spline([*stages, 2], around, k=1)(
            own_stages
        )
        other = other.assign({name: other[name].copy(data=moved)})
    return other


def _stages(positions: Floats, ed_phase: int) -> tuple[Array, Floats, Floats]:
    """The phases from ED; their times, 0 at ED, 1 at ES and 2 a beat later; the centred ED wall."""
    count = len(positions)
    order = np.roll(np.arange(count), -ed_phase)
    es = max(int(cavity_size(positions[order]).argmin()), 1)
    stages = np.interp(np.arange(count), [0, es, count], [0, 1, 2])
    return order, stages, positions[ed_phase] - positions[ed_phase].mean(axis=0)
