from pathlib import Path
from typing import Any

import click

import tumetry
from tumetry.cli import console
from tumetry.core.recipes import FIT_PRESETS


@click.command("fit")
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True)
@click.option("--target", required=True, metavar="COLUMN", help="The yes-or-no outcome.")
@click.option("-o", "--out", required=True, metavar="MODEL", help="The model folder to write.")
@click.option("--id", metavar="COLUMN,...", help="The patient id columns, where their names do not give them away.")
@click.option("--features", metavar="COLUMN,...", help="Names, or patterns such as 'baseline_*'.")
@click.option("--clinical", metavar="COLUMN,...", help="Variables that are always kept, and that the rest must beat.")
@click.option("--log", metavar="COLUMN,...", help="Use log(1 + x) of these, as suits volumes.")
@click.option("--positive", metavar="VALUE", help="The value of the target to predict.  [default: 1 or yes]")
@click.option("--preset", type=click.Choice(list(FIT_PRESETS)), help="[default: logistic]")
@click.option("--test", multiple=True, metavar="TABLE", help="An independent test set. Repeat to join tables.")
@click.option("--survival", nargs=2, metavar="TIME EVENT", help="Compare survival by observed and predicted outcome.")
@click.option("--subgroup", metavar="COLUMN", help="Also give the results for each value of this column.")
@click.option(
    "--folds", type=click.IntRange(0), metavar="K", help="0 is leave-one-out.  [default: 5; 0 for stable-svm]"
)
@click.option("--repeats", type=click.IntRange(1), metavar="N", help="[default: 10]")
@click.option("--permutations", type=click.IntRange(0), metavar="N", help="[default: 199 where that is quick, else 0]")
@click.option("--kernel", type=click.Choice(["linear", "rbf"]), help="For stable-svm.  [default: linear]")
@click.option("--c", type=click.FloatRange(0, min_open=True), metavar="C", help="The inverse of the penalty.")
@click.option("--habitats", type=int, metavar="K", help="Ultrasound regions. 0 is the BIC's elbow.  [default: 3]")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="[default: 0]")
def command(tables: tuple[str, ...], target: str, out: str, test: tuple[str, ...], **options: Any) -> None:
    """Fit and validate a model of an outcome.

    TABLE is a CSV or Excel file, or a results folder. Several are joined on the patient id.
    """
    with console.progress() as progress:
        result = tumetry.fit(tables, target, out, test=test or None, progress=progress, **options).validation
    console.say_findings(result["findings"])
    low, high = result["auc_ci"]
    console.say(
        f"AUC {result['auc']:.3f} ({low:.3f} to {high:.3f}) in {result['n']} patients. Open {Path(out, 'report.html')}"
    )
