"""Build the MR atlas and train its network: on phantoms for the default, or on a user's labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.masks import septum_from_labels
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.io.contour import Labels, open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.source import PathLike
from cardiotrack.io.tables import read_cases
from cardiotrack.messages import InputError
from cardiotrack.progress import Progress, silent
from cardiotrack.segment.atlas import (
    GRID,
    LENGTH_MM,
    RADIUS_MM,
    Atlas,
    average_labels,
    default_atlas,
    save_atlas,
)
from cardiotrack.segment.atlas_registration import AtlasWarp
from cardiotrack.segment.slices import (
    CAVITY,
    MYOCARDIUM,
    OTHER,
    PIXEL_MM,
    RIGHT_VENTRICLE,
    TISSUE_COUNT,
    cut_windows,
    window_grid,
)
from cardiotrack.training.atlas_network import (
    LabelledSlice,
    initial_weights,
    phantom_examples,
    train_network,
)
from cardiotrack.training.atlas_phantoms import PhantomSize, draw_anatomy

_PHANTOM_HEARTS = 100
_PHANTOM_SLICES = 14_000
_PHANTOM_STEPS = 6000
_PRIOR_CASES = 3.0
"""The default atlas counts as this many cases, so that a few labelled hearts leave it soft."""
_FRAMINGS = 6


@dataclass(frozen=True, eq=False)
class LabelledStack:
    """One phase of a short-axis cine, and the contour fitted to its mask."""

    name: str
    image: Floats
    contour: Contour


def train_atlas(
    cases: PathLike,
    out: PathLike,
    *,
    labels: Labels = None,
    steps: int = 1000,
    progress: Progress = silent,
) -> Atlas:
    """Adapt the MR atlas and its network to labelled short-axis stacks.

    Parameters
    ----------
    cases
        A case list with the columns ``input`` and ``contour``, and optionally ``ed_phase`` and
        ``labels``. Paths count from its folder. Each mask labels cavity, myocardium and right
        ventricle.
    out
        Where to save the atlas, such as ``atlas.npz``.
    labels
        The masks' values, as in ``{"cavity": 3, "myocardium": 2}``. By default they are inferred.
    steps
        How many batches of slices the network is trained on.
    progress
        Called with each stage's name and the share of it that is done.
    """
    if steps < 1:
        raise InputError(f"Training takes at least one step, not {steps}.")
    rows, stacks = read_cases(cases), []
    for number, row in enumerate(rows):
        progress("Reading the cases", number / len(rows))
        stacks.append(_labelled_stack(row, Path(cases), labels))
    atlas = labelled_atlas(stacks, default_atlas(), steps=steps, progress=progress)
    save_atlas(atlas, out)
    return atlas


def train_default_atlas(out: PathLike, *, progress: Progress = silent) -> Atlas:
    """Rebuild the atlas that ships, from simulation alone, in about ten minutes."""
    rng = np.random.default_rng(0)
    progress("Drawing phantoms", 0.0)
    examples = phantom_examples(rng, _PHANTOM_SLICES)
    network = train_network(
        initial_weights(rng), examples, rng, steps=_PHANTOM_STEPS, rate=0.016, progress=progress
    )
    atlas = Atlas(*phantom_tissues(np.random.default_rng(0)), network, "simulated phantoms")
    save_atlas(atlas, out)
    return atlas


def _labelled_stack(row: dict[str, str], cases: Path, labels: Labels) -> LabelledStack:
    name = row.get("case") or row.get("input", "")
    if not {"input", "contour"} <= set(row):
        raise InputError(f"In {cases.name}, case {name} needs both an input and a contour.")
    if not row.get("ed_phase", "0").isdecimal():
        raise InputError(f"In {cases.name}, the ed_phase of case {name} is not a whole number.")
    sequence = open_sequence(cases.parent / row["input"])
    contour = open_contour(
        cases.parent / row["contour"],
        sequence,
        labels=row.get("labels", labels),
        phase=int(row["ed_phase"]) if "ed_phase" in row else None,
    )
    phase = sequence.attrs.get("ed_phase", 0) if contour.phase is None else contour.phase
    return LabelledStack(name, sequence[phase].values.astype(np.float32), contour)


def phantom_tissues(rng: Generator) -> tuple[Floats, Floats]:
    """``Atlas.tissues`` and ``Atlas.atria`` of random hearts at ED."""
    labels: list[Array] = []
    with_atria = []
    while len(labels) < _PHANTOM_HEARTS:
        build = PhantomSize.draw(rng)
        if build.wall > 0.6 * build.radius:
            continue
        scales = [build.radius / RADIUS_MM] * 2 + [build.length / LENGTH_MM]
        heart = draw_anatomy(rng, build, GRID.centres() * scales)
        labels.append(own := heart.labels(heart.height < 0))
        with_atria.append(np.where(heart.is_blood & (own == OTHER), RIGHT_VENTRICLE, own))
    tissues = average_labels(labels)
    return tissues, np.clip(1 - average_labels(with_atria)[OTHER] / (tissues[OTHER] + 1e-6), 0, 1)


def labelled_atlas(
    cases: Sequence[LabelledStack],
    start: Atlas,
    *,
    steps: int = 1000,
    progress: Progress = silent,
) -> Atlas:
    """Go on from ``start`` with a user's labels, which must include the right ventricle.

    Phantoms make up half of what the network sees, so that it still reads long-axis views and tags.
    """
    rng = np.random.default_rng(0)
    tissues = [_tissue_labels(case) for case in cases]
    pairs = list(zip(cases, tissues, strict=True))
    share = len(cases) / (len(cases) + _PRIOR_CASES)
    average = average_labels(_on_atlas_grid(*own, case.contour) for case, own in pairs)
    real = [example for case, own in pairs for example in _examples(case, *own, rng)]
    phantoms = phantom_examples(rng, 2 * steps)
    examples = real * max(len(phantoms) // len(real), 1) + phantoms
    network = train_network(
        start.network, examples, rng, steps=steps, rate=0.005, progress=progress
    )
    trained_on = f"{start.trained_on}, then {len(cases)} labelled stack{'s' * (len(cases) > 1)}"
    return Atlas(share * average + (1 - share) * start.tissues, start.atria, network, trained_on)


def _tissue_labels(case: LabelledStack) -> tuple[Array, Grid]:
    labels, contour = case.contour.labels, case.contour
    if labels is None or labels.myocardium is None or contour.template.geometry != "surface":
        raise InputError(f"{case.name} needs a mask of cavity and myocardium in several slices.")
    if (right := septum_from_labels(labels, heart_frame(contour.endo))) is None:
        raise InputError(f"The mask of {case.name} has no label for the right ventricle.")
    meanings = {labels.cavity: CAVITY, right[1]: RIGHT_VENTRICLE} | dict.fromkeys(
        labels.wall, MYOCARDIUM
    )
    tissues = np.select([labels.values == label for label in meanings], list(meanings.values()))
    return tissues.astype(np.uint8), labels.grid


def _on_atlas_grid(tissues: Array, grid: Grid, contour: Contour) -> Array:
    frame = heart_frame(contour.endo, contour.septum)
    rings = contour.endo[contour.template.rings]
    radius = length(rings - rings.mean(axis=1, keepdims=True)).mean(axis=1).max()
    points = AtlasWarp.from_axis(frame.base, frame.apex, frame.septum, radius).unposed(
        GRID.centres()
    )
    shares = [sample(tissues == k, grid, points, outside=0) for k in range(TISSUE_COUNT)]
    return np.argmax(shares, axis=0)


def _examples(
    case: LabelledStack, tissues: Array, grid: Grid, rng: Generator
) -> Iterator[LabelledSlice]:
    for _ in range(_FRAMINGS):
        centre = case.contour.endo.mean(axis=0) + rng.normal(0, 7, 3)
        windows = window_grid(grid, centre, PIXEL_MM * float(np.exp(rng.uniform(-0.2, 0.2))))
        images = np.clip(cut_windows(case.image, grid, windows), 0, None)
        labels = cut_windows(tissues, grid, windows, order=0)
        yield from map(LabelledSlice, images, labels)
