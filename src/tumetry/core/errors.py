"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """The input cannot be used. Says why, what to do, and in which file.

    The path is kept apart from the cause because paths often hold names and must stay out of stored results.
    """

    def __init__(self, cause: str, remedy: str = "", path: object = None) -> None:
        super().__init__(cause, remedy, path)
        self.cause, self.remedy, self.path = cause, remedy, path

    def __str__(self) -> str:
        where = "" if self.path is None else f"{self.path}: "
        return f"{where}{self.cause} {self.remedy}".strip()


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Name the file in any error that comes from code which sees only values."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, error.remedy, error.path or path) from error


@contextmanager
def needs_extra(extra: str, job: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = f'In the tumetry source folder, run: pip install ".[{extra}]"'
        raise InputError(f"{job} needs the [{extra}] extra ({error.name} is not installed).", remedy) from error
