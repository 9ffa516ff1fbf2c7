from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.image.sequence import grid_of, in_usual_order, make_sequence, reordered
from tests.io.writers import OBLIQUE, assert_same, voxels

DIAGONAL = np.diag([1.0, 1.0, 8.0, 1.0])
DIAGONAL[:3, :3] = Rotation.from_euler("z", 45, degrees=True).as_matrix() @ DIAGONAL[:3, :3]


@pytest.mark.parametrize("affine", [OBLIQUE.affine, DIAGONAL])
def test_all_48_orders_become_one_and_go_back(affine):
    usual = in_usual_order(make_sequence(voxels(), affine))
    image = nibabel.Nifti1Image(voxels().T, affine)
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        other = image.as_reoriented(np.column_stack([order, signs]))
        stored = make_sequence(np.asarray(other.dataobj).T, other.affine, time_ms=range(5))
        turned = in_usual_order(stored)
        assert_same(turned, usual.values, grid_of(usual))
        assert turned["time_ms"][-1] == 4
        assert_same(stored, *reordered(turned.values, grid_of(turned), grid_of(stored).directions))


def test_a_scanners_order_is_left_alone():
    stack = make_sequence(voxels(), np.diag([1.0, 1.0, 8.0, 1.0]))
    assert in_usual_order(stack) is stack
