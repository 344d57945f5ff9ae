"""How workflows tell their caller where they are. Library code never prints."""

from collections.abc import Callable

Progress = Callable[[str, float, float | None], None]
"""Called with a stage, how much of it is done, and its total if known."""


def silent(stage: str, done: float, total: float | None) -> None:
    """The default: tell nobody."""
