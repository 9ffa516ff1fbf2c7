from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import cardiotrack as ct
from benchmarks.segmentation import all_acdc, scores
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.stack import stack_slices
from cardiotrack.messages import InputError
from cardiotrack.mr.borders import _share_of_descent
from cardiotrack.pipeline.case import Case as Images
from cardiotrack.result.dataset import deformation_of, notes_of
from cardiotrack.segment.network import load_network
from cardiotrack.segment.phases import Segmentation
from cardiotrack.segment.stack import _basal_slices, _without_apical_cap
from cardiotrack.simulate.mr import simulate_mr


@pytest.fixture(scope="module")
def pair():
    simulated = simulate_mr(size="small", series=("sa",), phases=3, shift_mm=0)
    return stack_slices(simulated.study.series)[:2].assign_attrs(modality="mr").persist()


@pytest.fixture(scope="module")
def case(pair):
    return Images(pair)


@pytest.fixture(scope="module")
def found(case):
    return case.analyse({}).result


def cavities(result):
    return ct.move_labels(result).values == 1


def volumes(result):
    return enclosed_volume(result["positions"].values)


def test_surfaces_masks_and_points_agree(pair, found):
    counted = cavities(found).sum(axis=(1, 2, 3)) * grid_of(pair).voxel_volume
    assert volumes(found) == pytest.approx(counted, rel=0.01)
    ed, es = found["positions"].values
    assert np.linalg.norm(deformation_of(found).ed_to_phase(ed, 1) - es, axis=1).mean() < 0.7


@pytest.mark.parametrize("stored", [slice(None), slice(None, None, -1)])
def test_a_slice_left_out_at_end_systole_takes_only_its_own_volume(pair, found, stored):
    before = cavities(found)[:, stored]
    basal = np.arange(pair.sizes["z"])[stored][int(found["basal_slice"][1])]
    result = ct.track(pair[:, stored], slices=[f"{basal}@1=out"])
    assert not cavities(result)[1, basal].any()
    lost = before[1, basal].sum() * grid_of(pair).voxel_volume
    assert volumes(result) == pytest.approx(volumes(found) - [0, lost], rel=0.02)
    assert abs(int(result["basal_slice"][1]) - basal) == 1


def test_a_note_names_the_basal_slice(found):
    assert f"basal slice is number {int(found['basal_slice'][0])}," in " ".join(notes_of(found))


def test_a_slice_counted_in_stays_in_every_phase(case, found):
    basal = int(found["basal_slice"][0])
    assert found["basal_slice"][1] != basal
    result = case.analyse({"slices": {basal: "in"}}).result
    assert cavities(result)[:, basal].any(axis=(1, 2)).all()
    assert volumes(result)[1] > 1.05 * volumes(found)[1]


@pytest.mark.parametrize(
    ("slices", "cause"),
    [
        ("7=maybe", "SLICE=in"),
        ("99=out", "there are slices 0 to"),
        ("{apical}=out", "basal half"),
        ("{basal}@0=out {basal}@1=in", "contradict"),
    ],
)
def test_impossible_slices_are_refused(pair, case, found, slices, cause):
    basal = int(found["basal_slice"][0])
    given = slices.format(basal=basal, apical=pair.sizes["z"] - 1 - basal).split()
    with pytest.raises(InputError, match=cause):
        case.analyse({"slices": given})


def test_a_flickering_basal_slice_leaves_once_and_returns_once():
    sizes = np.array([10.0, 9, 7, 5, 4, 6, 8, 9.5])
    votes = np.array([[1, -0.2, 1, -1, 0.3, -1, 1, 1]]).T
    shown = _basal_slices(votes, sizes, np.zeros((8, 1), int))
    assert shown[:, 0].tolist() == (sizes >= 7).tolist()


def test_a_users_wider_border_is_kept_at_end_systole(pair, case, found):
    wider = ndimage.binary_dilation(
        cavities(found)[0], ndimage.generate_binary_structure(2, 1)[None]
    )
    contour = ct.fit_mask(wider.astype(np.uint8), grid_of(pair))
    result = case.analyse({"contour": contour, "ed_phase": 0}).result
    gains = volumes(result) - volumes(found)
    assert np.array_equal(cavities(result)[0], wider)
    assert 0.5 * gains[0] < gains[1] < gains[0]


def test_borders_do_not_spoil_a_good_track_with_long_axis_views(tracked_study):
    simulated, views = tracked_study
    result = ct.analyse_mr(replace(views, tagged=()), simulated.contour).result
    assert np.ptp(result["segmented_size"].values - result["tracked_size"].values) > 1000
    assert volumes(result) == pytest.approx(result["tracked_size"].values, rel=0.01)


def test_real_pairs_agree_with_the_experts(real_data):
    rows = {case.name: np.abs(scores(case)) for case in all_acdc()}
    ed, es, wall, right, ef_error, edv_error, _ = np.mean([*rows.values()], axis=0)
    assert len(rows) == 30
    assert ed > 0.967 and es > 0.933 and wall > 0.893 and right > 0.905
    assert ef_error < 2.6 and edv_error < 2.4

    # A mean of 30 would hide the loss of one basal slice.
    few = [rows[name] for name in ("patient005", "patient011", "patient025", "patient065")]
    ed, es, wall, right, ef_error, edv_error, _ = np.mean(few, axis=0)
    assert ed > 0.967 and wall > 0.89 and right > 0.89 and edv_error < 1.5
    # At ES the network takes patient025's outflow slice for atrium, which dominates these two.
    assert es > 0.91 and ef_error < 3.4


@pytest.mark.parametrize("flip", [1, -1])
def test_the_right_ventricle_shows_a_mirror_image(real_data, flip):
    stack = ct.open_sequence(real_data / "sunnybrook" / "SCD0000101.zip")[[18, 7]]
    affine = np.diag([*grid_of(stack).spacing, 1])
    is_mirrored = flip * np.linalg.det(grid_of(stack).affine) < 0
    result = ct.track(ct.make_sequence(stack.values[..., ::flip], affine, modality="mr"))
    assert (result.attrs["handedness_known"], result.attrs["mirrored"]) == (1, is_mirrored)


@pytest.mark.parametrize("is_blood", [False, True])
@pytest.mark.parametrize("is_tagged", [False, True])
def test_a_cavity_that_widens_at_the_apex_counts_only_if_it_is_blood(is_blood, is_tagged):
    radius = np.hypot(*np.mgrid[-16:16, -16:16])
    inner = np.array([9, 4, 7, 9, 10, 10, 10])[:, None, None]
    labels = np.select([radius < inner, radius < inner + 3], [1, 2])
    images = np.choose(labels, [0.0, 1.0, 0.3])
    images[0, labels[0] == 1] = 1.0 if is_blood else 0.3
    images = 1 - images if is_tagged else images
    sequence = ct.make_sequence(np.stack([images] * 2), np.diag([2, 2, 10, 1]), modality="mr")
    network = load_network("mr")
    logits = 10.0 * (labels == network.label_values[:, None, None, None])
    views = np.zeros((2, len(labels), len(network.views)))
    seen = Segmentation(
        network, grid_of(sequence), np.stack([logits] * 2), views, sequence=sequence
    )
    areas = _without_apical_cap(seen, np.arange(5)[::-1]).areas(1)
    assert (areas[:, 0] > 1).tolist() == [is_blood] * 2
    assert areas[:, 1:] == pytest.approx(seen.areas(1)[:, 1:])


@pytest.mark.parametrize(("tracked_es", "es"), [(55, 50), (47, 50), (42, 44), (20, 38)])
def test_a_base_descends_within_its_slice_as_far_as_the_track_clearly_asks(tracked_es, es):
    share = _share_of_descent(*np.array([[100, 50], [100, 38], [100, tracked_es]]), 0)
    assert 50 - 12 * share == pytest.approx(es)
