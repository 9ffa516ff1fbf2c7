import numpy as np

from cardiotrack.registration.bspline import DeformationFitter
from tests.shapes import half_ellipsoid


def squeezed(points):
    return points * [0.8, 0.8, 0.9] + 2 * np.sin(points[:, ::-1] / 25)


def test_the_field_holds_between_its_points_and_fades_far_away():
    vertices = half_ellipsoid()
    given, others = vertices[::3], vertices[1::3]
    deformation = DeformationFitter(given, 6.0).fit(np.stack([given, squeezed(given)]))
    assert not deformation.coefficients[0].any()
    assert np.abs(deformation.ed_to_phase(others, 1) - squeezed(others)).max() < 0.15
    assert np.abs(deformation.displacement(np.array([[-400.0, -400, -400]]), 1)).max() < 1
