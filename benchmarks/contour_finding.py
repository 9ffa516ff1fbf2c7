"""How well the ventricle is found in simulated 3-D echo, with no contour and from three clicks.

python -m benchmarks.contour_finding [--patients 15] [--set small]
"""

from collections.abc import Iterator
from dataclasses import dataclass
from time import process_time
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import dice, enclosed_volume, voxelise
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.segment.echo import contour_from_clicks, find_contour
from cardiotrack.simulate.echo import cohort

CLICK_ERROR = 0.017
"""The SD of a simulated user's miss along each axis, in cavity lengths: 1.5 mm in an adult."""
WRONG_DICE = 0.85
FIRST_SEED = 700
"""Settings were chosen on seeds 200 to 399."""
HEADER = (
    "Data",
    "Cases",
    "Dice (worst)",
    "EDV % (worst)",
    "EDV within 10 %",
    "Mass %",
    "ED within a phase",
    "Septum given (worst degrees)",
    "Warned",
    f"Dice under {WRONG_DICE}, no warning",
    "Clicks: Dice",
    "CPU s",
)
Set = Literal["paper", "small", "fetal"]


@dataclass
class Case:
    group: str
    sequence: xr.DataArray
    truth: Contour
    ed_phase: int


def like_a_fetus(
    sequence: xr.DataArray, truth: Contour, *, seed: int
) -> tuple[xr.DataArray, Contour]:
    """At 45 % of the size, turned at random, tightly cropped, and with tissue around the sector."""
    assert truth.epi is not None and truth.septum is not None
    random = np.random.default_rng(seed)
    turn, scale = Rotation.random(None, random).as_matrix(), 0.45
    endo, epi = (scale * layer @ turn.T for layer in (truth.endo, truth.epi))
    step, margin = 0.7, 3.0
    counts = ((np.ptp(epi, axis=0) + 2 * margin) / step).astype(int)
    grid = Grid.from_axes(tuple(counts[::-1]), step * np.eye(3), epi.min(axis=0) - margin)
    source = grid.centres() @ turn / scale
    frames = np.array(
        [sample(one, grid_of(sequence), source, outside=0) for one in sequence.values]
    )
    tissue, speckle = (gaussian_filter(random.normal(size=grid.shape), sigma) for sigma in (3, 0.7))
    filled = np.where(frames > 20, frames, frames.mean() * (1 + 0.25 * tissue / tissue.std()))
    grey = (filled * (1 + 0.1 * speckle / speckle.std())).clip(0) ** 1.3
    return make_sequence(grey, grid.affine), Contour(endo, epi, septum=turn @ truth.septum)


def cases_of(name: Set, patients: int) -> Iterator[Case]:
    """The finder is not told ED, and each loop starts at a random phase."""
    for keywords in cohort(patients, first_seed=FIRST_SEED):
        echo = cached_echo(**keywords, size="paper" if name == "paper" else "small", phases=10)
        ed_phase = int(np.random.default_rng(keywords["seed"]).integers(len(echo.sequence)))
        sequence, truth = echo.sequence.roll(phase=ed_phase), echo.contour
        if name == "fetal":
            sequence, truth = like_a_fetus(sequence, truth, seed=keywords["seed"])
        yield Case(f"`{name}`, {keywords['window']} window", sequence, truth, ed_phase)


def clicks_on(truth: Contour, random: np.random.Generator) -> np.ndarray:
    rim = truth.template.rim
    clicks = truth.endo[[truth.template.apex, rim[0], rim[len(rim) // 2]]]
    size = np.linalg.norm(clicks[0] - clicks[1:].mean(axis=0))
    return clicks + random.normal(0, CLICK_ERROR * size, (3, 3))


def overlap(found: Contour, case: Case) -> float:
    grid = grid_of(case.sequence)
    return dice(voxelise(found.endo, grid), voxelise(case.truth.endo, grid))


def scores(found: Contour, case: Case) -> dict[str, float]:
    truth, apart = case.truth, abs(found.phase - case.ed_phase)
    (cavity, whole), (true_cavity, true_whole) = (
        enclosed_volume(np.array([one.endo, one.epi])) for one in (found, truth)
    )
    return {
        "dice": overlap(found, case),
        "edv": 100 * (cavity / true_cavity - 1),
        "mass": 100 * ((whole - cavity) / (true_whole - true_cavity) - 1),
        "phases": min(apart, len(case.sequence) - apart),
        "septum": np.nan if found.septum is None else np.arccos(found.septum @ truth.septum),
        "warned": bool(found.warnings),
    }


def table_row(group: str, part: pd.DataFrame) -> list[object]:
    return [
        group,
        len(part),
        f"{part.dice.mean():.3f} ({part.dice.min():.2f})",
        f"{part.edv.mean():+.0f} ± {part.edv.std():.0f} ({max(part.edv, key=abs):+.0f})",
        (part.edv.abs() <= 10).sum(),
        f"{part.mass.mean():+.0f} ± {part.mass.std():.0f}",
        (part.phases <= 1).sum(),
        f"{part.septum.count()} ({np.degrees(part.septum.max()):.0f})",
        part.warned.sum(),
        ((part.dice < WRONG_DICE) & ~part.warned).sum(),
        f"{part.clicked.mean():.3f}",
        f"{part.seconds.median():.1f}",
    ]


def main(*, patients: int = 15, set: tuple[Set, ...] = ("small", "fetal", "paper")) -> None:
    random, rows = np.random.default_rng(0), []
    for case in (case for name in set for case in cases_of(name, patients)):
        began = process_time()
        found = find_contour(case.sequence)
        row = {"group": case.group, "seconds": process_time() - began, **scores(found, case)}
        clicked = contour_from_clicks(case.sequence, case.ed_phase, *clicks_on(case.truth, random))
        rows.append(row | {"clicked": overlap(clicked, case)})
    groups = pd.DataFrame(rows).groupby("group")
    print_table(HEADER, (table_row(str(group), part) for group, part in groups))


if __name__ == "__main__":
    cyclopts.run(main)
