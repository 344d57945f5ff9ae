"""What nnU-Net's plans.json and dataset.json say, old or new."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tumetry.core.errors import InputError
from tumetry.core.organs import organ_named
from tumetry.nets.model import Channel

Json = dict[str, Any]

_SCHEMES = {
    "CTNormalization": "fixed",
    "ZScoreNormalization": "zscore",
    "NoNormalization": "none",
    "RescaleTo01Normalization": "unit-range",
    "RGBTo01Normalization": "rgb",
}
_SLOPES = {"LeakyReLU": 0.01, "ReLU": 0.0}
_LESION = re.compile(r"tumou?r|lesion|cancer|neoplasm|metasta|lymphoma|sarcoma|gtv|mtv", re.I)


@dataclass(frozen=True)
class Architecture:
    """What the weights themselves do not show. Strides are given for three axes."""

    residual: bool
    strides: list[list[int]]
    slope: float
    epsilon: float


def configuration(plans: Json, name: str) -> Json:
    """A configuration with all that it inherits."""
    merged: Json = {}
    for _ in plans["configurations"]:
        merged = plans["configurations"][name] | merged
        if not (name := merged.pop("inherits_from", "")):
            break
    if merged.get("previous_stage"):
        raise InputError("this is the second stage of a cascade, which is not supported.", "Add a 3d_fullres model.")
    custom = [
        merged[key]
        for key in ("resampling_fn_data", "resampling_fn_probabilities")
        if merged[key] != "resample_data_or_seg_to_shape"
    ]
    if custom or merged["preprocessor_name"] != "DefaultPreprocessor":
        raise InputError(
            f"the model has its own preprocessing ({[*custom, merged['preprocessor_name']][0]}).",
            "Run it with its own tool, and give the result with --mask.",
        )
    return merged


def architecture(config: Json) -> Architecture:
    new = config.get("architecture", {})
    options = new.get("arch_kwargs", {})
    kind = (new.get("network_class_name") or config["UNet_class_name"]).rpartition(".")[2]
    activation = (options.get("nonlin") or "LeakyReLU").rpartition(".")[2]
    norm = (options.get("norm_op", "InstanceNorm") or "None").rpartition(".")[2]
    if (
        kind not in ("PlainConvUNet", "ResidualEncoderUNet")
        or activation not in _SLOPES
        or not norm.startswith(("InstanceNorm", "BatchNorm"))
    ):
        raise InputError(
            f"the architecture {kind} with {norm} and {activation} is unknown.",
            "Only nnU-Net's plain and residual-encoder U-Nets can be added.",
        )
    return Architecture(
        residual=kind == "ResidualEncoderUNet",
        strides=[[1, *stride][-3:] for stride in options.get("strides") or config["pool_op_kernel_sizes"]],
        slope=(options.get("nonlin_kwargs") or {}).get("negative_slope", _SLOPES[activation]),
        epsilon=(options.get("norm_op_kwargs") or {}).get("eps", 1e-5),
    )


def channels(plans: Json, config: Json, dataset: Json, stated: Sequence[str]) -> tuple[Channel, ...]:
    names = dataset.get("channel_names") or dataset["modality"]
    names = [names[key] for key in sorted(names, key=int)]
    if stated and (len(stated) != len(names) or set(stated) - {"suv", "ct"}):
        raise InputError(
            f"the model has {len(names)} channel(s): {', '.join(names)}.", "Give suv or ct for each with --channels."
        )
    found = []
    for number, name in enumerate(names):
        seen = plans.get("foreground_intensity_properties_per_channel", {}).get(str(number), {})
        scheme = config["normalization_schemes"][number]
        if scheme not in _SCHEMES:
            raise InputError(
                f"the normalisation {scheme} is unknown.",
                "Run the model with its own tool, and give the result with --mask.",
            )
        values = {"role": stated[number] if stated else _role(name, seen), "normalisation": _SCHEMES[scheme]}
        if scheme == "CTNormalization":
            values |= {
                "mean": seen["mean"],
                "sd": seen["std"],
                "low": seen["percentile_00_5"],
                "high": seen["percentile_99_5"],
            }
        elif scheme == "ZScoreNormalization" and config["use_mask_for_norm"][number]:
            values["normalisation"] = "zscore-nonzero"
        found.append(Channel.model_validate(values))
    return tuple(found)


def _role(name: str, seen: Json) -> str:
    """People call a PET channel "CT" to get that normalisation, so the name must agree with the training values."""
    words = set(re.split(r"[^a-z]+", name.lower()))
    like_suv = seen.get("min", 0) > -1 and seen.get("median", 1) < 100
    if words & {"pet", "pt", "suv", "fdg"} and seen.get("median", 1) < 100:
        return "suv"
    if words & {"ct", "ctres"} and not (seen and like_suv):
        return "ct"
    raise InputError(
        f'it cannot be told whether the channel "{name}" is SUV or CT. No other input can be supplied.',
        "If it is one of them, state each channel in order, as in --channels ct,suv.",
    )


def labels(dataset: Json, stated_lesions: Sequence[str]) -> Json:
    """The model's labels, those that mean tumour, and for a model of regions the label that each region paints."""
    members = {
        name: [int(v) for v in (value if isinstance(value, list) else [value])]
        for name, value in dataset["labels"].items()
        if name != "ignore"
    }
    members = {name: values for name, values in members.items() if any(values)}
    order = (
        [int(label) for label in dataset["regions_class_order"]] if any(len(v) > 1 for v in members.values()) else []
    )
    named = dict(zip(order or [values[0] for values in members.values()], members, strict=True))
    asked = {word.casefold() for word in stated_lesions}
    if unknown := asked - {str(word).casefold() for word in (*named, *members)}:
        raise InputError(f"the model has no label {', '.join(sorted(unknown))}.", f"Choose from: {', '.join(members)}.")
    lesions = [
        name
        for label, name in named.items()
        if ({name.casefold(), str(label)} & asked if asked else _LESION.search(name))
    ]
    if not lesions and not any(map(organ_named, members)):
        if len(members) > 1:
            raise InputError(
                f"none of the labels is known as a tumour or an organ: {', '.join(members)}.",
                "Name the tumours with --lesion-labels.",
            )
        lesions = list(members)
    return {
        "labels": sorted(named.items()),
        "lesion_labels": sorted({v for name in lesions for v in members[name]}),
        "region_order": order,
    }
