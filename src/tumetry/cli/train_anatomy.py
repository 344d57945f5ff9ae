import click

import tumetry
from tumetry.cli import console


@click.command("train-anatomy")
@click.argument("data")
@click.option("-o", "--out", required=True, metavar="MODEL", help="The model folder. A stopped run resumes from it.")
@click.option(
    "--minutes", type=click.FloatRange(0, min_open=True), default=60, show_default=True, help="Training time."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--from", "from_model", metavar="MODEL", help="Go on from this anatomy model, or from built-in.")
@click.option("--close-up-only", is_flag=True, help="Keep the organ network of --from, and train only the second.")
def command(data: str, out: str, minutes: float, seed: int, from_model: str | None, close_up_only: bool) -> None:
    """Train the built-in anatomy model again, from the public organ maps in DATA."""
    with console.progress() as progress:
        console.say(f"Wrote {tumetry.train_anatomy(data, out, minutes, seed, progress, from_model, close_up_only)}")
