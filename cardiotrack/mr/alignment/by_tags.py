"""Align each cine slice rigidly to 3-D tagging, which is navigated and so has no shifts."""

from collections.abc import Sequence

import numpy as np

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.alignment.slices import Glimpse
from cardiotrack.mr.detagging import pseudo_anatomical, remove_tags
from cardiotrack.registration.information import register_rigidly

_VOXEL_MM = 1.6
_BLUR = 0.22  # Of the tag spacing: about what removing the tags does to an edge.
_EDGE_MM = 5.0  # Kept clear of the tagged volume's faces, so that a shift stays inside it.
_RESTRAINT = (2e-5, 1e-3)  # Breathing shifts the heart far more than it turns it.
_LEAST_POINTS = 200


def anatomy_of(stacks: Sequence[Glimpse], waves: Sequence[Floats], scale: float) -> Glimpse:
    """The pseudo-anatomical image at each phase of the tagged ``stacks``."""
    first = stacks[0].grid
    counts = np.maximum((first.size - 1) * first.spacing / (_VOXEL_MM * scale), 1).astype(int) + 1
    steps = first.affine[:3, :3] * (first.size - 1) / (counts - 1)
    grid = Grid.from_axes((counts[2], counts[1], counts[0]), steps, first.affine[:3, 3])
    detagged = [remove_tags(one.frames, one.grid, w) for one, w in zip(stacks, waves, strict=True)]
    volumes = [
        pseudo_anatomical([(v, one.grid) for v, one in zip(at_phase, stacks, strict=True)], grid)
        for at_phase in zip(*detagged, strict=True)
    ]
    return Glimpse(np.array(volumes), grid)


def align_to_anatomy(piece: Glimpse, anatomy: Glimpse, *, tag_mm: float, scale: float) -> Floats:
    """The matrix from a slice's stated place to its true one. The identity if they hardly meet."""
    stride = max(1, round(1.5 * _VOXEL_MM * scale / piece.grid.spacing[0]))
    points = piece.grid.centres()[0, ::stride, ::stride].reshape(-1, 3)
    index, edge = anatomy.grid.to_index(points), _EDGE_MM * scale / anatomy.grid.spacing
    points = points[np.all((index >= edge) & (index <= anatomy.grid.size - 1 - edge), axis=1)]
    if len(points) < _LEAST_POINTS:
        return np.eye(4)
    frames = blur(piece.frames, piece.grid, _BLUR * tag_mm)
    values = np.array([sample(frame, piece.grid, points) for frame in frames])
    shift, turn = np.divide(_RESTRAINT, scale**2)
    return register_rigidly(points, values, anatomy.frames, anatomy.grid, restraint=(shift, turn))


def tag_spacing_mm(waves: Sequence[Floats]) -> float:
    return float(1 / length(np.concatenate(waves)).mean())
