"""A plain U-Net as a peer: half a million weights, 128 pixels and light augmentation.

python -m benchmarks.plain_unet echo|mr [--minutes 10]

It learns from the real patients that trained the shipped network, and from nothing else. In echo it
sees the whole picture. In MR it is told where the heart is: give it 192 mm around the heart, as in
``acdc-crops``. The weights are kept in the user's cache folder.
"""

import os
from functools import cache
from itertools import pairwise
from pathlib import Path
from time import process_time
from typing import Literal

import cyclopts
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cardiotrack.arrays import Array
from cardiotrack.segment.region import LABELS
from cardiotrack.training.recipes import split

Modality = Literal["echo", "mr"]
SIZE, BATCH, WIDTHS = 128, 16, (16, 32, 64, 128)
SETS = {"echo": "camus-frames", "mr": "acdc-crops"}
TURN_RADIANS = {"echo": 0.2, "mr": np.pi}


def weights_path(modality: Modality) -> Path:
    return Path.home() / ".cache" / "cardiotrack-benchmarks" / f"plain_unet_{modality}.pt"


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PlainUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*step) for step in pairwise((1, *WIDTHS)))
        self.up = nn.ModuleList(_block(wide + fine, fine) for wide, fine in pairwise(WIDTHS[::-1]))
        self.classes = nn.Conv2d(WIDTHS[0], len(LABELS), 1)

    def forward(self, images: Tensor) -> Tensor:
        features = functional.instance_norm(images).contiguous(memory_format=torch.channels_last)
        skips = []
        for down in self.down:
            skips.append(
                features := down(functional.max_pool2d(features, 2) if skips else features)
            )
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            features = up(torch.cat([functional.interpolate(features, scale_factor=2.0), skip], 1))
        return self.classes(features)


def _resized(images: Array, mode: str = "bilinear") -> Tensor:
    """``(image, 1, SIZE, SIZE)`` from ``(..., row, column)``."""
    stack = torch.tensor(images, dtype=torch.float32).reshape(-1, 1, *images.shape[-2:])
    return functional.interpolate(stack, SIZE, mode=mode, antialias=mode == "bilinear")


def _augmented(images: Tensor, labels: Tensor, turn_radians: float) -> tuple[Tensor, Tensor]:
    """A random rotation, zoom, shift and gamma."""
    turn, zoom, right, down, gamma = 2 * torch.rand(5, len(images)) - 1
    cos, sin = ((1 + 0.15 * zoom) * wave(turn_radians * turn) for wave in (torch.cos, torch.sin))
    affine = torch.stack([cos, -sin, 0.1 * right, sin, cos, 0.1 * down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    images = functional.grid_sample(images, grid, align_corners=False)
    labels = functional.grid_sample(labels, grid, mode="nearest", align_corners=False)
    return images ** (0.4 * gamma).exp().view(-1, 1, 1, 1), labels.long()


def train(modality: Modality, *, minutes: float = 10) -> None:
    """Train for so many CPU minutes, with cross-entropy plus Dice, and keep the weights."""
    samples, _ = split(SETS[modality], Path(os.environ["CARDIOTRACK_DATA"]))
    images = torch.cat([_resized(one.image) for one in samples]) / 255
    labels = torch.cat([_resized(one.labels, "nearest-exact") for one in samples])
    drawn = labels.unique().long()[1:]
    torch.manual_seed(0)
    model = PlainUNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, began, steps = torch.optim.AdamW(model.parameters(), fused=True), process_time(), 0
    while (done := (process_time() - began) / (60 * minutes)) < 1:
        chosen = torch.randint(len(images), (BATCH,))
        batch, truth = _augmented(images[chosen], labels[chosen], TURN_RADIANS[modality])
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(batch)
        logs = logits.float().contiguous().log_softmax(dim=1)
        found, masks = logs[:, drawn].exp(), truth == drawn.view(-1, 1, 1)
        dice = 2 * (found * masks).sum((0, 2, 3)) / (found + masks).sum((0, 2, 3))
        optimiser.zero_grad()
        (1 - dice.mean() - logs.gather(1, truth).mean()).backward()
        optimiser.param_groups[0]["lr"] = 0.005 * min(done / 0.05, 1 - done)
        optimiser.step()
        steps += 1
    weights_path(modality).parent.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), weights_path(modality))
    print(f"{steps} steps: {weights_path(modality)}")


@cache
def _trained(modality: Modality) -> PlainUNet:
    model = PlainUNet()
    model.load_state_dict(torch.load(weights_path(modality)))
    return model.eval()


@torch.no_grad()
def segment(images: Array, modality: Modality = "echo") -> Array:
    """The labels of ``(..., row, column)`` images, each by itself, with cardiotrack's values."""
    logits = (_trained(modality)(image[np.newaxis]) for image in _resized(images))
    full = (functional.interpolate(one, images.shape[-2:], mode="bilinear") for one in logits)
    return np.array([one.max(dim=1).indices.numpy() for one in full], "u1").reshape(images.shape)


if __name__ == "__main__":
    cyclopts.run(train)
