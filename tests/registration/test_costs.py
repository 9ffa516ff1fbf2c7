import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import rosen, rosen_der
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.registration.bspline import Basis, Deformation, lattice_around
from cardiotrack.registration.correlation import Correlation, choose_samples
from cardiotrack.registration.optimiser import SplineLevel, lbfgs, subdivision
from cardiotrack.registration.penalties import (
    FOLDED,
    Bending,
    Landmarks,
    SurfaceDistance,
    VolumeChange,
)

AXES = Rotation.from_euler("xyz", [25, -40, 10], degrees=True).as_matrix()
QUAD = np.array([[0, 1, 2], [0, 2, 3]])


class RandomImage:
    def __init__(self, depth):
        self.rng = np.random.default_rng(depth)
        self.grid = Grid.from_axes((depth, 24, 20), AXES * [2, 2, -3], np.array([5.0, -9.0, 2.0]))
        self.image = ndimage.gaussian_filter(self.rng.normal(size=self.grid.shape), 2.5) * 20
        self.lattice = lattice_around(
            self.grid.corners(), self.grid.directions, np.array([8, 9, 10.0]), plane=depth == 1
        )
        self.points = self.grid.to_lps(self.rng.random((200, 3)) * (self.grid.size - 1))

    def random(self):
        return self.rng.normal(size=(*self.lattice.shape, 3)).astype(np.float32)

    def linear(self, matrix):
        return (self.lattice.centres() @ (matrix - np.eye(3)).T).astype(np.float32)

    def correlation(self, moving, *, patch_mm=None, floor=0.0, start=None):
        weights = np.full(self.grid.shape, 1 / self.image.size)
        samples = choose_samples(weights, self.grid, self.lattice, step_mm=0, patch_mm=patch_mm)
        reference = sample(self.image, self.grid, samples.points)
        return Correlation(samples, reference, moving, self.grid, floor=floor, start=start)

    def volume_change(self, stiffness, least, barrier, about_mean=False):
        each = np.ones(len(self.points))
        return VolumeChange(
            self.lattice,
            self.points,
            stiffness=stiffness * each,
            least=least * each,
            barrier=barrier,
            about_mean=about_mean,
        )


@pytest.fixture(params=[1, 12], ids=["plane", "volume"])
def scene(request):
    return RandomImage(request.param)


def value_of(cost, coefficients):
    return cost(coefficients, np.zeros_like(coefficients))


COSTS = {
    "whole image": lambda s: s.correlation(s.image**2),
    "patches": lambda s: s.correlation(s.image**2, patch_mm=14, floor=0.02),
    "bending": lambda s: Bending(s.lattice, s.rng.random(s.lattice.shape), along_z=0.3),
    "volume": lambda s: s.volume_change(0.5, 1.0, 2.0),
    "uneven volume": lambda s: s.volume_change(0.5, 0.1, 2.0, about_mean=True),
    "closest points": lambda s: SurfaceDistance(s.lattice, s.points[:4], s.points[4:8], QUAD, 1),
    "landmarks": lambda s: Landmarks(Basis(s.lattice, s.points), s.points / 50, 0.3),
    "surface": lambda s: Landmarks(Basis(s.lattice, s.points), s.points / 50, 0.3, AXES[0]),
}


@pytest.mark.parametrize("name", COSTS)
def test_gradient_agrees_with_finite_differences(scene, name):
    cost, at = COSTS[name](scene), scene.random()
    gradient = np.zeros_like(at)
    cost(at, gradient)
    for _ in range(3):
        nudge = 0.01 * (scene.random() + gradient / gradient.std())
        difference = (value_of(cost, at + nudge) - value_of(cost, at - nudge)) / 2
        assert np.vdot(gradient, nudge) == pytest.approx(difference, rel=0.02)


def test_basis_agrees_with_the_deformation_also_beyond_the_lattice(scene):
    coefficients = scene.random()
    points = np.concatenate([scene.points, 4 * scene.points])
    expected = Deformation(coefficients[np.newaxis], scene.lattice).displacement(points, 0)
    assert Basis(scene.lattice, points).evaluate(coefficients) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("patch_mm", [None, 14])
def test_correlation_ignores_brightness_and_contrast(scene, patch_mm):
    rest = 0 * scene.random()
    alike = scene.correlation(3 * scene.image + 2, patch_mm=patch_mm)
    opposite = scene.correlation(-scene.image, patch_mm=patch_mm)
    assert value_of(alike, rest) == pytest.approx(0, abs=0.01)
    assert value_of(opposite, rest) == pytest.approx(2, abs=0.01)


def test_points_that_leave_a_stack_drop_out_but_a_single_slice_keeps_them(scene):
    lifted = 0 * scene.random() + 9 * scene.grid.normal.astype(np.float32)
    kept = scene.correlation(scene.image, start=lifted).weights.sum()
    assert kept == pytest.approx(1 if scene.grid.is_plane else 9 / 12)


def test_affine_motion_does_not_bend(scene):
    affine = scene.linear(np.eye(3) + 0.2 * scene.rng.normal(size=(3, 3)))
    assert value_of(Bending(scene.lattice, 1.0), affine) == pytest.approx(0, abs=1e-8)


def test_volume_ratio_of_a_uniform_contraction(scene):
    ratio = 0.8 ** (2 if scene.grid.is_plane else 3)
    shrunk = scene.linear(0.8 * np.eye(3))
    assert value_of(scene.volume_change(1 / 200, 0.1, 5.0), shrunk) == pytest.approx(
        (ratio - 1) ** 2, rel=1e-3
    )
    assert value_of(scene.volume_change(0, 0.9, 1 / 200), shrunk) == pytest.approx(
        (ratio - 0.9) ** 2 / ratio, rel=1e-3
    )


def test_no_descent_ends_in_a_fold(scene):
    mirrored = scene.linear(AXES @ np.diag([-1, 1, 1]) @ AXES.T)
    basis, barrier = Basis(scene.lattice, scene.points), scene.volume_change(0, 0.5, 0.01)
    pull = Landmarks(basis, basis.evaluate(mirrored), 1.0)
    level = SplineLevel(scene.lattice, spacing_mm=8, reach_mm=3)
    found = level.minimise([pull, barrier], 0 * mirrored, steps=30)
    gradients = Deformation(found[np.newaxis], scene.lattice).gradient(scene.points, 0)
    assert value_of(barrier, mirrored) == FOLDED
    assert 0 < np.linalg.det(gradients).min() < 0.2


@pytest.mark.parametrize("faces", [QUAD, np.array([[0, 1, 1]])], ids=["surface", "line"])
def test_closest_points_measure_a_lift_and_hardly_a_slide(scene, faces):
    square = 10 * np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]])[: faces.max() + 1]
    lifted, slid = (
        value_of(
            SurfaceDistance(scene.lattice, square, square + move, faces, 1), 0 * scene.random()
        )
        for move in ([0, 0, 3], [3, 0, 0])
    )
    assert lifted == pytest.approx(3, abs=0.01)
    # A third of the samples overhang by 3 mm. The rest lie on the other mesh.
    assert slid == pytest.approx(1, abs=0.1)


def test_sparse_samples_lie_where_it_matters_and_keep_the_total_weight():
    grid = Grid((1, 80, 80), np.eye(4))
    lattice = lattice_around(grid.corners(), np.eye(3), 8.0, plane=True)
    weights, importance = np.ones(grid.shape), np.tile(np.repeat([1.0, 4.0], 40), (1, 80, 1))
    samples = choose_samples(
        weights, grid, lattice, step_mm=3, patch_mm=None, importance=importance
    )
    is_right = samples.points[:, 0] >= 40
    assert len(is_right) == pytest.approx(6400 / 9, rel=0.05)
    assert is_right.mean() == pytest.approx(0.8, abs=0.02)
    assert samples.weights[~is_right].sum() == pytest.approx(3200, rel=0.05)


@pytest.mark.parametrize("count", [6, 7, 20])
def test_a_coarser_level_still_holds_straight_lines(count):
    refine = subdivision(count, 2)
    assert refine.sum(axis=1) == pytest.approx(1)
    assert np.diff(refine @ np.arange(refine.shape[1])) == pytest.approx(0.25)


@pytest.mark.parametrize("through_plane", ["none", "affine", "free"])
def test_a_level_limits_motion_through_the_plane(through_plane):
    scene = RandomImage(12)
    basis, normal = Basis(scene.lattice, scene.points), scene.grid.normal
    wanted = 2 + np.sin(scene.points @ AXES[:, 0] / 6)
    level = SplineLevel(scene.lattice, spacing_mm=8, reach_mm=3, through_plane=through_plane)
    cost = Landmarks(basis, np.outer(wanted, normal), 1.0)
    found = basis.evaluate(level.minimise([cost], 0 * scene.random(), steps=60)) @ normal
    terms = np.column_stack([scene.points, np.ones(200)])
    plane = terms @ np.linalg.lstsq(terms, wanted)[0]
    expected = {"none": 0 * wanted, "affine": plane, "free": wanted}[through_plane]
    assert found == pytest.approx(expected, abs=0.05)


def test_descent_follows_a_curved_valley_and_rests_at_its_bottom():
    def objective(x):
        return rosen(x), rosen_der(x)

    assert lbfgs(objective, np.zeros(4), steps=80, first_step=0.1) == pytest.approx(1, abs=1e-3)
    assert lbfgs(objective, np.ones(4), steps=5, first_step=0.1) == pytest.approx(1)
