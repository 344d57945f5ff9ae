"""An imported network's ONNX graph, run by torch so that it can use a GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch.nn import functional

from tumetry.core.errors import InputError

_OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Conv": lambda a, x, w, b=None: functional.conv3d(x, w, b, a["strides"], a["pads"][:3]),
    "ConvTranspose": lambda a, x, w, b=None: functional.conv_transpose3d(x, w, b, a["strides"]),
    "InstanceNormalization": lambda a, x, scale, b: functional.instance_norm(x, weight=scale, bias=b, eps=a["epsilon"]),
    "BatchNormalization": lambda a, x, s, b, mean, var: functional.batch_norm(x, mean, var, s, b, eps=a["epsilon"]),
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a["alpha"]),
    "AveragePool": lambda a, x: functional.avg_pool3d(x, a["kernel_shape"], a["strides"]),
    "Add": lambda a, x, y: x + y,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
}


def torch_network(path: Path, device: str, half: bool) -> Callable[[np.ndarray], np.ndarray]:
    try:
        graph = onnx.load_from_string(path.read_bytes()).graph
    except DecodeError as error:
        raise InputError("the model's weights are damaged.", "Add or copy the model again.", path) from error
    if any(node.op_type not in _OPERATORS for node in graph.node) or any(t.external_data for t in graph.initializer):
        raise InputError("this network cannot run on a GPU.", "Use --device cpu.", path)
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t), device=device) for t in graph.initializer}
    last_use = {name: step for step, node in enumerate(graph.node) for name in node.input}

    def network(batch: np.ndarray) -> np.ndarray:
        values: dict[str, Any] = weights | {graph.input[0].name: torch.from_numpy(batch).to(device)}
        with torch.inference_mode(), torch.autocast(device, enabled=half):
            for step, node in enumerate(graph.node):
                attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
                values[node.output[0]] = _OPERATORS[node.op_type](attributes, *(values[name] for name in node.input))
                values = {name: value for name, value in values.items() if last_use.get(name) != step}
        return values[graph.output[0].name].float().cpu().numpy()

    return network
