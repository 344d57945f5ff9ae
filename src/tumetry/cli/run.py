from typing import Any

import click

import tumetry
from tumetry.cli import console
from tumetry.core.settings import LEAN_MASS_FORMULAS, METHODS, PRESETS

_POSITIVE = click.FloatRange(0, min_open=True)


def _widths(context: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, float]:
    width: click.ParamType = click.FloatRange(0, 30)
    return {e.rpartition("=")[0].strip(): width.convert(e.rpartition("=")[2], option, context) for e in entries}


@click.command("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="OUT", help="The results folder. Studies already in it are kept.")
@click.option(
    "--method", type=click.Choice(list(METHODS)), help="Where a lesion's edge is.  [default: 41pct, or a mask's own]"
)
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Follow a published method.")
@click.option("--model", metavar="MODEL", help="A network that marks lesions, by folder or installed name.")
@click.option("--followup-model", metavar="MODEL", help="Another for every visit after a patient's first.")
@click.option("--organ-model", metavar="MODEL", help="A network that marks organs.")
@click.option("--exact", is_flag=True, help="Run imported models with nnU-Net's own tiles, folds and precision.")
@click.option("--ensemble", is_flag=True, help="Use every fold of an imported model, not only the first.")
@click.option("--mirror", is_flag=True, help="Average an imported model over mirror images. Up to 8 times slower.")
@click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), help="Where imported models run.  [default: auto]"
)
@click.option("--structures", metavar="NAME,...", help="The structures or segments of a mask that are tumour.")
@click.option("--series", metavar="NAME", help="The PET series to use, by number, UID or description.")
@click.option("--frame", type=click.IntRange(1), metavar="N", help="The frame of a dynamic or gated PET, from 1.")
@click.option("--units", type=click.Choice(["suv", "bqml"], case_sensitive=False), help="For files that do not say.")
@click.option(
    "--smooth",
    "smooth_fwhm_mm",
    multiple=True,
    metavar="[SCANNER=]MM",
    callback=_widths,
    help="Gaussian FWHM for scanners whose name holds SCANNER. Repeat for each.",
)
@click.option(
    "--lean-mass", type=click.Choice(LEAN_MASS_FORMULAS), help="The formula for SUL.  [default: janmahasatian]"
)
@click.option(
    "--contrast-weights",
    type=(float, float),
    metavar="A B",
    help="Contrast edge: A x core + B x background.  [default: 0.5 0.5]",
)
@click.option(
    "--deauville5-liver-ratio", type=_POSITIVE, metavar="X", help="Deauville 5 is over X times the liver.  [default: 2]"
)
@click.option(
    "--mtv-ratio-limit", type=_POSITIVE, metavar="X", help="Flag an MTV that grew more than X times.  [default: 7.11]"
)
@click.option("--backbone", metavar="MODEL", help="MRI: the network that gives deep features.")
@click.option("--phases", metavar="PRE,EARLY,LATE", help="MRI: the phases to use, counted from 1.")
@click.option(
    "--enhancement-pct", type=_POSITIVE, metavar="PCT", help="MRI: the least enhancement of tumour.  [default: 70]"
)
@click.option("--reference-rf", metavar="PATH", help="Ultrasound: the phantom's RF, with the same settings.")
@click.option("--phantom", metavar="FILE.toml", help="Ultrasound: the phantom's description.")
@click.option("--line-pitch-mm", type=_POSITIVE, metavar="MM", help="Ultrasound: the distance between lines.")
@click.option("--sampling-mhz", type=_POSITIVE, metavar="MHZ", help="Ultrasound: for arrays that do not say.")
@click.option("--band-mhz", type=(float, float), metavar="LOW HIGH", help="Ultrasound.  [default: the reference's]")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Studies at once.  [default: from cores and memory]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
@click.option(
    "--timeout-min",
    type=_POSITIVE,
    default=30,
    metavar="MIN",
    help="Give up on a study after this long.  [default: 30]",
)
@click.option("--ct", metavar="PATH", help="One study: its CT.")
@click.option("--mask", metavar="PATH", help="One study: its lesions, as NIfTI, NRRD, SEG or RTSTRUCT.")
@click.option("--voi", metavar="PATH", help="One MRI: a mask of the box round the tumour.")
@click.option("--organs", metavar="PATH", help="One study: a TotalSegmentator or MOOSE output.")
@click.option("--patient-id", metavar="ID", help="One study: its patient id.")
@click.option("--timepoint", metavar="NAME", help="One study: its time point.")
@click.option("--weight-kg", type=_POSITIVE, metavar="KG", help="One study: supply or override the weight.")
@click.option("--height-cm", type=_POSITIVE, metavar="CM", help="One study: the height.")
@click.option("--sex", type=click.Choice(["M", "F", "O"], case_sensitive=False), help="One study: the sex.")
@click.option("--dose-mbq", type=_POSITIVE, metavar="MBQ", help="One study: the injected dose.")
@click.option("--injection-time", metavar="HH:MM", help="One study: the injection time.")
@click.option("--uptake-min", type=_POSITIVE, metavar="MIN", help="The time from injection to scan start.")
@click.option("--half-life-s", type=_POSITIVE, metavar="S", help="The isotope's half-life.")
def command(inputs: tuple[str, ...], out: str, **options: Any) -> None:
    """Segment, measure, compare and report.

    INPUT is a folder tree of DICOM in any order, a zip, an image file, or a manifest (CSV or Excel).

    Exit status: 0 done, 1 nothing could be done, 2 wrong usage, 3 some studies failed.
    """
    with console.progress() as progress:
        results = tumetry.run(inputs, out, progress=progress, **options)
    console.finish_run(results)
