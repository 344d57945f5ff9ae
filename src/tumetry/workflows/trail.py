"""The audit trail of one reader's work on one scan. It is only ever appended to, and it is the whole review."""

import os
from datetime import UTC, datetime
from pathlib import Path

import filelock

from tumetry.core.edits import Draft, Edit
from tumetry.core.errors import InputError
from tumetry.workflows.records import Record, StudyRecord, parse_record


class StaleEditError(InputError):
    """The edit was made on a view that another tab has since changed."""


class Entry(Record, frozen=True):
    """One line. It holds what an edit did, or the numbers that were signed, so no later release has to redo them."""

    revision: int
    time: str
    reader: str
    edit: Edit
    change: Draft = Draft()
    signed: StudyRecord | None = None


class Trail:
    def __init__(self, path: Path) -> None:
        self.path, self.size_bytes = path, 0
        self.entries: list[Entry] = []
        self.drafts: list[Draft] = []  # those that undo goes back through
        self.signing: tuple[Entry, Draft] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Take in new lines. One that a crash cut short was never confirmed to the reader, and is passed over."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.size_bytes)
            lines = file.read().splitlines(keepends=True)
        for line in lines:
            if entry := parse_record(Entry, line, self.path):
                self._take(entry)
            self.size_bytes += len(line) * (bool(entry) or line.endswith(b"\n"))

    def _take(self, entry: Entry) -> None:
        if entry.revision != len(self.entries) + 1:
            raise InputError(f"edit {len(self.entries) + 1} is damaged.", "Restore the file from a backup.", self.path)
        self.entries.append(entry)
        if entry.edit.action == "undo":
            self.drafts.pop()
        elif entry.edit.action == "sign":
            self.signing = entry, self.drafts[-1]
        else:
            self.drafts.append(self.drafts[-1].then(entry.change) if self.drafts else entry.change)

    def append(self, seen: int, reader: str, edit: Edit, change: Draft, signed: StudyRecord | None = None) -> None:
        """`seen` is how many entries the reader's page knew of."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path.with_suffix(".lock")), self.path.open("ab") as file:
            self.refresh()
            self.expect(seen)
            time = datetime.now(UTC).isoformat(timespec="seconds")
            entry = Entry(revision=seen + 1, time=time, reader=reader, edit=edit, change=change, signed=signed)
            file.write(b"\n" * (file.tell() > self.size_bytes) + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file)
            self.refresh()

    def expect(self, seen: int) -> None:
        if seen != len(self.entries):
            raise StaleEditError("this study was changed elsewhere, so the edit was not made.", "Look again first.")
