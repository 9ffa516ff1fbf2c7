"""Fit ``segment.wall_sides.WEIGHTS``: ``python -m cardiotrack.training.wall_sides DATA_FOLDER``."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.image.grid import Grid
from cardiotrack.segment.region import CAVITY, MYOCARDIUM
from cardiotrack.segment.wall_sides import side_features
from cardiotrack.training.datasets import camus_frames, hold_out
from cardiotrack.training.recipes import TRAINING_SETS


def fit_wall_sides(data: Path) -> dict[str, list[float]]:
    """CAMUS shows every septum and inferior wall on the left."""
    samples, _ = hold_out(camus_frames(data), TRAINING_SETS["camus-frames"].held_out)
    weights = {}
    for view in ("4ch", "2ch"):
        rows = []
        for sample in (sample for sample in samples if sample.view == view):
            image, labels = sample.image[np.newaxis], sample.labels[np.newaxis]
            grid = Grid((1, *sample.image.shape), np.eye(4))
            endo = fit_mask(
                labels, grid, cavity=CAVITY, myocardium=MYOCARDIUM, geometry="apical"
            ).endo
            rows.append(
                side_features(image, grid, endo if endo[0, 0] < endo[-1, 0] else endo[::-1])
            )
        both = np.concatenate([rows, np.negative(rows)])
        model = LogisticRegression(fit_intercept=False).fit(both, np.repeat([1, 0], len(rows)))
        weights[view] = model.coef_[0].round(1).tolist()
    return weights


if __name__ == "__main__":
    print(fit_wall_sides(Path(sys.argv[1])))
