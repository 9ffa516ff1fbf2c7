import numpy as np
import pytest

from cardiotrack.result.corrections import offsets_to


@pytest.mark.parametrize(
    ("full_cycle", "expected"), [(True, [0, 2, 4, 3, 2, 1]), (False, [0, 2, 4, 4, 4, 4])]
)
def test_a_correction_fades_towards_ed_where_the_cycle_reaches_it(full_cycle, expected):
    positions = np.random.default_rng(0).normal(size=(6, 5, 3))
    known = {0: positions[0], 2: positions[2] + [4, 0, 0]}
    offsets = offsets_to(known, positions, full_cycle=full_cycle)
    assert offsets[:, 0, 0] == pytest.approx(expected)
    assert not offsets[..., 1:].any()
