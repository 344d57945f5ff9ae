"""Finding the series in folder trees and zips."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from tumetry.core.version import __version__
from tumetry.io.dicom.instances import Tags, read_tags
from tumetry.io.sources import Source, walk

Files = list[tuple[Source, Tags]]


@dataclass
class Skipped:
    """How many files were passed over for each reason, and one example of each."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, source: object, count: int = 1) -> None:
        self.counts[reason] += count
        self.examples.setdefault(reason, str(source))


def find_series(
    roots: Iterable[Path],
    skipped: Skipped,
    on_file: Callable[[int], None] = lambda count: None,
    cache: Path | None = None,
) -> Iterator[Files]:
    """The files of each series in turn, wherever they lie.

    Files are sorted into series in a temporary database, so memory does not grow with their number. Tags are
    remembered in `cache`, under a hash of each path, so that a second look at a tree reads only what changed.
    The folder that holds `cache` is not searched.
    """
    with closing(sqlite3.connect("")) as found, closing(_open_cache(cache)) as known:
        found.execute("CREATE TABLE files (series, source, tags)")
        known.execute("BEGIN")  # or each lookup would lock and unlock the file
        sources = (source for root in roots for source in walk(root, skip=cache and cache.parent.parent))
        for count, source in enumerate(sources, 1):
            located = json.dumps(source)
            key = hashlib.blake2b(f"{__version__}{located}".encode(), digest_size=16).digest()
            row = known.execute("SELECT series, tags FROM files WHERE key = ?", (key,)).fetchone()
            if row is None:
                tags = read_tags(source)
                parts = ("StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality")
                row = ("" if "Skipped" in tags else "|".join(tags.get(part, "") for part in parts), json.dumps(tags))
                if cache and row[0] and "Damaged" not in tags:
                    known.execute("INSERT INTO files VALUES (?, ?, ?)", (key, *row))
            if row[0]:
                found.execute("INSERT INTO files VALUES (?, ?, ?)", (row[0], located, row[1]))
            else:
                skipped.add(json.loads(row[1])["Skipped"], source)
            on_file(count)
        known.commit()
        for _, rows in groupby(found.execute("SELECT * FROM files ORDER BY series, source"), key=lambda row: row[0]):
            yield [(Source(*json.loads(source)), json.loads(tags)) for _, source, tags in rows]


def _open_cache(path: Path | None) -> sqlite3.Connection:
    connection = sqlite3.connect(path or ":memory:")
    try:
        connection.execute("CREATE TABLE IF NOT EXISTS files (key PRIMARY KEY, series, tags) WITHOUT ROWID")
    except sqlite3.DatabaseError:
        connection.close()
        if path:
            path.unlink(missing_ok=True)  # it holds nothing that cannot be read again
        return _open_cache(None)
    return connection
