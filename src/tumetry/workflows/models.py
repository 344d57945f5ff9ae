"""Installed models: finding, listing and adding them."""

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from tumetry.core.errors import InputError, blaming, needs_extra
from tumetry.core.grid import oriented_like
from tumetry.io.download import download
from tumetry.io.sources import walk
from tumetry.nets.backbone import Backbone, BackboneSpec, load_backbone
from tumetry.nets.catalogue import RELEASES, Release
from tumetry.nets.model import BUILT_IN, Model, ModelSpec, load_model, read_spec
from tumetry.workflows.import_nnunet import Stated, convert_nnunet
from tumetry.workflows.progress import Progress, silent


def models_folder() -> Path:
    return Path(os.environ.get("TUMETRY_MODELS") or platformdirs.user_data_path("tumetry") / "models")


def list_models() -> dict[str, ModelSpec | BackboneSpec]:
    """The built-in model and those that were added, by name."""
    found: dict[str, ModelSpec | BackboneSpec] = {"anatomy": read_spec(BUILT_IN)}
    for folder in sorted(path.parent for path in models_folder().glob("[!.]*/model.json")):
        with suppress(InputError):
            found[folder.name] = load_backbone(folder).spec if (folder / "weights.onnx").exists() else read_spec(folder)
    return found


def model_folder(model: str | Path) -> Path:
    """A model folder, or that of an installed model's name."""
    for folder in (Path(model), BUILT_IN if model == "anatomy" else models_folder() / model):
        if (folder / "model.json").is_file():
            return folder.absolute()
    if Path(model).exists() or model in RELEASES:
        raise InputError("this model has not been added yet.", f"Run: tumetry models add {model}", model)
    raise InputError("there is no such model.", "See `tumetry models list`.", model)


def open_model(model: str | Path) -> Model | Backbone:
    folder = model_folder(model)
    return load_backbone(folder) if (folder / "weights.onnx").exists() else load_model(folder)


def add_model(
    source: str | Path,
    out: str | Path | None = None,
    *,
    orientation: str | None = None,
    channels: Sequence[str] = (),
    lesion_labels: Sequence[str] = (),
    configuration: str | None = None,
    progress: Progress = silent,
) -> Model | Backbone:
    """Import an nnU-Net v2 folder or zip, a backbone's file, or a named model. Nothing is ever half installed."""
    source = "resnet18" if source == "timm/resnet18.a1_in1k" else source
    path = Path(source)
    name, release = next(
        (
            (n, r)
            for n, r in RELEASES.items()
            if path.name == r.archive != "model.safetensors" or (source == n and not path.exists())
        ),
        ("", None),
    )
    name = (
        name or re.sub(r"[^\w.-]+", "-", path.stem if path.is_file() else path.absolute().name).strip(".-") or "model"
    )
    target = Path(out) if out else models_folder() / name
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError("a model or other files are already there.", "Remove them, or choose another -o.", target)
    if orientation and orientation.lower() != "stored":
        oriented_like(orientation)
    with needs_extra("train", "adding a model"):
        from tumetry.nets.nnunet import checkpoint, graph  # noqa: F401  (before a download that would be in vain)

    fetched = bool(release) and source in RELEASES and not path.exists()
    if release and fetched and not (path := models_folder() / ".downloads" / release.archive).exists():
        download(release.url, path, lambda done, total: progress("Downloading (MB)", done / 1e6, total and total / 1e6))
    known = release or Release("", "", "not stated")
    stated = Stated(
        name, orientation or known.orientation, channels or known.channels, lesion_labels or known.lesion_labels, known
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with blaming(path), tempfile.TemporaryDirectory(prefix=".adding-", dir=target.parent) as work:
            if path.suffix.lower() in (".onnx", ".safetensors"):
                _cut_backbone(path, name, known, Path(work, "model"))
            else:
                convert_nnunet(path, configuration, stated, Path(work, "model"), progress)
            if target.exists():
                target.rmdir()
            Path(work, "model").rename(target)
    except InputError as error:
        if fetched and "damaged" in error.cause:
            path.unlink()
        raise
    if fetched:
        path.unlink()
    return open_model(target)


def _cut_backbone(path: Path, name: str, release: Release, folder: Path) -> None:
    from tumetry.nets.backbone_graphs import cut_alexnet, cut_resnet

    data = next(walk(path)).read()
    weights, about = (cut_alexnet if path.suffix.lower() == ".onnx" else cut_resnet)(data)
    source = {
        "source": release.url or "a file",
        "source_sha256": hashlib.sha256(data).hexdigest(),
        "licence": release.licence,
    }
    spec = BackboneSpec.model_validate({"name": name, "kind": "backbone", **about, **source})
    folder.mkdir()
    (folder / "weights.onnx").write_bytes(weights)
    (folder / "model.json").write_text(spec.model_dump_json(indent=2), encoding="utf-8")
    (folder / "card.md").write_text(
        f"# {name}\n\n- Gives {spec.about}\n" + "".join(f"- {k}: {v}\n" for k, v in source.items()), encoding="utf-8"
    )
