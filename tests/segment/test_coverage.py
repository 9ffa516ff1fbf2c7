from dataclasses import replace

import nibabel
import numpy as np
import pytest

import cardiotrack as ct
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.stack import stack_slices
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import views_of_sequence
from cardiotrack.result.dataset import withheld_of
from cardiotrack.segment.coverage import check_stack, missing_part, unseen_parts
from cardiotrack.segment.network import load_network
from cardiotrack.segment.phases import segment_phases
from cardiotrack.segment.views import TaggedStack, Views

EVERY = np.arange(12)


@pytest.fixture(scope="module")
def slices(real_data):
    """Sunnybrook's first patient at ED and ES, from apex to base."""
    study = ct.open_study(real_data / "sunnybrook" / "SCD0000101.zip")
    return [piece[[18, 7]].persist() for piece in study.series]


@pytest.fixture(scope="module")
def restacked(slices):
    """Makes the segmentation and the sequence of chosen slices, stored as if they were a stack."""
    whole = stack_slices(slices)
    seen, voxels = segment_phases(whole, load_network("mr")), whole.values

    def choose(order, blank=()):
        chosen, logits = voxels[:, order], seen.logits[:, :, order]
        chosen[:, blank], logits[:, 0, blank] = 0, 50
        grid = Grid((len(order), *seen.grid.shape[1:]), seen.grid.affine)
        views = seen.view_probabilities[:, order]
        own = replace(seen, grid=grid, logits=logits, view_probabilities=views)
        return own, make_sequence(chosen, grid_of(whole).affine)

    return choose


@pytest.mark.parametrize(
    ("order", "blank"),
    [(EVERY, []), (EVERY[::-1], []), (EVERY[1:10], []), (EVERY, [5]), (EVERY, [10, 11])],
    ids=["whole", "from the base", "no spare slice", "one lost", "padded"],
)
def test_a_whole_ventricle_misses_nothing(restacked, order, blank):
    check_stack(*restacked(order, blank))
    assert missing_part(*restacked(order, blank)) is None


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("order", "blank", "cause"),
    [
        (EVERY[:6], [], "before the base"),
        (EVERY[6:], [], "before the apex"),
        (EVERY[4:8], [], "before the apex"),
        (EVERY, [4, 5, 6, 7], "between 3 and 8"),
        (np.delete(EVERY, [4, 5, 6, 7]), [], "missing before slice 4"),
    ],
)
def test_a_missing_part_is_named(restacked, order, blank, cause, direction):
    assert cause in missing_part(*restacked(order[::direction], blank)).reason


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (np.tile(EVERY, 2), "same image"),
        (np.repeat(EVERY, 2), "same image"),
        (np.insert(EVERY, 5, 5), "slices 5 and 6"),
        (np.random.default_rng(0).permutation(12), "out of order"),
        (np.r_[EVERY[::2], EVERY[1::2]], "out of order"),
    ],
)
def test_what_is_no_stack_is_refused(restacked, order, cause):
    with pytest.raises(InputError, match=cause):
        check_stack(*restacked(order))


def test_a_gap_in_a_study_takes_the_volumes_and_leaves_the_imaged_segments(slices):
    measures = ct.measure(ct.track(stack_slices(slices[:4] + slices[8:])))
    for key in ("edv_ml", "ef_percent", "mass_g", "gcs_percent", "ed_thickness_mm", "segment_8"):
        assert "between 3 and 8" in measures.absent[key]
    measured = measures.segments.dropna(subset="circumferential_percent")["segment"]
    assert set(measured) == {1, 2, 3, 4, 5, 6, 13, 14, 15, 16}


def test_the_basal_half_keeps_its_basal_segments_though_it_tapers_to_the_valve(slices):
    measures = ct.measure(ct.track(stack_slices(slices[6:])))
    assert "before the apex" in measures.absent["edv_ml"]
    measured = measures.segments.dropna(subset="circumferential_percent")["segment"]
    assert set(measured) == {1, 2, 3, 4, 5, 6}


def test_a_basal_a_mid_and_an_apical_slice_give_no_volume(real_data):
    series = ct.open_study(real_data / "sunnybrook" / "SCD0000201.zip").series
    measures = ct.measure(ct.track(stack_slices([piece[[19, 6]] for piece in series[4:9:2]])))
    assert "whole ventricle" in measures.absent["edv_ml"]


def test_the_steps_own_functions_make_the_same_checks(slices):
    half = stack_slices(slices[:6])
    tenfold = make_sequence(half.data, np.diag([10, 10, 10, 1]) @ grid_of(half).affine)
    result = ct.analyse_mr(views_of_sequence(tenfold, "mr")).result
    assert "before the base" in withheld_of(result)["volume"]
    assert not result.attrs["spacing_known"]
    twice = make_sequence(half.data[:, np.tile(range(6), 2)], grid_of(half).affine)
    with pytest.raises(InputError, match="same image"):
        ct.segment_ed(views_of_sequence(twice, "mr"))


@pytest.mark.parametrize(
    ("first", "count", "cause"), [(5, 9, None), (5, 4, "the apex"), (45, 5, "the base")]
)
def test_tags_alone_give_no_volume_for_part_of_a_heart(first, count, cause):
    grid = Grid.from_axes((count, 50, 50), np.diag([2.0, 2, 10]), np.array([-50.0, -50, first]))
    sequence = make_sequence(np.zeros((2, *grid.shape)), grid.affine)
    views = Views(sequence, tagged=(TaggedStack(sequence, (sequence,) * count, np.eye(3)[:2]),))
    x, y, z = np.moveaxis(grid.centres(), -1, 0)
    mask = (x**2 + y**2) / 27**2 + z**2 / 88**2 < 1
    unseen = unseen_parts({}, views, ct.fit_mask(mask.astype(np.uint8), grid))
    assert cause in unseen["volume"] if cause else not unseen


def test_a_mask_of_half_the_imaged_ventricle_gives_no_volume(real_data, tmp_path):
    folder = real_data / "acdc" / "patient090"
    mask = nibabel.load(folder / "patient090_frame04_gt.nii.gz")
    labels = np.asarray(mask.dataobj).copy()
    labels[..., :4] = 0
    nibabel.save(nibabel.Nifti1Image(labels, None, mask.header), tmp_path / "half.nii")
    pair = ct.open_sequence(folder / "patient090_4d.nii.gz")[[3, 10]]
    measures = ct.measure(ct.track(pair, tmp_path / "half.nii", ed_phase=0))
    assert "The contour spans only" in measures.absent["edv_ml"]
