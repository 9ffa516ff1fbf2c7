"""How much the affine from ED to ES varies in CAMUS's training patients, and in simulated hearts.

CARDIOTRACK_DATA=... python -m benchmarks.motion_spread

The excess sets the random affine that ``training.motion`` adds to each simulated heart.
"""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tables import print_table
from cardiotrack.anatomy.contour import ANGLES, APICAL, SURFACE
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import ventricle_size
from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.simulate.heart import KINDS, make_heart


def _real_pairs() -> Iterator[list[Points]]:
    path = Path(os.environ["CARDIOTRACK_DATA"]) / "camus-frames" / "train.zip"
    with zipfile.ZipFile(path) as frames:
        for name in [name for name in frames.namelist() if name.endswith("4CH_ED_gt.png")][::4]:
            masks = [
                np.array([Image.open(frames.open(name.replace("ED", p)))]) for p in ("ED", "ES")
            ]
            grid = Grid(masks[0].shape, np.diag([0.616, 0.616, 1, 1]))
            yield [fit_mask(m, grid, cavity=1, myocardium=2, geometry="apical").endo for m in masks]


def _simulated_pairs() -> Iterator[Points]:
    for seed in range(50):
        heart, lines = make_heart(KINDS[seed % len(KINDS)], seed=seed), SURFACE.meridians
        curve = np.r_[lines[(7 * seed + ANGLES // 2) % ANGLES, :0:-1], lines[7 * seed % ANGLES]]
        yield heart.trajectories(heart.endo[curve], [0, heart.end_systole])


def _affine(ed: Points, es: Points) -> Floats:
    """The displacement's six terms, across and along the axis, in ventricle sizes."""
    along = unit(ed[APICAL.rim].mean(axis=0) - ed[APICAL.apex])
    axes = np.column_stack([unit(across(ed[-1] - ed[0], along)), along]) / ventricle_size(ed)
    places = np.column_stack([(ed - ed.mean(axis=0)) @ axes, np.ones(len(ed))])
    return np.linalg.lstsq(places, (es - ed) @ axes)[0].ravel()


if __name__ == "__main__":
    real, simulated = (
        np.std([_affine(*pair) for pair in pairs], axis=0)
        for pairs in (_real_pairs(), _simulated_pairs())
    )
    excess = np.sqrt(np.maximum(real**2 - simulated**2, 0))
    terms = ["Width", "Rocking", "Leaning", "Length", "Shift across", "Shift along"]
    rows = zip(terms, *np.round([real, simulated, excess], 3), strict=True)
    print_table(["Standard deviation of", "CAMUS", "Simulated", "Excess"], rows)
