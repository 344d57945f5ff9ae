from typing import Any

import click

import tumetry
from tumetry.cli import console
from tumetry.core.training import CHOICES, TRAIN_PRESETS

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command("train")
@click.argument("source", metavar="MANIFEST")
@click.option("-o", "--out", required=True, metavar="MODEL", help="The model folder. A stopped run resumes from it.")
@click.option("--preset", type=click.Choice(list(TRAIN_PRESETS)), help="Follow a paper's settings.")
@click.option("--from", "from_model", metavar="MODEL", help="Fine-tune this trained or imported model.")
@click.option("--last-layer", is_flag=True, default=None, help="With --from: change only the last layer.")
@click.option("--folds", type=click.IntRange(1), metavar="K", help="1 trains on all, and scores none.  [default: 5]")
@click.option("--minutes", type=_POSITIVE, metavar="M", help="Training time in all.  [default: 15 for each fold]")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="Steps for each network, in place of a time.")
@click.option("--inputs", type=click.Choice(CHOICES["inputs"]), help="[default: pet-ct if every scan has a CT]")
@click.option("--target", type=click.Choice(CHOICES["target"]), help="The mask or organs column.  [default: lesions]")
@click.option("--network", type=click.Choice(CHOICES["network"]), help="[default: compact]")
@click.option("--loss", type=click.Choice(CHOICES["loss"]), help="[default: dice-ce]")
@click.option("--prior", type=click.Choice(CHOICES["prior"]), help="The projection prior.  [default: none]")
@click.option("--by-disease", is_flag=True, default=None, help="Add a model for each value of the disease column.")
@click.option("--spacing-mm", type=_POSITIVE, metavar="MM", help="[default: the scans' median]")
@click.option("--patch-side", type=click.IntRange(8), metavar="VOXELS", help="[default: from scans and hardware]")
@click.option("--batch", type=click.IntRange(1), metavar="N", help="[default: from the patch]")
@click.option("--learning-rate", type=_POSITIVE, metavar="RATE", help="[default: 0.004; 0.0002 with --from]")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="[default: 0]")
def command(source: str, out: str, **options: Any) -> None:
    """Train or fine-tune a segmenter.

    MANIFEST lists scans with their masks. It may also be a results folder, whose signed-off studies are used.
    """
    with console.progress() as progress:
        model = tumetry.train(source, out, progress=progress, **options)
    for when, scores in (("before", model.before), ("after" if model.before else "", model.after)):
        if scores:
            dice = scores.summary[0]
            console.say(f"Mean Dice {dice['mean']:.3f} on {dice['n']} mask(s) kept out{f', {when}' * bool(when)}.")
    console.say(f"Open {model.folder / 'report.html'}")
