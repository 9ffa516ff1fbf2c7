"""How well echo's ventricle is found with no contour, and from three clicks.

python -m benchmarks.contour_finding [--patients 15] [--set camus]
"""

from collections.abc import Iterator
from dataclasses import dataclass
from time import process_time
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.camus import camus_cases
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume, surface_distance
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.image.sequence import grid_of
from cardiotrack.segment.echo import contour_from_clicks, find_contour
from cardiotrack.simulate.echo import cohort

CLICK_ERROR_MM = 1.5
"""The standard deviation, along each axis, by which a simulated user misses."""
WRONG_DICE = 0.85
HEADER = (
    "Data",
    "Cases",
    "Dice (worst)",
    "Surface mm",
    "EDV %",
    "ED within a phase",
    "Doubted",
    f"Dice under {WRONG_DICE}, not doubted",
    "Clicks: Dice",
    "Clicks: mm",
    "CPU s",
)
Set = Literal["camus", "paper", "small", "plane"]


@dataclass
class Case:
    group: str
    sequence: xr.DataArray
    truth: Contour
    ed_phase: int


def cases_of(name: Set, patients: int) -> Iterator[Case]:
    """The finder is not told ED. Simulated loops start at a random phase."""
    if name == "camus":
        for case in camus_cases():
            group = f"CAMUS, patients {'1, 3, 7' if case.is_for_tuning else '2, 5, 9'}"
            del case.sequence.attrs["ed_phase"]
            yield Case(group, case.sequence, case.ed, case.ed_phase)
        return
    for keywords in cohort(patients):
        echo = cached_echo(**keywords, size=name)
        ed_phase = int(np.random.default_rng(keywords["seed"]).integers(len(echo.sequence)))
        group = f"Simulated `{name}`, {keywords['window']} window"
        yield Case(group, echo.sequence.roll(phase=ed_phase), echo.contour, ed_phase)


def clicks_on(truth: Contour, case: Case, random: np.random.Generator) -> np.ndarray:
    rim, grid = truth.template.rim, grid_of(case.sequence)
    axes = grid.directions.T[: 2 if grid.is_plane else 3]
    misses = random.normal(0, CLICK_ERROR_MM, (3, len(axes))) @ axes
    return truth.endo[[truth.template.apex, rim[0], rim[len(rim) // 2]]] + misses


def scores(found: Contour, case: Case) -> dict[str, float]:
    grid, truth, phases = grid_of(case.sequence), case.truth, len(case.sequence)
    overlap = dice(voxelise(found.endo, grid), truth.labels.values == truth.labels.cavity)
    apart = abs(found.phase - case.ed_phase)
    return {
        "dice": overlap,
        "mm": float(surface_distance(found.endo, truth.endo)),
        "edv": float(100 * (enclosed_volume(found.endo) / enclosed_volume(truth.endo) - 1)),
        "phases": min(apart, phases - apart) if case.sequence.attrs["full_cycle"] else apart,
        "doubted": bool(found.warnings),
        "wrong": overlap < WRONG_DICE,
    }


def table_row(group: str, part: pd.DataFrame) -> list[object]:
    return [
        group,
        len(part),
        f"{part.dice.mean():.3f} ({part.dice.min():.2f})",
        f"{part.mm.mean():.2f}",
        f"{part.edv.mean():+.0f} ± {part.edv.std():.0f}",
        (part.phases <= 1).sum(),
        part.doubted.sum(),
        (part.wrong & ~part.doubted).sum(),
        f"{part.clicked_dice.mean():.3f}",
        f"{part.clicked_mm.mean():.2f}",
        f"{part.seconds.median():.1f}",
    ]


def main(*, patients: int = 15, set: tuple[Set, ...] = ("camus", "paper", "plane")) -> None:
    random, rows = np.random.default_rng(0), []
    for case in (case for name in set for case in cases_of(name, patients)):
        began = process_time()
        found = find_contour(case.sequence)
        seconds = process_time() - began
        clicked = contour_from_clicks(
            case.sequence, case.ed_phase, *clicks_on(case.truth, case, random)
        )
        by_clicks = {f"clicked_{name}": value for name, value in scores(clicked, case).items()}
        rows.append({"group": case.group, "seconds": seconds, **scores(found, case), **by_clicks})
    groups = pd.DataFrame(rows).groupby("group")
    print_table(HEADER, (table_row(str(group), part) for group, part in groups))


if __name__ == "__main__":
    cyclopts.run(main)
