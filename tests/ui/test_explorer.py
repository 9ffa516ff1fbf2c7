"""The explorer's behaviour, without a browser."""

import gc
import weakref
from urllib.parse import parse_qsl

import numpy as np
import pytest

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.nifti import write_sequence
from cardiotrack.io.store import save_result
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.run import track
from cardiotrack.progress import silent
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.ui.explorer import Explorer
from cardiotrack.ui.library import clicks_key

PLANE = "sample:plane"


def outline_drag(explorer, phase, shift=(4, 0, 0), vertex=10):
    return "endo", phase, endo_of(explorer)[phase, vertex], shift


def endo_of(explorer):
    return explorer.display.analysis.result["positions"].values


def test_moving_a_weight_chooses_the_combined_tracker_and_equals_a_fresh_run(open_explorer, settle):
    explorer = open_explorer(study=PLANE, method="joint")
    explorer.choices.exponent = "0.5"
    explorer.choices.balance = "0.8"
    settle()
    review = explorer.session.review
    fresh = track(review.images.sequence, review.contour, balance=0.8, exponent=0.5)
    assert explorer.choices.method == "combined"
    np.testing.assert_array_equal(endo_of(explorer), fresh["positions"])


def test_a_drag_shows_at_once_and_undo_and_redo_step_through_it(open_explorer, drag, settle):
    explorer = open_explorer(study=PLANE)
    before = endo_of(explorer)
    drag(explorer, *outline_drag(explorer, 7))
    dragged = endo_of(explorer)
    np.testing.assert_allclose(dragged[7, 10] - before[7, 10], [4, 0, 0], atol=0.01)
    explorer.choices.exclude = "3"
    settle()
    for key, positions, excluded in (
        ("ctrl+z", dragged, ""),
        ("ctrl+z", before, ""),
        ("ctrl+y", dragged, ""),
        ("ctrl+shift+z", dragged, "3"),
    ):
        explorer._on_key(key)
        settle()
        np.testing.assert_array_equal(endo_of(explorer), positions)
        assert explorer.choices.exclude == excluded


def test_a_drag_that_does_not_fit_changes_nothing(open_explorer, drag):
    explorer = open_explorer(study=PLANE)
    drag(explorer, "endo", 0, [1.0, 2.0, np.nan], [1, 0, 0])
    assert "Edits" in explorer.session.error
    assert explorer.session.review.is_tracked


def test_turning_the_septum_turns_the_cuts_and_the_segments(open_explorer, drag):
    explorer = open_explorer()
    contour, segments = explorer.session.review.contour, explorer.viewer.vertex_segments
    right = explorer.viewer.views[0]["planes"][0]["right"]
    drag(explorer, "septum", 0, contour.endo.mean(axis=0), -200 * contour.septum)
    assert np.dot(explorer.viewer.views[0]["planes"][0]["right"], right) < -0.99
    assert np.median(explorer.viewer.vertex_segments[segments == 1]) == 4


def test_moving_ed_carries_the_contour_along_the_track(open_explorer, settle):
    explorer = open_explorer(study=PLANE)
    tracked = endo_of(explorer)[18]
    explorer.session.move_ed(18)
    settle()
    assert (
        explorer.display.analysis.measures["ed_phase"]
        == explorer.viewer.timing["events"].index("ED")
        == 18
    )
    np.testing.assert_allclose(endo_of(explorer)[18], tracked, atol=1e-3)
    explorer.viewer.phase = 0
    twin = open_explorer(**dict(parse_qsl(explorer.tab.query)))
    assert twin.display.analysis.measures.summary == explorer.display.analysis.measures.summary
    assert twin.viewer.phase == 0


def test_the_address_reproduces_clicks_and_choices(open_explorer, settle):
    first = open_explorer(study=PLANE)
    apex_and_hinges = endo_of(first)[0][[24, 0, -1]]
    first.choices.contour = clicks_key(0, apex_and_hinges.ravel())
    settle()
    first.choices.param.update(
        balance="0.25", smooth=True, exclude="3,9", overlays=["local", "reference"]
    )
    settle()
    twin = open_explorer(**dict(parse_qsl(first.tab.query)))
    assert twin.display.analysis.measures.summary == first.display.analysis.measures.summary
    assert (twin.choices.smooth, twin.session.error) == (True, "")
    assert "segments 3, 9" in " ".join(twin.display.analysis.measures.notes)
    assert [line["name"] for line in twin.viewer.outlines[-2:]] == ["local", "reference"]


@pytest.mark.parametrize("field", [{"balance": "x"}, {"phase": "x"}, {"overlays": "none"}])
def test_a_bad_address_is_named_and_the_page_still_opens(open_explorer, field):
    explorer = open_explorer(study=PLANE, **field)
    assert next(iter(field)) in explorer.session.error.lower()
    assert explorer.session.review.is_tracked


def test_cancelling_leaves_the_study_that_was_shown(open_explorer, settle):
    explorer = open_explorer(study=PLANE)
    review = explorer.session.review
    explorer.choices.study = "sample:full-size"
    explorer.session.cancel()
    settle()
    assert (explorer.choices.study, explorer.session.review) == (PLANE, review)
    assert "error" not in explorer._status._line.html


def test_a_contour_that_fails_to_open_is_never_taken_for_the_one_shown(open_explorer, settle):
    explorer = open_explorer(study=PLANE)
    explorer.choices.contour = "data:missing.vtk"
    settle()
    explorer.choices.segment = 3
    settle()
    assert explorer.session.review.is_tracked
    assert "still shows Simulated 2-D echo" in explorer._status._line.html


def test_opening_another_study_shows_only_progress_until_it_is_tracked(open_explorer, settle):
    explorer, lines = open_explorer(), []
    explorer._status._line.param.watch(lambda event: lines.append(event.new), "html")
    explorer.choices.study = PLANE
    settle()
    assert all("status busy" in line for line in lines[:-1])
    assert "status busy" not in lines[-1]


def test_a_closed_tab_frees_its_memory(settle):
    explorer = Explorer()
    settle()
    analysis = weakref.ref(explorer.display.analysis)
    explorer.close()
    del explorer
    gc.collect()
    assert analysis() is None


def test_a_saved_result_reopens_with_its_edits_and_choices(open_explorer, drag, settle, tmp_path):
    first = open_explorer(study=PLANE, balance=0.7, excluded=3, bsa=1.8)
    drag(first, *outline_drag(first, 7))
    first.session.export(
        first.display.analysis, "result.nc", lambda name, data: (tmp_path / name).write_bytes(data)
    )
    settle()
    saved = "data:Simulated_2-D_echo_result.nc"
    for link in ({"study": PLANE, "contour": saved}, {"study": saved}):
        later = open_explorer(tmp_path, **link)
        assert later.display.analysis.measures.summary == first.display.analysis.measures.summary
        assert (later.choices.balance, later.choices.edits) == ("0.7", first.choices.edits)
    later.choices.exclude = ""
    settle()
    twin = open_explorer(tmp_path, **dict(parse_qsl(later.tab.query)))
    assert not twin.display.analysis.measures.segments["excluded"].any()


def test_a_result_is_not_laid_over_another_patient(open_explorer, small_result, tmp_path):
    save_result(small_result, tmp_path / "result.nc")
    explorer = open_explorer(tmp_path, study=PLANE, contour="data:result.nc")
    assert "other images" in explorer.session.error
    assert explorer.display.analysis is None


@pytest.mark.parametrize(
    "key",
    [
        "data:../secret.nii",
        "data:link.nii",
        "data:header.mhd",
        "data:{outside}",
        "upload:../secret.nii",
        "{outside}",
    ],
)
def test_nothing_outside_the_data_folder_opens(open_explorer, small_echo, tmp_path, key):
    data, secret = tmp_path / "data", tmp_path / "secret.nii"
    data.mkdir()
    write_sequence(secret, small_echo.sequence)
    (data / "link.nii").symlink_to(secret)
    header = (
        "NDims = 4\nDimSize = 8 8 8 4\nElementType = MET_UCHAR\nElementDataFile = ../secret.nii\n"
    )
    (data / "header.mhd").write_text(header)
    explorer = open_explorer(data, study=key.format(outside=secret))
    assert explorer.session.review.images is None
    assert any(words in explorer.session.error for words in ("outside", "not offer", "upload it"))


def test_mr_shows_each_acquired_view_with_its_weights_and_grid(open_explorer):
    explorer = open_explorer(study="sample:mr", overlays="weights,grid,valve")
    viewer = explorer.viewer
    names = [view["name"] for view in viewer.views]
    assert names[:5] == ["4-chamber", "2-chamber", "3-chamber", "Short axis", "Tagged 1"]
    for view, weights, grids in zip(viewer.views, viewer.shading, viewer.grids, strict=True):
        assert weights[view["start"]].any()
        assert np.nanmax(np.ptp(grids[view["start"]], axis=0)) > 2
    assert len(viewer.marks) == 7
    assert viewer.outlines[-1]["name"] == "valve"


def test_a_view_and_a_frame_time_keep_the_edits_and_undo_takes_back_one_step(
    open_explorer, drag, settle
):
    explorer = open_explorer(study=PLANE)
    drag(explorer, *outline_drag(explorer, 0))
    edited = explorer.display.analysis.measures["edv_ml"]
    explorer.choices.view = "2ch"
    settle()
    explorer.choices.frame_ms = "25"
    settle()
    assert explorer.viewer.timing["times"][1] == 25
    assert explorer.display.analysis.measures["edv_ml"] == pytest.approx(edited)
    for balance in ("0.6", "0.7", "0.8"):
        explorer.choices.balance = balance
        settle()
    explorer.session.undo()
    assert explorer.choices.balance == ""
    for _ in range(3):
        explorer.session.undo()
    settle()
    assert (explorer.choices.frame_ms, explorer.session.can_undo) == ("", False)
    assert explorer.display.analysis.measures["edv_ml"] != pytest.approx(edited, abs=1)


def test_errors_warnings_and_notes_name_controls_and_not_options(open_explorer, settle):
    explorer = open_explorer(study=PLANE, ed_phase=7)
    texts = [explorer._status._line.html, explorer._controls._notes.html]
    explorer.choices.frame_ms = "soon"
    settle()
    texts.append(explorer._status._line.html)
    for text, control in zip(texts, ("ED phase", "ED phase", "Frame time"), strict=True):
        assert f"“{control}”" in text
        assert "`" not in text
        assert " --" not in text


def test_edits_come_back_with_their_study_and_with_no_other(open_explorer, drag, settle):
    first = open_explorer(study=PLANE, bsa=1.8)
    drag(first, *outline_drag(first, 7))
    later = open_explorer(study=PLANE)
    later.tab.kept = first.tab.kept
    settle()
    assert later.display.analysis.measures.summary == first.display.analysis.measures.summary
    assert "edits are back" in later._status._line.html
    later.choices.study = "sample:normal"
    settle()
    assert not any(later.choices.texts()[name] for name in ("edits", "bsa"))
    later.choices.study = PLANE
    settle()
    assert later.choices.edits == first.choices.edits
    later.session.undo()
    assert not any(later.tab.kept.values())


def test_a_drag_after_a_failed_study_adds_to_the_earlier_ones(open_explorer, drag, settle):
    explorer = open_explorer(study=PLANE)
    drag(explorer, *outline_drag(explorer, 7))
    earlier = explorer.choices.edits
    explorer.choices.study = "data:letter.pdf"
    settle()
    drag(explorer, *outline_drag(explorer, 3))
    assert explorer.display.review.texts["edits"].startswith(f"{earlier},")


def test_a_contour_applies_after_a_failed_study_and_ends_the_clicking(open_explorer, settle):
    explorer = open_explorer(study=PLANE)
    explorer.choices.study = "data:letter.pdf"
    settle()
    explorer.viewer.tool = "clicks"
    explorer.choices.contour = "automatic"
    settle()
    assert (explorer.session.error, explorer.viewer.tool) == ("", "move")
    assert explorer.display.review.texts["contour"] == "automatic"
    assert explorer.display.analysis is not None


def test_a_reopened_mr_result_has_valve_points_to_drag(open_explorer, drag, tmp_path):
    first = open_explorer(study="sample:mr")
    save_result(first.display.analysis.result, tmp_path / "result.nc")
    explorer = open_explorer(tmp_path, study="sample:mr", contour="data:result.nc")
    before = np.array([mark["positions"][0] for mark in explorer.viewer.marks[1:]])
    np.testing.assert_array_equal(before, [one["positions"][0] for one in first.viewer.marks[1:]])
    right = np.array(explorer.viewer.views[0]["planes"][0]["right"])
    drag(explorer, "valve0", 0, before[0], right)
    after = np.array([mark["positions"][0] for mark in explorer.viewer.marks[1:]])
    np.testing.assert_allclose(after - before, [right, *np.zeros((5, 3))], atol=0.02)


def test_edit_aligns_a_reopened_mr_result_once_for_all_its_drags(
    open_explorer, drag, tmp_path, monkeypatch
):
    save_result(open_explorer(study="sample:mr").display.analysis.result, tmp_path / "result.nc")
    explorer = open_explorer(tmp_path, study="sample:mr", contour="data:result.nc")
    explorer.session.review.prepare_for_edits(silent)
    monkeypatch.delattr("cardiotrack.mr.analysis.align_views")
    right = np.array(explorer.viewer.views[0]["planes"][0]["right"])
    start = np.array(explorer.viewer.marks[1]["positions"][0])
    for step in range(2):
        drag(explorer, "valve0", 0, start + step * right, right)
    assert not explorer.session.error
    np.testing.assert_allclose(
        explorer.viewer.marks[1]["positions"][0], start + 2 * right, atol=0.05
    )


def test_one_click_takes_a_basal_slice_out_and_the_next_brings_it_back(
    open_explorer, settle, real_data
):
    explorer = open_explorer(real_data / "acdc", study="data:patient001")
    found, sheet = explorer.display.analysis.measures, explorer.viewer.sheet
    basal = sheet["numbers"][sheet["switches"][0].index(True)]
    volumes = []
    for _ in range(2):
        explorer._on_edit("slice", str(basal), found["ed_phase"], [])
        settle()
        volumes.append(explorer.display.analysis.measures["edv_ml"])
    assert volumes[0] < found["edv_ml"] - 5
    assert volumes[1] == pytest.approx(found["edv_ml"])
    assert explorer.choices.slices == f"{basal}@{found['ed_phase']}=in"


def test_a_result_of_a_later_beat_reopens_on_that_beat(open_explorer, drag, tmp_path):
    beat = simulate_echo(size="plane", phases=15).sequence[..., ::2, ::2]
    noise = np.random.default_rng(0).integers(0, 3, (60, *beat.shape[1:]))
    frames = np.concatenate([beat.values] * 4) + noise
    recording = make_sequence(frames, grid_of(beat).affine, time_ms=50.0 * np.arange(60))
    write_sequence(tmp_path / "long.nii", recording.astype(np.float32))
    analysis = Case(tmp_path / "long.nii").analyse({"beat": 2, "modality": "echo"})
    save_result(analysis.result, tmp_path / "result.nc")
    explorer = open_explorer(tmp_path, study="data:long.nii", contour="data:result.nc")
    assert explorer.choices.beat == "2"
    np.testing.assert_array_equal(explorer.session.review.images.sequence, analysis.sequence)
    drag(explorer, *outline_drag(explorer, 5))
    moved = endo_of(explorer)[5, 10] - analysis.result["positions"].values[5, 10]
    np.testing.assert_allclose(moved, [4, 0, 0], atol=0.01)
