"""Files on disk or inside a zip, behind one name."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from tumetry.core.errors import InputError

MAX_ZIP_BYTES = 200 * 2**30
MAX_FILE_BYTES = 8 * 2**30
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Source(NamedTuple):
    """`stamp` changes when the content does: the time of a file, or the checksum of a zip member."""

    path: str
    member: str
    size: int
    stamp: int

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def open(self) -> IO[bytes]:
        if self.member:
            return _archive(self.path, os.stat(self.path).st_mtime_ns, os.getpid()).open(self.member)  # noqa: PTH116
        return open(self.path, "rb")  # noqa: PTH123

    def read(self) -> bytes:
        try:
            with self.open() as file:
                return file.read()
        except READ_ERRORS as error:
            raise InputError("a file cannot be read.", "Check that it is still there and intact.", self) from error


def walk(root: Path, skip: Path | None = None) -> Iterator[Source]:
    """Every file under `root`, with zips opened. Follows links, but visits no folder twice."""
    if not root.exists():
        raise InputError("there is no such file or folder.", "Check the path.", root)
    if not root.is_dir():
        yield from _expand(str(root), named=True)
        return
    visited = {str(skip.resolve())} if skip else set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        for name in sorted(names):
            yield from _expand(folder + os.sep + name, named=False)


def _expand(path: str, named: bool) -> Iterator[Source]:
    if not os.path.isfile(path):  # noqa: PTH113  (a broken link, or a pipe that would block)
        return
    status = os.stat(path)  # noqa: PTH116
    if not path.lower().endswith(".zip"):
        yield Source(path, "", status.st_size, status.st_mtime_ns)
        return
    try:
        members = [m for m in _archive(path, status.st_mtime_ns, os.getpid()).infolist() if not m.is_dir()]
    except (*READ_ERRORS, ValueError) as error:
        if named:
            raise InputError("the zip is damaged or incomplete.", "Download or create it again.", path) from error
        yield Source(path, "", status.st_size, status.st_mtime_ns)
        return
    if sum(m.file_size for m in members) > MAX_ZIP_BYTES or any(m.file_size > MAX_FILE_BYTES for m in members):
        raise InputError("the zip unpacks to over 200 GB, or holds a file over 8 GB.", "Split it by patient.", path)
    if named and any(m.flag_bits & 1 for m in members):
        raise InputError("the zip needs a password.", "Unpack it, and give the folder.", path)
    yield from (Source(path, m.filename, m.file_size, m.CRC) for m in members)


@lru_cache(maxsize=4)
def _archive(path: str, modified_ns: int, process: int) -> zipfile.ZipFile:
    """Kept open, because listing a zip for each member would be quadratic."""
    return zipfile.ZipFile(path)
