import numpy as np
import pytest

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.slice_axis import swap_with_z, with_slices_along_z
from tests.io.writers import OBLIQUE, assert_same, voxels


@pytest.mark.parametrize(
    ("axes", "columns"), [((0, 3, 2, 1), [2, 1, 0, 3]), ((0, 2, 1, 3), [0, 2, 1, 3])]
)
def test_slices_come_to_lie_along_z_and_go_back(axes, columns):
    values = voxels().transpose(axes)
    stored = make_sequence(values, OBLIQUE.affine[:, columns], time_ms=range(5), cycle_ms=800)
    stack = with_slices_along_z(stored)
    assert_same(stack, voxels(), OBLIQUE)
    assert (stack.attrs["cycle_ms"], stack["time_ms"][-1]) == (800, 4)
    back, grid = swap_with_z(stack.data, grid_of(stack), stack.attrs["slice_axis"])
    np.testing.assert_array_equal(back, values)
    assert grid.matches(grid_of(stored))


def test_a_usual_stack_is_left_alone():
    stack = make_sequence(voxels(), OBLIQUE.affine)
    assert with_slices_along_z(stack) is stack
