import numpy as np
import pytest

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import SURFACE, Contour, template_of
from cardiotrack.anatomy.geometry import cavity_size, outward_normals, vertex_areas
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.image.sequence import make_sequence
from cardiotrack.registration.bspline import DeformationFitter
from cardiotrack.result.borders import Border, Borders, follow_borders
from cardiotrack.result.corrections import with_corrections
from cardiotrack.result.dataset import build_result, deformation_of

SQUEEZE = np.sin(np.linspace(0, np.pi / 2, 8))[:, np.newaxis, np.newaxis] ** 2


def shape(geometry, grown=0.0):
    """Half an ellipsoid with its apex at the origin, or a cut through it."""
    width, height = 25 + grown, 80 + grown
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.zeros(48), np.sin(angles)])
    if geometry == "ring":
        return width * circle[:, [0, 2, 1]]
    arc = np.linspace(0, 1, 25) ** 1.3 * np.pi / 2
    radii, heights = width * np.sin(arc), 80 - height * np.cos(arc)
    if geometry == "apical":
        x, y = np.r_[-radii[:0:-1], radii], np.r_[heights[:0:-1], heights]
        return np.column_stack([x, y, 0 * x])
    radii, heights = np.r_[radii, width * np.array([0.75, 0.5, 0.25, 0])], np.r_[heights, [80] * 4]
    rings = radii[:, None, None] * circle + heights[:, None, None] * np.array([0, 1, 0])
    return rings.reshape(-1, 3)[47:-47]


def beating(points, share=1.0):
    return points * (1 - share * SQUEEZE * np.array([0.3, 0.15, 0.3]))


def under_reading(geometry):
    """A result that found half of the true motion."""
    endo, epi = shape(geometry), shape(geometry, 9)
    depth = 2 if geometry == "surface" else 1
    sequence = make_sequence(np.zeros((8, depth, 4, 4)), np.eye(4))
    points = np.concatenate([endo, epi])[:: 11 if depth > 1 else 1]
    deformation = DeformationFitter(points, 6.0).fit(beating(points, 0.5))
    return build_result(
        sequence,
        Contour(endo, epi),
        deformation,
        ed_phase=0,
        modality="echo",
        method="joint",
        full_cycle=False,
        confidence=np.ones(len(endo)),
        parameters={},
    )


def border(positions, normals, weights):
    phases = np.repeat(np.arange(len(positions)), positions.shape[1])
    weights = np.broadcast_to(weights, positions.shape[:2]).ravel()
    normals = np.broadcast_to(normals, positions.shape)
    return Border(phases, positions.reshape(-1, 3), normals.reshape(-1, 3), weights)


def true_borders(geometry, convention=0.0, certainty=1.0):
    """On a surface they lie in three planes through the long axis."""
    template = template_of(shape(geometry))
    some = SURFACE.meridians[::8].ravel() if geometry == "surface" else slice(None)
    layers = []
    for positions in (beating(shape(geometry)), beating(shape(geometry, 9))):
        normals = outward_normals(positions)
        weights = 3.5 if geometry == "surface" else vertex_areas(positions)
        moved = positions + convention * normals
        layers.append(border(moved[:, some], normals[:, some], certainty * weights))
    hinges = beating(shape(geometry))[:, template.rim[:: 8 if geometry == "surface" else 1]]
    return Borders(*layers, border(hinges, np.array([0.0, 1, 0]), certainty))


@pytest.mark.parametrize("geometry", ["apical", "ring", "surface"])
@pytest.mark.parametrize("convention", [0.0, 2.0])
def test_the_wall_follows_the_change_in_the_borders_and_keeps_its_own_convention(
    geometry, convention
):
    tracked = under_reading(geometry)
    joined = follow_borders(tracked, [true_borders(geometry, convention)], tracker_weight=0.01)
    for name, grown in (("positions", 0), ("epi_positions", 9)):
        positions, wall = joined[name].values, template_of(shape(geometry)).is_wall
        truth = cavity_size(beating(shape(geometry, grown)))
        assert cavity_size(positions) == pytest.approx(truth, rel=0.04)
        assert positions[0] == pytest.approx(shape(geometry, grown), abs=1e-4)
        moved = deformation_of(joined).trajectories(positions[0])
        assert length(moved - positions)[:, wall].max() < 0.7
    assert joined["tracked_size"][-1] > 1.3 * joined["segmented_size"][-1]


@pytest.mark.parametrize("geometry", ["apical", "surface"])
def test_the_hinges_move_the_rim_along_the_axis(geometry):
    joined = follow_borders(under_reading(geometry), [true_borders(geometry)])
    base, apex = long_axis(joined["positions"].values[-1])
    assert length(base - apex) == pytest.approx(68, abs=0.7)


def test_only_gaps_beyond_the_tolerance_are_closed():
    tracked, seen = under_reading("ring"), [true_borders("ring")]
    before, truth = tracked["positions"].values, beating(shape("ring"))
    after = follow_borders(tracked, seen, tolerance=0.04)["positions"].values
    assert length(before - truth)[2].max() > 0.6
    assert length(after - before)[2].max() < 0.2
    assert length(before - truth)[-1].max() > 3.5
    assert length(after - truth)[-1].max() < 1


def test_uncertain_borders_leave_the_track_as_it_is():
    tracked = under_reading("apical")
    joined = follow_borders(tracked, [true_borders("apical", certainty=0.0)])
    assert joined["positions"].values == pytest.approx(tracked["positions"].values, abs=1e-4)


def test_a_correction_is_met_exactly_and_moves_no_other_vertex():
    tracked, seen = under_reading("apical"), [true_borders("apical")]
    before = follow_borders(tracked, seen)["positions"].values
    drawn = before[5].copy()
    drawn[8:12] += 3 * unit(np.array([1.0, 1, 0]))
    after = with_corrections(follow_borders(tracked, seen), {5: drawn})["positions"].values
    assert after[5] == pytest.approx(drawn)
    assert np.flatnonzero(length(after - before).max(axis=0) > 1e-6).tolist() == [8, 9, 10, 11]
