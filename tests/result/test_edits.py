from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiotrack.anatomy.geometry import enclosed_volume, outward_normals
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.samples import sample
from cardiotrack.result.corrections import Edit, aligned_hinges, apply_drags, hinge_views
from cardiotrack.result.dataset import LAYERS, image_grid_of
from cardiotrack.result.motion import move_labels, move_points

PIXEL_MM = 0.3
"""On the screen, where a view of 150 mm is 500 pixels tall."""
DISTANT_MM = 25


@cache
def analysis_of(name):
    return sample(name).case.analyse({"contour": sample(name).contour})


def outwards(result, part, phase, vertex, mm):
    layer = result[LAYERS[part]].values[phase]
    return Edit(part, phase, tuple(layer[vertex]), tuple(mm * outward_normals(layer)[vertex]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_drag_of_one_pixel_changes_only_what_it_touches(data):
    analysis = analysis_of(data.draw(st.sampled_from(["plane", "normal", "mr"])))
    result, before = analysis.result, analysis.measures
    parts = [part for part, name in LAYERS.items() if name in result]
    kind = data.draw(st.sampled_from([*parts, "septum", *["valve"] * bool(hinge_views(result))]))
    phase = data.draw(st.sampled_from([before["ed_phase"], before["es_phase"], 3]))
    vertex = data.draw(st.integers(0, result.sizes["vertex"] - 1))
    mm = data.draw(st.sampled_from([-PIXEL_MM, PIXEL_MM]))
    drag = outwards(result, kind if kind in parts else "endo", phase, vertex, mm)
    if kind == "valve":
        drag = drag._replace(
            part=f"valve{vertex % 6}", grip=aligned_hinges(result)[phase, vertex % 6]
        )
    elif kind == "septum":
        mark = result["positions"].values[0].mean(axis=0) + 35 * result["septum"].values
        drag = drag._replace(part=kind, grip=mark)

    after = measure(apply_drags(result, [drag]))
    assert abs(after["ef_percent"] - before["ef_percent"]) < 0.2
    is_near = length(result["positions"].values[phase] - drag.grip) < DISTANT_MM
    distant = ~np.isin(before.segment_curves["segment"], before.maps["segment"].values[is_near])
    # At every phase, since a drag may make the other of two equally small phases ES.
    for name in {"longitudinal_percent", "circumferential_percent", "radial_percent"}:
        if name in before.segment_curves:
            change = (after.segment_curves[name] - before.segment_curves[name])[:, distant]
            assert abs(change).max() < 1


def test_a_later_drag_leaves_a_corrected_phase_alone():
    result = analysis_of("plane").result
    first = outwards(result, "endo", 8, 10, -4)
    later = [outwards(result, "endo", phase, 10, 3) for phase in (7, 0)]
    once, thrice = (apply_drags(result, [first, *more])["positions"].values for more in ([], later))
    np.testing.assert_allclose(thrice[8], once[8])
    assert length(thrice[0, 10] - once[0, 10]) == pytest.approx(3, abs=0.01)


def test_a_dragged_layer_pushes_the_other_only_where_they_would_cross():
    result = analysis_of("normal").result
    dragged = apply_drags(result, [outwards(result, "endo", 0, 600, 15)])
    endo, epi = (dragged[name].values[0] for name in LAYERS.values())
    assert dot(epi - endo, outward_normals(result["positions"].values[0]))[600] > 1
    is_far = length(endo - endo[600]) > 55
    np.testing.assert_allclose(epi[is_far], result["epi_positions"].values[0][is_far])


def test_masks_and_points_follow_the_drags():
    result = analysis_of("normal").result
    drags = [outwards(result, "endo", phase, 600, -6) for phase in (0, 8)]
    dragged, voxel_mm3 = apply_drags(result, drags), image_grid_of(result).spacing.prod()
    for phase in (0, 8):
        lost = [enclosed_volume(one["positions"].values[phase]) for one in (result, dragged)]
        counted = [(move_labels(one)[phase].values == 1).sum() for one in (result, dragged)]
        assert np.diff(counted) * voxel_mm3 == pytest.approx(np.diff(lost), rel=0.15)
    track = dragged["positions"].values[:, 600]
    miss = move_points(dragged, track[:1]).values[0, 8] - track[8]
    assert abs(miss @ unit(np.array(drags[1].shift))) < 1


def test_turning_the_septum_holds_no_phase_against_a_later_drag():
    result = analysis_of("normal").result
    mark = result["positions"].values[0].mean(axis=0) + 35 * result["septum"].values
    turn, drag = Edit("septum", 4, tuple(mark), (0, 0, 0)), outwards(result, "endo", 8, 600, 4)
    alone, after_turn = (apply_drags(result, [*first, drag]) for first in ([], [turn]))
    np.testing.assert_allclose(after_turn["positions"], alone["positions"])
