import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.planning import last_acquired, of_main_protocol
from cardiotrack.io.stack import stack_slices
from cardiotrack.messages import InputError

PLANNED = 10.0 * np.arange(8)


def acquired(heights, first_series, *, degrees=0, thickness=8, phases=4, one_series=False):
    """Slices that hold their series' number, turned about their centres."""
    axes = Rotation.from_euler("x", degrees, degrees=True).as_matrix() * [2, 2, thickness]
    slices = []
    for n, height in enumerate(heights):
        affine, number = np.eye(4), first_series + n * (not one_series)
        affine[:3] = np.column_stack([axes, [0, 0, height] - axes @ [31.5, 31.5, 0]])
        values = np.full((phases, 1, 64, 64), number, np.uint8)
        slices.append(make_sequence(values, affine, series_number=number))
    return slices


def series_of(stack):
    return stack[0, :, 32, 32].values.tolist()


@pytest.mark.parametrize(("shift", "degrees"), [(0, 0), (2.5, 0), (-4, 0), (0, 3), (3, 6)])
def test_a_slice_that_was_planned_anew_takes_the_old_place(shift, degrees):
    stack = stack_slices(acquired([30 + shift], 20, degrees=degrees) + acquired(PLANNED, 1))
    assert series_of(stack) == [1, 2, 3, 20, 5, 6, 7, 8]
    assert grid_of(stack).spacing[2] == pytest.approx(10)


@pytest.mark.parametrize("one_series", [False, True])
@pytest.mark.parametrize(("shift", "degrees"), [(2, 0), (4, 0), (5, 0), (-7, 0), (14, 0), (3, 12)])
def test_a_stack_that_was_planned_anew_replaces_the_old_one(shift, degrees, one_series):
    again = acquired(PLANNED + shift, 20, degrees=degrees, one_series=one_series)
    kept, unused = last_acquired(again + acquired(PLANNED, 1, one_series=one_series))
    assert [id(piece) for piece in kept] == [id(piece) for piece in again]
    assert len(unused) == 8


def test_a_repeat_that_was_broken_off_leaves_the_whole_stack():
    stack = stack_slices(acquired(PLANNED, 1) + acquired(PLANNED[:4] + 4, 20))
    assert series_of(stack) == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "slices",
    [
        acquired(PLANNED[::2], 1, one_series=True) + acquired(PLANNED[1::2], 2, one_series=True),
        acquired(PLANNED / 2, 1),
        acquired(np.rint(0.64 * PLANNED), 1, thickness=6),
        acquired(PLANNED[:2], 1, degrees=3) + acquired(PLANNED[2:], 3),
    ],
    ids=["interleaved", "overlapping", "rounded", "tilted"],
)
def test_one_acquisition_loses_no_slice(slices):
    stack = stack_slices(slices)
    assert stack.sizes["z"] == 8
    assert not stack.attrs["notes"]


def test_two_slabs_out_of_step_keep_their_true_places():
    stack = stack_slices(acquired([0, 10, 20, 30, 45, 55, 65], 1))
    assert grid_of(stack).spacing[2] == pytest.approx(5)
    assert [series_of(stack)[z] for z in (0, 6, 9, 13)] == [1, 4, 5, 7]


def test_a_lone_cine_far_above_the_stack_does_not_join_it():
    assert stack_slices(acquired([*PLANNED, 114], 1)).sizes["z"] == 8


def test_missing_slices_are_listed_and_an_uneven_stack_is_refused():
    assert "Slice 2, 3, 4, 5" in stack_slices(acquired(PLANNED[[0, 1, 6, 7]], 1)).notes[0]
    with pytest.raises(InputError, match="no regular stack"):
        stack_slices(acquired([0.0, 10.0, 17.4, 24.6, 40.6, 57.6, 71.3, 86.3], 1, thickness=6))


def test_the_cine_is_the_protocol_that_covers_most_and_not_that_with_most_series():
    cine, maps = acquired(PLANNED, 1, phases=8), acquired([20, 30, 40] * 4, 20, phases=20)
    kept, unused = of_main_protocol(maps + cine)
    assert [id(piece) for piece in kept] == [id(piece) for piece in cine]
    assert len(unused) == 12
