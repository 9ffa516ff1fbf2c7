"""Train a segmentation network, or adapt one to a cohort's masks and corrected results."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.case_list import ListedCase, read_cohort
from cardiotrack.pipeline.record import FilePath
from cardiotrack.progress import Progress, silent
from cardiotrack.result.dataset import contour_of
from cardiotrack.result.motion import move_labels
from cardiotrack.segment.network import load_network

if TYPE_CHECKING:
    from cardiotrack.training.samples import Sample


def train_network(
    kind: Literal["echo", "echo3d", "mr", "tagged"],
    out: FilePath,
    *,
    cases: FilePath | None = None,
    start: FilePath | None = None,
    data: FilePath | None = None,
    open_only: bool = False,
    steps: int | None = None,
    progress: Progress = silent,
) -> Path:
    """Write a network for the option ``network``, as ``cardiotrack train network`` does.

    Parameters
    ----------
    cases
        A case list whose ``contour`` is a mask, or a ``result.nc`` that was checked or corrected.
        The shipped network, or the one in ``start``, is adapted to their left ventricles.
    data
        Without ``cases``: the folder of public training sets, from which the network is built anew.
    open_only
        Leave out the sets that are for non-commercial research only.
    steps
        Batches of 16 images. By default 600 to adapt, and the shipped recipe's to build.
    """
    if not (find_spec("torch") and find_spec("onnx")):
        raise InputError('Training needs torch and onnx. Install them with pip install ".[train]".')
    from cardiotrack.training import recipes

    if cases is None:
        if start is not None or (data is None and not open_only):
            raise InputError(
                "Give a case list to adapt to, or `data` or `open_only` to build anew."
            )
        folder = None if data is None else Path(data)
        return recipes.build_network(
            kind, Path(out), data=folder, open_only=open_only, steps=steps, progress=progress
        )
    if data is not None or open_only:
        raise InputError("`data` and `open_only` build a network anew, and take no case list.")
    if kind not in ("echo", "mr"):
        raise InputError("Only the networks for 2-D echo and cine MR adapt to a case list.")
    if load_network(model := Path(start) if start else kind).metadata["modality"] != kind:
        raise InputError(f"The network to `start` from is not one for {kind}.")
    cohort, samples = read_cohort(Path(cases), {"modality": kind}, out=Path(out)), []
    for number, listed in enumerate(cohort):
        progress("Reading the cases", number / len(cohort))
        try:
            samples += _labelled_images(listed)
        except InputError as error:
            raise InputError(f"Case {listed.name!r}: {error}") from error
    steps = 600 if steps is None else steps
    return recipes.adapt_network(model, samples, Path(out), steps=steps, progress=progress)


def _labelled_images(listed: ListedCase) -> list["Sample"]:
    """A mask's own phase, or a result's ED, ES and corrected phases."""
    from cardiotrack.training.datasets import labelled_series

    if listed.fault or "contour" not in listed.record:
        raise InputError(listed.fault or "The row names no contour.")
    case = Case(listed.input)
    record = case.complete(listed.record)
    images = case.images(record)
    grid = grid_of(images.sequence)
    if images.views is None and not grid.is_plane:
        raise InputError("It is a volume, and the echo network learns from 2-D views.")
    if listed.record["contour"].suffix == ".nc":
        result = open_result(listed.record["contour"])
        measures = measure(result)
        corrected = [phase - images.first_phase for phase in record.get("correction", ())]
        phases = sorted({measures["ed_phase"], measures["es_phase"], *corrected})
        result.attrs.pop("stored_axes", None)  # The masks must lie as the tracked images do.
        masks = move_labels(result)[phases].values
        roles = contour_of(result).labels
    else:
        contour = case.contour(record)
        if (roles := contour.labels) is None:
            raise InputError("Its contour is no mask.")
        phases, masks = [contour.phase or 0], roles.values[np.newaxis]
    cavity, wall = (roles.cavity, roles.wall) if roles else (CAVITY, (MYOCARDIUM,))
    labels = CAVITY * (masks == cavity) + MYOCARDIUM * np.isin(masks, wall)
    aspect = float(grid.spacing[1] / grid.spacing[0])
    return labelled_series(images.sequence[phases].values, labels, pixel_aspect=aspect)
