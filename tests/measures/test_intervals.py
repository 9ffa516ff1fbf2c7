import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import cardiotrack as ct
from benchmarks.quality import conformal_quantile
from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.measures.glossary import QUANTITIES
from cardiotrack.measures.intervals import shipped_calibration
from cardiotrack.measures.quality import judge
from cardiotrack.messages import CONCERNS, CaseWarning
from tests.shapes import half_ellipsoid, result_of, scaled, squeeze

POSITIONS = scaled(half_ellipsoid(), squeeze())
SIZES = cavity_size(POSITIONS)


def stack(uncertainty=0.03, segmented=SIZES, warning=None, **attrs):
    """A cine MR result with the evidence that the pipeline leaves."""
    evidence = ("phase", np.full(len(SIZES), uncertainty))
    result = result_of(POSITIONS, 1.2 * POSITIONS, modality="mr").assign(
        size_uncertainty=evidence, wall_uncertainty=evidence, segmented_size=("phase", segmented)
    )
    warnings = json.dumps([asdict(CaseWarning(warning, "Because."))] if warning else [])
    facts = {"method": "patchwise", "start": "found", "long_axis_seen": 0, "warnings": warnings}
    return result.assign_attrs(facts | attrs)


def width(summary, key="ef_percent"):
    return summary[f"{key}_high"] - summary[f"{key}_low"]


@pytest.fixture(scope="module")
def plain():
    return ct.measure(stack())


def test_the_conformal_quantile_covers_nine_in_ten():
    scores = np.random.default_rng(0).exponential(size=(3000, 20))
    covered = [row[0] <= conformal_quantile(row[1:]) for row in scores]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    assert conformal_quantile(scores[0, :8]) is None


def test_each_interval_holds_its_value(plain):
    for key in ("edv_ml", "esv_ml", "ef_percent", "mass_g"):
        assert plain[f"{key}_low"] < plain[key] < plain[f"{key}_high"]
    own = shipped_calibration()["cine MR stack"]["edv_ml"]
    expected = own["factor"] * np.hypot(1, 0.03 / own["typical"])
    assert np.log(plain["edv_ml_high"] / plain["edv_ml"]) == pytest.approx(expected)
    assert plain["reliable"]


def test_an_unsure_segmentation_is_unreliable_and_says_why(plain):
    found = ct.measure(stack(uncertainty=0.5))
    assert width(found) > 2 * width(plain)
    assert not found["reliable"]
    assert [warning.code for warning in found.quality.warnings] == ["wide-interval"]
    assert "90 % interval" in found.notes[0]


def test_disagreeing_witnesses_widen_ef_unless_a_person_moved_the_wall(plain):
    deeper = SIZES[0] - 0.8 * (SIZES[0] - SIZES)
    found = ct.measure(stack(segmented=deeper))
    assert found["ef_percent_low"] < 0.8 * found["ef_percent"]
    assert width(found, "edv_ml") == width(plain, "edv_ml")
    edited = ct.measure(stack(segmented=deeper, record=json.dumps({"correction": {"9": []}})))
    assert width(edited) < width(found) / 1.3


def test_the_spread_between_beats_widens_less_with_more_beats(plain):
    two, eight = (
        np.ptp(
            judge(plain.summary | {"ef_percent_sd": 6, "beats": n}, plain.quality).intervals.limits[
                "ef_percent"
            ]
        )
        for n in (2, 8)
    )
    assert two > eight > width(plain)


def test_a_warning_takes_only_the_intervals_that_it_concerns(plain):
    found = ct.measure(stack(warning="valve-lost"))
    assert "Because." in found.absent["ef_percent_low"]
    assert not found["reliable"]
    assert width(found, "mass_g") == width(plain, "mass_g")
    # A stack has no longitudinal measure, and this warning concerns no other.
    found = ct.measure(stack(warning="apex-moves"))
    assert found["reliable"]
    assert width(found) == width(plain)


def test_every_warning_names_its_measures():
    source = " ".join(path.read_text() for path in Path(ct.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'CaseWarning\(\s*"([a-z-]+)"', source)) <= set(CONCERNS)
    assert {key for keys in CONCERNS.values() for key in keys} <= set(QUANTITIES)


@pytest.mark.parametrize(
    ("result", "key", "reason"),
    [
        (result_of(POSITIONS), "ef_percent", "Track it again"),
        (stack(method="paper"), "ef_percent", "default tracker"),
        (stack(record='{"network": {}}'), "ef_percent", "default tracker and network"),
        (stack(start="given"), "edv_ml", "given contour's own"),
        (stack().drop_vars("size_uncertainty"), "ef_percent", "No labelled patients"),
    ],
)
def test_what_nothing_calibrated_has_no_interval(result, key, reason):
    found = ct.measure(result)
    assert key in found.summary
    assert f"{key}_low" not in found.summary
    assert reason in found.absent[f"{key}_high"]


def test_a_saved_result_gives_the_same_intervals(tmp_path):
    result = ct.track(ct.simulate_echo(size="plane", phases=8).sequence)
    ct.save_result(result, tmp_path / "result.nc")
    fresh, saved = ct.measure(result), ct.measure(ct.open_result(tmp_path / "result.nc"))
    for key in ("ef_percent", "edv_ml", "gls_percent"):
        assert width(saved, key) == width(fresh, key) > 0
