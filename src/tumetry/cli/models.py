import click

import tumetry
from tumetry.cli import console
from tumetry.nets.catalogue import RELEASES


def _words(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    return [word.strip().lower() for word in (text or "").split(",") if word.strip()]


@click.group("models")
def command() -> None:
    """List, describe and add segmentation models."""


@command.command("list")
def list_() -> None:
    """Installed models, and those that can be downloaded."""
    installed = tumetry.list_models()
    for name, spec in installed.items():
        console.say(f"{name:24} installed   {spec.about}", err=False)
    for name in (name for name in RELEASES if name not in installed):
        console.say(f"{name:24} available   {RELEASES[name].about}. Licence: {RELEASES[name].licence}", err=False)


@command.command()
@click.argument("name")
def show(name: str) -> None:
    """A model's card."""
    if name in RELEASES and name not in tumetry.list_models():
        release = RELEASES[name]
        console.say(
            f"{name}: {release.about}. Not added yet.\nSource: {release.url}\nLicence: {release.licence}", err=False
        )
    else:
        console.say((tumetry.open_model(name).folder / "card.md").read_text(encoding="utf-8"), err=False)


@command.command()
@click.argument("source", metavar="NAME_OR_PATH")
@click.option("-o", "--out", metavar="MODEL", help="The model folder to write.  [default: install it by name]")
@click.option("--orientation", metavar="RAS", help="The axes of the training files, as nibabel names them.")
@click.option("--channels", metavar="ROLE,...", callback=_words, help="suv or ct for each input, in order.")
@click.option(
    "--lesion-labels", metavar="LABEL,...", callback=_words, help="The labels that are tumour, by name or number."
)
@click.option("--configuration", metavar="NAME", help="Which of several to add, such as 3d_fullres.")
def add(
    source: str,
    out: str | None,
    orientation: str | None,
    channels: list[str],
    lesion_labels: list[str],
    configuration: str | None,
) -> None:
    """Import an nnU-Net v2 folder or zip or a backbone's file, or download a named model."""
    if source in RELEASES:
        console.say(f"From {RELEASES[source].url}\nLicence: {RELEASES[source].licence}")
    with console.progress() as progress:
        model = tumetry.add_model(
            source,
            out,
            orientation=orientation,
            channels=channels,
            lesion_labels=lesion_labels,
            configuration=configuration,
            progress=progress,
        )
    console.say((model.folder / "card.md").read_text(encoding="utf-8"))
    option = {"lesions": "model", "organs": "organ-model", "deep": "backbone"}[model.spec.about.split()[0]]
    console.say(f"Added. Use it with --{option} {out or model.spec.name}")
