"""Build the MR atlas: from phantoms for the default, or from a user's labels."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, Contour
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
    OTHER,
    RADIUS_MM,
    TISSUE_COUNT,
    Atlas,
    AtlasWarp,
    average_labels,
    default_atlas,
    save_atlas,
)
from cardiotrack.training.phantom import Build, draw_anatomy

_PHANTOM_HEARTS = 100
_PRIOR_CASES = 3.0
"""The default atlas counts as this many cases, so that a few labelled hearts leave it soft."""


def train_atlas(
    cases: PathLike, out: PathLike, *, labels: Labels = None, progress: Progress = silent
) -> Atlas:
    """Adapt the MR atlas to labelled short-axis stacks.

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
    progress
        Called with each stage's name and the share of it that is done.
    """
    rows, aligned = read_cases(cases), []
    for number, row in enumerate(rows):
        progress("Reading the cases", number / len(rows))
        name = row.get("case") or row.get("input", "")
        contour = _labelled_contour(name, row, Path(cases), labels)
        aligned.append(_on_atlas_grid(*_tissue_labels(name, contour), contour))
    start, share = default_atlas(), len(rows) / (len(rows) + _PRIOR_CASES)
    tissues = share * average_labels(aligned) + (1 - share) * start.tissues
    trained_on = f"{start.trained_on}, then {len(rows)} labelled stack{'s' * (len(rows) > 1)}"
    save_atlas(atlas := Atlas(tissues, start.atria, trained_on), out)
    return atlas


def train_default_atlas(out: PathLike, *, progress: Progress = silent) -> Atlas:
    """Rebuild the atlas that ships, from simulation alone."""
    progress("Drawing phantoms", 0.0)
    atlas = Atlas(*phantom_tissues(np.random.default_rng(0)), "simulated phantoms")
    save_atlas(atlas, out)
    return atlas


def _labelled_contour(name: str, row: dict[str, str], cases: Path, labels: Labels) -> Contour:
    if not {"input", "contour"} <= set(row):
        raise InputError(f"In {cases.name}, case {name} needs both an input and a contour.")
    if not row.get("ed_phase", "0").isdecimal():
        raise InputError(f"In {cases.name}, the ed_phase of case {name} is not a whole number.")
    sequence = open_sequence(cases.parent / row["input"])
    return open_contour(
        cases.parent / row["contour"],
        sequence,
        labels=row.get("labels", labels),
        phase=int(row["ed_phase"]) if "ed_phase" in row else None,
    )


def phantom_tissues(rng: Generator) -> tuple[Floats, Floats]:
    """``Atlas.tissues`` and ``Atlas.atria`` of random hearts at ED."""
    labels: list[Array] = []
    with_atria = []
    while len(labels) < _PHANTOM_HEARTS:
        build = Build.draw(rng)
        if build.wall > 0.6 * build.radius:
            continue
        scales = [build.radius / RADIUS_MM] * 2 + [build.length / LENGTH_MM]
        heart = draw_anatomy(rng, build, GRID.centres() * scales)
        is_right, is_below = (heart.right_ventricle < 0) & (heart.height < 3), heart.height < 0
        is_muscle = (heart.epi < 0) & (heart.outflow > 0) & is_below
        own = np.select(
            [(heart.endo < 0) & is_below, is_muscle, is_right],
            [CAVITY, MYOCARDIUM, RIGHT_VENTRICLE],
        )
        pools = np.minimum.reduce([heart.outflow, heart.left_atrium, heart.right_atrium_and_artery])
        labels.append(own)
        with_atria.append(np.where((pools < 0) & (own == OTHER), RIGHT_VENTRICLE, own))
    tissues = average_labels(labels)
    return tissues, np.clip(1 - average_labels(with_atria)[OTHER] / (tissues[OTHER] + 1e-6), 0, 1)


def _tissue_labels(name: str, contour: Contour) -> tuple[Array, Grid]:
    labels = contour.labels
    if labels is None or labels.myocardium is None or contour.template.geometry != "surface":
        raise InputError(f"{name} needs a mask of cavity and myocardium in several slices.")
    if (right := septum_from_labels(labels, heart_frame(contour.endo))) is None:
        raise InputError(f"The mask of {name} has no label for the right ventricle.")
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
