from threadpoolctl import threadpool_info, threadpool_limits

from cardiotrack.echo.pipeline import track_echo


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tracking_borrows_blas_and_gives_it_back(small_echo):
    during, pair = set(), small_echo.sequence.isel(phase=[0, 1])
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        track_echo(
            pair, small_echo.contour, ed_phase=0, progress=lambda *_: during.update(blas_threads())
        )
        assert during == {1}
        assert blas_threads() == before
