import click

import tumetry
from tumetry.cli import console


@click.command("predict")
@click.argument("model")
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="FILE.csv", help="The table to write.")
@click.option(
    "--id", default="", metavar="COLUMN,...", help="The patient id columns, where their names do not give them away."
)
def command(model: str, tables: tuple[str, ...], out: str, id: str) -> None:
    """Predict the outcome of new patients with a fitted model."""
    predictions = tumetry.predict(model, tables, out, id)
    console.say_findings(predictions.attrs["findings"])
    console.say(
        f"Wrote the probability of {predictions.attrs['endpoint']} for "
        f"{predictions.probability.count()} patient(s) to {out}"
    )
