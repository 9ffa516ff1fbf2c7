import numpy as np
import pytest

from cardiotrack.registration.bspline import DeformationFitter, lattice_around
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


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("margin", [0, 1, 5])
def test_a_lattice_holds_its_points_with_the_margin_and_no_more(margin, centred):
    points = half_ellipsoid()
    lattice = lattice_around(points, np.eye(3), 7.0, plane=False, margin=margin, centred=centred)
    index = lattice.to_index(points)
    spare = np.array([index.min(axis=0), lattice.size - 1 - index.max(axis=0)]) - margin
    assert (spare > -1e-9).all() and (spare.sum(axis=0) < 1 + 1e-9).all()
    assert spare[0] == pytest.approx(spare[1] if centred else 0, abs=1e-9)
