from pathlib import Path

import click

import tumetry
from tumetry.cli import console


@click.group("evaluate")
def command() -> None:
    """Score masks, or the agreement of two measurements."""


@command.command()
@click.argument("predicted")
@click.argument("reference")
@click.option("-o", "--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--versus", metavar="OTHER", help="A second method's masks, to test against PREDICTED.")
def masks(predicted: str, reference: str, out: str, versus: str | None) -> None:
    """Overlap, distance and detection scores.

    Each side is a mask, a folder of masks, a results folder, or a manifest with a mask column.
    """
    with console.progress() as progress:
        result = tumetry.evaluate_masks(predicted, reference, out, versus, progress)
    dice = result.summary[0]
    console.say(f"Mean Dice {dice['mean']:.3f} over {dice['n']} case(s). Open {Path(out, 'report.html')}")
    console.exit_with(result.failures, succeeded=True)


@command.command()
@click.argument("table")
@click.option("--columns", nargs=2, required=True, metavar="A B", help="Differences are A minus B.")
@click.option("-o", "--out", required=True, metavar="DIR", help="The folder to write.")
def agreement(table: str, columns: tuple[str, str], out: str) -> None:
    """Pearson, ICC, Bland-Altman and RMSE for two columns of a table."""
    result = tumetry.evaluate_agreement(table, columns, out)
    console.say(
        f"{result.n} pairs: ICC {result.icc:.4f}, bias {result.bias:+.5g}, SD "
        f"{result.sd:.6g}. Open {Path(out, 'report.html')}"
    )
