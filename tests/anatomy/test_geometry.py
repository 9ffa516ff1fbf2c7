import numpy as np
import pytest

from cardiotrack.anatomy.axes import (
    SEGMENTS,
    heart_frame,
    segment_at,
    septum_from_patient_axes,
)
from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.anatomy.geometry import (
    dice,
    distance_to_contour,
    enclosed_volume,
    outward_normals,
    section,
    surface_distance,
    vertex_areas,
    voxelise,
)
from cardiotrack.anatomy.vectors import align_shapes, area_vector, dot, fit_similarity, length, unit
from tests.shapes import (
    SEPTUM,
    centred_grid,
    circle,
    half_ellipse,
    half_ellipsoid,
    turn,
    vertex_segments,
)

ENDO = half_ellipsoid()


@pytest.mark.parametrize("shape", [ENDO, half_ellipse()], ids=["surface", "discs"])
def test_volume_of_half_an_ellipsoid(shape):
    volumes = enclosed_volume(np.stack([shape, 2 * shape @ turn(0).T + 500]))
    np.testing.assert_allclose(volumes, 2 / 3 * np.pi * 25**2 * 80 * np.array([1, 8]), rtol=0.005)


def test_area_of_a_hemisphere_leaves_out_the_valve():
    assert vertex_areas(half_ellipsoid(30, 30)).sum() == pytest.approx(2 * np.pi * 900, rel=0.005)


@pytest.mark.parametrize("shape", [ENDO, half_ellipse(), half_ellipse()[::-1], circle()[::-1]])
def test_normals_point_out_of_the_ellipsoid(shape):
    agreement = dot(outward_normals(shape), unit(shape / [25**2, 25**2, 80**2]))
    assert agreement[template_of(shape).is_wall].min() > 0.999


def test_valve_normals_point_to_the_atrium():
    np.testing.assert_allclose(outward_normals(ENDO)[~SURFACE.is_wall, 2], -1)


@pytest.mark.parametrize("mirror", [1, -1])
def test_voxelising_matches_the_equation_also_past_the_grid(mirror):
    grid = centred_grid((1.0, 1.5, 2.0), 90.0, turn(4) * mirror)
    points = grid.centres()
    inside = (length(points / [25, 25, 80]) < 1) & (points[..., 2] > 0)
    assert dice(voxelise(ENDO, grid), inside) > 0.995
    assert not voxelise(ENDO + 1000, grid).any()


def test_sections_are_closed_lines_on_the_surface():
    (line,) = section(ENDO, np.array([0, 0, 40.0]), np.array([0, 0, 1.0]))
    np.testing.assert_array_equal(line[0], line[-1])
    assert length(area_vector(line)) == pytest.approx(np.pi * 25**2 * 0.75, rel=0.005)
    (line,) = section(ENDO, np.zeros(3), np.array([0, 1.0, 0]))
    assert length(area_vector(line)) == pytest.approx(np.pi * 25 * 40, rel=0.005)
    assert section(ENDO, np.array([0, 0, 99.0]), np.array([0, 0, 1.0])) == []


def test_distance_is_to_the_surface_and_not_between_vertices():
    spun = ENDO @ np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
    assert surface_distance(ENDO, spun) < 0.06
    assert surface_distance(circle(20), circle(23)) == pytest.approx(3, abs=0.01)
    outside = ENDO + 2 * outward_normals(ENDO)
    np.testing.assert_allclose(distance_to_contour(outside, ENDO), 2, atol=0.01)


def test_similarity_is_recovered_and_never_mirrors():
    moved = 1.7 * ENDO @ turn(6).T + [5, -3, 90]
    fit = fit_similarity(ENDO, moved)
    np.testing.assert_allclose(fit.apply(ENDO), moved, atol=1e-9)
    np.testing.assert_allclose(fit.inverse().apply(moved), ENDO, atol=1e-9)
    np.testing.assert_allclose(fit.matrix[:3, :3], 1.7 * turn(6), atol=1e-9)
    assert np.linalg.det(fit_similarity(ENDO, -ENDO).rotation) == pytest.approx(1)


def test_generalised_alignment_removes_pose_and_size():
    shapes = np.stack([(1 + n) * ENDO @ turn(n).T + n for n in range(4)])
    mean, fits = align_shapes(shapes)
    for shape, fit in zip(shapes, fits, strict=True):
        np.testing.assert_allclose(fit.apply(shape), mean, atol=1e-9)


def test_anterior_follows_from_the_axis_and_the_septum():
    frame = heart_frame(ENDO @ turn(7).T, turn(7) @ SEPTUM)
    np.testing.assert_allclose(frame.axes, turn(7).T, atol=1e-9)
    np.testing.assert_allclose(heart_frame(ENDO).septum, SEPTUM, atol=1e-9)


def test_patient_axes_give_a_septum_only_to_a_normally_placed_heart():
    axis = unit(np.array([0.6, -0.6, -0.5]))
    across = unit(np.cross(axis, [0, 0, 1]))
    placed = ENDO @ np.stack([across, np.cross(axis, across), axis])
    assert septum_from_patient_axes(placed) == pytest.approx(unit(np.array([-1.0, -1, 0])))
    assert septum_from_patient_axes(placed * [-1, 1, 1]) is None


@pytest.mark.parametrize(
    ("depth", "degrees", "name"),
    [
        (0.1, 90, "basal anterior"),
        (0.3, 179, "basal anteroseptal"),
        (0.4, 181, "mid inferoseptal"),
        (0.6, 330, "mid inferolateral"),
        (0.6, 10, "mid anterolateral"),
        (0.7, 350, "apical lateral"),
        (0.9, 270, "apical inferior"),
        (0.99, 0, "apex"),
    ],
)
def test_segments_lie_where_the_standard_puts_them(depth, degrees, name):
    assert SEGMENTS[segment_at(np.array(depth), np.array(degrees)) - 1].name == name


def test_turning_the_septum_turns_the_segments():
    assert set(vertex_segments(ENDO, SEPTUM)) == set(range(18))
    was_anterior = vertex_segments(ENDO, SEPTUM) == 7
    assert set(vertex_segments(ENDO, -SEPTUM)[was_anterior]) == {10}
