"""Every network of one model: both stages, each fold, and each disease. Whatever is already on disk is not redone."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tumetry.core.images import Image
from tumetry.core.training import Training
from tumetry.nets.model import Channel, Model, ModelSpec
from tumetry.nets.prepare import prepare
from tumetry.nets.prior import TISSUES_HU, Turntable, with_prior
from tumetry.training import loop
from tumetry.training.configure import batch_size, is_wide
from tumetry.training.export import export_network
from tumetry.training.fine_tuning import FineTuned
from tumetry.training.losses import LOSSES
from tumetry.training.networks import build_network
from tumetry.training.patches import Patches, cache_case
from tumetry.workflows.progress import Progress
from tumetry.workflows.train_cases import Case, held_out, marks_of

_USUAL_MINUTES = 15
_PRIOR_SHARE, _DISEASE_SHARE = 0.3, 0.5  # of the time of a general 3-D network


@dataclass(eq=False)
class Stages:
    """`splits` are the patients kept out of each fold. `classes` maps numbers in the masks to the model's labels."""

    cases: list[Case]
    splits: list[set[str]]
    how: Training
    spec: ModelSpec
    classes: dict[int, list[int]]
    parent: Model | None
    work: Path
    progress: Progress
    losses: dict[str, list[float]] = field(default_factory=dict)
    minutes: float = _USUAL_MINUTES

    def run(self) -> Model:
        prior_splits = self._prior_splits() if self.spec.prior and not self.parent else []
        diseases = self._diseases([*self.splits, *prior_splits])
        shares = (len(self.splits) + _PRIOR_SHARE * len(prior_splits)) * (1 + _DISEASE_SHARE * len(diseases))
        self.minutes = self.how.minutes / shares if self.how.minutes else _USUAL_MINUTES
        spec = self.spec.model_copy(update={"folds": len(self.splits)})
        models = {"": Model(spec.model_copy(update={"diseases": tuple(diseases)}), self.work / "model")}
        both = spec.prior.model_copy(update={"networks": 2}) if spec.prior and prior_splits else spec.prior
        for disease in diseases:
            own = spec.model_copy(update={"name": f"{spec.name} ({disease})", "prior": both})
            models[disease] = Model(own, models[""].disease_folder(disease) or self.work)
        for model in models.values():
            model.folder.mkdir(parents=True, exist_ok=True)

        if prior_splits:
            self._cache(self.cases, "views", self._views)
            for fold, held in enumerate(prior_splits):
                self._train_prior(models, fold, held)
        for model, fold in ((model, fold) for model in models.values() for fold in range(spec.folds)):
            for old, new in zip(
                self.parent.prior_weights() if self.parent else (), model.prior_weights(fold), strict=False
            ):
                shutil.copyfile(old, new)
        for number, (disease, model) in enumerate(models.items()):
            if spec.prior or not number:
                self._cache(self._of(disease), self._volumes_name(number), partial(self._volumes, model, prior_splits))
        for fold, held in enumerate(self.splits):
            self._train_volumes(models, fold, held)
        with loop.leader_first():
            for model in models.values() if not loop.RANK else ():
                model.save_spec()
                for path in (p for fold in range(spec.folds, len(prior_splits)) for p in model.prior_weights(fold)):
                    path.unlink()
        return models[""]

    def _of(self, disease: str, without: set[str] | None = None) -> list[Case]:
        return [c for c in self.cases if disease in ("", c.disease) and c.patient_id not in (without or ())]

    def _prior_splits(self) -> list[set[str]]:
        """The 3-D stage must learn from priors as poor as a new patient's, so even one fold needs two 2-D networks."""
        if len(self.splits) > 1:
            return self.splits
        return [half | self.splits[0] for half in held_out(self._of("", self.splits[0]), 2, self.how.seed)]

    def _diseases(self, splits: Sequence[set[str]]) -> list[str]:
        """Those that every fold has a patient of, lymphoma first and then the commonest."""
        named = {case.disease for case in self.cases if case.disease and self.how.by_disease}
        usable = [disease for disease in named if len(named) > 1 and all(self._of(disease, held) for held in splits)]
        return sorted(usable, key=lambda disease: (disease != "lymphoma", -len(self._of(disease)), disease))

    def _volumes_name(self, model_number: int) -> str:
        return f"volumes-{model_number if self.spec.prior else 0}"

    def _cache(self, cases: Sequence[Case], name: str, arrays: Callable[[Case], tuple[np.ndarray, np.ndarray]]) -> None:
        with loop.leader_first():
            for done, case in enumerate(cases, 1):
                if not (path := self.work / name / f"{case.name}.npy").exists():
                    cache_case(path, *arrays(case))
                self.progress(f"Preparing {name.split('-')[0]}", done, len(cases))

    def _views(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        study = case.load()
        table = Turntable.of(study.images, self.spec)
        return table.views(), table.outlines(Image(marks_of(study, "lesions"), study.suv.grid, ""))[None]

    def _volumes(self, model: Model, prior_splits: Sequence[set[str]], case: Case) -> tuple[np.ndarray, np.ndarray]:
        study = case.load()
        fold = next((n for n, held in enumerate(prior_splits) if case.patient_id in held), 0)
        scan = prepare(self.spec, with_prior(model, study.images, fold), study.stored_grid)
        marks = marks_of(study, self.how.target)
        shares = [scan.alike(Image(marks == number, study.suv.grid, "")) for number in self.classes]
        return scan.channels, np.clip(shares, 0, 1)

    def _train_prior(self, models: dict[str, Model], fold: int, held: set[str]) -> None:
        assert self.spec.prior
        patch = self.spec.prior.patch
        channels = [Channel(role="suv", normalisation="none")] * (1 + len(TISSUES_HU) * self.spec.prior.by_tissue)
        make = partial(build_network, self.how.prior_network, len(channels), 2, patch, self.how.dropout)
        general = start = None
        for number, (disease, model) in enumerate(models.items()):
            paths = [self.work / "views" / f"{case.name}.npy" for case in self._of(disease, held)]
            patches = Patches(paths, channels, patch, (1, 1, 1), batch_size(self.how, patch))
            network = self._fit("2-D", fold, number, disease, make, start, patches)
            start = network if number < 2 else start
            own = export_network(network, len(channels), patch)
            general = general or own
            for path, weights in zip(model.prior_weights(fold) if not loop.RANK else (), (general, own), strict=False):
                path.write_bytes(weights)

    def _train_volumes(self, models: dict[str, Model], fold: int, held: set[str]) -> None:
        spec, how, start = self.spec, self.how, None
        make: Callable[[], torch.nn.Module] = (
            partial(FineTuned, self.parent, list(self.classes.values()), how.last_layer)
            if self.parent
            else partial(
                build_network, how.network, len(spec.channels), len(spec.labels) + 1, spec.patch, how.dropout, is_wide()
            )
        )
        spacing_mm = tuple(mm or 1.0 for mm in spec.spacing_mm)
        for number, (disease, model) in enumerate(models.items()):
            paths = [self.work / self._volumes_name(number) / f"{case.name}.npy" for case in self._of(disease, held)]
            patches = Patches(
                paths, spec.channels, spec.patch, spacing_mm, batch_size(how, spec.patch), bool(spec.mirror_axes)
            )
            network = self._fit("Main", fold, number, disease, make, start, patches)
            start = network if number < 2 else start  # the general model starts the first disease, and that the rest
            if loop.RANK:
                continue
            if isinstance(network, FineTuned):
                network.save(model, fold)
            else:
                model.weights(fold).write_bytes(export_network(network, len(spec.channels), spec.patch))

    def _fit(
        self,
        stage: str,
        fold: int,
        number: int,
        disease: str,
        make: Callable[[], torch.nn.Module],
        start: torch.nn.Module | None,
        patches: Patches,
    ) -> torch.nn.Module:
        torch.manual_seed(self.how.seed + fold)
        network = make()
        if start:
            network.load_state_dict(start.state_dict())
        title = f"{stage} network, fold {fold}" + f", {disease}" * bool(disease)
        minutes = self.minutes * (_PRIOR_SHARE if stage == "2-D" else 1) * (_DISEASE_SHARE if disease else 1)
        chosen = {f.name: getattr(self.how, f.name) for f in fields(loop.Schedule) if f.name != "minutes"}
        total, unit = (self.how.steps, "steps") if self.how.steps else (round(60 * minutes), "s")
        self.losses[title] = loop.train(
            network,
            patches,
            LOSSES[self.how.loss],
            loop.Schedule(minutes, **chosen),
            self.work / f"{stage}-{fold}-{number}.pt",
            lambda step, done, loss: self.progress(f"{title} ({unit})", done * total, total),
        )
        return network
