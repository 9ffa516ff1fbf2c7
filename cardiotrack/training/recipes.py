"""Build, rebuild or adapt a network: what the ``train network`` command calls."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from cardiotrack.messages import InputError
from cardiotrack.progress import Progress, silent
from cardiotrack.segment.network import FORMAT_VERSION, load_network
from cardiotrack.segment.region import LABELS
from cardiotrack.training import datasets, mixtures
from cardiotrack.training.augment import Augmentation, augment_echo, augment_mr
from cardiotrack.training.loop import Mixture, fit
from cardiotrack.training.samples import Sample
from cardiotrack.training.unet import UNet, load_onnx, save_onnx


@dataclass(frozen=True)
class TrainingSet:
    read: Callable[[Path], list[Sample]]
    held_out: int
    """Patients that train nothing, and are left for tuning and calibration."""
    is_open: bool
    credit: str


@dataclass(frozen=True)
class Recipe:
    classes: tuple[str, ...]
    views: tuple[str, ...]
    sets: tuple[str, ...]
    mixture: Callable[[Generator, Sequence[Sample], int], Mixture]
    augment: Augmentation
    steps: int
    parent: str | None = None
    """The shipped network to start from, where non-commercial data is allowed."""
    rate: float = 1.0
    """The learning rates' scale when starting from the parent."""
    parent_share: float = 0.0
    """The parent's share in the final weights. It keeps what the simulator does not teach."""


TRAINING_SETS = {
    "camus-frames": TrainingSet(
        datasets.camus_frames, 34, False, "CAMUS: Leclerc et al., IEEE TMI 38(9):2198, 2019"
    ),
    "acdc-crops": TrainingSet(
        datasets.acdc_crops, 6, False, "ACDC: Bernard et al., IEEE TMI 37(11), 2018"
    ),
    "sunnybrook-slices": TrainingSet(
        datasets.sunnybrook_slices, 5, True, "Sunnybrook: Radau et al., MIDAS Journal, 2009"
    ),
}
_MR_VIEWS = ("sax", "2ch", "3ch", "4ch", "other")
_ECHO_CLASSES = ("background", "cavity", "myocardium", "left_atrium")
_ECHO_VIEWS = ("2ch", "4ch", "sax", "other")
RECIPES = {
    "echo": Recipe(
        _ECHO_CLASSES,
        _ECHO_VIEWS,
        ("camus-frames",),
        mixtures.echo_mixture,
        augment_echo,
        39000,
    ),
    "echo3d": Recipe(
        _ECHO_CLASSES,
        _ECHO_VIEWS,
        ("camus-frames",),
        mixtures.volume_mixture,
        augment_echo,
        5000,
        parent="echo",
        rate=0.4,
        parent_share=0.5,
    ),
    "mr": Recipe(
        tuple(LABELS),
        _MR_VIEWS,
        ("acdc-crops", "sunnybrook-slices"),
        mixtures.mr_mixture,
        augment_mr,
        23000,
    ),
    "tagged": Recipe(tuple(LABELS), _MR_VIEWS, (), mixtures.tagged_mixture, augment_mr, 1500, "mr"),
}
_NON_COMMERCIAL = "CC BY-NC-SA 4.0: non-commercial research only, with credit, shared alike"
_OPEN = "Trained on open or synthetic data alone: the data set no further terms"


def build_network(
    modality: str,
    out: Path,
    *,
    data: Path | None = None,
    open_only: bool = False,
    steps: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Path:
    """Train "echo", "echo3d", "mr" or "tagged", and write it to ``out``.

    ``data`` is the folder of public sets. With ``open_only`` the non-commercial sets are left out,
    and with no ``data`` the network learns from synthetic images alone.
    """
    if modality not in RECIPES:
        raise InputError(f"There is no network {modality!r}. Choose from {', '.join(RECIPES)}.")
    recipe = RECIPES[modality]
    names = [n for n in recipe.sets if data and (TRAINING_SETS[n].is_open or not open_only)]
    real = [sample for name in names if data for sample in split(name, data)[0]]
    steps = recipe.steps if steps is None else steps
    count = min(steps, 5000)
    mixture = recipe.mixture(np.random.default_rng(seed), real, count)
    torch.manual_seed(seed)
    model, rate, parent = UNet(len(recipe.classes), len(recipe.views)), 1.0, {}
    if recipe.parent and data and not open_only:
        model, rate = load_onnx(load_network(recipe.parent).path), recipe.rate
        names += [name for name in RECIPES[recipe.parent].sets if name not in names]
        parent = deepcopy(model.state_dict())
    model = _fit(model, recipe, mixture, steps, rate, seed, progress)
    for name, weights in model.state_dict().items():
        if name in parent and weights.is_floating_point():
            weights.lerp_(parent[name], recipe.parent_share)
    save_onnx(model, out, describe(modality, names, steps))
    return out


def adapt_network(
    model: str | Path,
    samples: Sequence[Sample],
    out: Path,
    *,
    steps: int = 600,
    seed: int = 0,
    progress: Progress = silent,
) -> Path:
    """Continue a shipped or trained network on ``datasets.labelled_series``, keeping its terms.

    A quarter of each batch is synthetic, so that views the samples lack are not forgotten.
    """
    if not samples:
        raise InputError("Adapting a network needs at least one labelled image.")
    network = load_network(model)
    recipe = RECIPES[network.metadata["modality"]]
    synthetic = recipe.mixture(np.random.default_rng(seed), [], min(steps, 5000))
    mixture = [*synthetic, (3 * sum(share for share, _ in synthetic), samples)]
    adapted = _fit(load_onnx(network.path), recipe, mixture, steps, 0.2, seed, progress)
    changes = {
        "name": out.stem,
        "training_sets": f"{network.metadata['training_sets']},{len(samples)} user images",
        "steps": str(int(network.metadata["steps"]) + steps),
    }
    save_onnx(adapted, out, {**network.metadata, **changes})
    return out


def split(name: str, data: Path) -> tuple[list[Sample], list[Sample]]:
    """A training set's samples that train, and those that are held out."""
    return datasets.hold_out(TRAINING_SETS[name].read(data), TRAINING_SETS[name].held_out)


def describe(modality: str, names: Sequence[str], steps: int) -> Mapping[str, str]:
    """The metadata of a network that was trained on the named sets."""
    recipe, sets = RECIPES[modality], [TRAINING_SETS[name] for name in names]
    return {
        "name": f"cardiotrack-{modality}",
        "modality": modality,
        "format_version": str(FORMAT_VERSION),
        "classes": ",".join(recipe.classes),
        "views": ",".join(recipe.views),
        "training_sets": ",".join([*names, "synthetic"]),
        "terms": _OPEN if all(each.is_open for each in sets) else _NON_COMMERCIAL,
        "credit": "; ".join(each.credit for each in sets),
        "steps": str(steps),
    }


def _fit(
    model: UNet,
    recipe: Recipe,
    mixture: Mixture,
    steps: int,
    rate: float,
    seed: int,
    progress: Progress,
) -> UNet:
    if steps < 1:
        raise InputError(f"Training takes at least one step, not {steps}.")
    return fit(
        model,
        mixture,
        recipe.augment,
        classes=recipe.classes,
        views=recipe.views,
        steps=steps,
        rate=rate,
        seed=seed,
        on_step=lambda step, *_: progress("Training", step / steps),
    )
