"""Read and write surface meshes."""

import numpy as np

from cardiotrack.arrays import Array, Points
from cardiotrack.io.source import PathLike
from cardiotrack.io.staging import atomic_file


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
