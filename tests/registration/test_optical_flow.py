import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import ndimage

from cardiotrack.image.filters import build_pyramid, gradients
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import make_sequence
from cardiotrack.messages import InputError
from cardiotrack.registration.optical_flow import cells_over, lucas_kanade, optical_flow
from tests.shapes import turn

SCALES = [(3.0, 2.0), (1.5, 1.0), (0.6, 1.0)]


def flow_between(grid, first, second):
    levels = build_pyramid(make_sequence(np.stack([first, second]), grid.affine), SCALES)
    return lucas_kanade(levels, (0, 1), cells_over(grid, 4), window_mm=4)


def texture(shape):
    return ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 1.5)


@pytest.mark.parametrize("depth", [1, 40])
def test_a_known_warp_of_several_voxels_is_recovered(depth):
    grid = Grid.from_axes((depth, 60, 50), turn(3) * [1.0, 0.8, 1.2], np.array([5.0, 0, -9]))
    centre = grid.corners().mean(axis=0)

    def true_flow(points):
        return grid.directions @ [2.5, -1.5, 1.0 * (depth > 1)] - 0.04 * (points - centre)

    second = texture(grid.shape)
    first = sample(second, grid, grid.centres() + true_flow(grid.centres()))
    flow = flow_between(grid, first, second)
    points = centre + 0.5 * (grid.centres()[::3, ::3, ::3] - centre)
    assert np.linalg.norm(flow.at(points) - true_flow(points), axis=-1).mean() < 0.15
    assert np.allclose(flow.backwards(flow.forwards(points)), points, atol=0.02)


def test_a_blank_region_has_no_confidence():
    grid = Grid((1, 60, 120), np.eye(4))
    image = texture(grid.shape)
    image[..., 60:] = image.mean()
    confidence = flow_between(grid, image, image).confidence[0]
    assert confidence[3:-3, 2:10].min() > 0.7
    assert confidence[:, -6:].max() < 0.01


def drifting(shape, phases, **facts):
    """A texture that moves one voxel of 1 mm along x in each phase."""
    frames = [np.roll(texture(shape), phase, axis=-1) for phase in range(phases)]
    return make_sequence(np.array(frames), np.eye(4), **facts)


@pytest.mark.parametrize(("depth", "slice_mm"), [(1, 8.0), (40, 1.2)])
def test_dense_flow_recovers_a_known_warp_in_lps_millimetres(depth, slice_mm):
    grid = Grid.from_axes((depth, 60, 50), turn(3) * [1.0, 0.8, slice_mm], np.array([5.0, 0, -9]))
    centres = grid.centres()
    truth = grid.directions @ [2.5, -1.5, depth > 1] - 0.04 * (centres - centres.mean((0, 1, 2)))
    second = texture(grid.shape)
    first = sample(second, grid, centres + truth)
    flow = optical_flow(make_sequence(np.stack([first, second]), grid.affine))
    assert flow.dims == ("phase", "z", "y", "x", "xyz")
    errors = np.linalg.norm(flow.values[0] - truth, axis=-1)
    assert errors[depth // 4 : depth - depth // 4, 10:-10, 10:-10].mean() < 0.1


def test_only_a_full_cycle_flows_from_its_last_phase():
    assert optical_flow(drifting((1, 40, 40), 3)).phase.values.tolist() == [0, 1]
    closed = optical_flow(drifting((1, 40, 40), 3, full_cycle=True))
    assert closed.sel(z=0, y=20, x=20, xyz="x").values == pytest.approx([1, 1, -2], abs=0.05)


def test_flow_that_the_images_leave_open_is_nan_and_not_zero():
    frames = drifting((1, 60, 200), 2).values
    frames[..., 60:] = 0.5
    frames[..., 130:] += 0.1 * np.sin((np.arange(70) - np.arange(2).reshape(2, 1, 1, 1)) / 3)
    frames[0, 0, 5, 5] = np.nan
    flow = optical_flow(make_sequence(frames, np.eye(4))).values[0, 0]
    assert np.allclose(flow[20:-10, 15:40], [1, 0, 0], atol=0.1)
    assert np.isnan(flow[:, 90:]).all(), "blank, and then stripes"
    assert np.isnan(flow[5, 5]).all()
    assert optical_flow(make_sequence(np.ones((2, 9, 9, 9)), np.eye(4))).isnull().all()


@pytest.mark.parametrize("compute", [gradients, optical_flow])
def test_any_chunks_and_scheduler_give_the_same_answer(compute):
    sequence = drifting((12, 30, 30), 4)
    expected = compute(sequence).values
    rechunked = sequence.chunk(phase=3, z=5, y=7, x=11)
    assert np.array_equal(compute(rechunked), expected, equal_nan=True)
    assert np.array_equal(compute(sequence.compute()), expected, equal_nan=True)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster):
        assert np.array_equal(compute(rechunked), expected, equal_nan=True)


def peak_share_of_a_long_recording(compute):
    image, read = texture((1, 256, 256)), []

    def phase(block_id):
        read.append(block_id[0])
        return np.roll(image, block_id[0], axis=-1)[np.newaxis]

    chunks = ((1,) * 200, 1, 256, 256)
    voxels = da.map_blocks(phase, chunks=chunks, meta=np.empty((0,) * 4))
    field = compute(make_sequence(voxels, np.eye(4)))
    assert not read
    field[100].max().compute()  # This also imports and compiles, before memory is counted.
    assert set(read) <= {100, 101}
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        field.max().compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / voxels.nbytes


@pytest.mark.parametrize("compute", [gradients, optical_flow])
def test_a_long_recording_is_read_lazily_and_in_a_tenth_of_its_size(compute):
    # In a new process, since tracemalloc also counts the threads and tables that other tests left.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(peak_share_of_a_long_recording, compute).result() < 0.1


@pytest.mark.parametrize(
    ("selection", "window_mm", "cause"),
    [({"phase": [0]}, None, "two phases"), ({"z": 0}, None, "keep an axis"), ({}, 0, "window_mm")],
)
def test_unusable_input_to_dense_flow_is_refused(selection, window_mm, cause):
    with pytest.raises(InputError, match=cause):
        optical_flow(drifting((1, 20, 20), 2).isel(selection), window_mm=window_mm)
