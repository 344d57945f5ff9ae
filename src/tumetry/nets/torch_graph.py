"""A model's ONNX graph as a torch module, so that it can run on a GPU or be trained further."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import nn
from torch.nn import functional

from tumetry.core.errors import InputError


def _spatial(name: str, x: torch.Tensor) -> Callable[..., torch.Tensor]:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _pads(attributes: dict[str, Any], x: torch.Tensor) -> list[int]:
    return attributes.get("pads", [0] * 3)[: x.ndim - 2]


_OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Conv": lambda a, x, w, b=None: _spatial("conv", x)(x, w, b, a["strides"], _pads(a, x), a.get("dilations", 1)),
    "ConvTranspose": lambda a, x, w, b=None: _spatial("conv_transpose", x)(
        x, w, b, a["strides"], _pads(a, x), a.get("output_padding", 0)
    ),
    "InstanceNormalization": lambda a, x, scale, b: functional.instance_norm(x, weight=scale, bias=b, eps=a["epsilon"]),
    "BatchNormalization": lambda a, x, s, b, mean, var: functional.batch_norm(
        x, mean.detach(), var.detach(), s, b, eps=a["epsilon"]
    ),
    "Relu": lambda a, x: x.relu(),
    "PRelu": lambda a, x, slope: functional.prelu(x, slope.flatten().to(x.dtype)),
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a["alpha"]),
    "AveragePool": lambda a, x: _spatial("avg_pool", x)(x, a["kernel_shape"], a["strides"]),
    "MaxPool": lambda a, x: _spatial("max_pool", x)(x, a["kernel_shape"], a["strides"]),
    "Resize": lambda a, x, scales: functional.interpolate(
        x, scale_factor=scales.tolist()[2:], mode="nearest" if a["mode"] == b"nearest" else "bilinear"
    ),
    "Add": lambda a, x, y: x + y,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Squeeze": lambda a, x, axes: x.squeeze(int(axes)),
    "Unsqueeze": lambda a, x, axes: x.unsqueeze(int(axes)),
    "Constant": lambda a: torch.tensor(onnx.numpy_helper.to_array(a["value"])),
    **dict.fromkeys(("Cast", "Identity"), lambda a, x: x),
}


class GraphNetwork(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            self.model = onnx.load_from_string(path.read_bytes())
        except DecodeError as error:
            raise InputError("the model's weights are damaged.", "Add or copy the model again.", path) from error
        graph = self.model.graph
        if any(n.op_type not in _OPERATORS for n in graph.node) or any(t.external_data for t in graph.initializer):
            raise InputError("this network cannot be trained, or run on a GPU.", "Run it with --device cpu.", path)
        self.names = [tensor.name for tensor in graph.initializer]
        self.weights = nn.ParameterList(torch.tensor(onnx.numpy_helper.to_array(t)).float() for t in graph.initializer)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        graph = self.model.graph
        last_use = {name: step for step, node in enumerate(graph.node) for name in node.input}
        values = dict(zip(self.names, self.weights, strict=True)) | {graph.input[0].name: x}
        for step, node in enumerate(graph.node):
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            values[node.output[0]] = _OPERATORS[node.op_type](attributes, *(values[n] for n in node.input if n))
            for name in set(node.input):
                if last_use[name] == step:
                    values.pop(name, None)
        return values[graph.output[0].name]

    def convolutions(self) -> list[onnx.NodeProto]:
        return [node for node in self.model.graph.node if node.op_type.startswith("Conv")]

    def weights_of(self, layer: onnx.NodeProto) -> list[torch.Tensor]:
        stored_as = {n.output[0]: n.input[0] for n in self.model.graph.node if n.op_type in ("Cast", "Identity")}
        return [self.weights[self.names.index(stored_as.get(name, name))] for name in layer.input[1:]]

    def last_layer(self) -> list[torch.Tensor]:
        return self.weights_of(self.convolutions()[-1])

    def to_onnx(self) -> bytes:
        for tensor, weights in zip(self.model.graph.initializer, self.weights, strict=True):
            values = weights.detach().numpy().astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        return self.model.SerializeToString()


def torch_network(path: Path, device: str, half: bool) -> Callable[[np.ndarray], np.ndarray]:
    graph = GraphNetwork(path).to(device)

    def network(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device, enabled=half):
            return graph(torch.from_numpy(batch).to(device)).float().cpu().numpy()

    return network
