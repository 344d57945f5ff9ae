"""Reading a checkpoint without running anything in it."""

import io
import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tumetry.core.errors import InputError


def read_checkpoint(data: bytes) -> tuple[dict[str, np.ndarray], Sequence[int]]:
    """The network's weights, and the axes that it was trained to be mirrored along."""
    # nnU-Net stores NumPy scalars beside the weights. These rebuild numbers and arrays, and can do nothing else.
    builders: tuple[Any, ...] = (np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0])
    allowed: list[Any] = [
        *(
            (builder, f"numpy.{core}.multiarray.{builder.__name__}")
            for builder in builders
            for core in ("core", "_core")
        ),
        *(np.dtype, np.ndarray, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}),
    ]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        weights = {
            name.removeprefix("module.").removeprefix("_orig_mod."): tensor.float().numpy()
            for name, tensor in saved["network_weights"].items()
        }
    except pickle.UnpicklingError as error:
        raise InputError(
            "the checkpoint is damaged, or asks to run code, which is never allowed.",
            "Get it again from a source that you trust.",
        ) from error
    except Exception as error:
        raise InputError("the checkpoint is damaged, or is not nnU-Net's.", "Download or copy it again.") from error
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise InputError("the checkpoint holds weights that are not numbers.", "Use an earlier checkpoint.")
    return weights, saved.get("inference_allowed_mirroring_axes") or ()
