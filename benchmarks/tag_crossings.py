"""Real tags: the tracker against the grid's crossings in ``amrg-tagged``, one slice at a time.

python -m benchmarks.tag_crossings [--tuning] [--picture FILE.png]

The landmarks are model-labelled, by a method that shares nothing with the tracker. Each is the
centre of four crossings, a bright square, which is far clearer than a crossing itself. It is linked
to the nearest one in the next frame, as long as its step agrees with its neighbours'. Late phases
therefore score only the squares that are still clear. To score tags that are not, the tracker also
gets harder copies of each slice, whose landmarks are known from the original.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.mr_cases import data_folder
from benchmarks.tables import print_table
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import open_study
from cardiotrack.mr.analysis import analyse_mr
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.mr.weights import wall_of
from cardiotrack.result.dataset import deformation_of
from cardiotrack.segment.mr import analyse_ed

TUNING, HELD_OUT = (4, 6, 8, 10), (5, 7, 9, 11)  # Slices, counted from the apex.
ES_PHASE = 8
_PERIOD = 7 / 1.328  # Of the tags, in pixels.
_FROM_NEIGHBOURS = 0.22 * _PERIOD  # How far a step may differ from theirs.
_MOST_MISSES = 1


def _centres(frame: Array) -> Floats:
    """The ``(y, x)`` pixels of the bright squares, each midway between four crossings."""
    band = -ndimage.gaussian_laplace(frame.astype(float), 0.21 * _PERIOD)
    peaks = np.argwhere((band == ndimage.maximum_filter(band, 3)) & (band > 0))
    peaks = peaks[((peaks > 0) & (peaks < np.subtract(band.shape, 1))).all(axis=1)]
    before, after = (
        np.column_stack([band[tuple((peaks + side * step).T)] for step in np.eye(2, dtype=int)])
        for side in (-1, 1)
    )
    return peaks + (after - before) / (4 * band[tuple(peaks.T)][:, None] - 2 * (before + after))


def follow_crossings(frames: Array, muscle: Array) -> Floats:
    """``(phase, square, 2)`` pixels of those that start in ``muscle``, and NaN where in doubt."""
    start = _centres(frames[0])
    start = start[muscle[tuple(np.rint(start).astype(int).T)]]
    neighbours = KDTree(start).query(start, 5)[1]
    track, agreed = [start], [np.ones(len(start), bool)]
    for frame in frames[1:]:
        found, last = KDTree(_centres(frame)), track[-1]
        usual = np.zeros_like(last)
        for _ in range(2):
            nearest = found.query(last + usual)[1]
            steps = found.data[nearest] - last
            usual = np.median(steps[neighbours], axis=1)
        agreed.append(length(steps - usual) < _FROM_NEIGHBOURS)
        track.append(last + np.where(agreed[-1][:, np.newaxis], steps, usual))
    is_clear = np.array(agreed) & (np.cumsum(~np.array(agreed), axis=0) <= _MOST_MISSES)
    return np.where(is_clear[..., np.newaxis], track, np.nan)


@dataclass(frozen=True, eq=False)
class TaggedSlice:
    sequence: xr.DataArray
    contour: Contour
    crossings: Points
    """``(phase, crossing, 3)`` in LPS mm."""
    es_phase: int = ES_PHASE


def tagged_slices(numbers: tuple[int, ...]) -> Iterator[TaggedSlice]:
    """Short-axis slices, each with its cut through the study's automatic contour."""
    views = sort_study(open_study(data_folder() / "amrg-tagged" / "study.zip"))
    wall = wall_of(analyse_ed(views, {}).contour)
    for number in numbers:
        whole = views.tagged[0].slices[number]
        sequence = whole.isel(grid_of(whole).box_around(wall.epi, 30)).compute()
        grid = grid_of(sequence)
        cavity, muscle = wall.masks(grid)
        pixels = follow_crossings(sequence.values[:, 0], muscle[0])
        crossings = grid.to_lps(np.pad(pixels[..., ::-1], [(0, 0), (0, 0), (0, 1)]))
        contour = fit_mask(cavity + 2 * muscle, grid, geometry="ring")
        yield TaggedSlice(sequence, contour, crossings)


def faded(case: TaggedSlice, share: float) -> TaggedSlice:
    """The tags keep only ``share`` of their contrast at ES, and fade on, in more noise."""
    frames = case.sequence.values.astype(np.float32)
    anatomy = ndimage.gaussian_filter(frames, 0.4 * _PERIOD, axes=(2, 3))
    tags, kept = frames - anatomy, share ** (np.arange(len(frames)) / ES_PHASE)
    noise = np.random.default_rng(0).normal(0, 0.25 * tags[0].std(), frames.shape)
    frames = anatomy + kept.reshape(-1, 1, 1, 1) * tags + noise
    return replace(case, sequence=case.sequence.copy(data=frames.astype(np.float32)))


def with_half_the_frames(case: TaggedSlice) -> TaggedSlice:
    return TaggedSlice(case.sequence[::2], case.contour, case.crossings[::2], case.es_phase // 2)


def with_blood_in_the_wall(case: TaggedSlice) -> TaggedSlice:
    """The endocardium is drawn 3 mm inside the cavity, whose tags make it look like muscle."""
    endo = case.contour.endo
    return replace(case, contour=Contour(endo - 3 * unit(endo - endo.mean(0)), case.contour.epi))


COPIES = {
    "As acquired": lambda case: case,
    "Faded to 40 % at ES": partial(faded, share=0.4),
    "Faded to 15 % at ES": partial(faded, share=0.15),
    "Half the frames": with_half_the_frames,
    "Blood in the contour": with_blood_in_the_wall,
}


def errors_and_least_area(case: TaggedSlice) -> tuple[Floats, float]:
    """The error in mm by phase and crossing, and the wall's least area ratio in any phase."""
    result = analyse_mr(views_of_sequence(case.sequence, "tagged"), case.contour).result
    deformation, wall = deformation_of(result), wall_of(case.contour)
    muscle = np.concatenate([wall.layer(depth) for depth in np.linspace(0, 1, 9)])
    areas = [np.linalg.det(deformation.gradient(muscle, p)) for p in range(len(case.sequence))]
    return length(deformation.trajectories(case.crossings[0]) - case.crossings), np.min(areas)


def draw(cases: list[TaggedSlice], path: Path) -> None:
    """A row a slice, at four phases, with each landmark and its path so far."""
    figure = Figure(figsize=(14, 3.5 * len(cases)), layout="constrained")
    for case, row in zip(cases, figure.subplots(len(cases), 4), strict=True):
        x, y, _ = np.moveaxis(grid_of(case.sequence).to_index(case.crossings), -1, 0)
        for phase, axes in zip((0, ES_PHASE // 2, ES_PHASE, 2 * ES_PHASE), row, strict=True):
            axes.imshow(case.sequence.values[phase, 0], cmap="gray", interpolation="bicubic")
            axes.plot(x[: phase + 1], y[: phase + 1], "y", x[phase], y[phase], "r.", linewidth=0.6)
            axes.set_axis_off()
    figure.savefig(path)


def main(*, tuning: bool, picture: Path | None) -> None:
    cases, rows = list(tagged_slices(TUNING if tuning else HELD_OUT)), []
    if picture:
        draw(cases, picture)
    for name, copy in COPIES.items():
        copies = [copy(case) for case in cases]
        by_slice, areas = zip(*map(errors_and_least_area, copies), strict=True)
        errors = np.hstack(by_slice)
        at_es, later = errors[copies[0].es_phase], errors[1:]
        figures = np.nanmedian(at_es), np.nanmedian(later), np.nanmean(later), min(areas)
        rows.append([name, np.isfinite(at_es).sum(), *(f"{figure:.2f}" for figure in figures)])
    medians = ["Median at ES, mm", "Median over the cycle, mm"]
    print_table(["Slices", "Landmarks at ES", *medians, "Mean, mm", "Least area ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the slices to choose settings on")
    parser.add_argument("--picture", type=Path, help="draw the landmarks, to check them by eye")
    main(**vars(parser.parse_args()))
