import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.anatomy.contour import ANGLES
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.messages import InputError
from cardiotrack.result.dataset import withhold
from tests.shapes import (
    SEPTUM,
    bullet_labels,
    centred_grid,
    circle,
    half_ellipse,
    half_ellipsoid,
    result_of,
    scaled,
    squeeze,
    turn,
    twisted,
    vertex_segments,
)

ENDO, EPI, BEAT = half_ellipsoid(), half_ellipsoid(34, 88), squeeze()
EDV = 2 / 3 * np.pi * 25**2 * 80 / 1000
SHRUNK = scaled(ENDO, BEAT, 0.2, 0.2)


def wrung(ed_points, radial=0.3):
    """Contraction, with a rotation that runs from -6 degrees at the base to 12 at the apex."""
    degrees = np.outer(BEAT, -6 + 18 * ed_points[:, 2] / 80)
    return twisted(scaled(ed_points, BEAT, radial), degrees)


def with_lesion(number=7):
    positions = wrung(ENDO)
    return np.where((vertex_segments(ENDO, SEPTUM) == number)[:, None], ENDO, positions)


def numbers_of(measures):
    return {key: value for key, value in measures.summary.items() if isinstance(value, float)}


def test_uniform_shrinking_in_closed_form():
    found = measure(result_of(SHRUNK, scaled(EPI, BEAT, 0.2, 0.2)), bsa_m2=2)
    stroke = EDV * (1 - 0.8**3)
    time = np.linspace(0, 1, 5000)
    fastest = np.gradient(EDV * (1 - 0.2 * np.sin(np.pi * time) ** 2) ** 3, time).max()
    expected = {
        "es_phase": 10,
        "edv_ml": EDV,
        "esv_ml": EDV * 0.8**3,
        "sv_ml": stroke,
        "sv_ml_m2": stroke / 2,
        "ef_percent": 48.8,
        "heart_rate_bpm": 60,
        "cardiac_output_l_min": stroke * 0.06,
        "mass_g": 1.05 * EDV * (34**2 * 88 / (25**2 * 80) - 1),
        "sphericity": 4 * 25**2 / 80**2,
        "peak_ejection_rate_ml_s": fastest,
        "peak_filling_rate_ml_s": fastest,
        "gls_percent": -20,
        "gcs_percent": -20,
        "grs_percent": -20,
        "gas_percent": -36,
        "gls_peak_rate_per_s": -0.2 * np.pi,
        "gcs_time_to_peak_ms": 500,
        "mapse_mm": 16,
        "twist_deg": 0,
        "dyssynchrony_percent": 0,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=0.005, abs=1e-6)
    np.testing.assert_allclose(found.segments["longitudinal_percent"], -20)
    np.testing.assert_allclose(found.segments["ef_percent"], 48.8)
    assert found.segments["edv_ml"].sum() == pytest.approx(found["edv_ml"])
    rate = -0.2 * np.pi * np.sin(2 * np.pi * np.arange(20) / 20)
    np.testing.assert_allclose(found.curves["gls_rate_per_s"], rate, atol=0.005)


def test_directions_are_not_mixed():
    found = measure(result_of(scaled(ENDO, BEAT, 0, 0.15)))
    assert found["gcs_percent"] == pytest.approx(0, abs=1e-9)
    assert found.segments["longitudinal_percent"][0] == pytest.approx(-15, abs=0.1)
    at_es = found.maps.isel(phase=10).dropna("vertex")
    np.testing.assert_allclose(at_es["radial_displacement_mm"], 0, atol=1e-9)
    np.testing.assert_allclose(
        at_es["longitudinal_displacement_mm"], 12 * (1 - at_es["depth"]), atol=1e-9
    )


def test_thickening_is_unmoved_by_the_layers_sliding():
    inner = twisted(scaled(circle(25), BEAT, 0.28), 8 * BEAT[:, None])
    found = measure(result_of(inner, scaled(circle(35), BEAT, 0.1), towards_base=[0, 0, -1]))
    assert found["grs_percent"] == pytest.approx(35, abs=0.5)
    assert found["gcs_percent"] == pytest.approx(-28)
    assert found["fac_percent"] == pytest.approx(100 * (1 - 0.72**2))
    assert found["rotation_deg"] == pytest.approx(8)
    at_es = found.segments.iloc[0]
    assert at_es["circumferential_displacement_mm"] == pytest.approx(18 * np.sin(np.radians(8)))
    assert at_es["radial_displacement_mm"] == pytest.approx(25 - 18 * np.cos(np.radians(8)))


def test_twist_is_apical_minus_basal_rotation_even_as_the_heart_swings():
    swing = Rotation.from_rotvec(np.outer(BEAT, [0.2, -0.1, 0])).as_matrix()
    found = measure(result_of(wrung(ENDO) @ swing.swapaxes(1, 2) + 9 * BEAT[:, None, None]))
    keys = "basal_rotation_deg", "apical_rotation_deg", "twist_deg", "torsion_deg_cm"
    assert [found[key] for key in keys] == pytest.approx([-3, 9, 12, 12 / (16 / 3)])


def test_dyssynchrony_below_one_frame():
    ahead = scaled(ENDO, squeeze(delay=0.0), 0.3, 0)
    late = squeeze(delay=0.03)
    behind = scaled(ENDO, late - late[0], 0.3, 0)
    lateral = np.isin(vertex_segments(ENDO, SEPTUM), [5, 6, 11, 12, 16])
    found = measure(result_of(np.where(lateral[:, None], behind, ahead)))
    assert found["dyssynchrony_percent"] == pytest.approx(
        np.std([3] * 5 + [0] * 11, ddof=1), abs=0.25
    )
    times = found.segments.set_index("segment")["circumferential_time_to_peak_ms"]
    assert (times[11], times[8]) == pytest.approx((530, 500), abs=4)


def test_global_strain_is_read_at_one_instant():
    late = squeeze(delay=0.2)
    positions = np.where(
        ENDO[:, :1] > 0, scaled(ENDO, late - late[0], 0.2, 0), scaled(ENDO, BEAT, 0.2, 0)
    )
    found = measure(result_of(positions))
    assert found["gcs_percent"] == found.curves["gcs_percent"][found["es_phase"]]
    assert found["gcs_percent"] > found.segments["circumferential_peak_percent"].mean() + 1


def test_turning_and_moving_the_patient_changes_nothing():
    endo, epi = wrung(ENDO) * [1, 0.8, 1], wrung(EPI, 0.1)
    first = measure(result_of(endo, epi))
    second = measure(
        result_of(endo @ turn(1).T + 300, epi @ turn(1).T + 300, septum=turn(1) @ SEPTUM)
    )
    assert numbers_of(second) == pytest.approx(numbers_of(first), abs=1e-6)
    pd.testing.assert_frame_equal(first.segments, second.segments, atol=1e-6)


def test_ed_may_be_any_phase():
    first = measure(result_of(wrung(ENDO)))
    second = measure(result_of(np.roll(wrung(ENDO), 14, axis=0), ed_phase=14))
    assert numbers_of(second) == pytest.approx(numbers_of(first))
    assert second["es_phase"] == 4
    np.testing.assert_allclose(
        np.roll(first.curves["flow_ml_s"], 14), second.curves["flow_ml_s"], atol=1e-9
    )


@pytest.fixture(scope="module")
def from_mask():
    """Measure one motion, with a weak anterior wall, from a mask on any grid."""

    def run(grid):
        contour = fit_mask(bullet_labels(grid), grid)
        tracks = []
        for surface, radial in ((contour.endo, 0.3), (contour.epi, 0.1)):
            points = surface + np.array([0, 0, 42.0])
            weak = 1 - np.exp(-((points - [0, 25, 42]) ** 2).sum(axis=1) / 400)
            tracks.append(points + weak[:, None] * (wrung(points, radial) - points))
        return measure(result_of(*tracks, septum=contour.septum))

    return run


@pytest.mark.parametrize(
    "grid",
    [
        centred_grid(2.0, 150, turn(3) * [-1, 1, 1]),
        centred_grid((1.5, 2, 2.5), 150, turn(2) * [1, 1, -1]),
    ],
    ids=["flipped", "resampled"],
)
def test_the_masks_grid_changes_no_measure(from_mask, grid):
    first, second = from_mask(centred_grid(2.0, 150, turn(3))), from_mask(grid)
    assert numbers_of(second) == pytest.approx(numbers_of(first), rel=0.025, abs=0.1)
    assert second["ef_percent"] == pytest.approx(first["ef_percent"], abs=0.2)
    assert second["twist_deg"] > 0
    assert second.segments["name"][second.segments["ef_percent"].idxmin()] == "mid anterior"


def test_a_mirror_image_is_named_only_on_the_users_word():
    truth = measure(result_of(with_lesion()))
    # A fit numbers the columns counter-clockwise in whatever coordinates it is given.
    columns_reversed = np.r_[
        0, np.arange(1, len(ENDO) - 1).reshape(-1, ANGLES)[:, ::-1].ravel(), -1
    ]
    result = result_of(with_lesion()[:, columns_reversed] * [1, -1, 1], orientation="unknown")
    unknown, told = measure(result), measure(with_handedness(result, mirrored=True))
    assert "mirrored" in unknown.absent["twist_deg"]
    assert unknown["twist_magnitude_deg"] == pytest.approx(truth["twist_deg"])
    weakest = unknown.segments["ef_percent"].idxmin()
    assert unknown.segments["name"][weakest] == "mid anterior or inferior"
    assert told["twist_deg"] == pytest.approx(truth["twist_deg"])
    columns = ["name", "ef_percent", "rotation_deg", "circumferential_displacement_mm"]
    pd.testing.assert_frame_equal(told.segments[columns], truth.segments[columns], atol=0.6)


def test_without_a_septum_no_wall_is_named():
    found = measure(result_of(SHRUNK, septum=None))
    assert not found.walls_named
    assert found.segments["name"][:16].str.fullmatch(r"\w+ sector \d").all()
    assert not found.segments["territory"].any()


def test_excluded_segments_leave_strain_but_not_volume():
    whole, rest = (measure(result_of(with_lesion()), excluded=left) for left in ([], [7, 17]))
    assert rest["gcs_percent"] != pytest.approx(whole["gcs_percent"], abs=0.5)
    assert rest["ef_percent"] == whole["ef_percent"]
    assert rest.segments["segment"][rest.segments["excluded"]].tolist() == [7, 17]


@pytest.mark.parametrize(
    ("result", "absent", "reason", "present"),
    [
        (result_of(SHRUNK), "mass_g grs_percent", "epicardium", "edv_ml"),
        (result_of(SHRUNK, frame_ms=None), "gls_peak_rate_per_s", "time", "dyssynchrony_percent"),
        (result_of(SHRUNK, frame_ms=None), "cardiac_output_l_min", "cycle", "sv_ml"),
        (result_of(SHRUNK, spacing_known=False), "edv_ml mapse_mm", "`spacing`", "ef_percent"),
        (
            result_of(SHRUNK[:11], full_cycle=False),
            "peak_filling_rate_ml_s dyssynchrony_percent",
            "full cycle",
            "peak_ejection_rate_ml_s",
        ),
        (result_of(SHRUNK[::10], full_cycle=False), "gls_time_to_peak_ms", "few", "mapse_mm"),
        (
            result_of(SHRUNK[10::-1], ed_phase=10, full_cycle=False),
            "peak_ejection_rate_ml_s",
            "end-systole",
            "mapse_mm",
        ),
        (
            result_of(SHRUNK, modality="mr", spacing=(1, 1, 8)),
            "gls_percent mapse_mm",
            "long axis",
            "gcs_percent",
        ),
        (result_of(scaled(half_ellipse(), BEAT)), "gcs_percent twist_deg", "view", "gls_percent"),
        (result_of(scaled(circle(), BEAT)), "edv_ml ef_percent", "slice", "fac_percent"),
    ],
)
def test_what_the_data_cannot_give_is_absent_with_a_reason(result, absent, reason, present):
    found = measure(result)
    for key in absent.split():
        with pytest.raises(KeyError, match=reason):
            found[key]
    assert abs(found[present]) < np.inf
    assert not set(found.absent) & set(found.summary)
    assert np.isfinite(list(numbers_of(found).values())).all()
    for key in (*found.summary, *found.absent, *found.curves, *found.segments, *found.maps):
        assert describe(key).label


def test_unknown_spacing_leaves_no_length_anywhere():
    found = measure(result_of(SHRUNK, scaled(EPI, BEAT), spacing_known=False))
    keys = [*found.summary, *found.curves, *found.segments, *found.maps, *found.segment_curves]
    assert not [key for key in keys if {"ml", "mm", "g", "cm", "l"} & set(key.split("_"))]


def test_half_a_cycle_gives_the_same_systole():
    whole, half = measure(result_of(SHRUNK)), measure(result_of(SHRUNK[:11], full_cycle=False))
    for key in ("ef_percent", "peak_ejection_rate_ml_s", "gls_time_to_peak_ms"):
        assert half[key] == pytest.approx(whole[key], rel=0.005)


@pytest.mark.parametrize(("septum", "weak"), [(SEPTUM, "inferoseptal"), (-SEPTUM, "anterolateral")])
def test_an_apical_view_names_its_walls_by_the_septum(septum, weak):
    curve = half_ellipse()
    positions = np.where(curve[:, :1] < 0, scaled(curve, BEAT / 2), scaled(curve, BEAT))
    basal = measure(result_of(positions, septum=septum, view="4ch")).segments[:2]
    assert basal["name"][basal["longitudinal_percent"].idxmax()] == f"basal {weak}"


@pytest.mark.parametrize(
    "options", [{"bsa_m2": 180}, {"excluded": [18]}, {"excluded": range(1, 18)}]
)
def test_impossible_options(options):
    with pytest.raises(InputError):
        measure(result_of(SHRUNK), **options)


def all_keys(found):
    return [*found.summary, *found.curves, *found.segments, *found.maps, *found.segment_curves]


def test_untagged_mr_gives_no_rotation_anywhere():
    cine = result_of(wrung(ENDO), modality="mr")
    found = measure(cine)
    assert "Untagged" in found.absent["twist_deg"]
    assert not re.search("rotat|twist|torsion|circumferential_displ", " ".join(all_keys(found)))
    assert measure(cine.assign_attrs(tags_seen=1))["twist_deg"] == pytest.approx(12)


def test_a_short_axis_stack_gives_no_apical_cap():
    stack = result_of(SHRUNK, scaled(EPI, BEAT), modality="mr", spacing=(1, 1, 8))
    found = measure(stack)
    assert "apex" in found.absent["segment_17"]
    assert found.segments["segment"].tolist() == [*range(1, 17)]
    assert 17 not in found.segment_curves["segment"]
    assert found.maps.sel(vertex=found.maps["segment"] == 17).to_array().isnull().all()
    with_views = measure(stack.assign_attrs(long_axis_seen=1)).segments.iloc[16]
    assert np.isnan(with_views["ed_thickness_mm"])
    assert with_views["longitudinal_percent"] == pytest.approx(-20)


def test_coarse_voxels_are_judged_against_the_hearts_size():
    found = measure(result_of(SHRUNK, spacing=(5, 5, 5)))
    assert "coarse" in found.absent["gls_percent"]
    assert not re.search("g[lcra]s_|longitudinal_p|twist", " ".join(all_keys(found)))
    assert found["ef_percent"] == pytest.approx(48.8)
    assert "gls_percent" not in measure(result_of(SHRUNK / 10, spacing=(0.5, 0.5, 0.5)))
    assert "gls_percent" in measure(result_of(SHRUNK / 10, spacing=(0.2, 0.2, 0.2)))


@pytest.mark.parametrize(
    ("need", "absent", "present"),
    [
        ("volume", "edv_ml ef_percent mass_g gls_percent twist_deg mapse_mm", "heart_rate_bpm"),
        ("end-systole", "esv_ml ef_percent gls_percent gls_peak_percent twist_deg", "edv_ml"),
        ("motion", "ef_percent gcs_mid_percent mapse_mm es_thickness_mm", "max_ed_thickness_mm"),
        ("mass_g", "mass_g", "edv_ml"),
        ("segment 13", "segment_13", "gls_percent"),
    ],
)
def test_a_stage_can_withhold_measures(need, absent, present):
    found = measure(withhold(result_of(SHRUNK, scaled(EPI, BEAT)), need, "Because."))
    assert {found.absent[key] for key in absent.split()} == {"Because."}
    assert not set(absent.split()) & {*found.summary, *found.segments}
    assert present in found


def test_layers_and_thickness_of_a_ring():
    found = measure(result_of(scaled(circle(25), BEAT, 0.28), scaled(circle(35), BEAT, 0.1)))
    expected = {"gcs_percent": -28, "gcs_mid_percent": -17.5, "gcs_epi_percent": -10}
    expected |= {"ed_thickness_mm": 10, "es_thickness_mm": 13.5, "relative_wall_thickness": 0.4}
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    np.testing.assert_allclose(found.segments["circumferential_mid_percent"], -17.5)
    assert "thickness_mm" not in found.segments


def test_the_papers_echo_trackers_give_no_strain_across_the_wall():
    found = measure(result_of(SHRUNK, scaled(EPI, BEAT)).assign_attrs(method="combined"))
    assert "endocardium alone" in found.absent["grs_percent"]
    assert not {"gcs_mid_percent", "es_thickness_mm"} & set(all_keys(found))


def beat_with_waves(late_share, phases=40):
    """Systole until 0.35 s, early filling from 0.4 to 0.65 s and late filling from 0.84 s."""
    time = np.arange(phases) / phases
    ejected, early, late = (
        np.sin(np.pi / 2 * np.clip((time - start) / (stop - start), 0, 1)) ** 2
        for start, stop in ((0, 0.35), (0.4, 0.65), (0.84, 1))
    )
    return ejected - (1 - late_share) * early - late_share * late


def test_early_and_late_diastole():
    beat = beat_with_waves(0.3)
    twist = np.outer(beat, 18 * ENDO[:, 2] / 80)
    found = measure(result_of(twisted(scaled(ENDO, beat, 0.2, 0), twist), frame_ms=25))
    early, late = np.pi / 2 * 0.7 / 0.25, np.pi / 2 * 0.3 / 0.16
    expected = {"gcs_early_rate_per_s": 0.2 * early, "gcs_late_rate_per_s": 0.2 * late}
    expected |= {"gcs_rate_ratio": early / late, "untwisting_rate_deg_s": -12 * early}
    expected |= {"late_filling_rate_ml_s": EDV * 2 * 0.97 * 0.2 * late}
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=0.02)


def test_no_late_wave_is_made_up():
    fibrillating = measure(result_of(scaled(ENDO, beat_with_waves(0))))
    assert "early_filling_rate_ml_s" in fibrillating
    assert "atrium" in fibrillating.absent["filling_rate_ratio"]
    for beat in (BEAT, beat_with_waves(0.3, phases=12)):
        assert "late_filling_rate_ml_s" not in measure(result_of(scaled(ENDO, beat)))


def test_post_systolic_shortening_and_dispersion():
    late = squeeze(delay=0.1) - squeeze(delay=0.1)[0]
    lateral = np.isin(vertex_segments(ENDO, SEPTUM), [5, 6, 11, 12, 16])[:, None]
    positions = np.where(lateral, scaled(ENDO, late, 0.1, 0), scaled(ENDO, BEAT, 0.1, 0))
    found = measure(result_of(positions))
    inner = found.segments.set_index("segment").loc[[8, 11]]
    assert inner["circumferential_post_systolic_percent"][8] == pytest.approx(0, abs=1e-9)
    assert inner["circumferential_post_systolic_percent"][11] < -0.1
    parts = (
        inner["circumferential_peak_systolic_percent"][11],
        inner["circumferential_post_systolic_percent"][11],
    )
    assert sum(parts) == pytest.approx(inner["circumferential_peak_percent"][11])
    spread = np.std([100] * 5 + [0] * 11, ddof=1)
    assert found["circumferential_dispersion_ms"] == pytest.approx(spread, rel=0.15)


def test_body_surface_from_height_and_weight():
    def indexed(**record):
        return measure(result_of(SHRUNK).assign_attrs(record=json.dumps(record)))

    assert indexed(height=180, weight=80)["edv_ml_m2"] == pytest.approx(EDV / 2, rel=0.005)
    assert indexed(height=180, weight=80, bsa=1.5)["bsa_m2"] == 1.5
    assert "`weight`" in indexed(height=180).absent["bsa_m2"]
    for record in ({"height": 1.8, "weight": 80}, {"height": 80, "weight": 180}):
        with pytest.raises(InputError, match="`height`"):
            indexed(**record)


def test_measures_read_like_their_summary(small_result):
    measures = measure(small_result)
    assert dict(measures) == measures.summary
    assert "ef_percent" in measures
    assert not any(key in measures for key in measures.absent)


def test_the_choices_that_a_result_stores_are_the_defaults():
    lesion = np.where((vertex_segments(ENDO, SEPTUM) == 3)[:, None], ENDO, SHRUNK)
    plain = result_of(lesion)
    stored = plain.assign_attrs(record=json.dumps({"bsa": 1.9, "exclude": [3]}))
    assert measure(stored).summary == measure(plain, bsa_m2=1.9, excluded=[3]).summary
    assert measure(stored)["gls_percent"] < measure(plain)["gls_percent"]
    assert measure(stored, bsa_m2=1.5, excluded=()).summary == measure(plain, bsa_m2=1.5).summary
