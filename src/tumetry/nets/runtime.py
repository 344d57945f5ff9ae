"""Running ONNX weights: with OpenVINO on the CPU, and with torch on CUDA."""

import os
import shutil
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tumetry.core.errors import InputError
from tumetry.nets.model import Model

Network = Callable[[np.ndarray], np.ndarray]
"""From (1, channel, ...) to (1, class, ...). The array that it returns may be overwritten by the next call."""


def choose_device(device: str) -> str:
    """torch is slow to import, so `auto` asks it only where an NVIDIA driver is installed."""
    if device == "cuda" or (device == "auto" and shutil.which("nvidia-smi")):
        if find_spec("torch") and find_spec("onnx"):
            import torch

            if torch.cuda.is_available():
                return "cuda"
        if device == "cuda":
            raise InputError(
                "no CUDA device can be used.", "Install the [train] extra with a CUDA torch, or use --device cpu."
            )
    return "cpu"


def compile_network(
    model: Model, fold: int = 0, exact: bool = True, device: str = "cpu", frugal: bool = False
) -> Network:
    """`exact` asks for 32-bit floats. Otherwise 16 bits are used where the hardware has them.

    `frugal` gives scores that are safe to keep, can be shared by threads, and frees the workspace after each call.
    """
    if device == "cuda":
        from tumetry.nets.torch_graph import torch_network

        return torch_network(model.weights(fold), device, half=not exact)
    return compile_weights(model.weights(fold), exact, frugal)


def compile_weights(path: Path, exact: bool = True, frugal: bool = False) -> Network:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # must precede the import, which otherwise contacts a server
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": "NO"} | (
        {"INFERENCE_PRECISION_HINT": "f32"} if exact else {}
    )
    if threads := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        options["INFERENCE_NUM_THREADS"] = threads
    try:
        core = openvino.Core()
        # From bytes, so that the file cannot name other files as its weights.
        graph = core.read_model(path.read_bytes())
        if exact:
            _average_axis_by_axis(graph)
        compiled = core.compile_model(graph, "CPU", options)
    except RuntimeError as error:
        raise InputError("the model's weights are damaged.", "Add or copy the model again.", path) from error
    request, turn = compiled.create_infer_request(), threading.Lock()

    def network(batch: np.ndarray) -> np.ndarray:
        return request.infer([batch], share_inputs=True, share_outputs=True)[0]

    def frugal_network(batch: np.ndarray) -> np.ndarray:
        with turn:
            scores = network(batch).copy()
            compiled.release_memory()  # or every fold would hold its own gigabyte of workspace
        return scores

    return frugal_network if frugal else network


def _average_axis_by_axis(graph: Any) -> None:
    """OpenVINO's instance norm adds millions of 32-bit floats in a row, and the rounding moves a mask's edge."""
    import openvino.opset13 as ops

    def mean(values: Any, shape: list[int]) -> Any:
        for axis in range(2, len(shape)):  # the products keep the sums from being merged again
            values = ops.multiply(ops.reduce_sum(values, np.array([axis]), True), np.float32(1 / shape[axis]))
        return values

    for node in [node for node in graph.get_ordered_ops() if node.get_type_name() == "MVN"]:
        values = node.input_value(0)
        if values.get_partial_shape().is_static:
            centred = ops.subtract(values, mean(values, shape := list(values.shape)))
            variance = ops.add(mean(ops.multiply(centred, centred), shape), np.float32(node.get_attributes()["eps"]))
            node.output(0).replace(ops.divide(centred, ops.sqrt(variance)).output(0))
