"""Train MR segmentation, on a user's labelled short-axis stacks or on simulated phantoms."""

from pathlib import Path

import numpy as np

from cardiotrack.io.contour import Labels, open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.source import PathLike
from cardiotrack.io.tables import read_cases
from cardiotrack.messages import InputError
from cardiotrack.mr.segmentation.atlas import Atlas, default_atlas, save_atlas
from cardiotrack.mr.segmentation.training import LabelledStack, labelled_atlas, phantom_atlas
from cardiotrack.progress import Progress, silent


def train_atlas(
    cases: PathLike,
    out: PathLike,
    *,
    labels: Labels = None,
    steps: int = 1000,
    progress: Progress = silent,
) -> Atlas:
    """Adapt the default atlas and its network to a case list's masks, and save it as ``out``.

    The list has the columns ``input`` and ``contour``, and optionally ``ed_phase`` and ``labels``.
    Paths count from the list's folder. Each mask labels cavity, myocardium and right ventricle.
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
    """Rebuild the atlas that ships."""
    atlas = phantom_atlas(progress=progress)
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
