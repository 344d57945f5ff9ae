"""Running ONNX weights on the CPU with OpenVINO."""

import os
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tumetry.core.errors import InputError
from tumetry.nets.model import Model

Network = Callable[[np.ndarray], np.ndarray]


@lru_cache(maxsize=2)
def compile_network(model: Model) -> Network:
    """Compiled once for each process. The array that it returns is overwritten by the next call."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # must precede the import, which otherwise contacts a server
    import openvino

    # Full precision, so that a scan gives the same lesions on every CPU.
    options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": "NO"}
    if threads := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        options["INFERENCE_NUM_THREADS"] = threads
    try:
        core = openvino.Core()
        # From bytes, so that the file cannot name other files as its weights.
        request = core.compile_model(core.read_model(model.weights.read_bytes()), "CPU", options).create_infer_request()
    except RuntimeError as error:
        raise InputError("the model's weights are damaged.", "Copy the model folder again.", model.weights) from error
    return lambda batch: request.infer([batch], share_inputs=True, share_outputs=True)[0]
