"""The training loop that every network shares."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from cardiotrack.anatomy.contour import CAVITY
from cardiotrack.segment.region import LABELS, SIZE, unit_grid
from cardiotrack.training.augment import Augmentation
from cardiotrack.training.samples import Sample
from cardiotrack.training.unet import UNet

Mixture = Sequence[tuple[float, Sequence[Sample]]]
"""Sets of samples, each with its share of a batch."""
_BATCH = 16
_AVERAGE_EVERY = 5
_EJECTION_WEIGHT = 0.15
"""It then pulls on a pixel of the cavity's border about as hard as the Dice loss does."""


def fit(
    model: UNet,
    mixture: Mixture,
    augment: Augmentation,
    *,
    classes: Sequence[str],
    views: Sequence[str],
    steps: int,
    rate: float = 1.0,
    seed: int = 0,
    on_step: Callable[[int, float, UNet], None] | None = None,
) -> UNet:
    """Train, and return the weights' exponential moving average.

    ``rate`` scales the learning rates. ``on_step`` receives the step, its loss and the average.
    """
    rng = np.random.default_rng(seed)
    model.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # Muon orthogonalises each kernel's update, which suits short runs. It takes matrices, and
    # with channels last a kernel can be viewed as one with no copy.
    kernels = [p for p in model.parameters() if p.ndim == 4 and p.shape[-1] == 3]
    matrices = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in kernels]
    others = [p for p in model.parameters() if all(p is not kernel for kernel in kernels)]
    optimisers = {
        torch.optim.Muon(matrices, weight_decay=0.05, ns_steps=4): 0.012,
        torch.optim.AdamW(others, weight_decay=0.01, fused=True): 0.003,
    }
    decay = 1 - _AVERAGE_EVERY / max(0.03 * steps, _AVERAGE_EVERY)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    # Without the processor's own instructions, bfloat16 is slower than single precision.
    is_fast = torch.cpu._is_avx512_bf16_supported()
    for step in range(steps):
        images, grid, labels, merges, view, is_pair = _batch(rng, mixture, augment, classes, views)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_fast):
            logits, view_logits = model(images)
        logits = functional.grid_sample(
            logits.float().contiguous(), grid, padding_mode="border", align_corners=False
        )
        view_loss = functional.cross_entropy(
            view_logits.float(), view, ignore_index=-1, reduction="sum", label_smoothing=0.02
        )
        loss = marginal_loss(logits, labels, merges) + 0.1 * view_loss / _BATCH
        if is_pair.any():
            loss = loss + _EJECTION_WEIGHT * ejection_loss(logits[is_pair], labels[is_pair])
        model.zero_grad()
        loss.backward()
        for kernel, matrix in zip(kernels, matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).flatten(1)
        schedule = min((step + 1) / 40, 1, (1 - step / steps) / 0.7)
        for optimiser, peak in optimisers.items():
            optimiser.param_groups[0]["lr"] = peak * rate * schedule
            optimiser.step()
        if (steps - 1 - step) % _AVERAGE_EVERY == 0:
            average.update_parameters(model)
        if on_step:
            on_step(step, loss.item(), average.module)  # type: ignore[arg-type]
    return average.module.eval()  # type: ignore[return-value]


def marginal_loss(logits: Tensor, labels: Tensor, merges: Tensor) -> Tensor:
    """Cross-entropy plus the batch's Dice loss, for labels that may be partial.

    ``merges`` is ``(image, label, class)``: it adds the probability of each class that an image's
    labels leave out to that of the background.
    """
    probabilities = merges @ logits.flatten(2).softmax(dim=1)
    labels = labels.flatten(1)[:, None]
    truth = torch.zeros_like(probabilities).scatter_(1, labels, 1.0)
    cross_entropy = -(probabilities.gather(1, labels) + 1e-7).log().mean()
    overlap, total = (probabilities * truth).sum((0, 2)), (probabilities + truth).sum((0, 2))
    return cross_entropy + 1 - ((2 * overlap + 20) / (total + 20))[1:].mean()


def ejection_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean error in the logarithm of the cavity's ED to ES area ratio, for images in pairs.

    Overlap alone does not mind a border that errs outwards at ED and inwards at ES, but EF does.
    """
    found, drawn = logits.softmax(dim=1)[:, CAVITY].sum((1, 2)), (labels == CAVITY).sum((1, 2))
    errors = ((found + 10) / (drawn + 10)).log()
    return (errors[::2] - errors[1::2]).abs().mean()


def _batch(
    rng: Generator,
    mixture: Mixture,
    augment: Augmentation,
    classes: Sequence[str],
    views: Sequence[str],
) -> tuple[Tensor, ...]:
    """Images, the points of the loss, their labels, merges and views, and which are ED/ES pairs.

    The points are a grid of half resolution with a random offset: on average that is the loss of
    the interpolated logits over all pixels, at a quarter of the cost.
    """
    shares = np.array([share for share, _ in mixture])
    samples, seeds = [], rng.integers(2**32, size=(_BATCH // 2, 2))
    for n in rng.choice(len(shares), _BATCH // 2, p=shares / shares.sum()):
        first, second = (mixture[n][1][k] for k in rng.integers(len(mixture[n][1]), size=2))
        samples += [first, first.systole or second]
    is_pair = np.array([sample.systole is not None for sample in samples[::2]])
    seeds[is_pair, 1] = seeds[is_pair, 0]
    offset = rng.uniform(-1, 1, 2).astype(np.float32)
    generators = map(np.random.default_rng, seeds.ravel())
    images, labels = zip(*map(augment, generators, samples, [offset] * _BATCH), strict=True)
    channel = np.zeros(len(LABELS), np.int64)
    channel[[LABELS[name] for name in classes]] = range(len(classes))
    merges = np.tile(np.eye(len(classes), dtype=np.float32), (_BATCH, 1, 1))
    for merge, sample in zip(merges, samples, strict=True):
        hidden = channel[list(sample.unlabelled)]
        merge[hidden], merge[0, 0], merge[0, hidden] = 0, 1, 1
    grid = 2 * (unit_grid(SIZE // 2) + offset / SIZE)[..., ::-1]
    return (
        torch.from_numpy(np.stack(images, dtype=np.float32)[:, np.newaxis]),
        torch.from_numpy(grid).expand(_BATCH, -1, -1, -1),
        torch.from_numpy(channel[np.stack(labels)]),
        torch.from_numpy(merges),
        torch.tensor([views.index(s.view) if s.view in views else -1 for s in samples]),
        torch.from_numpy(is_pair.repeat(2)),
    )
