"""Progress and messages, all on stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from tumetry.core.errors import InputError

if TYPE_CHECKING:
    from tumetry.core.findings import Finding
    from tumetry.workflows.progress import Progress
    from tumetry.workflows.results import Results

_LINE_EVERY_S = 5


def say(text: str, err: bool = True) -> None:
    """Text from headers must not steer the terminal."""
    click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in text), err=err)


def say_error(error: InputError, study: str = "") -> None:
    subject = study or error.path
    lines = [f"error: {subject}: {error.cause}" if subject else f"error: {error.cause}", error.remedy]
    say("\n       ".join(filter(None, [*lines, study and error.path and f"File: {error.path}"])))  # type: ignore[list-item]


def say_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        say(f"{'note' if finding.severity == 'info' else finding.severity}: {finding.message} {finding.remedy}".strip())


def exit_with(failures: Mapping[str, InputError], succeeded: bool) -> None:
    for name, error in failures.items():
        say_error(error, name)
    if failures:
        sys.exit(3 if succeeded else 1)


def finish_run(results: Results) -> None:
    summary = results.summary
    say_findings(summary.findings)
    if succeeded := bool(summary.analysed or summary.reused):
        say(f"Studies: {summary}. Open {results.folder / 'index.html'}")
    exit_with(summary.failures, succeeded)


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars on a terminal, and a line now and then in a log."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=600) as shown:
        stages: dict[str, bars.TaskID] = {}

        def update(stage: str, done: float, total: float | None) -> None:
            if stage not in stages:
                for earlier in stages.values():
                    shown.update(earlier, visible=False)
                stages[stage] = shown.add_task(stage, total=total)
            shown.update(stages[stage], completed=done, total=total)

        yield update


class _Lines:
    def __init__(self) -> None:
        self._stage, self._started, self._told, self._first = "", 0.0, 0.0, 0.0

    def __call__(self, stage: str, done: float, total: float | None) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._started, self._told, self._first = stage, now, 0.0, done
        if total != 0 and (now - self._told > _LINE_EVERY_S or done == total):
            self._told, line = now, f"{stage}: {done:,.0f}" + (f" of {total:,.0f}" if total else "")
            if total and self._first < done < total:
                left_s = (now - self._started) * (total - done) / (done - self._first)
                line += f", about {left_s / 60:.0f} min left" if left_s > 90 else f", about {left_s:.0f} s left"
            say(line)
