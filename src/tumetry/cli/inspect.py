from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

import tumetry
from tumetry.cli import console

if TYPE_CHECKING:
    from tumetry.workflows.inspect import InspectedStudy

_SHOWN = ("weight_kg", "height_cm", "sex", "dose_mbq", "half_life_s", "injection_time", "reference_time", "uptake_min")


@click.command("inspect")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--manifest", metavar="FILE", help="Draft a CSV manifest to correct.")
def command(inputs: tuple[str, ...], manifest: str | None) -> None:
    """Say what a tree holds and what is missing, from headers alone."""
    with console.progress() as progress:
        found = tumetry.inspect(inputs, manifest, progress)
    lines = [line for study in found.studies for line in _describe(study)]
    for series in found.unused_series:
        lines.append(
            f"Not used: {series.patient_id} {series.label}, {series.file_count} "
            f"file(s): {series.problem or 'not chosen'}."
        )
    lines += [
        f"Skipped {n} file(s): {why}. For example {found.skipped.examples[why]}"
        for why, n in found.skipped.counts.items()
    ]
    lines += [f"{finding.message} {finding.remedy}" for finding in found.findings]
    ready = sum(not study.error for study in found.studies)
    console.say("\n".join([*lines, f"{ready} of {len(found.studies)} studies can be run."]), err=False)
    if not found.studies:
        console.say(
            "error: no PET series or DCE-MRI exam was found.\n       Give a folder "
            "or zip with PET DICOM files, or a manifest."
        )
        sys.exit(1)
    if manifest:
        console.say(f"Drafted {manifest}. Fill in only what is missing or wrong, then pass it to tumetry run.")


def _describe(study: InspectedStudy) -> Iterator[str]:
    yield f"{study.plan.name}: {'cannot be run' if study.error else 'ready'}"
    if facts := study.acquisition:
        yield (
            f"  SUV factor {facts.suv_factor:.6g}: {facts.suv_rule}. Scan start "
            f"from {facts.reference_source or 'nothing'}."
        )
        values = ((name, getattr(facts, name)) for name in _SHOWN)
        yield "  " + ", ".join(
            f"{name} {f'{value:.5g}' if isinstance(value, float) else value or 'missing'}" for name, value in values
        )
    for finding in study.findings:
        yield f"  {'' if finding.severity == 'info' else 'warning: '}{finding.message} {finding.remedy}".rstrip()
    if study.error:
        yield f"  error: {study.error}"
