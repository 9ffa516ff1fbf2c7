"""Put a mesh or points on the image, whichever coordinate system and unit they were saved in."""

from dataclasses import replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour, Geometry, template_of
from cardiotrack.anatomy.geometry import section
from cardiotrack.arrays import Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.mesh import Mesh
from cardiotrack.messages import InputError

HALF_TURN = np.array([-1.0, -1.0, 1.0])
"""Takes RAS to LPS, and back."""
ON_IMAGE = 0.6
"""The share of a contour that must lie in the image. A stack may miss the base and the apex."""
CLEARLY_BETTER = 1.5
BESIDE_BORDER = 0.15  # Of the distance from the cavity's centre: within a normal wall.


def plane_geometry(sequence: xr.DataArray) -> Geometry | None:
    """What a single slice shows, where its view says."""
    view = sequence.attrs.get("view")
    return None if not view else "apical" if view.endswith("ch") else "ring"


def check_on_image(vertices: Points, grid: Grid) -> None:
    if _share_on(vertices, grid) < ON_IMAGE:
        centre, middle = vertices.mean(axis=0), grid.corners().mean(axis=0)
        raise InputError(
            f"The contour lies off the image: it is centred on {_point(centre)} and the image on "
            f"{_point(middle)}, in LPS mm."
        )


def _point(position: Points) -> str:
    return f"({', '.join(f'{value:.0f}' for value in position)})"


def _share_on(vertices: Points, grid: Grid) -> float:
    """A surface meets a single slice in a line only, so that line is what counts."""
    return float(grid.contains(_as_seen(vertices, grid)).mean())


def _as_seen(vertices: Points, grid: Grid) -> Points:
    if not grid.is_plane or template_of(vertices).geometry != "surface":
        return vertices
    lines = section(vertices, grid.affine[:3, 3], grid.normal)
    return lines[0] if lines else vertices


def fit_shape(shape: Mesh, geometry: Geometry | None = None) -> Contour:
    """The contour of a mesh or of points, in mm, and in LPS if the file names its system."""
    from cardiotrack.anatomy.fit_shapes import fit_mesh, fit_points

    vertices = shape.vertices * (HALF_TURN if shape.space == "RAS" else 1)
    in_metres = 0 < np.ptp(vertices, axis=0).max() < 0.5
    vertices = vertices * (1000 if in_metres else 1)
    if len(shape.faces):
        contour = fit_mesh(vertices, shape.faces)
    else:
        contour = fit_points(vertices, geometry=geometry)
    notes = ["The contour is in metres, and was converted to millimetres."] * bool(in_metres)
    return replace(contour, notes=(*contour.notes, *notes))


def contour_of_shape(shape: Mesh, sequence: xr.DataArray, phase: int | None) -> Contour:
    grid = grid_of(sequence)
    contour = fit_shape(shape, plane_geometry(sequence))
    if shape.space is None and _is_in_ras(contour.endo, sequence, phase):
        contour = replace(
            contour,
            endo=contour.endo * HALF_TURN,
            epi=None if contour.epi is None else contour.epi * HALF_TURN,
            notes=(*contour.notes, "The contour fits the image in RAS, and was converted to LPS."),
        )
    check_on_image(contour.endo, grid)
    if grid.is_plane and contour.template.geometry == "surface":
        cut = Mesh(_as_seen(contour.endo, grid), np.empty((0, 3), int), "LPS")
        notes = (*contour.notes, "The surface was cut by the image's plane.")
        contour = replace(fit_shape(cut, plane_geometry(sequence)), notes=notes)
    return replace(contour, phase=phase)


def _is_in_ras(vertices: Points, sequence: xr.DataArray, phase: int | None) -> bool:
    """An image around the origin holds both readings. The one that lies on a border wins."""
    grid = grid_of(sequence)
    readings = [vertices, vertices * HALF_TURN]
    as_lps, as_ras = (_share_on(reading, grid) >= ON_IMAGE for reading in readings)
    if not (as_lps and as_ras):
        return as_ras
    frame = sequence.isel(
        phase=sequence.attrs.get("ed_phase", 0) if phase is None else phase
    ).values
    as_stated, turned = (_border_strength(_as_seen(r, grid), frame, grid) for r in readings)
    return turned > CLEARLY_BETTER * as_stated


def _border_strength(vertices: Points, frame: np.ndarray, grid: Grid) -> float:
    """The step in brightness across a contour, counted as far as it is the same all around."""
    outwards = BESIDE_BORDER * (vertices - vertices.mean(axis=0))
    steps = sample(frame, grid, vertices + outwards) - sample(frame, grid, vertices - outwards)
    return float(abs(np.median(steps)) * abs(np.sign(steps).mean()))
