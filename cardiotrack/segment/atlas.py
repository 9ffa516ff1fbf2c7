"""The probabilistic atlas of the heart's tissues, and its registration to MR slices.

Atlas propagation has an affine, a locally affine and a B-spline stage. Each maximises the same
log-likelihood: over pixels, the sum of ``log(sum_k prior_k * L_k)``, with the atlas's prior and the
image's likelihood of each tissue ``k``. Pixels may lie in any planes, so short- and long-axis views
are registered together, and each slice may shift by itself. SimpleITK registers one regular image
to another, and has neither this cost nor scattered pixels.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numba import njit
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.vectors import across, any_perpendicular, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample, trilinear
from cardiotrack.io.source import PathLike
from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError
from cardiotrack.registration.bspline import Basis, Deformation, lattice_around
from cardiotrack.registration.optimiser import Cost, Objective, SplineLevel, lbfgs
from cardiotrack.registration.penalties import Bending
from cardiotrack.segment.outline import Outline, SlicePrediction, long_axis_ends, septum_direction

OTHER, TISSUE_COUNT = 0, 4
"""The atlas's channels are a mask's values: other, cavity, myocardium and right ventricle."""
RADIUS_MM, LENGTH_MM = 26.0, 88.0
"""The cavity's greatest radius and its length in the atlas. Each heart is scaled to them."""
GRID = Grid.from_axes((50, 49, 58), 2.5 * np.eye(3), np.array([-52.5, -60.0, -107.5]))
"""In the heart's frame: x towards the septum, y anterior, z from the mitral centre upwards."""
DEFAULT_PATH = Path(__file__).with_name("default_atlas.npz")
_KIND = "segmentation atlas"
STAGES: tuple[str, ...] = ("affine", "locally affine", "non-rigid")
_MIDDLE = np.array([0, 0, -LENGTH_MM / 2])
_REGIONS = np.array([[0, 0, -20.0], [0, 0, -70.0], [55, 0, -35.0]])  # Base, apex, right ventricle.
_REGION_MM = 28.0
_BREATH_HOLD_MM = 5.0
_LATTICE_MM = 14.0
_STIFFNESS = 6000.0
_AROUND_VENTRICLE = Grid.from_axes((62, 52, 52), 2.2 * np.eye(3), np.array([-56, -56, -114.0]))

Likelihoods = Callable[[Floats], Floats]
"""From ``(pixel, tissue)`` priors to each tissue's likelihood there."""

_LEAST_RADII_LONG = 2.4  # A cavity's length in radii. A shorter run of slices is only a part of it.


@dataclass(frozen=True, eq=False)
class Atlas:
    tissues: Floats
    """``(tissue, z, y, x)`` probabilities on ``GRID``."""
    atria: Floats
    """``(z, y, x)``: the share of the surroundings that is the atria's and arteries' blood."""
    trained_on: str

    @property
    def tissues_for_em(self) -> Floats:
        """With the atria counted as right ventricle, or EM would take their blood for cavity."""
        tissues, blood = self.tissues.copy(), self.atria * self.tissues[OTHER]
        tissues[OTHER] -= blood
        tissues[RIGHT_VENTRICLE] += blood
        return tissues


def average_labels(aligned: Iterable[Array]) -> Floats:
    """Tissue probabilities from label volumes on ``GRID``.

    Each counts with its mirror image too, since headers do not always give the handedness.
    """
    counts = np.zeros((TISSUE_COUNT, *GRID.shape), np.float32)
    for labels in aligned:
        counts += labels == np.arange(TISSUE_COUNT)[:, np.newaxis, np.newaxis, np.newaxis]
    counts = ndimage.gaussian_filter(counts + counts[:, :, ::-1], (0, 0.6, 0.6, 0.6))
    inner = counts[:, 1:-1, 1:-1, 1:-1] / counts.sum(axis=0)[1:-1, 1:-1, 1:-1]
    # The border's values hold for all space beyond it.
    tissues = np.pad(inner, [(0, 0), (1, 1), (1, 1), (1, 1)])
    tissues[OTHER] += 1 - tissues.sum(axis=0)
    return tissues


def save_atlas(atlas: Atlas, path: PathLike) -> None:
    arrays = {"tissues": atlas.tissues, "atria": atlas.atria}
    halves = {name: values.astype(np.float16) for name, values in arrays.items()}
    save_arrays(path, _KIND, {**halves, "trained_on": atlas.trained_on})


def load_atlas(path: PathLike, *, root: PathLike | None = None) -> Atlas:
    """Open an atlas. Earlier files also hold a phantom network's weights, which are not read."""
    stored = open_arrays(path, _KIND, root=root)
    shapes = {"tissues": (TISSUE_COUNT, *GRID.shape), "atria": GRID.shape}
    for name, shape in {**shapes, "trained_on": ()}.items():
        if name not in stored or stored[name].shape != shape:
            raise InputError(f"{Path(path).name} is not a whole atlas: its {name} is damaged.")
    tissues, atria = (stored[name].astype(np.float32) for name in shapes)
    return Atlas(tissues, atria, str(stored["trained_on"]))


@cache
def default_atlas() -> Atlas:
    return load_atlas(DEFAULT_PATH)


@dataclass(frozen=True, eq=False)
class AtlasWarp:
    """The map from the patient to the atlas."""

    pose: Floats
    """``(4, 4)``: the rough first alignment, in whose frame the other parts work."""
    affine: Floats = field(default_factory=lambda: np.zeros((4, 3)))
    regional: Floats = field(default_factory=lambda: np.zeros((4 * len(_REGIONS), 3)))
    spline: Deformation | None = None

    @classmethod
    def from_axis(cls, base: Points, apex: Points, septum: Floats, radius_mm: float) -> "AtlasWarp":
        """The alignment of a cavity of this axis and radius. ``septum`` is across the axis."""
        up = (base - apex) / np.linalg.norm(base - apex)
        scales = np.array([RADIUS_MM / radius_mm] * 2 + [LENGTH_MM / np.linalg.norm(base - apex)])
        pose = np.eye(4)
        pose[:3, :3] = scales[:, np.newaxis] * np.stack([septum, np.cross(up, septum), up])
        pose[:3, 3] = -pose[:3, :3] @ base
        return cls(pose)

    def posed(self, points: Points) -> Floats:
        return points @ self.pose[:3, :3].T + self.pose[:3, 3]

    def unposed(self, posed: Floats) -> Points:
        return (posed - self.pose[:3, 3]) @ np.linalg.inv(self.pose[:3, :3]).T

    def patient_to_atlas(self, points: Points) -> Floats:
        posed = self.posed(points)
        moved = posed + _linear(posed) @ self.affine + _regional(posed) @ self.regional
        return moved if self.spline is None else moved + self.spline.displacement(posed, 0)


def priors_at(tissues: Floats, atlas_points: Floats) -> Floats:
    """The atlas's probabilities, on a new last axis."""
    return np.stack([sample(tissue, GRID, atlas_points) for tissue in tissues], axis=-1)


def propagate(
    tissues: Floats,
    start: AtlasWarp,
    points: Points,
    breath_holds: Array,
    likelihoods: Likelihoods,
    *,
    pixel_weight: float,
    stages: Sequence[str] = STAGES,
) -> tuple[AtlasWarp, Floats]:
    """Register the atlas to ``(pixel, 3)`` points.

    ``breath_holds`` numbers each point's short-axis slice, or is -1 in other views. Each slice may
    shift in its plane; the second result is these shifts in the atlas, ``(slice, 3)``.
    Neighbouring pixels err together, so each counts only ``pixel_weight`` against the priors.
    """
    warp, posed = start, start.posed(points)
    in_slice = (breath_holds[:, np.newaxis] == np.arange(breath_holds.max() + 1)).astype(float)
    shifts = np.zeros((in_slice.shape[1], 3))
    for stage in stages:
        now = warp.patient_to_atlas(points) + in_slice @ shifts
        by_tissue = likelihoods(priors_at(tissues, now)).astype(np.float32)
        cost = partial(_negative_log_likelihood, tissues, now, by_tissue, pixel_weight)
        if stage == "affine":
            sds = np.array([[6, 6, 8], [4, 3, 3], [3, 4, 3], [2, 2, 3]])
            warp = replace(warp, affine=warp.affine + _fit_linear(cost, _linear(posed), sds))
        elif stage == "locally affine":
            basis = np.hstack([_regional(posed), in_slice])
            sds = np.full((basis.shape[1], 3), 3.0)
            sds[len(warp.regional) :] = _BREATH_HOLD_MM, _BREATH_HOLD_MM, 0
            regional, more = np.split(_fit_linear(cost, basis, sds), [len(warp.regional)])
            warp, shifts = replace(warp, regional=warp.regional + regional), shifts + more
        else:
            warp = replace(warp, spline=_fit_spline(cost, posed))
    return warp, shifts


def _linear(posed: Floats) -> Floats:
    return np.concatenate([np.ones_like(posed[..., :1]), (posed - _MIDDLE) / 30], axis=-1)


def _regional(posed: Floats) -> Floats:
    """An affine basis for each region, which fades into the others'."""
    # The points run along the last axis, since NumPy is slow over a short one.
    offsets = (posed.reshape(-1, 3).T.copy() - _REGIONS[..., np.newaxis]) / _REGION_MM
    nearness = np.exp(-0.5 * (offsets**2).sum(axis=1, keepdims=True)) + 1e-9
    shares = nearness / nearness.sum(axis=0)
    basis = np.concatenate([shares, shares * offsets], axis=1)
    return basis.reshape(4 * len(_REGIONS), -1).T.reshape(*posed.shape[:-1], -1)


@njit(nogil=True, cache=True, fastmath=True)
def _log_likelihood(tissues: Floats, index: Floats, likelihoods: Floats) -> tuple[float, Floats]:
    total, gradients = 0.0, np.zeros(index.shape)
    for n in range(len(index)):
        # The floor keeps a pixel that the atlas cannot explain from pulling on it.
        marginal = 0.01 * likelihoods[n].sum()
        for k in range(len(tissues)):
            value, x, y, z = trilinear(tissues[k], index[n, 0], index[n, 1], index[n, 2])
            marginal += likelihoods[n, k] * value
            for axis, gradient in enumerate((x, y, z)):
                gradients[n, axis] += likelihoods[n, k] * gradient
        total += np.log(marginal)
        for axis in range(3):
            gradients[n, axis] /= marginal
    return total, gradients


def _negative_log_likelihood(
    tissues: Floats, atlas_points: Floats, likelihoods: Floats, weight: float, moves: Floats
) -> tuple[float, Floats]:
    """Minus the log-likelihood once the points have moved, and its gradient by their moves."""
    total, gradients = _log_likelihood(tissues, GRID.to_index(atlas_points + moves), likelihoods)
    return -weight * total, -weight * gradients / GRID.spacing


def _fit_linear(cost: Objective, basis: Floats, sds_mm: Floats) -> Floats:
    """The MAP coefficients of ``basis``, each under a Gaussian prior of the given SD."""

    def objective(whitened: Floats) -> tuple[float, Floats]:
        value, gradients = cost(basis @ (sds_mm * whitened.reshape(-1, 3)))
        by_whitened = (sds_mm * (basis.T @ gradients)).ravel()
        return value + float(whitened @ whitened) / 2, by_whitened + whitened

    whitened = lbfgs(objective, np.zeros(sds_mm.size), steps=25, first_step=0.3)
    return sds_mm * whitened.reshape(-1, 3)


def _fit_spline(cost: Objective, posed: Floats) -> Deformation:
    lattice = lattice_around(GRID.corners(), np.eye(3), np.full(3, _LATTICE_MM), plane=False)
    basis = Basis(lattice, posed)

    def match(coefficients: Floats, gradient: Floats) -> float:
        value, gradients = cost(basis.evaluate(coefficients))
        basis.pull_back(gradients, gradient)
        return value

    level = SplineLevel(lattice, spacing_mm=_LATTICE_MM, reach_mm=_LATTICE_MM)
    costs: list[Cost] = [match, Bending(lattice, _STIFFNESS / _LATTICE_MM**2)]
    coefficients = level.minimise(costs, np.zeros((*lattice.shape, 3), np.float32), steps=25)
    return Deformation(coefficients[np.newaxis], lattice)


def initial_alignment(
    rings: dict[int, Outline], long_axis: Sequence[Outline], main: SlicePrediction
) -> tuple[AtlasWarp, Floats | None]:
    """The first alignment, and the septum's direction where short-axis ``rings`` show it."""
    if long_axis:
        base, apex = np.median([long_axis_ends(outline) for outline in long_axis], axis=0)
        # A cavity's section fills about four fifths of the box around it.
        radius = float(np.mean([one.area for one in long_axis]) / (1.6 * length(base - apex)))
    if rings:
        radius = float(np.sqrt(np.quantile([one.area for one in rings.values()], 0.8) / np.pi))
    if not long_axis:
        base, apex = _stack_ends(rings, main, radius)
    axis = unit(base - apex)
    seen = septum_direction(list(rings.values()) or list(long_axis))
    septum = any_perpendicular(axis) if seen is None else unit(across(seen, axis))
    return AtlasWarp.from_axis(base, apex, septum, radius), seen if rings else None


def _stack_ends(
    rings: dict[int, Outline], main: SlicePrediction, radius: float
) -> tuple[Points, Points]:
    step = main.grid.affine[:3, 2]
    axis = unit(step) if main.towards_base is None else main.towards_base
    centres = np.array([one.centre for one in rings.values()])
    along = (centres - centres.mean(axis=0)) @ axis
    middle = centres.mean(axis=0) + (along.max() + along.min()) / 2 * axis
    half = max(np.ptp(along) + length(step), _LEAST_RADII_LONG * radius) / 2
    return middle + half * axis, middle - half * axis


def atlas_surfaces(tissues: Floats, warp: AtlasWarp, septum: Floats | None) -> Contour:
    """The surfaces of the registered atlas's own ventricle."""
    grid = Grid(_AROUND_VENTRICLE.shape, np.linalg.inv(warp.pose) @ _AROUND_VENTRICLE.affine)
    priors = priors_at(tissues, warp.patient_to_atlas(grid.centres()))
    labels = np.where(priors[..., CAVITY] + priors[..., MYOCARDIUM] > 0.5, MYOCARDIUM, 0)
    labels[priors[..., CAVITY] > 0.5] = CAVITY
    return fit_mask(
        labels,
        grid,
        cavity=CAVITY,
        myocardium=MYOCARDIUM,
        septum=septum,
        towards_base=grid.directions[:, 2],
    )
