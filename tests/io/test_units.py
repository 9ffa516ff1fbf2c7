import nibabel
import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence, times_of
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.units import with_credible_units, with_units
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.simulate.echo import simulate_echo
from tests.io.writers import has_note, voxels, write_nifti
from tests.shapes import half_ellipse, result_of, scaled, squeeze

PLANE, STACK, VOLUME = (1, 200, 200), (8, 100, 100), (40, 40, 40)


def opened(folder, shape, spacing, /, *, frame_ms=40, origin=0, **options):
    grid = Grid.from_axes(shape, np.diag(spacing), np.full(3, origin))
    path = write_nifti(folder / "a.nii", voxels(20, shape), grid, step=frame_ms)
    return open_sequence(path, **options)


@pytest.mark.parametrize(
    ("shape", "spacing", "origin", "is_known"),
    [
        (PLANE, (1, 1, 1), 0, False),
        (PLANE, (1, 1, 8), 0, True),
        (PLANE, (6, 6, 1), 0, False),
        (VOLUME, (1, 1, 1), 0, False),
        (VOLUME, (1, 1, 1), -20, True),
        (STACK, (1, 1, 1), -20, False),
        (STACK, (1.4, 1.4, 1), 0, False),
        (STACK, (1.4, 1.4, 100), 0, False),
        (STACK, (14, 14, 100), 0, False),
        (STACK, (0.1, 0.1, 1), 0, True),
    ],
)
def test_a_placeholder_or_impossible_spacing_is_unknown(tmp_path, shape, spacing, origin, is_known):
    sequence = opened(tmp_path, shape, spacing, origin=origin)
    assert sequence.spacing_known == is_known
    assert has_note(sequence, "`spacing`") != is_known
    supplied = opened(tmp_path, shape, spacing, origin=origin, spacing=spacing)
    assert supplied.spacing_known and not has_note(supplied, "`spacing`")
    assert grid_of(supplied).spacing == pytest.approx(spacing)


def test_a_stack_without_a_spacing_stays_a_stack_and_needs_three_numbers(tmp_path):
    x, _, z = grid_of(opened(tmp_path, STACK, (1, 1, 1))).spacing
    assert z > 3 * x
    with pytest.raises(InputError, match="needs 3 numbers"):
        opened(tmp_path, STACK, (1, 1, 1), spacing=1.4)


@pytest.mark.parametrize(
    ("pixel", "frame_ms", "is_known"),
    [(1.4, 38, True), (1.4, 3.349, False), (1.4, 380, False), (0.1, 5, True)],
)
def test_a_frame_time_must_suit_a_heart_of_the_pictures_size(tmp_path, pixel, frame_ms, is_known):
    sequence = opened(tmp_path, PLANE, (pixel, pixel, 8), frame_ms=frame_ms)
    assert (times_of(sequence) is not None) == is_known
    assert has_note(sequence, "`frame_ms`") != is_known
    assert times_of(open_sequence(tmp_path / "a.nii", frame_ms=frame_ms))[1] == frame_ms


@pytest.mark.parametrize(
    ("size", "cycle_ms", "supplied", "absent"),
    [
        (1, 900, {}, set()),
        (0.1, 900, {}, {"edv_ml"}),
        (0.1, 900, {"spacing": 0.5}, set()),
        (0.1, 120, {}, set()),
        (0.15, 420, {}, set()),
        (2.4, 1700, {}, set()),
        (5, 900, {}, {"edv_ml"}),
        (1, 100, {}, {"heart_rate_bpm"}),
    ],
    ids=["adult", "tenth", "supplied", "mouse", "fetus", "horse", "child x 10", "too quick"],
)
def test_units_must_suit_the_ventricle(tmp_path, size, cycle_ms, supplied, absent):
    sequence = opened(tmp_path, PLANE, (0.5, 0.5, 1), **supplied)
    result = result_of(size * scaled(half_ellipse(), squeeze())).assign_attrs(cycle_ms=cycle_ms)
    result = result.assign_coords(time_ms=("phase", np.arange(20) * cycle_ms / 20))
    measures = measure(with_credible_units(result, sequence))
    assert {"edv_ml", "ef_percent", "heart_rate_bpm"} - set(measures.summary) == absent
    assert absent <= set(measures.absent)


def test_a_converted_loop_gets_no_volumes_and_labels_on_its_own_axes(tmp_path):
    echo = simulate_echo(size="plane", phases=6)
    for name, values in {"a": echo.sequence.values[:, 0], "m": echo.contour.labels.values}.items():
        nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), tmp_path / f"{name}.nii")
    analysis = Case(tmp_path / "a.nii").analyse({"contour": tmp_path / "m.nii"})
    assert "ef_percent" in analysis.summary and "edv_ml" in analysis.summary["absent"]
    (tmp_path / "labels.nii.gz").write_bytes(analysis.export("labels.nii.gz"))
    labels = nibabel.load(tmp_path / "labels.nii.gz")
    assert labels.shape == nibabel.load(tmp_path / "a.nii").shape
    assert np.mean(labels.dataobj[..., 0] == echo.contour.labels.values[0].T) > 0.99


@pytest.mark.parametrize(("phases", "cycle_ms"), [(20, 500), (10, 1000)])
def test_a_supplied_frame_time_sets_the_length_of_a_whole_cycle_only(phases, cycle_ms):
    times = 50 * np.arange(phases)
    cine = make_sequence(np.zeros((phases, 1, 4, 4)), np.eye(4), time_ms=times, cycle_ms=1000)
    assert with_units(cine, None, 25).attrs["cycle_ms"] == pytest.approx(cycle_ms)
