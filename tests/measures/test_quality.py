from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.evaluate.scoring import score
from cardiotrack.pipeline.run import track
from cardiotrack.segment.checks import border_fit
from cardiotrack.simulate.echo import simulate_echo
from tests.shapes import (
    SEPTUM,
    centred_grid,
    half_ellipsoid,
    result_of,
    scaled,
    squeeze,
    vertex_segments,
)

ENDO = half_ellipsoid()
POSITIONS = scaled(ENDO, squeeze())
IS_ANTERIOR = np.isin(vertex_segments(ENDO, SEPTUM), [1, 7])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("visibility", 1, 0),
        ("residual", 0, 0.9),
        ("disagreement_mm", 0, 12),
        ("closure_mm", 0, 24),
        ("uncertainty_mm", 0, 6),
    ],
)
def test_each_kind_of_evidence_marks_its_own_segments(name, good, bad):
    found = measure(result_of(POSITIONS, evidence={name: np.where(IS_ANTERIOR, bad, good)}))
    worst = found.segments.nsmallest(2, "confidence")
    assert sorted(worst["segment"]) == [1, 7]
    assert found.segments["reliable"].sum() == 15
    assert found["reliable"]


def test_confidence_does_not_depend_on_the_hearts_size():
    adult, mouse = (
        measure(result_of(size * POSITIONS, evidence={"closure_mm": size * np.full(len(ENDO), 6)}))
        for size in (1, 0.1)
    )
    assert mouse["confidence"] == pytest.approx(adult["confidence"])
    assert adult["closure_error_mm"] == pytest.approx(6)


def test_folding_is_unreliable():
    result = result_of(POSITIONS)
    result["deformation"][10, :, :, :, 0] = [200, -200]
    assert not measure(result)["reliable"]


@pytest.mark.parametrize(
    ("result", "warning"),
    [
        (result_of(POSITIONS, ed_phase=4), "unlikely to be end-diastole"),
        (result_of(scaled(ENDO, squeeze() / 100)), "hardly empties"),
        (result_of(POSITIONS - POSITIONS[:, -1:]), "ends may be swapped"),
    ],
)
def test_implausible_motion_is_unreliable(result, warning):
    found = measure(result)
    assert warning in found.notes[0]
    assert not found["reliable"]
    assert not found.segments["reliable"].any()


@pytest.mark.parametrize("blood", [0, 200])
def test_border_fit_is_high_only_on_the_border(blood):
    grid = centred_grid(2.0, 200.0)
    image = np.where(np.linalg.norm(grid.centres() / [25, 25, 80], axis=-1) < 1, blood, 100)
    assert border_fit(image, grid, ENDO) > 0.9
    assert border_fit(image, grid, half_ellipsoid(32, 88)) < 0.2
    assert border_fit(0 * image, grid, ENDO) == 0


def test_a_good_case_is_reliable(small_echo):
    found = measure(track(small_echo.sequence, small_echo.contour))
    assert (found["reliable"], found.quality.warnings) == (True, ())


@pytest.mark.parametrize("contour_phase", [0, 5])
def test_a_wrong_ed_phase_is_flagged(small_echo, contour_phase):
    contour = replace(
        small_echo.contour, endo=small_echo.positions[contour_phase], epi=None, labels=None
    )
    found = measure(track(small_echo.sequence, contour, ed_phase=5))
    assert not found["reliable"]
    assert any(warning.code == "not-end-diastole" for warning in found.quality.warnings)
    if contour_phase == 5:
        assert {"edv_ml", "ef_percent", "gls_percent"} <= set(found.absent)


@pytest.fixture(scope="module")
def poor_echo():
    return simulate_echo("dilated", seed=7, window="poor", size="small")


def test_another_patients_contour_is_flagged(small_echo, poor_echo):
    assert grid_of(poor_echo.sequence).matches(grid_of(small_echo.sequence))
    found = measure(track(small_echo.sequence, poor_echo.contour, ed_phase=0))
    assert not found["reliable"]
    assert any(warning.code == "contour-misfit" for warning in found.quality.warnings)


def test_confidence_ranks_the_segments_errors(poor_echo):
    result = track(poor_echo.sequence, poor_echo.contour, ed_phase=0)
    segments = score(
        result, {phase: poor_echo.positions[phase] for phase in (0, 4, 8, 12)}
    ).segments
    assert spearmanr(segments["confidence"], segments["surface_mm"]).statistic < -0.6


def test_the_segmentation_overrules_weak_edges_in_2d_echo(monkeypatch):
    patient = simulate_echo(size="plane", phases=6)
    monkeypatch.setattr("cardiotrack.segment.checks.border_fit", lambda *_: 0.1)
    monkeypatch.setattr("cardiotrack.pipeline.start.phase_of_contour", lambda *_, **__: 1)
    pair = make_sequence(patient.sequence.values[[0, 2]], grid_of(patient.sequence).affine)
    case = Case(pair)
    contour = case.contour(case.complete({"contour": replace(patient.contour, phase=None)}))
    assert (contour.phase, contour.warnings) == (0, ())
    at_es = case.contour(case.complete({"contour": patient.contour, "ed_phase": 1}))
    assert [warning.code for warning in at_es.warnings] == ["contour-misfit"]
