"""Self-configuration: spacing, normalisation, patch and batch, from the data and the hardware."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tumetry.core.images import Image
from tumetry.core.training import Training
from tumetry.imaging.regions import local_mask
from tumetry.imaging.resample import resample
from tumetry.nets.model import Channel, ModelSpec, PriorSpec
from tumetry.nets.prepare import body_box
from tumetry.training.loop import DEVICE
from tumetry.training.networks import halvings, is_flat

_FINEST_ON_CPU_MM = 3.0  # a PET holds little that is finer
_PET_CT_WINDOWS = {"suv": (0.0, 15.0), "ct": (-100.0, 250.0)}


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The little that configuration needs of one case. `ct_hu` is a sample from in and round what is marked."""

    spacing_mm: np.ndarray
    extent_mm: np.ndarray
    marked_ml: float
    ct_hu: np.ndarray | None

    @classmethod
    def of(cls, images: Mapping[str, Image], marked: np.ndarray) -> "Fingerprint":
        grid, voxels, ct_hu = images["suv"].grid, np.flatnonzero(marked), np.empty(0, np.float32)
        if "ct" in images and len(voxels):
            near = resample(images["ct"], grid.crop(local_mask(voxels, grid, 10)[0]), -1000).values
            ct_hu = np.random.default_rng(0).choice(near.ravel(), 500)
        body = grid.crop(body_box(images["suv"].values, "suv", grid.spacing_mm))
        return cls(
            grid.spacing_mm,
            body.spacing_mm * body.shape,
            len(voxels) * grid.voxel_ml,
            ct_hu if "ct" in images else None,
        )


def configure(cases: Sequence[Fingerprint], how: Training, name: str, labels: Mapping[int, str]) -> ModelSpec:
    spacing_mm = np.median([case.spacing_mm for case in cases], axis=0)
    spacing_mm = np.maximum(spacing_mm, _FINEST_ON_CPU_MM if DEVICE.type == "cpu" else 0).round(3)
    deep_mm, down_mm, across_mm = [how.spacing_mm] * 3 if how.spacing_mm else spacing_mm.tolist()
    shape = np.median([case.extent_mm for case in cases], axis=0) / (deep_mm, down_mm, across_mm)
    channels = [_channel(role, cases, how) for role in input_roles(cases, how)]
    prior = None
    if how.prior != "none":
        channels.append(Channel(role="prior", normalisation="none"))
        view = np.array([1, shape[0], np.hypot(*shape[1:])])
        prior = PriorSpec(by_tissue=how.prior == "tissue", patch=_patch(view, how.prior_network, how.patch_side))
    return ModelSpec(
        name=name,
        kind="trained",
        channels=tuple(channels),
        spacing_mm=(deep_mm, down_mm, across_mm),
        patch=_patch(shape, how.network, how.patch_side),
        labels=tuple(labels.items()),
        lesion_labels=(1,) * (how.target == "lesions"),
        mirror_axes=(0, 1, 2)[is_flat(how.network) :] * (how.target == "lesions"),
        resampling_orders=(1, 1, 1, 1),
        separate_thick_axis=False,
        prior=prior,
    )


def input_roles(cases: Sequence[Fingerprint], how: Training) -> list[str]:
    """The CT is used if every case has one."""
    inputs = how.inputs or ("pet-ct" if all(case.ct_hu is not None for case in cases) else "pet")
    return inputs.replace("pet", "suv").split("-")


def batch_size(how: Training, patch: Sequence[int]) -> int:
    return how.batch or int(np.clip(2 * _patch_voxels() * (0.25 if patch[0] == 1 else 1) // math.prod(patch), 1, 16))


def is_wide() -> bool:
    return DEVICE.type == "cuda"


def _patch_voxels() -> int:
    """On a CPU, many small steps learn more than a few large ones."""
    if DEVICE.type == "cpu":
        return 48**3
    return 128**3 if torch.cuda.get_device_properties(DEVICE).total_memory > 10e9 else 96**3


def _channel(role: str, cases: Sequence[Fingerprint], how: Training) -> Channel:
    if role == "suv" and not how.fixed_windows:
        return Channel(role="suv", normalisation="log1p")
    low, high = _PET_CT_WINDOWS[role]
    mean, sd = low, high - low
    if not how.fixed_windows:  # soft tissue and fat are always told apart, and lung or bone if lesions lie there
        hu = np.concatenate([case.ct_hu for case in cases if case.ct_hu is not None])
        lower, mean, upper = np.percentile(hu, (20, 50, 90)).round().tolist()
        low, high = min(lower, low), max(upper, 130.0)
        sd = (high - low) / 5
    return Channel.model_validate(
        {"role": role, "normalisation": "fixed", "low": low, "high": high, "mean": mean, "sd": sd}
    )


def _patch(shape: np.ndarray, network: str, side: int | None) -> tuple[int, int, int]:
    """The usual body, with its longest axes shortened until it fits, in multiples of what the network halves."""
    flat = is_flat(network)
    sides = np.minimum(shape, side or np.inf)
    sides[0] = 1 if flat else sides[0]
    while not side and sides.prod() > _patch_voxels() / (8 if flat else 1):
        sides[sides.argmax()] -= 1
    step = 2 ** halvings(network, sides.tolist())
    deep, down, across = (max(round(n / step), 2) * step for n in sides)
    # In bfloat16, torch on a CPU gets the gradients wrong for a feature map that is two voxels deep.
    return 1 if flat else max(deep, 3 * step), down, across
