import pytest

from cardiotrack.mr.analysis import analyse_mr
from cardiotrack.mr.sorting import sort_study
from cardiotrack.simulate.mr import simulate_mr


@pytest.fixture(scope="session")
def tracked_study():
    """A simulated study with every kind of series, and its views."""
    simulated = simulate_mr(size="small", seed=3)
    return simulated, sort_study(simulated.study)


@pytest.fixture(scope="session")
def full_analysis(tracked_study):
    simulated, views = tracked_study
    return analyse_mr(views, simulated.contour)
