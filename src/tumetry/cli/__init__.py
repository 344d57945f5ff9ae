"""The command line. Each command parses, calls one public function and prints."""

import gc
from typing import Any

import click

from tumetry.cli import demo, evaluate, export, fit, inspect, models, predict, review, run, train, train_anatomy
from tumetry.cli.console import say_error
from tumetry.core.errors import InputError
from tumetry.core.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            say_error(error)
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = f"a file could not be read or written ({error.strerror or error})."
            say_error(InputError(cause, "Check the path, free space and permissions, then run again.", error.filename))
        except KeyboardInterrupt:
            click.echo("Stopped. What was finished is kept: run the same command to go on.", err=True)
            ctx.exit(130)
        ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Tumour measurements and treatment response from cancer scans. Research software, not a medical device."""
    gc.set_threshold(50_000)  # imports and wide tables make many objects and little garbage


for _module in (demo, inspect, run, review, export, evaluate, train, fit, predict, models, train_anatomy):
    main.add_command(_module.command)
