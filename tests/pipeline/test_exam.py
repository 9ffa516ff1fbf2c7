import json

import pandas as pd
import pytest

import cardiotrack as ct
from cardiotrack.cli.main import main
from cardiotrack.pipeline.record import parse_record
from cardiotrack.plots.curve_layout import global_curve_layout
from cardiotrack.plots.style import pieces_of
from cardiotrack.result.chambers import chambers_of
from cardiotrack.result.dataset import withhold
from cardiotrack.result.views import loops_of, with_views
from tests.exams import IDENTITY, camus_frames, write_exam, write_loop
from tests.io.writers import save, ultrasound_volumes, voxels, write_zip


@pytest.fixture(scope="module")
def folder(tmp_path_factory, real_data):
    return write_exam(tmp_path_factory.mktemp("exam"), real_data)


@pytest.fixture(scope="module")
def case(folder):
    return ct.Case(folder)


def roles(table):
    return {row["series"]: row["role"] for row in table if row["role"] != "unused"}


def test_inspect_gives_each_loop_its_role_and_reason(folder, tmp_path):
    table = ct.inspect(write_zip(tmp_path / "exam.zip", folder))["series"]
    assert roles(table) == {"A": "4ch", "C": "2ch"}
    assert [table[0][key] for key in ("frames", "frame_ms", "spacing_mm")] == [5, 80, 0.924]
    reasons = {row["series"]: row["reason"] for row in table}
    expected = ["foreshortened", "colour Doppler", "spectral Doppler", "still", "truncated"]
    assert all(words in reasons[name] for name, words in zip("BDEFG", expected, strict=True))


def test_an_exam_gives_what_combine_makes_of_its_views_and_no_identifier(case, tmp_path):
    summary = case.analyse({"bsa": 2}).write(out := tmp_path / "out")
    views = {view: ct.open_result(out / view / "result.nc") for view in ("4ch", "2ch")}
    combined = ct.combine_apical_views(views, bsa_m2=2).summary
    assert {key: summary[key] for key in combined} == pytest.approx(combined)
    assert summary["volume_method"].startswith("biplane") and 55 < summary["ef_percent"] < 80
    at_es = pd.read_csv(out / "curves.csv").iloc[summary["es_phase"]]
    assert [at_es["volume_ml"], at_es["gls_percent"]] == pytest.approx(
        [summary["esv_ml"], summary["gls_percent"]], abs=0.06
    )
    assert len(pd.read_csv(out / "segments.csv")) == 13
    assert len(chambers_of(ct.open_result(out / "result.nc"))) == len(chambers_of(views["4ch"]))
    assert (out / "2ch/labels.nii.gz").exists() and "colour Doppler" in (
        out / "report.html"
    ).read_text()
    assert not any(b"secret" in path.read_bytes().lower() for path in out.glob("*.*"))


def test_choices_are_stored_and_come_back(case, tmp_path):
    chosen = {"series": {"B": "4ch"}, "per_loop": ["2ch:exclude=1", "B:spacing=0.924"]}
    first = case.analyse(chosen)
    ct.save_result(first.result, path := tmp_path / "result.nc")
    assert ct.record_of(ct.open_result(path)) == {
        "series": {"B": "4ch"},
        "per_loop": {"B": {"spacing": (0.924,)}, "C": {"exclude": (1,)}},
    }
    assert ct.inspect(path)["ef_percent"] == pytest.approx(first.summary["ef_percent"])
    again = case.analyse({"contour": path})
    assert again.measures.summary == pytest.approx(first.measures.summary)
    assert again.measures.segments.query("excluded")["segment"].tolist() == [1]


def test_one_view_is_single_plane_and_says_so(case):
    summary = case.analyse({"series": {"C": "unused"}}).summary
    assert summary["volume_method"].startswith("single-plane")
    assert any("single-plane" in note for note in summary["notes"])


def test_a_view_without_motion_leaves_no_volume_curve(case):
    result = case.analyse({}).result
    views = ct.views_of(result)
    views["2ch"] = withhold(views["2ch"], "motion", "No wall was seen.")
    measures = ct.measure(with_views(views, loops_of(result)))
    assert "edv_ml" in measures.summary and "volume_ml" not in measures.curves


def test_views_of_unlike_length_are_unreliable(case):
    summary = case.analyse({"per_loop": {"2ch": {"spacing": 0.6}}}).summary
    assert "views-disagree" in summary["warning_codes"] and not summary["reliable"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ed_phase": 2}, "per_loop"),
        ({"modality": "mr"}, "echo exam"),
        ({"per_loop": "B:ed_phase=2"}, "not in use"),
        ({"per_loop": "A:bsa=2"}, "one loop's option"),
        ({"series": {"Z": "4ch"}}, "no loop Z"),
        ({"series": {"G": "4ch"}}, "truncated"),
        ({"series": {"A": "4ch", "B": "4ch"}}, "two loops"),
        ({"series": {"A": "3d"}}, "2-D"),
        ({"series": dict.fromkeys("ABC", "unused")}, "no clear"),
    ],
)
def test_choices_that_cannot_hold_are_refused(case, options, words):
    with pytest.raises(ct.InputError, match=words):
        case.analyse(options)


def test_options_of_a_loop_may_repeat_and_hold_colons():
    texts = ["2ch:edits=ed@3", "2ch:edits=endo@1:0:0:0:1:1:0", "4ch:ed-phase=2"]
    assert parse_record({"per_loop": texts})["per_loop"] == {
        "2ch": {"edits": ("ed@3", "endo@1:0:0:0:1:1:0")},
        "4ch": {"ed_phase": 2},
    }


@pytest.mark.parametrize("other", [{"PatientID": "secret-8"}, {"StudyInstanceUID": "1.2.4"}])
def test_loops_of_two_studies_are_refused_even_if_named(real_data, tmp_path, capsys, other):
    write_loop(tmp_path / "A", camus_frames(real_data, "4CH"))
    write_loop(tmp_path / "B", camus_frames(real_data, "2CH"), **other)
    assert main(["inspect", str(tmp_path), "--json"]) == 2
    printed = capsys.readouterr()
    assert len(json.loads(printed.out)["series"]) == 2
    assert "its own folder" in printed.err and "secret" not in printed.err + printed.out
    with pytest.raises(ct.InputError, match="its own folder"):
        ct.track(tmp_path, series={"A": "4ch", "B": "2ch"})


def test_without_identifiers_rival_loops_are_combined_only_if_named(real_data, tmp_path):
    for name, view, patient in (("A", "4CH", 1), ("B", "2CH", 1), ("C", "2CH", 3)):
        frames = camus_frames(real_data, view, patient)
        write_loop(tmp_path / name, frames, **dict.fromkeys(IDENTITY, ""))
    case = ct.Case(tmp_path)
    alone = case.analyse({}).summary
    assert alone["views"] == "A as 4ch" and alone["warning_codes"] == ["several-hearts"]
    both = case.analyse({"series": {"A": "4ch", "B": "2ch"}}).summary
    assert both["reliable"] and any("taken to be one patient's" in note for note in both["notes"])


def test_a_volume_is_used_alone_if_named_or_if_no_view_is(real_data, tmp_path):
    write_loop(tmp_path / "A", camus_frames(real_data, "4CH"))
    volume = ultrasound_volumes(voxels(), (1, 1, 1))
    volume.update(IDENTITY)
    save(volume, tmp_path / "B")
    for series, used in (({}, "A"), ({"B": "3d"}, "B"), ({"A": "unused"}, "B")):
        assert list(roles(ct.inspect(tmp_path, series=series)["series"])) == [used]


def test_files_of_one_size_that_name_their_views_are_loops_and_no_frames(real_data):
    table = ct.inspect(real_data / "camus/patient0005")["series"]
    assert [row["role"] for row in table] == ["2ch", "4ch"]


def test_views_of_opposite_half_cycles_show_their_ed_and_es(real_data):
    measures = ct.measure(ct.track(real_data / "camus" / "patient0009"))
    [line] = global_curve_layout(measures, ["volume_ml"]).lines
    drawn = [piece[0, 1] for piece in pieces_of(line.xy) if len(piece) > 1]
    assert sorted(drawn) == pytest.approx([measures["esv_ml"], measures["edv_ml"]])
