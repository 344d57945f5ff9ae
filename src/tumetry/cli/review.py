import signal
from contextlib import suppress

import click

import tumetry
from tumetry.cli import console


@click.command("review")
@click.argument("out")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any that is free]")
@click.option("--second-reader", is_flag=True, help="Read blind to the first reader, into OUT/_second-reader.")
@click.option("--backbone", metavar="MODEL", help="MRI: the run's backbone, if it is not installed by name.")
def command(out: str, port: int, second_reader: bool, backbone: str | None) -> None:
    """Correct and sign results in the browser. Every edit is saved as it is made."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tumetry.review(out, port, second_reader=second_reader, backbone=backbone) as server:
        console.say(f"Open {server.url}\nPress Ctrl-C to stop.")
        with suppress(KeyboardInterrupt):
            server.wait()
    console.say(server.desk.trouble or "The tables and reports are up to date.")
