import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import cardiotrack as ct
from benchmarks.echo_segmentation import as_video, pairs, scores, sequences, with_hidden_wall
from cardiotrack.anatomy.geometry import (
    dice,
    distance_to_contour,
    enclosed_volume,
    surface_distance,
)
from cardiotrack.image.sequence import grid_of
from cardiotrack.measures.ventricle import wall_segments_of
from cardiotrack.messages import InputError
from cardiotrack.result.dataset import contour_of
from cardiotrack.segment.echo_view import segment_view
from cardiotrack.segment.network import load_network
from cardiotrack.training.phantom_echo import echo_phantom


@pytest.fixture(scope="module")
def plane():
    return ct.simulate_echo(size="plane", seed=305, phases=10)


@pytest.fixture(scope="module")
def speckle(plane):
    sector = plane.sequence.values.max(axis=0) > 0
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(4, *sector.shape)), (1, 0, 2, 2))
    frames = (sector * np.clip(100 + 200 * noise, 1, 255)).astype(np.uint8)
    return ct.make_sequence(frames, grid_of(plane.sequence).affine)


def test_ed_and_both_borders_are_found_in_a_loop_that_starts_in_systole(plane):
    found = ct.find_contour(plane.sequence.roll(phase=6))
    assert abs(found.phase - 6) <= 1
    assert surface_distance(found.endo, plane.contour.endo) < 2
    assert surface_distance(found.epi, plane.contour.epi) < 3


def test_speckle_without_a_heart_is_refused(speckle):
    with pytest.raises(InputError, match=r"No left ventricle.*`clicks`"):
        ct.track(speckle)


def test_clicks_give_a_doubted_shape_where_no_border_is_seen(plane, speckle):
    clicks = plane.contour.endo[[24, 0, 48]]
    contour = ct.contour_from_clicks(speckle, 0, *clicks)
    assert distance_to_contour(clicks, contour.endo).max() < 0.01
    assert "standard shape" in contour.warnings[0].cause


def test_a_short_axis_view_in_a_sector_is_a_ring():
    phantom = echo_phantom(np.random.default_rng(1), "sax")
    sequence = ct.make_sequence(np.tile(phantom.image, (2, 1, 1, 1)), np.diag([0.9, 0.9, 1, 1]))
    result = ct.track(sequence, modality="echo")
    assert (result.attrs["geometry"], result.attrs["view"]) == ("ring", "sa")
    assert dice(ct.move_labels(result).values[0, 0] == 1, phantom.labels == 1) > 0.85
    assert not {"ef_percent", "gls_percent"} & set(ct.measure(result).summary)


def test_a_pair_has_its_volumes_and_no_strain(plane):
    volumes = enclosed_volume(plane.positions)
    result = ct.track(plane.sequence[[0, volumes.argmin()]], plane.contour, cycle="partial")
    measures = ct.measure(result)
    assert np.array_equal(contour_of(result).endo, plane.contour.endo)
    assert measures.summary["ef_percent"] == pytest.approx(
        100 * np.ptp(volumes) / volumes[0], abs=7
    )
    assert "tissue to be matched" in measures.absent["gls_percent"]


@pytest.mark.parametrize("view", ["4CH", "2CH"])
def test_real_walls_are_named_however_the_picture_is_flipped(real_data, view):
    stem = real_data / "camus" / "patient0001" / f"patient0001_{view}"
    sequence = ct.open_sequence(f"{stem}_half_sequence.nii.gz")[::8]
    wanted = {"4CH": "basal inferoseptal", "2CH": "basal inferior"}[view]
    for step in (1, -1):
        flipped = ct.make_sequence(sequence.values[..., ::step], np.diag([0.3, 0.3, 1, 1]))
        result = ct.track(flipped)
        regions = wall_segments_of(result)
        hinge = (0, -1)[np.argmin(step * contour_of(result).endo[[0, -1], 0])]
        assert regions.name(regions.segment[hinge]) == wanted


def test_a_guessed_wall_gives_no_ef_but_a_given_contour_keeps_its_size(real_data):
    example = list(pairs("4CH", held_out=True))[12]
    images = with_hidden_wall(example, 14).images
    assert "One wall is hidden" in ct.measure(ct.track(images)).absent["edv_ml"]
    given = ct.measure(ct.track(images, ct.fit_mask(example.labels[0], example.grid, cavity=1)))
    assert "edv_ml" in given.summary
    assert "One wall is hidden" in given.absent["ef_percent"]
    assert "volume_ml" not in given.curves and not given["reliable"]


def test_a_wall_that_is_hidden_through_a_sequence_gives_no_volumes(real_data):
    for number, example in enumerate(sequences()):
        measures = ct.measure(ct.track(with_hidden_wall(example, number).images))
        assert {"edv_ml", "ef_percent"} <= measures.absent.keys()


@pytest.mark.parametrize("phases", [np.arange(10).repeat(2), np.array([0, 4] * 6 + [4, 0, 4])])
def test_sharing_the_mirror_image_between_phases_keeps_the_swing(plane, phases):
    network, loop = load_network("echo"), plane.sequence
    shared, alone = (segment_view(one, network).areas(1)[:, 0] for one in (loop[phases], loop))
    assert np.ptp(shared) == pytest.approx(np.ptp(alone[phases]), rel=0.1)


def mean_scores(examples):
    rows = [scores(example) for example in examples]
    return {name: np.nanmean([abs(row[name]) for row in rows]) for name in rows[0]}


def test_accuracy_on_real_pairs(real_data):
    mean = mean_scores(list(pairs("4CH"))[::6])
    for name, least in {"ed": 0.959, "es": 0.951, "wall": 0.895, "atrium": 0.92}.items():
        assert mean[name] > least, name
    assert mean["ef"] < 3.7
    assert mean["edv"] < 6.8


def test_accuracy_on_real_sequences_and_as_dark_video(real_data, tmp_path):
    examples = list(sequences())[5:7]
    mean = mean_scores(examples)
    for name, least in {"ed": 0.935, "es": 0.92, "wall": 0.835, "atrium": 0.95}.items():
        assert mean[name] > least, name
    assert mean["ef"] < 2.5
    video = mean_scores([as_video(examples[0], tmp_path / "clip.mp4")])
    assert min(video["ed"], video["es"]) > 0.918
    assert video["ef"] < 9.5
