"""Build the result dataset, and read its parts back as the types that they came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack import __version__
from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, reordered
from cardiotrack.messages import CaseWarning
from cardiotrack.registration.bspline import Deformation

POSITION_DIMS = ("phase", "vertex", "xyz")
IMAGE_DIMS = ("z", "y", "x")
LATTICE_DIMS = ("phase", "node_z", "node_y", "node_x", "xyz")
LAYERS = {"endo": "positions", "epi": "epi_positions"}
"""The variables that hold the wall's tracks. A result may lack the epicardium."""


def build_result(
    sequence: xr.DataArray,
    contour: Contour,
    deformation: Deformation,
    *,
    ed_phase: int,
    modality: str,
    method: str,
    full_cycle: bool,
    confidence: Floats,
    parameters: Mapping[str, Any],
    positions: Points | None = None,
    evidence: Mapping[str, Floats] | None = None,
    notes: Iterable[str] = (),
    warnings: Iterable[CaseWarning] = (),
) -> xr.Dataset:
    """Gather what a tracker found.

    ``positions`` are for trackers that move the vertices themselves; otherwise the deformation
    moves them. ``confidence`` runs from 0 to 1, and it and each array in ``evidence`` is shaped
    ``(phase, vertex)`` or ``(vertex,)``. Quality control reads this evidence where present:

    - ``visibility``: how well the wall shows, from 0 to 1.
    - ``residual``: one minus the local correlation of the images once they are matched.
    - ``disagreement_mm``: the distance between forward and backward tracking.
    - ``uncertainty_mm``: the fit's standard deviation across the wall.
    - ``closure_mm``: the gap left after a full cycle, before drift correction.

    ``warnings`` say why the whole result may be wrong.
    """
    grid = grid_of(sequence)
    if positions is None:
        positions = deformation.trajectories(contour.endo)
    variables: dict[str, Any] = {
        "positions": (POSITION_DIMS, positions, {"units": "mm"}),
        "deformation": (
            LATTICE_DIMS,
            deformation.coefficients.astype(np.float32),
            {"index_to_lps": deformation.lattice.affine.ravel()},
        ),
    }
    for name, values in {"confidence": confidence, **(evidence or {})}.items():
        variables[name] = (("phase", "vertex")[-values.ndim :], values.astype(np.float32))
    if contour.epi is not None:
        epi = deformation.trajectories(contour.epi)
        variables["epi_positions"] = (POSITION_DIMS, epi, {"units": "mm"})
    for name, direction in (("septum", contour.septum), ("towards_base", contour.towards_base)):
        if direction is not None:
            variables[name] = ("xyz", np.asarray(direction, dtype=float))
    if (labels := contour.labels) is not None:
        meaning: dict[str, Any] = {"cavity": labels.cavity, "myocardium": labels.myocardium or 0}
        if labels.more_wall:
            meaning["more_wall"] = np.array(labels.more_wall)
        variables["ed_labels"] = (IMAGE_DIMS, labels.values, meaning)
    all_notes = dict.fromkeys([*sequence.attrs.get("notes", ()), *contour.notes, *notes])
    # Numbers and text only, since NetCDF has no booleans, mappings or empty lists.
    attrs = {
        "cardiotrack_version": __version__,
        "modality": modality,
        "method": method,
        "geometry": contour.template.geometry,
        "view": sequence.attrs.get("view", ""),
        "ed_phase": int(ed_phase),
        "full_cycle": int(full_cycle),
        "cycle_ms": float(sequence.attrs.get("cycle_ms", np.nan)),
        "spacing_known": int(sequence.attrs.get("spacing_known", True)),
        "handedness_known": int(sequence.attrs.get("orientation", "unknown") != "unknown"),
        "image_shape": np.array(grid.shape),
        "image_index_to_lps": grid.affine.ravel(),
        "parameters": json.dumps(dict(parameters)),
        "notes": json.dumps(list(all_notes)),
        "warnings": json.dumps([asdict(one) for one in (*contour.warnings, *warnings)]),
    }
    of_file = ("stored_axes", "file_axes", "file_slice_mm")
    attrs |= {key: sequence.attrs[key] for key in of_file if key in sequence.attrs}
    coords = {
        "phase": np.arange(sequence.sizes["phase"]),
        "time_ms": ("phase", sequence.coords["time_ms"].values),
        "xyz": list("xyz"),
    }
    return xr.Dataset(variables, coords=coords, attrs=attrs)


def image_grid_of(result: xr.Dataset) -> Grid:
    """The grid of the sequence that was tracked."""
    z, y, x = (int(count) for count in result.attrs["image_shape"])
    return Grid((z, y, x), np.reshape(result.attrs["image_index_to_lps"], (4, 4)))


def deformation_of(result: xr.Dataset) -> Deformation:
    stored = result["deformation"]
    _, z, y, x, _ = stored.shape
    lattice = Grid((z, y, x), np.reshape(stored.attrs["index_to_lps"], (4, 4)))
    return Deformation(stored.values, lattice)


def contour_of(result: xr.Dataset) -> Contour:
    """The contour that the result started from."""
    ed_phase = int(result.attrs["ed_phase"])
    labels = None
    if "ed_labels" in result:
        stored = result["ed_labels"]
        cavity, myocardium = (int(stored.attrs[name]) for name in ("cavity", "myocardium"))
        # NetCDF reads a list of one number back as that number.
        more_wall = tuple(map(int, np.ravel(stored.attrs.get("more_wall", ()))))
        grid = image_grid_of(result)
        labels = LabelMap(stored.values, grid, cavity, myocardium or None, more_wall)
    return Contour(
        endo=result["positions"].values[ed_phase],
        epi=result["epi_positions"].values[ed_phase] if "epi_positions" in result else None,
        labels=labels,
        phase=ed_phase,
        septum=result["septum"].values if "septum" in result else None,
        towards_base=result["towards_base"].values if "towards_base" in result else None,
    )


def parameters_of(result: xr.Dataset) -> dict[str, Any]:
    return json.loads(result.attrs["parameters"])


def stored_record(result: xr.Dataset) -> dict[str, Any]:
    """The case's options as JSON holds them. ``record_of`` also restores contours and models."""
    return json.loads(result.attrs.get("record", "{}"))


def notes_of(result: xr.Dataset) -> list[str]:
    return json.loads(result.attrs["notes"])


def warnings_of(result: xr.Dataset) -> list[CaseWarning]:
    return [CaseWarning(**one) for one in json.loads(result.attrs["warnings"])]


def withhold(result: xr.Dataset, need: str, reason: str) -> xr.Dataset:
    """The result, with a reason for which its data do not meet a need of some measures.

    ``need`` is a word of ``measures.needs.NEEDS``, a measure's key, or a segment, as "segment 13".
    """
    return result.assign_attrs(withheld=json.dumps({need: reason} | withheld_of(result)))


def withheld_of(result: xr.Dataset) -> dict[str, str]:
    return json.loads(result.attrs.get("withheld", "{}"))


def as_stored(values: Any, result: xr.Dataset) -> tuple[Any, Grid]:
    """``(phase, z, y, x, ...)`` values on the tracked grid, and that grid, in the input's order."""
    grid = image_grid_of(result)
    if "stored_axes" not in result.attrs:
        return values, grid
    return reordered(values, grid, np.reshape(result.attrs["stored_axes"], (3, 3)))


def stored_grid_of(result: xr.Dataset) -> Grid:
    """The tracked grid in the input's voxel order, on which images are written."""
    no_phases = np.empty((0, *image_grid_of(result).shape))
    grid = as_stored(no_phases, result)[1]
    thinning = result.attrs.get("file_slice_mm", grid.spacing[2]) / grid.spacing[2]
    return Grid(grid.shape, grid.affine @ np.diag([1, 1, thinning, 1]))


@dataclass(frozen=True, eq=False)
class SliceShifts:
    """Maps between the slices as acquired, where masks and points lie, and the tracked frame.

    ``by_slice`` is the ``(z, xyz)`` shift in mm that undid each slice's breath-hold, if any did.
    """

    grid: Grid
    by_slice: Floats | None = None

    def acquired_to_aligned(self, points: Points) -> Points:
        return points + self._shift_at(points, aligned=False)

    def aligned_to_acquired(self, points: Points) -> Points:
        return points - self._shift_at(points, aligned=True)

    def _shift_at(self, points: Points, *, aligned: bool) -> Floats:
        if self.by_slice is None:
            return np.zeros(3)
        slices = self.grid.to_lps(np.outer(np.arange(self.grid.shape[0]), [0, 0, 1]))
        heights = self.grid.to_index(slices + aligned * self.by_slice)[:, 2]
        z, order = self.grid.to_index(points)[..., 2], np.argsort(heights)
        return np.stack([np.interp(z, heights[order], mm) for mm in self.by_slice[order].T], -1)


def shifts_of(result: xr.Dataset) -> SliceShifts:
    by_slice = result["slice_shifts"].values if "slice_shifts" in result else None
    return SliceShifts(image_grid_of(result), by_slice)


def placement_of(result: xr.Dataset, view: str) -> Floats:
    """The matrix that takes a long-axis view from its acquired to its aligned place."""
    return np.reshape(result.attrs.get(f"placement_{view}", np.eye(4)), (4, 4))
