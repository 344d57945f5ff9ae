"""Writing a trained network as ONNX."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper


def export_network(network: torch.nn.Module, inputs: int, patch: Sequence[int], free_axes: Sequence[int] = ()) -> bytes:
    """`free_axes` of the input may have any size. Kernels are stored in 16 bits, and widened when compiled."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it points to a newer exporter, which needs onnxscript and gains nothing here
        example = (torch.zeros(1, inputs, *patch),)
        free = {"input_names": ["scan"], "dynamic_axes": {"scan": list(free_axes)}} if free_axes else {}
        torch.onnx.export(network.eval(), example, buffer, dynamo=False, opset_version=17, **free)  # type: ignore[arg-type]
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}_half"))
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model.SerializeToString()
