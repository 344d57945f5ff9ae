"""The report and the card of a trained segmenter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tumetry.core.images import Image
from tumetry.core.training import NETWORKS, Training
from tumetry.nets.model import ModelSpec
from tumetry.report.charts import panels, picture, short
from tumetry.report.pages import render
from tumetry.report.pictures import projection_of

Row = dict[str, Any]


def training_report(
    spec: ModelSpec,
    how: Training,
    counts: tuple[int, int],
    losses: Mapping[str, Sequence[float]],
    after: Any,
    before: Any,
    worst: Sequence[tuple[Row, list[str]]],
    fine_tuned: bool,
) -> str:
    facts = _facts(spec, how, counts, fine_tuned)
    return render(
        "training", name=spec.name, facts=facts, curves=_curves(losses), after=after, before=before, worst=worst
    )


def model_card(
    spec: ModelSpec,
    how: Training,
    counts: tuple[int, int],
    after: Sequence[Row] | None,
    before: Sequence[Row] | None,
    fine_tuned: bool,
) -> str:
    facts = _facts(spec, how, counts, fine_tuned)
    facts["Mean Dice on patients kept out"] = (
        f"{after[0]['mean']:.3f} ({after[0]['n']} masks)" if after else "not measured"
    )
    facts |= {"The same before fine-tuning": f"{before[0]['mean']:.3f}"} if before else {}
    return (
        f"# {spec.name}\n\nResearch software, not a medical device. It knows only scans like those it learned from.\n\n"
        + "".join(f"- {name}: {value}\n" for name, value in facts.items())
        + "\n`validation/` and `report.html` hold patients' ids, masks and pictures. Leave them out of a shared copy.\n"
    )


def case_pictures(suv: Image, predicted: np.ndarray, reference: np.ndarray) -> list[str]:
    window = float(np.clip(suv.values[(predicted | reference) > 0].max(initial=0), 3, 10))
    return [projection_of(suv, across, predicted > 0, reference > 0).picture(window) for across in (2, 1)]


def _facts(spec: ModelSpec, how: Training, counts: tuple[int, int], fine_tuned: bool) -> dict[str, str]:
    prior = spec.prior and ("by tissue" if spec.prior.by_tissue else "single-channel")
    facts = {
        "Marks": spec.about,
        "Learned from": f"{counts[0]} scans of {counts[1]} patients",
        "Network": spec.source + ", last layer only" * how.last_layer if fine_tuned else NETWORKS[how.network],
        "Licence of the starting model": spec.licence,
        "Preset": how.preset,
        "Projection prior": prior,
        "Disease-specific models": ", ".join(f"{name} (disease-{n})" for n, name in enumerate(spec.diseases, 1)),
        "Spacing (mm) and patch": f"{spec.spacing_mm}, {spec.patch}",
        "Folds": str(spec.folds),
        "Training": f"{how.loss} loss, {how.optimiser} at {how.learning_rate:g}, seed {how.seed}",
    }
    return {name: value for name, value in facts.items() if value}


def _curves(losses: Mapping[str, Sequence[float]]) -> str:
    stages = list(dict.fromkeys(title.partition(",")[0] for title in losses))
    with panels(len(stages), (10.8, 3.4)) as row:
        for title, history in losses.items():
            axes, (stage, _, which) = row[stages.index(title.partition(",")[0])], title.partition(", ")
            parts = np.array_split(np.arange(len(history)), min(len(history), 60))
            axes.plot(
                [p[-1] + 1 for p in parts], [np.take(history, p).mean() for p in parts], linewidth=1, label=short(which)
            )
            axes.set(title=stage, xlabel="Step", ylabel="Training loss")
            axes.legend(frameon=False, fontsize=7, ncols=3)
        return picture(row[0])
