from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiotrack.messages import InputError
from cardiotrack.pipeline.case_list import folder_names, read_cohort


def cohort_of(text, folder, **defaults):
    (folder / "cases.csv").write_text(text, "utf-8")
    return read_cohort(folder / "cases.csv", defaults, out=folder / "out")


def test_cells_become_options_and_other_columns_pass_through(tmp_path):
    first, second = cohort_of(
        "Case;Input;--contour;ED phase;balance;model;movie;Modality;Diagnosis\n"
        '007;a.nii;masks/a.nii;3,0;0,25;"x.npz; y.npz";TRUE;MR;DCM\n'
        "b;b.nii;;;;;;\n",
        tmp_path,
        balance=0.9,
    )
    assert (first.name, first.input) == ("007", tmp_path / "a.nii")
    assert first.record == {
        "contour": tmp_path / "masks/a.nii",
        "ed_phase": 3,
        "balance": 0.25,
        "model": (tmp_path / "x.npz", tmp_path / "y.npz"),
        "movie": True,
        "modality": "mr",
    }
    assert first.columns == {"diagnosis": "DCM"}
    assert second.record == {"balance": 0.9}


def test_views_as_sonographers_name_them_and_missing_values_as_r_writes_them(tmp_path):
    (case,) = cohort_of("input,view,sex,weight\na.nii,A4C,NA,NA\n", tmp_path)
    assert (case.record, case.fault) == ({"view": "4ch"}, "")


def test_a_workbook_with_the_usual_names_for_options(tmp_path):
    (tmp_path / "p1").mkdir()
    book = openpyxl.Workbook()
    header = ["Input", "Segmentation", "Frame time", "BSA (m²)", "Patient", "listed ED frame"]
    first, second = ["p1/a.nii", "m.nii", 20, 1.9, "p1", 4], ["b.nii", None, None, "#N/A"]
    for row in (["My cohort"], header, first, second, ["c.nii", None, 0.02]):
        book.active.append(row)
    book.save(tmp_path / "cases.xlsx")
    good, error, seconds = read_cohort(tmp_path / "cases.xlsx", {}, out=tmp_path / "out")
    assert good.record == {"contour": tmp_path / "m.nii", "frame_ms": 20, "bsa": 1.9}
    assert good.columns == {"patient": "p1", "listed_ed_frame": "4"}
    assert "#N/A" in error.fault and "seconds" in seconds.fault


def test_a_bad_row_is_only_its_own_fault(tmp_path):
    cases = cohort_of("case,input,ed_phase\na,a.nii,first\nb,,1\nc,c.nii,1\n", tmp_path)
    assert ["ed_phase" in cases[0].fault, "no input" in cases[1].fault] == [True, True]
    assert not cases[2].fault


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,input\na,x\na,y\n", "2 cases named 'a'"),
        ("case,input,countour\na,x,y\n", "Is it 'contour'"),
        ("input,ED frame\nx,1\n", "counts from 0"),
        ("input,End-diastolic frame\nx,1\n", "counts from 0"),
        ("input,Frame time (s)\nx,0.02\n", "Is it 'frame_ms'"),
        ("input,FPS\nx,50\n", "Is it 'frame_ms'"),
        ("input,Pixel size\nx,0.3\n", "Is it 'spacing'"),
        ("input,drawn by Ann\nx,\ny,y/ann.seg.nrrd\n", "names files"),
        ("input,,group\nx,x_gt.nii.gz,A\n", "has no name"),
        ("input,mask,contour\nx,a.nii,b.nii\n", "say the same"),
    ],
)
def test_a_list_that_would_mislead_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        cohort_of(text, tmp_path)


def test_a_folders_entries_are_its_cases(tmp_path):
    for name in ("Anna.nii.gz", "b.zip", "b.mhd", "b.raw", ".DS_Store", "README.md"):
        (tmp_path / name).touch()
    for name in ("study", "out"):
        (tmp_path / name).mkdir()
    cases = read_cohort(tmp_path, {}, out=tmp_path / "out")
    assert [case.name for case in cases] == ["Anna", "b.mhd", "b.zip", "study"]


AWKWARD = ["..", "../up", "/etc", "a\\b", "NUL", "cohort.csv", "Case", "case", "x" * 300, "心" * 90]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1) | st.sampled_from(AWKWARD), unique=True))
def test_folder_names_are_distinct_and_stay_in_the_output_folder(names):
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders}) == len(names)
    for folder in folders:
        assert Path(folder).parts == (folder,)
        assert not folder.startswith(".") and "\\" not in folder
        assert len(folder.encode()) < 255
        assert folder.casefold() not in ("nul", "cohort.csv")


def test_ordinary_names_are_kept():
    assert folder_names(["patient 01", "Zoë_2.b"]) == ["patient 01", "Zoë_2.b"]


def test_a_list_that_the_batch_would_replace_is_refused(tmp_path):
    (tmp_path / "Segments.csv").write_text("input\na.nii\n")
    with pytest.raises(InputError, match="would replace its list"):
        read_cohort(tmp_path / "Segments.csv", {}, out=tmp_path)
