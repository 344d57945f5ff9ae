"""The report and the card of an outcome model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tumetry.core.recipes import FIT_PRESETS, Recipe
from tumetry.report.charts import INK, panels, picture, short
from tumetry.report.pages import render
from tumetry.stats.classification import roc_curve
from tumetry.stats.survival import Survival

_OTHER = "#c62839"


def outcome_report(
    result: dict[str, Any],
    recipe: Recipe,
    scores: np.ndarray,
    truth: np.ndarray,
    selection: Sequence[dict[str, Any]],
    features: Mapping[str, np.ndarray],
    places: Mapping[str, tuple[np.ndarray, np.ndarray]],
) -> str:
    curves = {name: found for name, found in result.get("survival", {}).items() if found}
    return render(
        "outcome",
        result=result,
        recipe=recipe,
        method=FIT_PRESETS[recipe.preset],
        selection=selection,
        curves=_roc_and_calibration(scores, truth, result["calibration"]),
        places=_places(places) if places else None,
        boxes=_feature_boxes(features, truth),
        survival=_kaplan_meier(curves, result["endpoint"], result["survival_time"]) if curves else None,
    )


def outcome_card(result: dict[str, Any], recipe: Recipe, columns: Sequence[str], settings: Mapping[str, str]) -> str:
    low, high = result["auc_ci"]
    return (
        f"# Model of {result['endpoint']} = {result['positive']}\n\nResearch software, not a medical device.\n\n"
        f"- Method: {FIT_PRESETS[recipe.preset]}\n"
        f"- Fitted on {result['n']} patients, of whom {result['events']} had the outcome\n"
        f"- AUC {result['auc']:.3f} ({low:.3f} to {high:.3f}) by {result['scheme']}\n"
        f"- Needs {len(columns)} column(s): {', '.join(columns[:50])}{', ...' * (len(columns) > 50)}\n"
        + "".join(f"- Features made with {name}: {value}\n" for name, value in settings.items())
    )


def _roc_and_calibration(scores: np.ndarray, truth: np.ndarray, groups: Sequence[dict[str, float]]) -> str:
    with panels(2, (10.8, 4.0)) as (roc, calibration):
        for repeat in scores:
            roc.plot(*roc_curve(repeat, truth)[:2], color=INK, linewidth=1.2, alpha=max(0.35, 1 / len(scores)))
        roc.set(title="ROC, one line for each repeat", xlabel="1 − specificity", ylabel="Sensitivity")
        calibration.plot(
            [g["predicted"] for g in groups], [g["observed"] for g in groups], "o-", color=INK, clip_on=False
        )
        calibration.set(title="Calibration", xlabel="Predicted probability", ylabel="Share observed")
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], ":", color="#555", linewidth=0.8)
            axes.set(xlim=(0, 1), ylim=(0, 1.01), aspect="equal")
        return picture(roc)


def _feature_boxes(features: Mapping[str, np.ndarray], truth: np.ndarray) -> str:
    jitter = np.random.default_rng(0).uniform(-0.17, 0.17, len(truth))
    with panels(len(features), (10.8, 2.7)) as row:
        for axes, (name, values) in zip(row, features.items(), strict=True):
            seen = ~np.isnan(values)
            axes.set_title(short(name, 24), fontsize=8)
            if set(np.unique(values[seen])) <= {0, 1}:  # a box says nothing about a yes-or-no variable
                axes.bar(
                    ["no", "yes"],
                    [values[seen & side].sum() / max((seen & side).sum(), 1) for side in (~truth, truth)],
                    0.5,
                    color=INK,
                )
                axes.set(ylim=(0, 1), ylabel="Share of patients")
                continue
            axes.plot(1 + truth + jitter, values, ".", color=INK, alpha=0.3, markersize=3)
            axes.boxplot(
                [values[seen & ~truth], values[seen & truth]],
                tick_labels=["no", "yes"],
                widths=0.5,
                showfliers=False,
                medianprops={"color": "black"},
            )
        return picture(row[0])


def _places(places: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> str:
    with panels(len(places), (4.2 * len(places), 3.4)) as row:
        for axes, (visit, (crop, counts)) in zip(row, places.items(), strict=True):
            axes.imshow(crop, cmap="gray", extent=(0, 1, 0, 1))
            shown = axes.imshow(
                counts,
                cmap="autumn_r",
                alpha=0.8 * np.sqrt(counts / counts.max()),
                extent=(0, 1, 0, 1),
                interpolation="nearest",
            )
            axes.figure.colorbar(shown, ax=axes, label="Features selected per fold")
            axes.set(title=visit, xticks=[], yticks=[])
        return picture(row[0])


def _kaplan_meier(curves: Mapping[str, Survival], endpoint: str, time_name: str) -> str:
    with panels(len(curves), (10.8, 4.2)) as row:
        for axes, (name, found) in zip(row, curves.items(), strict=True):
            for curve, label, colour in ((found.positive, "yes", INK), (found.negative, "no", _OTHER)):
                axes.step(curve.times, curve.surviving, where="post", color=colour, label=label)
                heights = np.take(curve.surviving, np.searchsorted(curve.times, curve.censored, "right") - 1)
                axes.plot(curve.censored, heights, "|", color=colour, markersize=5)
            at_risk = zip(found.ticks, found.positive.at_risk, found.negative.at_risk, strict=True)
            axes.set_xticks(found.ticks, [f"{tick:g}\n\n{yes}\n{no}" for tick, yes, no in at_risk])
            axes.set(title=f"By {name} {short(endpoint)}", ylim=(0, 1.03), ylabel="Share free of the event")
            axes.set_xlabel(f"{short(time_name)}, with numbers at risk (yes, then no)")
            axes.legend(frameon=False, loc="lower left")
        return picture(row[0])
