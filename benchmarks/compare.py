"""cardiotrack and every peer from the same ED contour, in one run, by the wall clock.

pip install ".[benchmark]" && python -m benchmarks.compare [SET ...]

With ``--tune`` it tries each peer at each resolution on other cases, which chose those below.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import cardiotrack as ct
from benchmarks.camus import camus_cases
from benchmarks.carrying import Peer
from benchmarks.mr_cases import acdc_cases, cmac_case, sunnybrook_cases
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.anatomy.geometry import dice, enclosed_volume, surface_distance
from cardiotrack.anatomy.vectors import length
from cardiotrack.io.nifti import write_sequence
from cardiotrack.simulate.echo import cohort

Tracker = str | Peer
"""One of cardiotrack's methods, the plain U-Net, or a peer."""
Scores = dict[str, float]

ILK, TVL1, DIS = "scikit-image ILK", "scikit-image TV-L1", "OpenCV DIS"
DEMONS, ELASTIX, SYN = "SimpleITK demons", "elastix B-splines", "ANTsPy SyN"
UNET = "A plain U-Net, frame by frame"
UNET_CROP_MM = 192
ONE_STEP = 1000
"""A stride that registers ED straight to ES."""

# Each peer's options, and then its resolution, gave its best Dice or surface on the tuning cases.
IN_PLANE = (
    Peer(ILK, {"radius_mm": 7}, 1.0),
    Peer(TVL1, {"attachment": 30}, 0.5),
    Peer(DEMONS, {"sigma_mm": 2.5}, 1.0),
    Peer(DIS, {"patch": 8}, 1.0),
    Peer(ELASTIX, {"grid_mm": 15, "steps": 100}, 0.5, stride=2),
    Peer(SYN, {"flow_sigma": 5}, 1.0, stride=2),
)
IN_VOLUME = (
    Peer(ILK, {"radius_mm": 4.5}, 1.5),
    Peer(TVL1, {"attachment": 80}, 1.0),
    Peer(DEMONS, {"sigma_mm": 1.5}, 1.0),
    Peer(ELASTIX, {"grid_mm": 18, "steps": 100}, 1.5),
)
QUICK_ILK = Peer(ILK, {"radius_mm": 7.5, "warps": 3}, 1.5)
"""The yardstick for speed: a radius of 5 voxels."""
IN_STACK = (
    Peer(ILK, {"radius_mm": 8}, stride=ONE_STEP, by_slice=True),
    Peer(TVL1, {"attachment": 15}, stride=ONE_STEP, by_slice=True),
    Peer(DEMONS, {"sigma_mm": 2.5}, stride=ONE_STEP),
    Peer(DIS, {"patch": 6}, stride=ONE_STEP, by_slice=True),
    Peer(ELASTIX, stride=ONE_STEP),
    Peer(SYN, {"metric": "meansquares"}, stride=ONE_STEP, by_slice=True),
)
THROUGH_SLICES = tuple(replace(peer, by_slice=peer.name == DIS) for peer in IN_STACK)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = perf_counter()
    return work(), perf_counter() - began


def segmented_by_unet(case: Any) -> np.ndarray:
    """ED and ES with the contour's label values. In MR the contour says where to look."""
    from benchmarks import plain_unet

    pair, given = case.sequence[[case.ed_phase, case.es_phase]].values, case.contour.labels
    if pair.shape[1] == 1:
        found = plain_unet.segment(pair, "echo")
    else:
        half = np.round(UNET_CROP_MM / 2 / given.grid.spacing[1::-1]).astype(int)
        row, column = np.argwhere(given.values == given.cavity).mean(axis=0)[1:].astype(int)
        padded = np.pad(pair, [(0, 0), (0, 0), *((one, one) for one in half)])
        box = np.s_[..., row : row + 2 * half[0], column : column + 2 * half[1]]
        found = np.zeros(padded.shape, np.uint8)
        found[box] = plain_unet.segment(padded[box], "mr")
        found = found[..., half[0] : -half[0], half[1] : -half[1]]
    return np.select([found == 1, found == 2], [given.cavity, given.myocardium or 0])


def score_labels(case: Any, tracker: Tracker) -> Scores:
    """The ED labels at ES against the experts'. Sizes are counted in the labels, for all alike."""
    sequence, contour, ed_phase = case.sequence, case.contour, case.ed_phase
    at_ed, phases = contour.labels.values, len(sequence) - 1
    if tracker == UNET:
        (at_ed, labels), seconds = timed(lambda: segmented_by_unet(case))
        phases = 2
    elif isinstance(tracker, Peer):
        labels, seconds = timed(lambda: tracker.labels(sequence, contour, ed_phase, case.es_phase))
        phases = 1 if tracker.stride == ONE_STEP else phases
    else:
        result, seconds = timed(
            lambda: ct.track(sequence, contour, ed_phase=ed_phase, method=tracker)
        )
        labels = ct.move_labels(result)[case.es_phase].values
    cavity, wall = contour.labels.cavity, contour.labels.myocardium
    ours = np.sum(labels == cavity) / np.sum(at_ed == cavity)
    experts = np.sum(case.es_labels == cavity) / np.sum(contour.labels.values == cavity)
    drawn = case.es_labels == wall
    return {
        "Cavity Dice": dice(labels == cavity, case.es_labels == cavity),
        "Wall Dice": dice(labels == wall, drawn) if drawn.any() else np.nan,
        "Change, bias": 100 * (experts - ours),
        "Change, error": 100 * abs(experts - ours),
        "ms a phase": 1000 * seconds / phases,
    }


def score_surface(echo: Any, tracker: Tracker) -> Scores:
    """The time includes reading a compressed NIfTI file."""

    def track(path: Path) -> np.ndarray:
        if isinstance(tracker, Peer):
            return tracker.cycle(ct.open_sequence(path), echo.contour)
        return ct.track(path, echo.contour, ed_phase=0, method=tracker)["positions"].values

    with TemporaryDirectory() as folder:
        write_sequence(path := Path(folder, "echo.nii.gz"), echo.sequence)
        positions, seconds = timed(lambda: track(path))
    ours, true = (one.min() / one[0] for one in map(enclosed_volume, (positions, echo.positions)))
    return {
        "Surface, mm": surface_distance(positions[1:], echo.positions[1:]).mean(),
        "EF bias": 100 * (true - ours),
        "EF error": 100 * abs(true - ours),
        "ms a phase": 1000 * seconds / (len(positions) - 1),
    }


def score_landmarks(case: Any, tracker: Tracker) -> Scores:
    """The peers go frame by frame, since in one step they miss most of this motion."""
    (start, truth), sequence, es_phase = case.landmarks, case.sequence, case.es_phase
    if isinstance(tracker, Peer):
        phases = list(range(es_phase + 1))
        track, seconds = timed(lambda: tracker.points(sequence, case.contour, phases, start))
        found, each = track[-1], seconds / es_phase
    else:
        result, seconds = timed(
            lambda: ct.track(sequence, case.contour, ed_phase=0, method=tracker)
        )
        found = ct.move_points(result, start).isel(phase=es_phase).values
        each = seconds / (len(sequence) - 1)
    return {"Median error, mm": np.median(length(found - truth)), "ms a phase": 1000 * each}


def simulated(window: str, for_tuning: bool) -> Iterator[Any]:
    """One patient, since the peers take minutes. ``cardiotrack evaluate`` scores 35."""
    patients = cohort(3, first_seed=100 * for_tuning)
    yield cached_echo(**next(one for one in patients if one["window"] == window), size="paper")


@dataclass(frozen=True)
class Set:
    cases: Callable[[bool], Any]
    """Those for tuning, or the others."""
    score: Callable[[Any, Tracker], Scores]
    trackers: Sequence[Tracker]
    resolutions: Sequence[float] = ()
    """Those that ``--tune`` tries."""


SETS = {
    "camus": Set(
        lambda tuning: (case for case in camus_cases() if case.is_for_tuning == tuning),
        score_labels,
        ("joint", "combined", UNET, *IN_PLANE),
        (0.5, 1.0, 1.5),
    ),
    "good-window": Set(
        lambda tuning: simulated("good", tuning),
        score_surface,
        ("joint", "combined", QUICK_ILK, *IN_VOLUME),
        (1.0, 1.5),
    ),
    "poor-window": Set(
        lambda tuning: simulated("poor", tuning),
        score_surface,
        ("joint", "combined", QUICK_ILK, IN_VOLUME[0]),
    ),
    "acdc": Set(
        lambda tuning: acdc_cases(for_tuning=tuning),
        score_labels,
        ("patchwise", "paper", UNET, *IN_STACK),
    ),
    "sunnybrook": Set(
        lambda _: sunnybrook_cases(), score_labels, ("patchwise", "paper", UNET, *IN_STACK)
    ),
    "cmac": Set(lambda _: [cmac_case()], score_landmarks, ("patchwise", "paper", *THROUGH_SLICES)),
}


def compare(name: str, *, tune: bool) -> None:
    chosen = SETS[name]
    cases, trackers, rows = list(chosen.cases(tune)), chosen.trackers, {}
    if tune:
        peers = [one for one in trackers if isinstance(one, Peer) and one is not QUICK_ILK]
        trackers = [replace(peer, spacing_mm=mm) for peer in peers for mm in chosen.resolutions]
    for tracker in trackers:
        if isinstance(tracker, Peer):
            tracker.warm_up(2 + (cases[0].sequence.sizes["z"] > 1))
            label = f"{tracker}{', 3 warps' * (tracker is QUICK_ILK)}"
        else:
            chosen.score(cases[0], tracker)  # Loads the kernels and the networks.
            label = tracker if tracker == UNET else f"cardiotrack `{tracker}`"
        rows[label] = pd.DataFrame(chosen.score(case, tracker) for case in cases).mean()
    if not rows:
        return
    table = pd.DataFrame(rows).T.dropna(axis=1, how="all")
    table["Time over the first's"] = table["ms a phase"] / table["ms a phase"].iloc[0]
    digits = [3 if "Dice" in c else 2 if "mm" in c else 0 if "ms" in c else 1 for c in table]
    print(f"\n{name}, {len(cases)} cases\n", flush=True)
    print_table(
        ["Tracker", *table.columns],
        [[label, *map("{:.{}f}".format, row, digits)] for label, row in table.iterrows()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    for one in arguments.sets:
        compare(one, tune=arguments.tune)
