import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import cardiotrack as ct
from cardiotrack.pipeline.beats import Survey, heartbeats
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.images import Images

LONG_BEAT = [*range(10), 9, 9, 9, 9]


@pytest.fixture(scope="module")
def echo():
    return ct.simulate_echo(size="plane", phases=10)


def clip_of(echo, phases, slide=0.0):
    shifts = np.linspace(0, slide, len(phases))
    frames = [
        ndimage.shift(frame, (0, shift, 0), order=1)
        for frame, shift in zip(echo.sequence.values[phases], shifts, strict=True)
    ]
    affine, times = ct.grid_of(echo.sequence).affine, 80 * np.arange(len(phases))
    return ct.make_sequence(np.array(frames), affine, time_ms=times, modality="echo")


@pytest.fixture(scope="module")
def case(echo):
    return Case(clip_of(echo, [*range(10), *LONG_BEAT], slide=6))


@pytest.fixture(scope="module")
def analysis(case, echo):
    return case.analyse({"contour": echo.contour})


def test_measures_are_the_mean_over_beats_that_keep_the_users_border(analysis):
    summary, beats = analysis.summary, analysis.measures.beats
    assert summary["beats"] == 2
    assert beats["first_frame"].tolist() == [0, 10]
    assert summary["heart_rate_bpm"] == pytest.approx(60_000 / (12 * 80), rel=0.03)
    assert summary["ef_percent"] == pytest.approx(beats["ef_percent"].mean())
    assert summary["ef_percent_sd"] < 3
    assert beats["edv_ml"][1] == pytest.approx(beats["edv_ml"][0], rel=0.04)


def test_a_saved_result_gives_the_same_means(analysis, tmp_path):
    analysis.write(tmp_path)
    assert ct.measure(ct.open_result(tmp_path / "result.nc")).summary == analysis.measures.summary
    assert len(pd.read_csv(tmp_path / "beats.csv")) == 2
    assert "<h2>Beats</h2>" in (tmp_path / "report.html").read_text("utf-8")


def test_a_correction_moves_every_beat(case, analysis, echo):
    es = analysis.summary["es_phase"]
    wall = analysis.result["positions"].values[es]
    smaller = wall.mean(axis=0) + 0.9 * (wall - wall.mean(axis=0))
    corrected = case.analyse({"contour": echo.contour, "correction": {es: smaller}})
    gains = corrected.measures.beats["ef_percent"] - analysis.measures.beats["ef_percent"]
    assert gains[0] > 5
    assert gains[1] == pytest.approx(gains[0], abs=2)


def test_systole_cut_short_gives_no_ef_and_keeps_the_edv(echo):
    measures = ct.measure(ct.track(clip_of(echo, [0, 1, 2]), echo.contour))
    assert not {"esv_ml", "ef_percent", "gls_percent", "gls_peak_percent"} & set(measures)
    assert "before end-systole" in measures.absent["ef_percent"]
    assert measures["edv_ml"] > 50


def test_slices_that_beat_out_of_step_are_cut_at_their_own_beats():
    areas = 70 + 30 * np.cos(2 * np.pi * (np.arange(50)[:, np.newaxis] - [3, 8, 12]) / 16)
    stack = ct.make_sequence(areas[..., np.newaxis, np.newaxis], np.eye(4))
    found = heartbeats(Images("mr", stack), Survey(areas), {})
    cut = found.cut(stack, 1).values[..., 0, 0]
    assert len(cut) == 16
    assert np.ptp(cut, axis=1).max() < 3


def test_a_beat_is_not_segmented_again(case, analysis):
    found, _ = case.beats(analysis.record)
    beat = found.images(1)
    assert Case(beat).segmentations({})["reference"] is beat.segmentations["reference"]
