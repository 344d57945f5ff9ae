import click

import tumetry
from tumetry.cli import console


@click.command("demo")
@click.option("-o", "--out", default="tumetry-demo", show_default=True, help="The folder to write.")
def command(out: str) -> None:
    """Analyse simulated PET, MRI and ultrasound patients from end to end, offline."""
    with console.progress() as progress:
        results = tumetry.demo(out, progress)
    console.finish_run(results)
