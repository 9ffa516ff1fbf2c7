import csv

import pandas as pd
import pytest

from cardiotrack.io.tables import read_cases, read_points, write_table
from cardiotrack.messages import InputError


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1.5,-2,30\n4,5.25,6\n",
        "\ufeffX;Y;Z\r\n1,5;-2;30\r\n4;5,25;6\r\n;;\r\n",
        "sep=;\nx;y;z\n1.5;-2;30\n\n4;5.25;6",
        "Landmarks, observer 1\t\t\n\nname\tz (mm)\tx [mm]\ty_mm\n"
        "apex\t3E+01\t1.5\t\u22122\nbase\t6\t+4\t5.25\n",
        '"x", "y", "z",,\r"1,5", "-2", "30",,\r4, "5,25", 6,,\r',
        "x (cm),y (cm),z (cm)\n0.15,-0.2,3\n0.4,.525,0.6\n",
        "name,x,y,z\nSD,1.5,-2,30\nb,4,5.25,6\nTOTAL:,5.5,3.25,36\n",
        ";x;y;z\n1;1,5;-2;30\n2;4;5,25;6\n;;;\nAverage;2.75;1.6;18\nCount;2;;\n",
        "label,r,a,s\nF-1,-1.5,2,30\nF-2,-4,-5.25,6\n",
    ],
)
def test_points_as_spreadsheets_save_them(tmp_path, text):
    assert read_points(saved(tmp_path, text)).ravel() == pytest.approx([1.5, -2, 30, 4, 5.25, 6])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n", "no header row with the columns x, y and z"),
        ("x,y,z\n", "no rows"),
        ("x,y,z\n1,2,3\n1,,3\n", "line 3: a coordinate is missing"),
        ("x,y,z\n1,2,nan\n", "line 2: 'nan' is not a number"),
        ("x;y;z\n1,234;2.5;3\n", "line 2: '1,234' has a comma"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: there are more cells"),
        ("x,y,z\n1,2,3\n3,1,1\n0.5,2,7\n\n4.5,5,11\n", "line 6: this row is the sum"),
        ("x,y,z,X\n1,2,3,4\n", "two columns named 'x'"),
    ],
)
def test_points_that_are_unclear_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read_points(saved(tmp_path, text))


def test_another_encoding_says_how_to_save(tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_cases(saved(tmp_path, "case,input\nMüller,a.nii\n", "cp1252"))


def test_cases_stay_text(tmp_path):
    text = "Cohort 2\n Case ;INPUT;ED phase;--labels\n007;a b.nii ;0;\n;;;\n"
    text += 'NA;"é;.nii";;cavity=3,myocardium=2\n'
    assert read_cases(saved(tmp_path, text)) == [
        {"case": "007", "input": "a b.nii", "ed_phase": "0"},
        {"case": "NA", "input": "é;.nii", "labels": "cavity=3,myocardium=2"},
    ]


def test_totals_are_no_case_and_a_case_may_have_their_name(tmp_path):
    cases = read_cases(saved(tmp_path, "case,input,age\nmean,a.nii,60\nb,,50\nTotal,,110\n"))
    assert [case["case"] for case in cases] == ["mean", "b"]


def test_written_text_is_never_a_formula(tmp_path):
    names = ["=1+1", "+1", "-a", "@SUM(A1)", "a\r=1", 'a,"b"', None]
    write_table(pd.DataFrame({"case": names, "strain": -19.5}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["case"] for row in rows] == [
        "'=1+1",
        "'+1",
        "'-a",
        "'@SUM(A1)",
        "a\n=1",
        'a,"b"',
        "",
    ]
    assert {row["strain"] for row in rows} == {"-19.5"}
