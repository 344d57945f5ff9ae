"""Turning an nnU-Net folder or zip into a model folder of ours."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError, blaming
from tumetry.io.sources import Source, walk
from tumetry.nets.catalogue import Release
from tumetry.nets.model import Model, ModelSpec
from tumetry.nets.nnunet import plans as nnunet
from tumetry.workflows.progress import Progress

_CHECKPOINT = re.compile(r"(.*)/fold_(\d+|all)/checkpoint_(final|best)\.pth")


@dataclass(frozen=True)
class Stated:
    name: str
    orientation: str
    channels: Sequence[str]
    lesion_labels: Sequence[str]
    release: Release


def _locate(path: Path, wanted: str | None) -> tuple[str, Source, Source, list[Source]]:
    """The configuration's name, its plans, its dataset description, and one checkpoint for each fold."""
    files = {
        str(source).replace("\\", "/"): source for source in walk(path.absolute()) if "__MACOSX" not in str(source)
    }
    folds: dict[str, dict[str, Source]] = {}
    for name, source in sorted(files.items()):  # "final" sorts after "best", and so replaces it
        if (
            (match := _CHECKPOINT.fullmatch(name))
            and f"{match[1]}/plans.json" in files
            and f"{match[1]}/dataset.json" in files
        ):
            folds.setdefault(match[1], {})[match[2]] = source
    if not folds:
        raise InputError(
            "it holds no nnU-Net v2 model.",
            "Give the folder with plans.json, dataset.json and fold_0/checkpoint_final.pth.",
        )
    chosen = (
        list(folds) if len(folds) == 1 else [folder for folder in folds if folder.endswith(wanted or "__3d_fullres")]
    )
    if len(chosen) != 1:
        raise InputError(
            f"it holds several models: {', '.join(Path(f).name for f in folds)}.", "Choose one with --configuration."
        )
    by_fold = folds[folder := chosen[0]]
    checkpoints = [by_fold["all"]] if "all" in by_fold else list(by_fold.values())
    named = Path(folder).name.rpartition("__")[2]
    return (
        named if "__" in Path(folder).name else wanted or "",
        files[f"{folder}/plans.json"],
        files[f"{folder}/dataset.json"],
        checkpoints,
    )


def convert_nnunet(path: Path, wanted: str | None, stated: Stated, folder: Path, progress: Progress) -> None:
    from tumetry.nets.nnunet.checkpoint import read_checkpoint
    from tumetry.nets.nnunet.graph import build_graph

    config_name, plans_file, dataset_file, checkpoints = _locate(path, wanted)
    try:
        plans, dataset = json.loads(plans_file.read()), json.loads(dataset_file.read())
        if config_name not in plans["configurations"]:
            if len(plans["configurations"]) > 1:
                raise InputError(
                    "the folder's name does not say its configuration.",
                    f"Give --configuration, one of: {', '.join(plans['configurations'])}.",
                )
            (config_name,) = plans["configurations"]
        config = nnunet.configuration(plans, config_name)
        architecture, spec = nnunet.architecture(config), _spec(plans, config, dataset, stated)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(
            f"plans.json or dataset.json is damaged or incomplete ({error}).", "Copy the model again."
        ) from error
    folder.mkdir()
    model, digest = Model(spec, folder), hashlib.sha256()
    for fold, source in enumerate(checkpoints):
        progress("Converting folds", fold, len(checkpoints))
        digest.update(data := source.read())
        with blaming(source):
            weights, mirror_axes = read_checkpoint(data)
            classes = len(spec.region_order) or len(spec.labels) + 1
            graph, head = build_graph(weights, architecture, (len(spec.channels), *spec.patch), classes)
        model.weights(fold).write_bytes(graph)
        if head is not None:
            np.save(model.head(fold), head, allow_pickle=False)
    if path.is_file():
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    flat = len(config["patch_size"]) == 2
    learnt = {"folds": len(checkpoints), "separate_head": head is not None, "source_sha256": digest.hexdigest()}
    spec = spec.model_copy(update=learnt | {"mirror_axes": tuple(axis + flat for axis in mirror_axes)})
    Model(spec, folder).save_spec()
    (folder / "card.md").write_text(_card(spec), encoding="utf-8")


def _spec(plans: nnunet.Json, config: nnunet.Json, dataset: nnunet.Json, stated: Stated) -> ModelSpec:
    inputs, scores = config["resampling_fn_data_kwargs"], config["resampling_fn_probabilities_kwargs"]
    orientation = stated.orientation or ("RAS" if "WithReorient" in plans["image_reader_writer"] else "stored")
    depth_mm, row_mm, column_mm = ([None] + config["spacing"])[-3:]
    depth, rows, columns = [1, *config["patch_size"]][-3:]
    return ModelSpec(
        name=stated.name,
        kind="nnunet",
        channels=nnunet.channels(plans, config, dataset, stated.channels),
        orientation="stored" if orientation.lower() == "stored" else orientation.upper(),
        transpose=plans["transpose_forward"],
        spacing_mm=(depth_mm, row_mm, column_mm),
        patch=(depth, rows, columns),
        resampling_orders=(inputs["order"], inputs["order_z"], scores["order"], scores["order_z"]),
        separate_thick_axis=inputs["force_separate_z"],
        source=stated.release.url or f"nnU-Net v2, {plans.get('dataset_name', 'unnamed dataset')}",
        licence=stated.release.licence,
        **nnunet.labels(dataset, stated.lesion_labels),
    )


def _card(spec: ModelSpec) -> str:
    lesions = [name for label, name in spec.labels if label in spec.lesion_labels]
    facts = {
        "Source": spec.source,
        "SHA-256 of the source": spec.source_sha256,
        "Licence": spec.licence,
        "Inputs": ", ".join(f"{channel.role} ({channel.normalisation})" for channel in spec.channels),
        "Orientation": "as each scan is stored, because that of the training data was not stated"
        if spec.orientation == "stored"
        else spec.orientation,
        "Spacing (mm) and patch": f"{spec.spacing_mm}, {spec.patch}",
        "Folds": spec.folds,
        "Tumour labels": ", ".join(lesions) or "none, so use it with --organ-model",
        "All labels": ", ".join(f"{label} {name}" for label, name in spec.labels),
    }
    return f"# {spec.name}\n\n" + "".join(f"- {name}: {value}\n" for name, value in facts.items())
