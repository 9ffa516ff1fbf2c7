"""Read and write meshes, read point lists, and place either on an image as a contour."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour, Geometry, template_of
from cardiotrack.anatomy.geometry import section
from cardiotrack.anatomy.masks import structure_named
from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.recording import MM_PER_UNIT
from cardiotrack.io.source import WHOLE_FILE_BYTES, PathLike, Source, check_limit, reading
from cardiotrack.io.staging import atomic_file
from cardiotrack.io.tables import points_in
from cardiotrack.messages import InputError

_SPACE_MARK = re.compile(rb"SPACE=(LPS|RAS)")

MESH_SUFFIXES = (".vtk", ".vtp", ".vtu", ".stl", ".obj", ".ply")
POINT_SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt", ".xlsx")

FLIP_XY = np.array([-1.0, -1.0, 1.0])
"""Takes RAS to LPS, and back."""
MIN_FRACTION_INSIDE = 0.6
"""Of a contour's vertices, in the image. A stack may miss the base and the apex."""
RAS_CONTRAST_RATIO = 1.5  # LPS is the default, so RAS must fit clearly better.
EDGE_OFFSET = 0.15  # Of the distance from the cavity's centre: within a normal wall.


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Points
    faces: Array
    """Triangles. A mesh of points or lines has none."""
    space: str | None
    """``"LPS"`` or ``"RAS"``, where the file is marked as 3D Slicer does."""
    notes: tuple[str, ...] = ()


def read_mesh(source: Source) -> Mesh:
    import pyvista

    check_limit(str(source), source.size, WHOLE_FILE_BYTES, "bytes")
    content = source.head(-1)
    # VTK reads paths only, and reports damage in its log while it returns what it got.
    with reading(source, "a mesh"), TemporaryDirectory() as folder:
        copy = Path(folder, f"mesh{source.path.suffix.lower()}")
        copy.write_bytes(content)
        with pyvista.vtk_verbosity("off"), pyvista.VtkErrorCatcher(send_to_logging=False) as log:
            data = pyvista.get_reader(copy).read()
            surface = data.extract_surface(algorithm=None).triangulate() if data.n_cells else data
    if log.events or not data.n_points:
        raise InputError(f"{source} is truncated, damaged or not a mesh.")
    marks = [mark.decode() for mark in _SPACE_MARK.findall(content[:1024])]
    marks += [str(mark) for mark in data.field_data.get("SPACE", [])]
    space = marks[0] if marks else None
    if not data.n_cells or not surface.faces.size:
        return Mesh(np.array(data.points, float), np.empty((0, 3), int), space)
    return Mesh(np.array(surface.points, float), np.array(surface.regular_faces), space)


def write_mesh(
    path: PathLike,
    vertices: Points,
    faces: Array,
    *,
    closed: bool = False,
    point_data: Mapping[str, Array] | None = None,
) -> None:
    """Write legacy VTK polydata, with the mark by which 3D Slicer knows that it is in LPS.

    Without faces the vertices are joined into one line, which ``closed`` makes a loop. Each array
    of ``point_data`` has a number or a vector for each vertex. PyVista is not used, since its
    import alone would add 0.2 s to every run.
    """
    if len(faces):
        keyword, cells = "POLYGONS", np.asarray(faces)
    else:
        keyword, cells = "LINES", np.arange(len(vertices) + closed)[np.newaxis] % len(vertices)
    counted = np.column_stack([np.full(len(cells), cells.shape[1]), cells])
    parts = [
        b"# vtk DataFile Version 4.2\ncardiotrack output. SPACE=LPS\nBINARY\nDATASET POLYDATA\n",
        f"POINTS {len(vertices)} float\n".encode(),
        np.asarray(vertices, ">f4").tobytes(),
        f"\n{keyword} {len(cells)} {counted.size}\n".encode(),
        counted.astype(">i4").tobytes(),
        b"\n",
        *(_point_data(point_data, len(vertices)) if point_data else ()),
    ]
    with atomic_file(path) as temporary:
        temporary.write_bytes(b"".join(parts))


def _point_data(arrays: Mapping[str, Array], count: int) -> Iterator[bytes]:
    """Readers take only the first of several SCALARS, but all arrays of a FIELD.

    VECTORS turn with the mesh, as when 3D Slicer takes it to RAS.
    """
    vectors = [name for name, values in arrays.items() if values.ndim == 2]
    yield f"POINT_DATA {count}\nFIELD measures {len(arrays) - len(vectors)}\n".encode()
    for name in sorted(arrays, key=vectors.__contains__):
        kind, dtype = ("int", ">i4") if arrays[name].dtype.kind == "i" else ("float", ">f4")
        heading = f"VECTORS {name}" if name in vectors else f"{name} 1 {count}"
        yield f"{heading} {kind}\n".encode() + arrays[name].astype(dtype).tobytes() + b"\n"


def read_point_list(source: Source) -> Mesh:
    """Read 3D Slicer's markups or fiducials, or a table, as a mesh without faces.

    Where the points' names tell several structures apart, only the endocardium's are kept.
    """
    with reading(source, "a list of points"):
        if source.has_suffix(".json"):
            points, names, space = _markups(json.loads(source.text()))
        elif source.has_suffix(".fcsv"):
            points, names, space = _fiducials(source.text())
        else:
            points, names, space = *points_in(source), "LPS"
        points = points.reshape(-1, 3)
    kinds = np.array([structure_named(name) or "" for name in names], str)
    if not np.isin(kinds, ("wall", "other")).any():
        return Mesh(points, np.empty((0, 3), int), space)
    inner = next((kinds == kind for kind in ("cavity", "ventricle", "") if kind in kinds), None)
    if inner is None:
        raise InputError(f"None of the points in {source} is named as the LV endocardium.")
    kept = inner | (kinds == "valve")
    note = f"By their names, {kept.sum()} of the {len(kept)} points lie on the endocardium."
    return Mesh(points[kept], np.empty((0, 3), int), space, (f"{note} Only those were used.",))


def _markups(document: dict) -> tuple[Points, list[str], str]:
    """Several curves, as one a slice, make one contour."""
    markups, points, names = document["markups"], [], []
    for markup in markups:
        unit = MM_PER_UNIT.get(str(markup.get("coordinateUnits")), 1)
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                points.append(np.array(point["position"], float) * unit)
                names.append(f"{markup.get('name', '')} {point.get('label', '')}")
    return np.array(points), names, markups[0].get("coordinateSystem", "LPS")


def _fiducials(text: str) -> tuple[Points, list[str], str]:
    """Older files name their coordinate system by a number, of which 0 is RAS."""
    is_lps = re.search(r"^# *CoordinateSystem *= *(LPS|1)", text, re.MULTILINE)
    rows = list(csv.reader(line for line in text.splitlines() if line and line[0] != "#"))
    names = ["".join(row[11:12]) for row in rows]
    return np.array([row[1:4] for row in rows], float), names, "LPS" if is_lps else "RAS"


def plane_geometry(sequence: xr.DataArray) -> Geometry | None:
    """What a single slice shows, where its view says."""
    view = sequence.attrs.get("view")
    return None if not view else "apical" if view.endswith("ch") else "ring"


def check_on_image(vertices: Points, grid: Grid) -> None:
    if not _is_on_image(vertices, grid):
        centre, middle = (tuple(map(round, p.mean(axis=0))) for p in (vertices, grid.corners()))
        raise InputError(
            f"The contour lies off the image: it is centred on {centre} and the image on {middle}, "
            "in LPS mm."
        )


def _is_on_image(vertices: Points, grid: Grid) -> bool:
    """A surface meets a single slice in a line only, so that line is what counts."""
    return bool(grid.contains(_in_image_plane(vertices, grid)).mean() >= MIN_FRACTION_INSIDE)


def _in_image_plane(vertices: Points, grid: Grid) -> Points:
    if not grid.is_plane or template_of(vertices).geometry != "surface":
        return vertices
    lines = section(vertices, grid.affine[:3, 3], grid.normal)
    return lines[0] if lines else vertices


def fit_shape(shape: Mesh, geometry: Geometry | None = None) -> Contour:
    """The contour of a mesh or of points, in mm, and in LPS if the file names its system."""
    from cardiotrack.anatomy.fit_shapes import fit_mesh, fit_points

    vertices = shape.vertices * (FLIP_XY if shape.space == "RAS" else 1)
    in_metres = 0 < np.ptp(vertices, axis=0).max() < 0.5
    vertices = vertices * (1000 if in_metres else 1)
    if len(shape.faces):
        contour = fit_mesh(vertices, shape.faces)
    else:
        contour = fit_points(vertices, geometry=geometry)
    notes = ["The contour is in metres, and was converted to millimetres."] * bool(in_metres)
    return replace(contour, notes=(*shape.notes, *contour.notes, *notes))


def contour_of_shape(shape: Mesh, sequence: xr.DataArray, phase: int | None) -> Contour:
    """Fit the template to a mesh or points, and place it on the images."""
    grid = grid_of(sequence)
    contour = fit_shape(shape, plane_geometry(sequence))
    if shape.space is None and _is_in_ras(contour.endo, sequence, phase):
        contour = replace(
            contour,
            endo=contour.endo * FLIP_XY,
            epi=None if contour.epi is None else contour.epi * FLIP_XY,
            notes=(*contour.notes, "The contour fits the image in RAS, and was converted to LPS."),
        )
    check_on_image(contour.endo, grid)
    if grid.is_plane and contour.template.geometry == "surface":
        cut = Mesh(_in_image_plane(contour.endo, grid), np.empty((0, 3), int), "LPS")
        notes = (*contour.notes, "The surface was cut by the image's plane.")
        contour = replace(fit_shape(cut, plane_geometry(sequence)), notes=notes)
    return replace(contour, phase=phase)


def _is_in_ras(vertices: Points, sequence: xr.DataArray, phase: int | None) -> bool:
    """Whether an unmarked mesh is in RAS. If both systems fit the image, edge contrast decides."""
    grid = grid_of(sequence)
    candidates = [vertices, vertices * FLIP_XY]
    as_lps, as_ras = (_is_on_image(one, grid) for one in candidates)
    if not (as_lps and as_ras):
        return as_ras
    frame = sequence[sequence.attrs.get("ed_phase", 0) if phase is None else phase].values
    as_stated, flipped = (_edge_contrast(_in_image_plane(r, grid), frame, grid) for r in candidates)
    return flipped > RAS_CONTRAST_RATIO * as_stated


def _edge_contrast(vertices: Points, frame: np.ndarray, grid: Grid) -> float:
    """The median intensity step across a contour, weighted by how consistent its sign is."""
    outwards = EDGE_OFFSET * (vertices - vertices.mean(axis=0))
    steps = sample(frame, grid, vertices + outwards) - sample(frame, grid, vertices - outwards)
    return float(abs(np.median(steps)) * abs(np.sign(steps).mean()))
