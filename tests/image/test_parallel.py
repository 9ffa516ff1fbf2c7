import numpy  # noqa: F401  Loads BLAS.
from threadpoolctl import threadpool_info, threadpool_limits

from cardiotrack.image.parallel import map_tasks, serial_algebra


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_work_gives_the_callers_blas_threads_back():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        assert map_tasks(serial_algebra(lambda _: blas_threads()), range(6)) == [{1}] * 6
        assert blas_threads() == before
