"""Cutting published picture networks short. Needs the [train] extra, which running them does not."""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tumetry.core.errors import InputError
from tumetry.nets.backbone import SIDE

_UP_TO_POOL2 = ["Conv", "Relu", "LRN", "MaxPool"] * 2


def cut_alexnet(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """The original AlexNet to its second pooling, which gives 256 x 13 x 13 values. It takes BGR from 0 to 255."""
    try:
        model = onnx.load_from_string(data)
    except DecodeError as error:
        raise InputError("the ONNX file is damaged.", "Download or copy it again.") from error
    nodes = list(model.graph.node[:8])
    weights = [t for t in model.graph.initializer if any(t.name in node.input for node in nodes)]
    kernels = sorted(tuple(t.dims) for t in weights if len(t.dims) == 4)
    if (
        [node.op_type for node in nodes] != _UP_TO_POOL2
        or kernels != [(96, 3, 11, 11), (256, 48, 5, 5)]
        or any(t.external_data for t in weights)
    ):
        raise InputError(
            "it is not the original AlexNet.",
            "Give the ONNX model zoo's bvlcalexnet-12.onnx. torchvision's is another network.",
        )
    return _model(nodes, weights), {"layer": "pool2", "mean": (104 / 255, 117 / 255, 123 / 255), "sd": (1 / 255,) * 3}


def cut_resnet(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """timm's ResNet-18 or -34 to the end of its third stage, which gives 256 x 15 x 15 values."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    nodes: list[onnx.NodeProto] = []
    used: dict[str, np.ndarray] = {}

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, list(inputs), [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        names = [f"{conv}.weight", *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))]
        used.update({name: weights[name].astype(np.float32) for name in names})
        x = node("Conv", x, names[0], strides=[stride] * 2, pads=[used[names[0]].shape[-1] // 2] * 4)
        return node("BatchNormalization", x, *names[1:])

    try:
        weights = load(data)
        if "layer1.0.conv3.weight" in weights:
            raise KeyError("a bottleneck block")
        x = node(
            "MaxPool",
            node("Relu", convolve("picture", "conv1", "bn1", 2)),
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1] * 4,
        )
        for block in sorted(
            {name.rpartition(".conv1")[0] for name in weights if name.startswith(("layer1", "layer2", "layer3"))} - {""}
        ):
            stride = 2 if f"{block}.downsample.0.weight" in weights else 1
            skip = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
            x = node("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
            x = node("Relu", node("Add", convolve(x, f"{block}.conv2", f"{block}.bn2", 1), skip))
    except (SafetensorError, KeyError) as error:
        raise InputError(
            "it is damaged, or is not timm's ResNet-18 or ResNet-34.", "Give that model's model.safetensors."
        ) from error
    tensors = [numpy_helper.from_array(values, name) for name, values in used.items()]
    return _model(nodes, tensors), {"layer": "layer3", "mean": (0.485, 0.456, 0.406), "sd": (0.229, 0.224, 0.225)}


def _model(nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto]) -> bytes:
    picture = helper.make_tensor_value_info(nodes[0].input[0], onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    features = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "backbone", [picture], [features], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8).SerializeToString()
