"""Fit ``segment.wall_sides.WEIGHTS``: ``python -m benchmarks.wall_sides DATA_FOLDER``."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.segment.wall_sides import side_features
from cardiotrack.simulate.echo import cohort, simulate_echo
from cardiotrack.training.datasets import camus_frames, hold_out
from cardiotrack.training.recipes import TRAINING_SETS
from cardiotrack.training.samples import Sample


def fit_wall_sides(data: Path) -> dict[str, list[float]]:
    """Weights by view, from the network's training patients and simulated 4-chamber views."""
    samples, _ = hold_out(camus_frames(data), TRAINING_SETS["camus-frames"].held_out)
    rows: dict[str, list[Floats]] = {"4ch": [], "2ch": []}
    for sample in samples:
        rows[str(sample.view)].append(_left_wall_first(sample))
    for keywords in cohort(60, first_seed=10_000):
        echo = simulate_echo(size="plane", phases=3, **keywords)
        endo = echo.contour.endo
        features = side_features(echo.sequence.values[0], grid_of(echo.sequence), endo)
        rows["4ch"].append(features * np.sign((endo[0] - endo[-1]) @ echo.contour.septum))
    return {view: _weights(np.array(features)) for view, features in rows.items()}


def _left_wall_first(sample: Sample) -> Floats:
    """CAMUS shows every septum and inferior wall on the left."""
    image, labels = sample.image[np.newaxis], sample.labels[np.newaxis]
    grid = Grid((1, sample.image.shape[0], sample.image.shape[1]), np.eye(4))
    endo = fit_mask(labels, grid, cavity=CAVITY, myocardium=MYOCARDIUM, geometry="apical").endo
    return side_features(image, grid, endo if endo[0, 0] < endo[-1, 0] else endo[::-1])


def _weights(features: Floats) -> list[float]:
    mirrored, is_first = np.concatenate([features, -features]), np.repeat([1, 0], len(features))
    return (
        LogisticRegression(fit_intercept=False).fit(mirrored, is_first).coef_[0].round(1).tolist()
    )


if __name__ == "__main__":
    print(fit_wall_sides(Path(sys.argv[1])))
