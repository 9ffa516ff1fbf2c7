import numpy as np
import pytest
from scipy import stats

from cardiotrack.measures.agreement import agreement, paired_p_value
from cardiotrack.messages import InputError


def test_statistics_leave_out_incomplete_pairs():
    found = agreement([11, 19, 33, 41, np.nan], [10, 20, 30, 40, 50])
    line = stats.linregress([10, 20, 30, 40], [11, 19, 33, 41])
    assert (found.count, found.bias, found.mean_absolute) == (4, 1, 1.5)
    assert found.limits == pytest.approx(1 + 1.96 * np.sqrt(8 / 3) * np.array([-1, 1]))
    assert (found.slope, found.intercept, found.r) == pytest.approx(line[:3])


def test_paired_test_on_students_sleep_data():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    assert paired_p_value(first, second) == pytest.approx(0.002833, abs=1e-6)
    assert np.isnan(paired_p_value(first, first))


@pytest.mark.parametrize("reference", [[1, 2], [1, 2, np.nan]])
def test_too_few_or_unpaired_values(reference):
    with pytest.raises(InputError):
        agreement([1, 2, 3], reference)
