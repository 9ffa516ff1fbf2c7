"""Register two images by a multi-level B-spline deformation."""

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.registration.basis import lattice_around
from cardiotrack.registration.correlation import Correlation
from cardiotrack.registration.deformation import Deformation
from cardiotrack.registration.levels import Level
from cardiotrack.registration.penalties import Bending
from cardiotrack.registration.pyramid import blur, choose_samples


def register_pair(
    reference: Array,
    reference_grid: Grid,
    moving: Array,
    moving_grid: Grid,
    *,
    weights: Floats | None = None,
    spacing_mm: float = 10.0,
    levels: int = 3,
    stiffness: float = 30.0,
    patch_mm: float | None = None,
    steps: int = 20,
) -> Deformation:
    """The deformation whose phase 0 takes points of ``reference`` to their place in ``moving``.

    Both are ``(z, y, x)``; one slice gives a 2-D deformation. ``weights``, on the reference's
    grid, say where the match counts. ``spacing_mm`` is the finest level's, and each further level
    is twice as coarse. ``stiffness`` (mm²) weighs mean bending against one minus correlation,
    which is taken over patches of ``patch_mm``, or by default over the whole image.
    """
    weights = np.ones(reference.shape) if weights is None else weights
    weights = weights / weights.sum()
    spacing = np.maximum(spacing_mm, reference_grid.spacing)
    region = reference_grid.to_lps(np.argwhere(weights > 0)[:, ::-1])
    plane = reference_grid.is_plane
    lattice = lattice_around(region, reference_grid.directions, spacing, plane=plane)
    voxels_a_node = np.prod((spacing / reference_grid.spacing)[: 2 if plane else 3])
    bending = Bending(lattice, stiffness * voxels_a_node / len(region))
    reference, moving = ((image - image.mean()) / image.std() for image in (reference, moving))
    coefficients = np.zeros((*lattice.shape, 3), np.float32)
    for level_mm in spacing_mm * 2.0 ** np.arange(levels)[::-1]:
        samples = choose_samples(
            weights, reference_grid, lattice, step_mm=level_mm / 5, patch_mm=patch_mm
        )
        fixed = blur(reference, reference_grid, level_mm / 10)
        match = Correlation(
            samples,
            sample(fixed, reference_grid, samples.points),
            blur(moving, moving_grid, level_mm / 10),
            moving_grid,
            floor=0.0 if patch_mm is None else 0.05,
            start=coefficients,
        )
        level = Level(lattice, spacing_mm=level_mm, reach_mm=level_mm / 2)
        coefficients = level.minimise([match, bending], coefficients, steps=steps)
    return Deformation(coefficients[np.newaxis], lattice)
