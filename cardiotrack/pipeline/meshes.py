"""A result's surfaces as meshes that carry their measures."""

import json
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import TEMPLATES
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import times_of
from cardiotrack.io.mesh import write_mesh
from cardiotrack.measures.glossary import STRAINS
from cardiotrack.result.dataset import LAYERS

_LAYER_WORDS = {"endocardial": "_endo", "mid-wall": "_mid", "epicardial": "_epi", "transmural": ""}
_ARRAY_NAMES = {
    **{
        f"{one.local}_percent": f"{one.direction}_strain{_LAYER_WORDS[one.layer]}_percent"
        for one in STRAINS
    },
    "thickness_mm": "thickness_mm",
    "confidence": "confidence",
}
"""A viewer titles its colour bar with the array's name, so each strain's name holds its layer."""


def write_surfaces(result: xr.Dataset, folder: Path, maps: xr.Dataset | None = None) -> None:
    """A mesh for each phase and layer, and each layer's time series file for ParaView.

    For a 2-D view the mesh is a closed outline. ``maps`` are those of the result's measures.
    """
    faces = TEMPLATES[result.attrs["geometry"]].faces
    times = times_of(result) if "time_ms" in result.coords else None
    for layer, name in LAYERS.items():
        if name not in result:
            continue
        arrays, files = {} if maps is None else _point_data(result, maps, layer), []
        for phase, vertices in enumerate(result[name].values):
            path = folder / f"{layer}_{phase:03d}.vtk"
            point_data = {key: values[phase] for key, values in arrays.items()}
            write_mesh(path, vertices, faces, closed=True, point_data=point_data)
            files.append({"name": path.name, "time": phase if times is None else times[phase]})
        series = json.dumps({"file-series-version": "1.0", "files": files}, indent=1)
        (folder / f"{layer}.vtk.series").write_text(series + "\n", "utf-8")


def _point_data(result: xr.Dataset, maps: xr.Dataset, layer: str) -> dict[str, Array]:
    """``(phase, vertex, ...)`` arrays. ``maps`` lack what is withheld, and so do these."""
    positions = result[LAYERS[layer]].values
    arrays = {"segment": np.broadcast_to(maps["segment"].values, positions.shape[:2])}
    arrays |= {_ARRAY_NAMES[key]: maps[key].values for key in maps if key in _ARRAY_NAMES}
    # Thickness in each phase is measured only where the epicardium itself is tracked.
    if "displacement_mm" in maps and (layer == "endo" or "thickness_mm" in maps):
        is_unseen = np.isnan(maps["displacement_mm"].values) & (arrays["segment"] > 0)
        moved = positions - positions[result.attrs["ed_phase"]]
        arrays["displacement_mm"] = np.where(is_unseen[..., np.newaxis], np.nan, moved)
    return arrays
