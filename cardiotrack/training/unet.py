"""The U-Net, and its way to and from an ONNX file."""

import io
import warnings
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from cardiotrack.segment.region import SIZE

_WIDTHS = (32, 48, 96, 128, 128)
_HALF = ".float16"


def _convolution(inputs: int, outputs: int, *, stride: int = 1, kernel: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Images in; class logits at half their resolution, and view logits, out.

    Layers at full resolution would take most of the time, and bilinear interpolation of the
    logits already places a smooth border to a fraction of a pixel.
    """

    def __init__(self, classes: int, views: int) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.stem = _convolution(1, _WIDTHS[0], stride=2, kernel=6)
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(fine, coarse, stride=2), _convolution(coarse, coarse))
            for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps[::-1])
        self.up = nn.ModuleList(_convolution(fine, fine) for fine, _ in steps[::-1])
        self.context = nn.Linear(_WIDTHS[-1], _WIDTHS[-1])
        self.classes = nn.Conv2d(_WIDTHS[0], classes, 1)
        self.views = nn.Linear(_WIDTHS[-1], views)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        centred = images - images.mean((2, 3), keepdim=True)
        features = self.stem(centred / (centred.square().mean((2, 3), keepdim=True) + 1e-6).sqrt())
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        pooled = features.mean((2, 3))
        features = features + self.context(pooled)[:, :, None, None]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2.0) + skips.pop())
        return self.classes(features), self.views(pooled)


def save_onnx(model: UNet, path: Path, metadata: Mapping[str, str]) -> None:
    """Write the weights in half precision, under their own names so that they can be read back."""
    buffer, names = io.BytesIO(), ["images", "class_logits", "view_logits"]
    with warnings.catch_warnings():
        # The newer exporter needs a further package, and folds batch normalisation away.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 1, SIZE, SIZE),),
            buffer,  # type: ignore[arg-type]
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes={name: {0: "image"} for name in names},
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )
    exported = onnx.load_from_string(buffer.getvalue())
    for tensor in exported.graph.initializer:
        if len(tensor.dims) > 1:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, name + _HALF))
            cast = onnx.helper.make_node("Cast", [name + _HALF], [name], to=onnx.TensorProto.FLOAT)
            exported.graph.node.insert(0, cast)
    onnx.helper.set_model_props(exported, dict(metadata))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(exported, path)


def load_onnx(path: Path) -> UNet:
    """The model that ``save_onnx`` wrote, ready for more training."""
    graph = onnx.load(path).graph
    state = {
        tensor.name.removesuffix(_HALF): torch.tensor(onnx.numpy_helper.to_array(tensor)).float()
        for tensor in graph.initializer
    }
    # The exporter stores equal tensors once, and copies them with Identity nodes.
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in state:
            state[node.output[0]] = state[node.input[0]]
    model = UNet(len(state["classes.bias"]), len(state["views.bias"]))
    model.load_state_dict({name: state.get(name, old) for name, old in model.state_dict().items()})
    return model
