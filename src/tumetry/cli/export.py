import click

import tumetry
from tumetry.cli import console


@click.command("export")
@click.argument("results", metavar="OUT")
@click.option("--format", "kind", required=True, type=click.Choice(["seg", "sr", "rtstruct", "xlsx"]))
@click.option("-o", "--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--signed-only", is_flag=True, help="Leave out studies that no reader has signed.")
@click.option("--source", multiple=True, metavar="INPUT", help="The scans, to copy each patient's name and id from.")
def command(results: str, kind: str, out: str, signed_only: bool, source: tuple[str, ...]) -> None:
    """Write DICOM objects for clinical viewers, or one Excel workbook."""
    with console.progress() as progress:
        done = tumetry.export(results, kind, out, signed_only=signed_only, source=source, progress=progress)
    console.say_findings(done.findings)
    console.say(f"Wrote {len(done.files)} file(s) to {out}")
    console.exit_with(done.failures, succeeded=bool(done.files))
