"""Where voxels lie in the patient."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from cardiotrack.arrays import Array, Floats, Points

THINNEST_MR_MM = 3.0  # A 2-D echo has no thickness, and its header usually says 1.


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular grid of voxels.

    ``shape`` is in array order, ``(z, y, x)``. Everything else is in ``(x, y, z)`` order, as in
    ITK: ``affine`` takes the index ``(x, y, z, 1)`` of a voxel's centre to LPS millimetres.

    >>> grid = Grid((1, 4, 5), np.diag([2.0, 3.0, 1.0, 1.0]))
    >>> grid.to_lps([1, 1, 0]).tolist()
    [2.0, 3.0, 0.0]
    """

    shape: tuple[int, int, int]
    affine: Floats

    @classmethod
    def from_axes(cls, shape: tuple[int, int, int], steps: Floats, origin: Points) -> "Grid":
        """Build a grid from its x, y and z steps (the columns of ``steps``) and first voxel."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = steps, origin
        return cls(shape, affine)

    @property
    def size(self) -> Floats:
        """Voxel counts along x, y and z."""
        return np.array(self.shape[::-1], dtype=float)

    @property
    def spacing(self) -> Floats:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> Floats:
        """The unit vectors of the x, y and z axes, as columns."""
        return self.affine[:3, :3] / self.spacing

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def is_plane(self) -> bool:
        return self.shape[0] == 1

    @property
    def normal(self) -> Floats:
        """The unit normal of a slice."""
        normal = np.cross(self.affine[:3, 0], self.affine[:3, 1])
        return normal / np.linalg.norm(normal)

    @cached_property
    def inverse_steps(self) -> Floats:
        """The matrix that takes an LPS row vector to voxels."""
        return np.linalg.inv(self.affine[:3, :3].T)

    def to_lps(self, index: Array) -> Points:
        return np.asarray(index, dtype=float) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points: Points) -> Floats:
        return (np.asarray(points) - self.affine[:3, 3]) @ self.inverse_steps

    def contains(self, points: Points) -> np.ndarray:
        """Whether each point lies in some voxel."""
        index = self.to_index(points)
        return np.all((index >= -0.5) & (index <= self.size - 0.5), axis=-1)

    def centres(self) -> Points:
        """Every voxel's centre, shaped ``(z, y, x, 3)``."""
        starts = self.to_lps(np.indices((*self.shape[:2], 1)).reshape(3, -1)[::-1].T)
        # Whole rows are added, since NumPy is slow over a last axis of three.
        rows = np.tile(starts, self.shape[2])
        rows += np.outer(np.arange(self.shape[2]), self.affine[:3, 0]).ravel()
        return rows.reshape(*self.shape, 3)

    def corners(self) -> Points:
        """The centres of the eight corner voxels."""
        return self.to_lps(np.array(list(product((0, 1), repeat=3))) * (self.size - 1))

    def box_around(self, points: Points, margin_mm: float) -> dict[str, slice]:
        """The ranges that hold ``points`` and a margin, clipped to the grid, ready for ``isel``."""
        index = np.asfortranarray(self.to_index(points).reshape(-1, 3))  # For fast extremes.
        margin = margin_mm / self.spacing
        starts = np.clip(np.floor(index.min(axis=0) - margin), 0, self.size - 1)
        stops = np.clip(np.ceil(index.max(axis=0) + margin) + 1, starts + 1, self.size)
        return {
            axis: slice(int(start), int(stop))
            for axis, start, stop in zip("xyz", starts, stops, strict=True)
        }

    def crop(self, box: dict[str, slice]) -> "Grid":
        """The grid of the part that ``box_around`` names."""
        x, y, z = (box[axis] for axis in "xyz")
        shape = (z.stop - z.start, y.stop - y.start, x.stop - x.start)
        origin = self.to_lps(np.array([x.start, y.start, z.start]))
        return Grid.from_axes(shape, self.affine[:3, :3], origin)

    def matches(self, other: "Grid") -> bool:
        """Whether both grids have the same voxels, to within the rounding of file headers."""
        tolerance = 0.02 * self.spacing.min()
        return self.shape == other.shape and np.allclose(
            self.corners(), other.corners(), atol=tolerance, rtol=0
        )


def thick_axis(grid: Grid) -> int | None:
    """Which of x, y and z runs through the slices, if those are much thicker than a pixel."""
    _, middle, thickest = np.sort(grid.spacing)
    return int(grid.spacing.argmax()) if thickest > 2.2 * middle and not grid.is_plane else None


def slice_normal(grid: Grid) -> Floats | None:
    """The unit normal of thick slices, if the grid has them."""
    if (axis := thick_axis(grid)) is None:
        return None
    normal = np.linalg.inv(grid.affine[:3, :3])[axis]
    return normal / np.linalg.norm(normal)
