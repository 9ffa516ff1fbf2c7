"""Run a segmentation network: find the heart, and segment a square around it.

The network first looks at the whole field of view, then at a region centred, scaled and turned on
the heart that it found. It therefore needs no spacing, orientation or starting point.
"""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cardiotrack.anatomy.contour import CAVITY
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.io.source import stamp
from cardiotrack.messages import InputError
from cardiotrack.segment.region import (
    LABELS,
    SIZE,
    Region,
    heart_region,
    unit_grid,
)

FORMAT_VERSION = 1
SHIPPED = ("echo", "echo3d", "mr", "tagged")
WEIGHTS = Path(__file__).with_name("weights")
_BATCH = 4  # Larger batches leave the processor's cache, and are slower.
_SEARCH_IMAGES = 4
_REGION_IMAGES = 16
_STARTS = ((1.0, 0.0), (1.0, np.pi), (0.62, 0.5 * np.pi), (0.62, -0.5 * np.pi))
"""Zoom and rotation of the first looks."""
_SATURATED = SIZE**2 // 300
_LOADING = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A loaded model. Any number of threads may predict with it at once."""

    path: Path
    metadata: Mapping[str, str]
    """Its ``name``, ``modality``, ``training_sets``, ``terms`` and ``credit``, among others."""
    classes: tuple[str, ...]
    views: tuple[str, ...]
    session: Any
    content: bytes
    """The file, which a result keeps if the network is a user's own."""

    @property
    def terms(self) -> str:
        """What every result that it served must say of it."""
        name, terms, credit = (self.metadata[key] for key in ("name", "terms", "credit"))
        sources = f" It learnt from {credit}." if credit else ""
        return f"Segmented by the network {name}. {terms}.{sources}"

    @property
    def label_values(self) -> Array:
        """Each class's value in a mask."""
        return np.array([LABELS[name] for name in self.classes], np.uint8)


def load_network(model: str | Path) -> Network:
    """One of ``SHIPPED``, or a file that training wrote. Each is read once."""
    path = WEIGHTS / f"{model}.onnx" if model in SHIPPED else Path(model)
    if not path.is_file():
        raise InputError(f"There is no network file {path}.")
    with _LOADING:
        return _load(path.resolve(), stamp(path))


@lru_cache(maxsize=8)
def _load(path: Path, _stamp: str) -> Network:
    # Unless told, ONNX Runtime keeps a device ID and reports its use over the network.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # Only commands that segment pay for the import.

    content = path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The caller owns the threads.
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        raise InputError(f"{path} is not an ONNX network.") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise InputError(f"{path} is not a cardiotrack network of format {FORMAT_VERSION}.")
    classes, views = (tuple(metadata[key].split(",")) for key in ("classes", "views"))
    return Network(path, metadata, classes, views, session, content)


def predict_in_region(
    network: Network,
    images: Array,
    region: Region,
    *,
    pixel_aspect: float = 1.0,
    mirrored: Array | bool = False,
) -> tuple[Floats, Floats]:
    """``(..., class, row, column)`` logits on the region's own square, and view probabilities.

    ``mirrored`` says which images the network sees as their mirror image instead.
    """
    leading, crops = np.shape(images)[:-2], _crops(_as_stack(images), region, pixel_aspect)
    chosen = np.broadcast_to(mirrored, leading).ravel()
    crops[chosen] = crops[chosen, ..., ::-1]
    logits, views = _run(network, crops)
    logits[chosen] = logits[chosen, ..., ::-1]
    return logits.reshape(*leading, *logits.shape[1:]), views.reshape(*leading, -1)


def find_region(network: Network, images: Array, *, pixel_aspect: float = 1.0) -> Region:
    """The heart's region, in units of the column spacing; the whole image if there is no heart.

    Several fields of view each propose a region, and the most confident closer look wins.
    """
    stack = _as_stack(images)
    height, width = stack.shape[1] * pixel_aspect, stack.shape[2]
    row, column, side = (height - pixel_aspect) / 2, (width - 1) / 2, max(height, width)
    starts = [Region(row, column, side * zoom, turn) for zoom, turn in _STARTS]
    few = _spread(stack, _SEARCH_IMAGES)
    look_at = partial(_look, network, few, pixel_aspect=pixel_aspect)
    looks = map_tasks(look_at, _distinct([better for _, better in map_tasks(look_at, starts)]))
    best = max(looks, key=lambda look: look[0], default=(0, None))[1]
    if best is None:
        return starts[0]
    return _look(network, _spread(stack, _REGION_IMAGES), best, pixel_aspect)[1] or best


def _distinct(regions: list[Region | None]) -> list[Region]:
    """Leave out each region that is within the training jitter of an earlier one."""
    kept: list[Region] = []
    corners = unit_grid(2)
    for region in filter(None, regions):
        gaps = (abs(other.from_image(region.to_image(corners)) - corners).max() for other in kept)
        if all(gap > 0.08 for gap in gaps):
            kept.append(region)
    return kept


def _look(
    network: Network, stack: Array, region: Region, pixel_aspect: float
) -> tuple[float, Region | None]:
    """How confidently a region shows a ventricle, and the better region that it suggests."""
    logits, views = _run(network, _crops(stack, region, pixel_aspect))
    probabilities = _softmax(logits, axis=1)
    labels = _most_likely(logits, network.label_values)
    found = heart_region(labels)
    if found is None:
        return 0.0, None
    # The Dice that each class expects against its own probabilities. Both cavity and wall must be
    # sure, and the constant keeps a few confident pixels from passing for a ventricle.
    ventricle = probabilities[:, CAVITY : CAVITY + 2]
    expected = (ventricle**2).sum(axis=(0, 2, 3)) / (
        ventricle.sum(axis=(0, 2, 3)) + 20 * len(stack)
    )
    is_cardiac = 1 - views[:, network.views.index("other")].mean()
    size = labels.shape[-1]
    row, column = region.to_image((np.array([found.row, found.column]) + 0.5) / size - 0.5).tolist()
    better = Region(row, column, region.side * found.side / size, region.angle + found.angle)
    return float(expected.prod() * is_cardiac), better


def _as_stack(images: Array) -> Array:
    images = np.asarray(images)
    if images.ndim < 2 or min(images.shape[-2:]) < 4 or not images.size:
        raise InputError(f"An array of shape {images.shape} holds no images to segment.")
    return images.reshape(-1, *images.shape[-2:])


def _spread(stack: Array, count: int) -> Array:
    """Images from all over a series. Golden-ratio steps cannot lock onto one slice or phase."""
    if len(stack) <= count:
        return stack
    return stack[((0.5 + np.arange(count) * 0.6180339887) % 1 * len(stack)).astype(int)]


def _crops(stack: Array, region: Region, pixel_aspect: float) -> Floats:
    """``(image, 1, SIZE, SIZE)`` from 0 to 1, averaged over each pixel's area against aliasing."""
    fine = int(np.clip(np.ceil(region.side / SIZE / 1.4), 1, 4))
    if stack.dtype.kind == "f" and not np.isfinite(stack).all():
        stack = np.nan_to_num(stack, nan=0, posinf=0, neginf=0)
    # A black border, which then stands for all that lies outside.
    dtype = np.uint8 if stack.dtype == np.uint8 else np.float32  # The two that ``sample`` reads.
    images = np.zeros((len(stack), 1, stack.shape[1] + 2, stack.shape[2] + 2), dtype)
    darkest = stack.min(axis=(1, 2), keepdims=True)
    np.subtract(stack, darkest, out=images[:, 0, 1:-1, 1:-1], dtype=dtype)
    steps = np.array([1.0, pixel_aspect, 1.0])
    pixels = Grid.from_axes(images.shape[1:], np.diag(steps), -steps * (1, 1, 0))
    crops = np.zeros((len(stack), 1, SIZE, SIZE), np.float32)
    for offset in unit_grid(fine).reshape(-1, 2):
        crops += sample(images, pixels, _square(region, SIZE, offset).centres())
    # A few very bright pixels, of fat or flow, would otherwise set the contrast. Sorting is much
    # faster than np.partition where many pixels are equally black.
    whites = np.sort(crops.reshape(len(stack), -1))[:, -_SATURATED]
    crops /= np.where(whites > 0, whites, fine**2).reshape(-1, 1, 1, 1)
    return np.minimum(crops, 1, out=crops)


def _square(region: Region, size: int, offset: Floats | float = 0.0) -> Grid:
    """A region's ``size`` by ``size`` pixels, moved by ``offset`` of one, over its image."""
    steps = np.eye(3)
    steps[:2, :2] = region.axes[::-1, ::-1].T / size
    row, column = region.to_image((np.full(2, 0.5) + offset) / size - 0.5)
    return Grid.from_axes((1, size, size), steps, np.array([column, row, 0]))


def _run(network: Network, crops: Floats) -> tuple[Floats, Floats]:
    """Class logits and view probabilities."""
    outputs = [
        network.session.run(None, {"images": np.ascontiguousarray(crops[first : first + _BATCH])})
        for first in range(0, len(crops), _BATCH)
    ]
    logits, view_logits = (np.concatenate(each) for each in zip(*outputs, strict=True))
    return logits, _softmax(view_logits, axis=1)


def _most_likely(scores: Floats, values: Array) -> Array:
    """``values[scores.argmax(axis=-3)]``, which is many times slower over so short an axis."""
    labels = np.zeros((*scores.shape[:-3], *scores.shape[-2:]), np.uint8)
    for index in np.ndindex(scores.shape[:-3]):
        best = scores[index].max(axis=0)
        for score, value in zip(scores[index][::-1], values[::-1], strict=True):
            labels[index][score == best] = value
    return labels


def _softmax(logits: Floats, axis: int) -> Floats:
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)
