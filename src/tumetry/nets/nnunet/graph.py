"""nnU-Net's U-Nets as ONNX graphs, built straight from their weights."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tumetry.core.errors import InputError
from tumetry.nets.nnunet.plans import Architecture

# Second names for the same weights, and heads that serve only in training.
_SPARE = re.compile(r"all_modules|^decoder\.encoder\.|seg_layers\.|num_batches_tracked")
_ONE = [1, 1, 1]


class _Builder:
    def __init__(self, weights: dict[str, np.ndarray], architecture: Architecture) -> None:
        self.weights, self.architecture = weights, architecture
        self.nodes: list[onnx.NodeProto] = []
        self.used: dict[str, np.ndarray] = {}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, list(inputs), [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def take(self, prefix: str, *parts: str) -> list[str]:
        """A 2-D kernel becomes a 3-D one that is one slice deep, so that one engine runs both."""
        names = [f"{prefix}.{part}" for part in parts if part != "bias" or f"{prefix}.bias" in self.weights]
        self.used |= {n: self.weights[n][:, :, None] if self.weights[n].ndim == 4 else self.weights[n] for n in names}
        return names

    def numbered(self, pattern: str) -> Iterator[str]:
        names = (pattern.format(number) for number in itertools.count())
        return itertools.takewhile(lambda name: any(key.startswith(f"{name}.") for key in self.weights), names)

    def convolve(self, x: str, name: str, stride: list[int]) -> str:
        inputs = self.take(name, "weight", "bias")
        return self.node("Conv", x, *inputs, strides=stride, pads=[k // 2 for k in self.used[inputs[0]].shape[2:]] * 2)

    def activate(self, x: str) -> str:
        return self.node("LeakyRelu", x, alpha=float(self.architecture.slope))

    def normalised(self, x: str, name: str, stride: list[int]) -> str:
        running = ("running_mean", "running_var") if f"{name}.norm.running_mean" in self.weights else ()
        x, inputs = self.convolve(x, f"{name}.conv", stride), self.take(f"{name}.norm", "weight", "bias", *running)
        return self.node(
            "BatchNormalization" if running else "InstanceNormalization", x, *inputs, epsilon=self.architecture.epsilon
        )

    def plain(self, x: str, name: str, stride: list[int]) -> str:
        for layer in self.numbered(name + ".convs.{}"):
            x, stride = self.activate(self.normalised(x, layer, stride)), _ONE
        return x

    def residual(self, x: str, name: str, stride: list[int]) -> str:
        for block in self.numbered(name + ".blocks.{}"):
            skip = x if stride == _ONE else self.node("AveragePool", x, kernel_shape=stride, strides=stride)
            if f"{(projection := f'{block}.skip.{int(stride != _ONE)}')}.conv.weight" in self.weights:
                skip = self.normalised(skip, projection, _ONE)
            x = self.normalised(self.activate(self.normalised(x, f"{block}.conv1", stride)), f"{block}.conv2", _ONE)
            x, stride = self.activate(self.node("Add", x, skip)), _ONE
        return x


def build_graph(
    weights: dict[str, np.ndarray], architecture: Architecture, input_shape: tuple[int, ...], classes: int
) -> tuple[bytes, np.ndarray | None]:
    """The ONNX file, and the last layer as a matrix with a column of biases if it has more classes than features."""
    net, strides, skips = _Builder(weights, architecture), architecture.strides, []
    last = f"decoder.seg_layers.{len(strides) - 2}"
    try:
        x = net.plain("image", "encoder.stem", _ONE)
        for number, stride in enumerate(strides):
            stage = f"encoder.stages.{number}"
            x = net.residual(x, stage, stride) if architecture.residual else net.plain(x, f"{stage}.0", stride)
            skips.append(x)
        for number, (skip, stride) in enumerate(zip(skips[-2::-1], strides[:0:-1], strict=True)):
            x = net.node(
                "ConvTranspose", x, *net.take(f"decoder.transpconvs.{number}", "weight", "bias"), strides=stride
            )
            x = net.plain(net.node("Concat", x, skip, axis=1), f"decoder.stages.{number}", _ONE)
        head = np.c_[weights[f"{last}.weight"].reshape(len(weights[f"{last}.bias"]), -1), weights[f"{last}.bias"]]
        separate = len(head) > head.shape[1]
        x = x if separate else net.convolve(x, last, _ONE)
        problem = next((name for name in weights if name not in net.used and not _SPARE.search(name)), "")
    except KeyError as error:
        problem = error.args[0]
    if not problem and (next(iter(net.used.values())).shape[1] != input_shape[0] or len(head) != classes):
        problem = "the number of channels or classes"
    if problem:
        raise InputError(
            f"the weights do not fit the plans ({problem}), so the architecture is unknown.",
            "Check that the files belong together.",
        )
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, *input_shape])
    scores = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(
        net.nodes, "unet", [image], [scores], [numpy_helper.from_array(v, n) for n, v in net.used.items()]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise InputError(
            "the patch size and strides in the plans do not fit each other.", "Check that the files belong together."
        ) from error
    return model.SerializeToString(), head if separate else None
