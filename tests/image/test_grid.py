import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.messages import InputError
from tests.shapes import turn

SHAPE = (9, 8, 7)


def oblique_grid(seed):
    return Grid.from_axes(SHAPE, turn(seed) * [0.7, 1.0, 2.5], np.array([10.0, -20.0, 5.0]))


ranges = st.builds(slice, st.integers(0, 2), st.integers(5, 7), st.integers(1, 3))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 99), ranges, ranges, st.booleans())
def test_a_selection_keeps_each_voxel_in_its_place(seed, along_x, along_z, flip):
    grid = oblique_grid(seed)
    sequence = make_sequence(np.moveaxis(grid.centres(), -1, 0), grid.affine)
    part = sequence.isel(x=along_x, z=along_z, y=slice(None, None, -1 if flip else 1))
    assert np.allclose(np.moveaxis(part.values, 0, -1), grid_of(part).centres())


def test_an_uneven_selection_has_no_grid():
    sequence = make_sequence(np.zeros((2, *SHAPE)), np.eye(4))
    with pytest.raises(InputError, match="evenly"):
        grid_of(sequence.isel(x=[0, 1, 4]))


def test_sampling_is_exact_on_a_ramp_and_marks_the_outside():
    grid, slope = oblique_grid(1), np.array([1.0, -2.0, 0.5])
    points = grid.to_lps(np.random.default_rng(0).uniform(0, 6, (50, 3)))
    ramp = grid.centres() @ slope
    assert np.allclose(sample(ramp, grid, points), points @ slope, atol=1e-4)
    assert (sample(ramp, grid, points + 100, outside=-7) == -7).all()
