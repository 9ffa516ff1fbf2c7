"""Train the valve detector on long-axis frames whose hinges are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, zoom

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.source import PathLike
from cardiotrack.io.study import Study, open_study
from cardiotrack.io.tables import read_cases
from cardiotrack.messages import InputError
from cardiotrack.mr.valve_detection import (
    DERIVED,
    SHAPE,
    TREE_DEPTH,
    BoostedTrees,
    Cascade,
    HingePrior,
    ValveDetector,
    box_on,
    candidates,
    classify_tissue,
    first_layer,
    haar_features,
    resample_to_box,
    save_detector,
    steerable_features,
)
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.heart import KINDS
from cardiotrack.simulate.mr import simulate_mr

FIRST_SEED = 5000  # Benchmarks and tests draw their hearts from below this.
_WRONG_PIXELS = 3.5
_NEGATIVES = 10  # For each positive, as in the paper.


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    """One labelled frame of a long-axis view."""

    view: str
    frame: Array
    grid: Grid
    hinges: Points
    """``(2, 3)``: first the anterior, anteroseptal or lateral one."""
    apex: Points
    length_mm: float
    """The cavity's length at ED."""


def simulated_examples(count: int, *, progress: Progress = silent) -> Iterator[LabelledFrame]:
    """Six phases of each long-axis view of ``count`` simulated hearts."""
    for n in range(count):
        progress("Simulating long-axis views", n / count)
        kind, seed = KINDS[n % len(KINDS)], FIRST_SEED + n
        simulated = simulate_mr(kind, seed=seed, series=VIEW_DEGREES, phases=5, shift_mm=1.5)
        apex = simulated.heart.endo[0]
        for view, cine in zip(simulated.names, simulated.study.series, strict=True):
            hinges = simulated.valve_points(view, np.arange(len(cine)) / len(cine))
            cavity_mm = float(length(hinges[0].mean(axis=0) - apex))
            for frame, pair in zip(cine.values, hinges, strict=True):
                yield LabelledFrame(view, frame, grid_of(cine), pair, apex, cavity_mm)


def train_detector(
    groups: Sequence[Sequence[LabelledFrame]],
    *,
    pictures: int = 500,
    rounds: int = 250,
    progress: Progress = silent,
) -> ValveDetector:
    """Fit each view's cascade to ``pictures`` randomly augmented examples.

    Every group is drawn from equally, so that a few real frames weigh as much as many simulated.
    """
    detector, rng = {}, np.random.default_rng(0)
    for n, view in enumerate(VIEW_DEGREES):
        progress(f"Training the {view} detector", n / len(VIEW_DEGREES))
        own = [[example for example in group if example.view == view] for group in groups]
        if not any(own):
            raise InputError(f"There is no labelled {view} view to learn from.")
        # A hinge in muscle looks much the same in every view, so the first layer learns from all.
        shared = _draw([_both_ways(group, view) for group in groups], pictures, rng)
        hinge = _train_first_layer(shared, rounds, rng)
        drawn = _draw(own, pictures, rng)
        pairs = np.array([pair.ravel() for _, pair, _ in drawn])
        prior = HingePrior(pairs.mean(axis=0), np.cov(pairs.T) + 4 * np.eye(4))
        second = drawn if view == DERIVED[0] else shared
        detector[view] = Cascade(
            hinge, _train_second_layer(second, view, hinge, rounds, rng), prior
        )
    return detector


Augmented = tuple[Floats, Floats, str]
"""A search box's picture, its hinges in pixels, and the view that it came from."""


def _both_ways(group: Sequence[LabelledFrame], view: str) -> list[LabelledFrame]:
    """A view's examples, and as many from the 2- and 4-chamber views turned either way."""
    others = [example for example in group if example.view != DERIVED[0]]
    turned = [replace(example, hinges=example.hinges[::-1]) for example in others]
    return 4 * [example for example in group if example.view == view] + others + turned


def _draw(
    groups: Sequence[Sequence[LabelledFrame]], count: int, rng: np.random.Generator
) -> list[Augmented]:
    filled = [group for group in groups if group]
    chosen = (filled[n % len(filled)] for n in range(count))
    return [_augmented(group[int(rng.integers(len(group)))], rng) for group in chosen]


def _augmented(example: LabelledFrame, rng: np.random.Generator) -> Augmented:
    """The example in a box that is misplaced as a contour's would be, warped and recoloured."""
    middle = example.hinges.mean(axis=0)
    axis = unit(middle - example.apex)
    centre = middle + example.length_mm * (0.035 * rng.normal(size=3) + 0.08 * rng.normal() * axis)
    side, size = example.hinges[0] - middle, example.length_mm * rng.lognormal(0, 0.1)
    box = box_on(example.grid, centre, axis + rng.normal(0, 0.1, 3), side, size)
    picture = resample_to_box(example.frame, example.grid, box)
    hinges = box.to_index(example.hinges)[:, :2]

    def field(cells: int) -> Floats:
        return zoom(rng.standard_normal((cells, cells)), np.divide(SHAPE, cells), order=2)

    warp = np.array([1.6 * field(8) + 0.6 * field(18) for _ in SHAPE])
    picture = map_coordinates(picture, np.indices(SHAPE) + warp, order=1, mode="nearest")
    pulled = hinges
    for _ in range(5):  # The warp pulls the picture, so a point's new place is its fixed point.
        shifts = [map_coordinates(part, pulled.T[::-1], order=1) for part in warp[::-1]]
        pulled = hinges - np.transpose(shifts)
    picture = gaussian_filter(picture, rng.uniform(0, 1.1)) ** rng.lognormal(0, 0.25)
    picture *= 1 + 0.08 * field(4) + rng.uniform(0, 0.08) * field(24)
    picture += rng.uniform(0, 0.04) * field(64)
    return np.clip(picture, 0, 1.3).astype(np.float32), pulled, example.view


def _train_first_layer(
    drawn: list[Augmented], rounds: int, rng: np.random.Generator
) -> BoostedTrees:
    samples, answers = [], []
    for picture, hinges, view in drawn:
        tissue = classify_tissue(picture)
        for side in (side for side in (0, 1) if (view, side) != DERIVED):
            pixels = candidates(tissue, side)
            misses = length(pixels - hinges[side])
            near = rng.permutation(np.flatnonzero((misses > _WRONG_PIXELS) & (misses < 10)))[:3]
            far = rng.permutation(np.flatnonzero(misses >= 10))[: _NEGATIVES - len(near)]
            right = np.clip(np.rint(hinges[side]), 0, np.subtract(SHAPE[::-1], 1)).astype(int)
            samples.append(
                haar_features(picture, np.vstack([right, pixels[near], pixels[far]]), side)
            )
            answers.append(np.arange(len(samples[-1])) == 0)
    return boost(np.vstack(samples), np.concatenate(answers), rounds=rounds)


def _train_second_layer(
    drawn: list[Augmented], view: str, hinge: BoostedTrees, rounds: int, rng: np.random.Generator
) -> BoostedTrees:
    """Its negatives are the first layer's mistakes, half of them with one hinge right."""
    samples, answers = [], []
    for picture, hinges, _ in drawn:
        pairs, _ = first_layer(picture, view, hinge)
        misses = length(pairs - hinges)
        is_wrong = misses.max(axis=1) > _WRONG_PIXELS + 1
        half_right = is_wrong & (misses.min(axis=1) < 2.5)
        wrong = np.concatenate(
            [rng.permutation(np.flatnonzero(one))[:_NEGATIVES] for one in (half_right, is_wrong)]
        )
        right = hinges + rng.normal(0, 0.7, (2, 2, 2))
        samples.append(steerable_features(picture, np.vstack([right, pairs[wrong]])))
        answers.append(np.arange(len(samples[-1])) < len(right))
    return boost(np.vstack(samples), np.concatenate(answers), rounds=rounds)


def boost(samples: Floats, is_positive: Array, *, rounds: int) -> BoostedTrees:
    """Fit a classifier in which both classes weigh the same, however rare the positives."""
    from sklearn import config_context
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    # Each split sees a few features, so the vote cannot rest on one cue that real images lack.
    weak = DecisionTreeClassifier(max_depth=TREE_DEPTH, max_features=12)
    weights = 1 / np.bincount(is_positive)[is_positive.astype(int)]
    with config_context(assume_finite=True):
        fitted = AdaBoostClassifier(weak, n_estimators=rounds, learning_rate=0.5, random_state=0)
        fitted.fit(np.asfortranarray(samples, np.float32), is_positive, sample_weight=weights)
    features, thresholds, votes = [], [], []
    shares = fitted.estimator_weights_ / fitted.estimator_weights_.sum()
    for estimator, share in zip(fitted.estimators_, shares, strict=False):
        tree, nodes = estimator.tree_, [0]
        for n in range(2**TREE_DEPTH - 1):  # An early leaf stands for both of its own children.
            children = tree.children_left[nodes[n]], tree.children_right[nodes[n]]
            nodes += [child if child >= 0 else nodes[n] for child in children]
        splits, leaves = nodes[: 2**TREE_DEPTH - 1], nodes[2**TREE_DEPTH - 1 :]
        features.append(np.maximum(tree.feature[splits], 0))
        thresholds.append(tree.threshold[splits])
        votes.append(share * (2 * tree.value[leaves, 0].argmax(axis=1) - 1))
    return BoostedTrees(
        np.array(features, np.int16), np.array(thresholds, "f4"), np.array(votes, "f4")
    )


_POINTS = ("first", "second", "apex")
_ON_SLICE_MM = 2.0


def train_valve(
    labels: Sequence[PathLike],
    out: PathLike,
    *,
    simulated: int = 60,
    data: Path | None = None,
    progress: Progress = silent,
) -> None:
    """Train on the tables' frames and on ``simulated`` hearts, which weigh as much together.

    A table has a row a frame: ``input`` (a DICOM folder or zip, relative to ``data`` or else to the
    table), ``view``, ``phase``, and LPS millimetres in ``first_x`` ... ``second_x`` ... ``apex_z``.
    The first hinge is the anterior, anteroseptal or lateral one.
    """
    labelled = [example for table in labels for example in read_examples(Path(table), data=data)]
    groups = [labelled, list(simulated_examples(simulated, progress=progress))]
    save_detector(train_detector(groups, progress=progress), out)


def read_examples(table: Path, *, data: Path | None = None) -> list[LabelledFrame]:
    """The frames that a table labels."""
    study_at = cache(open_study)
    rows, examples = read_cases(table), []
    for number, row in enumerate(rows, start=1):
        try:
            examples.append(_example(row, study_at((data or table.parent) / row["input"])))
        except KeyError as column:
            raise InputError(f"{table}, row {number}: the column {column} is empty.") from None
        except ValueError as error:
            raise InputError(f"{table}, row {number}: {error}") from None
    # The search box is scaled to the cavity at ED, which is when it is longest.
    longest: dict[str, float] = {}
    for row, example in zip(rows, examples, strict=True):
        longest[row["input"]] = max(example.length_mm, longest.get(row["input"], 0))
    return [
        replace(example, length_mm=longest[row["input"]])
        for row, example in zip(rows, examples, strict=True)
    ]


def _example(row: dict[str, str], study: Study) -> LabelledFrame:
    if row["view"] not in VIEW_DEGREES:
        raise InputError(f"the view must be one of {', '.join(VIEW_DEGREES)}.")
    points = np.array([[float(row[f"{name}_{axis}"]) for axis in "xyz"] for name in _POINTS])
    grids = [grid_of(piece) for piece in study.series]
    gaps = [np.abs((points - grid.affine[:3, 3]) @ grid.normal).max() for grid in grids]
    nearest, phase = int(np.argmin(gaps)), int(row["phase"])
    if not gaps[nearest] < _ON_SLICE_MM or not grids[nearest].contains(points).all():
        raise InputError("no slice of the study holds all three points. They must be in LPS mm.")
    if not length(points - np.roll(points, 1, axis=0)).min() > 0:
        raise InputError("two of the points are the same.")
    cine = study.series[nearest]
    if not 0 <= phase < len(cine):
        raise InputError(f"the view has the phases 0 to {len(cine) - 1}, not {phase}.")
    cavity_mm = float(length(points[:2].mean(axis=0) - points[2]))
    return LabelledFrame(
        row["view"], cine[phase].values, grids[nearest], points[:2], points[2], cavity_mm
    )
