"""Read and write surface meshes."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cardiotrack.arrays import Array, Points
from cardiotrack.io import limits
from cardiotrack.io.source import PathLike, Source, reading
from cardiotrack.io.staging import atomic_file
from cardiotrack.messages import InputError

_SPACE_MARK = re.compile(rb"SPACE=(LPS|RAS)")


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Points
    faces: Array
    """Triangles. A mesh of points or lines has none."""
    space: str | None
    """``"LPS"`` or ``"RAS"``, where the file is marked as 3D Slicer does."""


def read_mesh(source: Source) -> Mesh:
    import pyvista

    limits.check_limit(str(source), source.size, limits.WHOLE_FILE_BYTES, "bytes")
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


def write_mesh(path: PathLike, vertices: Points, faces: Array, *, closed: bool = False) -> None:
    """Write legacy VTK polydata, with the mark by which 3D Slicer knows that it is in LPS.

    Without faces the vertices are joined into one line, which ``closed`` makes a loop.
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
    ]
    with atomic_file(path) as temporary:
        temporary.write_bytes(b"".join(parts))
