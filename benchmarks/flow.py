"""Dense optical flow beside scikit-image's ILK on the same grid, and under a memory cap.

python -m benchmarks.flow [speed] [memory]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from scipy import ndimage

from benchmarks.camus import camus_cases
from benchmarks.peers import skimage_ilk
from benchmarks.tables import print_table
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import gradients
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.registration.optical_flow import optical_flow
from cardiotrack.simulate.echo import simulate_echo

_SEED = 11
"""Settings were chosen on seed 0 and on the CAMUS tuning patients."""
_RADIUS_MM, _RADIUS_VOXELS = 7.0, 7
"""The wider gives ILK's box the standard deviation of our window. Seven voxels is its default."""
_CAP_MB = 500


@dataclass(frozen=True, eq=False)
class FlowCase:
    """A few phases, and the true ``(pair, point, 3)`` flow at ``points``."""

    name: str
    sequence: xr.DataArray
    points: Points
    truth: Floats


def _warped(name: str, last: xr.DataArray, scored: Array, pairs: int, seed: int) -> FlowCase:
    """Warp one phase again and again by a known smooth field, and add 5 % noise to each."""
    grid, random = grid_of(last), np.random.default_rng(seed)
    centres = grid.centres()
    waves = random.normal(size=(3, 3))
    waves *= 2 * np.pi / 100 / np.linalg.norm(waves, axis=0)  # 100 mm long.
    field = (1.5 * np.sin(centres @ waves) * (grid.size > 1)) @ grid.directions.T
    index = np.moveaxis(grid.to_index(centres + field), -1, 0)[::-1]
    frames = [last.values.astype(np.float32)]
    for _ in range(pairs):
        frames.insert(0, ndimage.map_coordinates(frames[0], index, order=3, mode="nearest"))
    noisy = frames + random.normal(0, 0.05 * frames[-1].std(), (pairs + 1, *grid.shape))
    sequence = make_sequence(noisy.astype(np.float32), grid.affine)
    points, truth = (np.stack([values[scored]] * pairs) for values in (centres, field))
    return FlowCase(name, sequence, points, truth)


def flow_cases(seed: int = _SEED) -> Iterator[FlowCase]:
    for shape, pairs in (((1, 512, 512), 8), ((96, 96, 96), 2)):
        texture = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 1.5)
        inner = np.zeros(shape, bool)
        inner[tuple(slice(8, -8) if n > 1 else slice(None) for n in shape)] = True
        last = make_sequence(texture[np.newaxis], np.eye(4))[0]
        yield _warped("Texture, known warp", last, inner, pairs, seed)
    real = next(case for case in camus_cases() if case.is_for_tuning == (seed == 0))
    frame, ventricle = real.sequence[real.ed_phase], real.ed.labels.values > 0
    yield _warped("CAMUS frame, known warp", frame, ventricle, 4, seed)
    for size, phases in (("plane", slice(0, 9)), ("small", slice(2, 6))):
        echo = simulate_echo(size=size, seed=seed)
        wall = (echo.positions + echo.epi_positions)[phases, echo.contour.template.is_wall] / 2
        sequence = echo.sequence.isel(phase=phases).assign_attrs(full_cycle=False).persist()
        yield FlowCase("Simulated echo, mid-wall", sequence, wall[:-1], np.diff(wall, axis=0))


def _ours(sequence: xr.DataArray) -> Floats:
    return optical_flow(sequence).compute(scheduler="synchronous").values


def _ilk(sequence: xr.DataArray, **options: int) -> Floats:
    grid, frames = grid_of(sequence), sequence.values.squeeze()
    axes = np.flatnonzero(grid.size > 1)[::-1]
    radius_mm = max(_RADIUS_MM, _RADIUS_VOXELS * grid.spacing[axes].min())
    flows = [
        skimage_ilk(first, second, grid.spacing[axes], radius_mm=radius_mm, **options)
        for first, second in pairwise(frames)
    ]
    return (np.array(flows) @ grid.directions.T[axes]).reshape(-1, *grid.shape, 3)


def _score(case: FlowCase, solver: Callable[[xr.DataArray], Floats]) -> tuple[float, Floats]:
    """Processor seconds a pair, and each point's error in mm."""
    start = time.process_time()
    flows = solver(case.sequence)
    seconds = (time.process_time() - start) / len(flows)
    grid = grid_of(case.sequence)
    found = [
        [sample(flow[..., axis], grid, points) for axis in range(3)]
        for flow, points in zip(flows, case.points, strict=True)
    ]
    return seconds, np.linalg.norm(np.swapaxes(found, 1, 2) - case.truth, axis=-1)


def speed() -> None:
    """A point at which our flow is NaN is scored as if it had been given no motion."""
    rows = []
    for case in flow_cases():
        _ours(case.sequence[:2])  # Loads the compiled kernels.
        seconds, errors = _score(case, _ours)
        missing = np.isnan(errors)
        errors[missing] = np.linalg.norm(case.truth, axis=-1)[missing]
        row = [case.name, " x ".join(str(n) for n in case.sequence.shape[:0:-1] if n > 1)]
        row += [f"{seconds:.3f}", f"{errors.mean():.3f}", f"{100 * missing.mean():.1f}"]
        for warps in (10, 2):
            ilk_seconds, ilk_errors = _score(case, partial(_ilk, warps=warps))
            row += [f"{ilk_seconds / seconds:.1f}", f"{ilk_errors.mean():.3f}"]
        rows.append(row)
    ours = ["Case", "Grid", "Seconds a pair", "Error mm", "NaN %"]
    ilk = ["ILK's time / ours", "ILK's error mm", "With 2 warps: time / ours", "Error mm"]
    print_table(ours + ilk, rows)


def _read_phase(path: Path, shape: tuple[int, ...], block_id: tuple[int, ...]) -> Floats:
    count = int(np.prod(shape))
    return np.fromfile(path, float, count, offset=8 * count * block_id[0]).reshape(1, *shape)


def _peak_mb() -> float:
    """This process's greatest resident memory. Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def memory() -> None:
    """Reduce a file ten times the cap on one worker, which is killed if it nears the cap."""
    shape = (128, 128, 128)
    volume = ndimage.gaussian_filter(np.random.default_rng(_SEED).random(shape), 4)
    count = int(np.ceil(10 * _CAP_MB * 1e6 / volume.nbytes))
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.NamedTemporaryFile() as file,
        LocalCluster(n_workers=1, memory_limit=_CAP_MB * 1e6, **local) as cluster,
        Client(cluster) as client,
    ):
        for phase in range(count):
            np.roll(volume, phase, axis=2).tofile(file)
        file.flush()
        chunks = ((1,) * count, *((n,) for n in shape))
        voxels = da.map_blocks(_read_phase, Path(file.name), shape, chunks=chunks, dtype=float)
        sequence, rows = make_sequence(voxels, np.diag([0.5, 0.5, 0.5, 1])), []
        worker = client.run(os.getpid)
        for compute in (gradients, optical_flow):
            start = time.perf_counter()
            inner = compute(sequence).isel(x=slice(16, -16), xyz=0)
            mean = float(inner.mean())
            seconds = time.perf_counter() - start
            assert client.run(os.getpid) == worker, "The worker passed its cap and was restarted."
            (peak,) = client.run(_peak_mb).values()
            sizes = (count * volume.nbytes / 1e6, _CAP_MB, peak, seconds)
            rows.append([compute.__name__, *(f"{size:.0f}" for size in sizes), f"{mean:.3f}"])
    header = ["Function", "Recording MB", "Cap MB", "Peak MB", "Wall seconds", "Mean along x"]
    print_table(header, rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "memory"):
        {"speed": speed, "memory": memory}[part]()
