"""Writing a trained network as a model folder."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from tumetry.nets.model import Model, ModelSpec


def export_model(network: torch.nn.Module, spec: ModelSpec, folder: Path) -> None:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", DeprecationWarning
        )  # the newer exporter needs onnxscript and gains nothing here
        torch.onnx.export(network.eval(), (torch.zeros(1, 1, *spec.patch),), buffer, dynamo=False)  # type: ignore[arg-type]
    model = onnx.load_from_string(buffer.getvalue())
    _halve_weights(model.graph)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, Model(spec, folder, "").weights())
    (folder / "model.json").write_text(spec.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store kernels as 16-bit floats. They are widened again when the model is compiled."""
    for tensor in graph.initializer:
        if len(tensor.dims) > 2:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}_half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
