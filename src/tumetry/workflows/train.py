"""Training a segmenter: from labelled scans to a model folder with its report."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from tumetry.core.errors import InputError, needs_extra
from tumetry.core.organs import Organ
from tumetry.core.training import Training
from tumetry.nets.model import Model, ModelSpec, load_model
from tumetry.workflows import store
from tumetry.workflows.models import model_folder
from tumetry.workflows.plan import short_hash
from tumetry.workflows.progress import Progress, silent

if TYPE_CHECKING:
    from tumetry.workflows.evaluate import MaskEvaluation
    from tumetry.workflows.train_cases import Case

_WORK = ".training"
_FINE_TUNING_RATE, _LAST_LAYER_RATE = 2e-4, 1e-2  # a stored network has no batch norm left to steady larger steps
_OF_THE_PARENT = ("network", "prior", "inputs", "spacing_mm", "patch_side")


@dataclass(frozen=True)
class TrainedModel:
    """`after` scores the patients that were kept out, and `before` scores the starting model on the same ones."""

    folder: Path
    after: MaskEvaluation | None = field(default=None, repr=False)
    before: MaskEvaluation | None = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    source: str | Path,
    out: str | Path,
    *,
    from_model: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> TrainedModel:
    """Train on a manifest's masks, or on the signed-off studies of a results folder.

    Options are those of `tumetry train`. Run it again with the same arguments to resume.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages halve torch's time on a CPU
    source, out, how = Path(source).absolute(), Path(out).absolute(), Training.of(**options)
    with needs_extra("train", "training"):
        from tumetry.training import loop
        from tumetry.workflows.train_cases import held_out, read_cases
        from tumetry.workflows.train_report import score_and_report
        from tumetry.workflows.train_stages import Stages

    parent = load_model(model_folder(from_model)) if from_model else None
    how = _for_fine_tuning(how, parent, options)
    if out.exists() and not (out / _WORK).is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise InputError("a model or other files are already there.", "Remove them, or choose another -o.", out)
    cases = read_cases(source, how, _needs_ct(how, parent), progress)
    splits = held_out(cases, how.folds, how.seed, once=store.is_results_folder(source))
    spec, classes = _specify(cases, how, parent, out.name)
    key = short_hash(repr((how, spec, [case.key for case in cases], [sorted(s) for s in splits], loop.PROCESSES)), 16)
    (work := out / _WORK / key).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / _WORK / f"lock-{loop.RANK}").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError("another run is training into it.", "Wait, or choose another -o.", out) from error
    with lock:
        stages = Stages(cases, splits, how, spec, classes, parent, work, silent if loop.RANK else progress)
        model = stages.run()
        if loop.RANK:
            return TrainedModel(out)
        after, before = score_and_report(stages, model)
        shutil.copytree(model.folder, out, dirs_exist_ok=True)
    shutil.rmtree(out / _WORK)
    return TrainedModel(out, after, before)


def _for_fine_tuning(how: Training, parent: Model | None, options: dict[str, Any]) -> Training:
    if not parent:
        if how.last_layer:
            raise InputError("--last-layer needs a model to start from.", "Give one with --from.")
        return how
    if parent.spec.kind == "anatomy":
        raise InputError("the built-in anatomy model cannot be fine-tuned on masks.", "Leave out --from.")
    if fixed := [name for name in _OF_THE_PARENT if options.get(name) is not None]:
        raise InputError(f"with --from, the {fixed[0]} is the starting model's.", "Leave that option out.")
    rate = how.learning_rate if how.preset else _LAST_LAYER_RATE if how.last_layer else _FINE_TUNING_RATE
    target = "lesions" if parent.spec.lesion_labels else "organs"
    return replace(
        how, prior="none", target=options.get("target") or target, learning_rate=options.get("learning_rate") or rate
    )


def _needs_ct(how: Training, parent: Model | None) -> bool:
    return parent.spec.needs_ct if parent else how.prior == "tissue" or "ct" in (how.inputs or "")


def _specify(
    cases: list[Case], how: Training, parent: Model | None, name: str
) -> tuple[ModelSpec, dict[int, list[int]]]:
    """The new model, and for each number in the masks the model's labels that mean it."""
    from tumetry.training.configure import configure

    marked = sorted(frozenset().union(*(case.classes for case in cases)))
    if parent:
        spec = parent.spec.model_copy(update={"name": name, "diseases": (), "source_sha256": parent.sha256})
        spec = spec.model_copy(update={"source": f"fine-tuned from {parent.spec.name}"})
    else:
        names = ["lesion"] if how.target == "lesions" else [Organ(number).label for number in marked]
        spec = configure([c.fingerprint for c in cases if c.fingerprint], how, name, dict(enumerate(names, 1)))
    classes = {number: spec.labels_of(None if how.target == "lesions" else Organ(number)) for number in marked}
    if not any(classes.values()):
        raise InputError(f"the model {spec.source} marks none of these {how.target}.", "Start from another model.")
    return spec, {number: labels for number, labels in classes.items() if labels}
