"""The peers on MR: their tuned settings, and their displacement fields turned into our scores."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks import peers
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

MARGIN_MM = 20.0
Setting = tuple[bool, dict]

# Whether to run slice by slice, and the options that scored best on the tuning patients of ACDC.
FOR_LABELS = {
    "no motion": (False, {}),
    "scikit-image ILK": (True, {"radius_mm": 8}),
    "scikit-image TV-L1": (True, {"attachment": 15}),
    "SimpleITK demons": (False, {"sigma_mm": 2.5}),
    "elastix B-splines": (False, {}),
    "ANTsPy SyN": (True, {"metric": "meansquares"}),
    "OpenCV DIS": (True, {"patch": 6}),
}
# Points need the motion through the slices, so all that can run in 3-D do.
FOR_POINTS = {name: (name == "OpenCV DIS", options) for name, (_, options) in FOR_LABELS.items()}
FOR_TAGS = {**FOR_POINTS, "scikit-image ILK": (False, {"radius_mm": 5, "warps": 4})}


def _fields(
    name: str, setting: Setting, frames: list[Array], grid: Grid
) -> tuple[list[Floats], float]:
    """Displacements in voxels from each frame to the next, and the processor time that they took.

    Both are kept under CARDIOTRACK_CACHE, since a peer may take minutes.
    """
    spacing = grid.spacing[::-1]
    folder = os.environ.get("CARDIOTRACK_CACHE")
    key = hashlib.sha256(repr((name, setting)).encode() + np.array(frames).tobytes()).hexdigest()
    path = Path(folder or "") / f"peer-{key[:16]}.pickle"
    if folder and path.exists():
        return pickle.loads(path.read_bytes())
    flat, options = setting
    peer: Callable[..., Floats] = partial(peers.PEERS[name], **options)
    peer = peers.slice_by_slice(peer) if flat else peer
    _load(name, flat)
    start = time.process_time()
    fields = [(peer(*pair, spacing) / spacing).astype(np.float16) for pair in pairwise(frames)]
    found = fields, time.process_time() - start
    if folder:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(found))
    return found


@cache
def _load(name: str, flat: bool) -> None:
    """Run a peer once on a tiny image, so that its import is not timed."""
    image = np.random.default_rng(0).random((32, 32) if flat else (16, 16, 16))
    quick = {"steps": 1} if name == "elastix B-splines" else {}
    peers.PEERS[name](image, image, [3.0] * image.ndim, **quick)


def carry_labels(name: str, ed: Array, es: Array, labels: Array, grid: Grid) -> tuple[Array, float]:
    """ED ``labels`` as the peer carries them to ES, and its seconds."""
    (field,), seconds = _fields(name, FOR_LABELS[name], [es, ed], grid)
    sources = np.indices(labels.shape) + np.moveaxis(field, -1, 0)
    values = np.unique(labels)
    shares = [
        ndimage.map_coordinates(1.0 * (labels == value), sources, order=1, mode="nearest")
        for value in values
    ]
    return values[np.argmax(shares, axis=0)], seconds


def carry_points(
    name: str, setting: Setting, frames: list[Array], points: Points, grid: Grid
) -> tuple[Points, float]:
    """``points`` as the peer carries them from frame to frame to the last, and its seconds."""
    fields, seconds = _fields(name, setting, frames, grid)
    index = grid.to_index(points)[:, ::-1].T
    for field in fields:
        parts = np.moveaxis(field.astype(np.float32), -1, 0)
        index = index + [ndimage.map_coordinates(p, index, order=1, mode="nearest") for p in parts]
    return grid.to_lps(index.T[:, ::-1]), seconds
