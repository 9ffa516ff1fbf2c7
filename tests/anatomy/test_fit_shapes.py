import numpy as np
import pytest

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.fit_shapes import fit_mesh, fit_points
from cardiotrack.anatomy.geometry import enclosed_volume, surface_distance
from cardiotrack.messages import InputError
from tests.shapes import circle, half_ellipse, half_ellipsoid, turn

ENDO, EPI = half_ellipsoid() @ turn(1).T, half_ellipsoid(34, 88) @ turn(1).T
WALL_FACES = SURFACE.faces[SURFACE.is_wall[SURFACE.faces].all(axis=1)]


def assert_is_endo(vertices, volume_tolerance=0.005):
    assert enclosed_volume(vertices) == pytest.approx(enclosed_volume(ENDO), rel=volume_tolerance)
    assert surface_distance(vertices, ENDO) < 0.3
    np.testing.assert_allclose(long_axis(vertices), long_axis(ENDO), atol=2)


@pytest.mark.parametrize("faces", [SURFACE.faces, WALL_FACES], ids=["closed", "open"])
def test_mesh(faces):
    assert_is_endo(fit_mesh(ENDO, faces).endo)


def test_loose_triangles_in_any_winding():
    corners = ENDO[WALL_FACES]
    corners[::3] = corners[::3, ::-1]
    assert_is_endo(fit_mesh(corners.reshape(-1, 3), np.arange(WALL_FACES.size).reshape(-1, 3)).endo)


def test_mesh_of_the_wall_gives_both_surfaces():
    rim, count = SURFACE.rim, len(ENDO)
    after = np.roll(rim, -1)
    top = np.r_[np.c_[rim, after, after + count], np.c_[rim, after + count, rim + count]]
    contour = fit_mesh(np.r_[ENDO, EPI], np.r_[WALL_FACES, WALL_FACES + count, top])
    assert_is_endo(contour.endo, 0.015)
    assert surface_distance(contour.epi, EPI) < 0.3


def test_a_few_rings_of_points():
    assert_is_endo(fit_points(ENDO[np.r_[0, SURFACE.rings[3::4, ::4].ravel()]]).endo, 0.02)


@pytest.mark.parametrize("curve", [circle(), half_ellipse()], ids=["ring", "apical"])
def test_points_in_a_plane_in_any_order(curve):
    curve = curve @ turn(2).T
    fitted = fit_points(np.random.default_rng(0).permutation(curve)).endo
    assert fitted.shape == curve.shape
    assert surface_distance(fitted, curve) < 0.1


@pytest.mark.parametrize("points", [ENDO[:3], ENDO * np.nan, np.outer(range(9), [1, 2, 3])])
def test_unusable_points(points):
    with pytest.raises(InputError, match="points"):
        fit_points(points)
