"""The one table reader and writer: CSV or Excel as people save them, with every cell kept as text."""

import csv
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cached_property
from pathlib import Path

from tumetry.core.errors import InputError

MAX_TABLE_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 1000 * 2**20
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1250", "cp1251", "cp932", "gb18030"]
_TITLE_ROWS = 50


@dataclass(frozen=True)
class Table:
    """`rows` maps the row number that a spreadsheet shows to that row's cells, by column."""

    path: Path
    columns: tuple[str, ...]
    rows: dict[int, dict[str, str]]
    delimiter: str = ""

    @cached_property
    def has_commas(self) -> bool:
        return any("," in "".join(cells.values()) for cells in self.rows.values())

    def column(self, name: str) -> str | None:
        """The column that `name` means, whatever its case and spacing."""
        return next((column for column in self.columns if column_key(column) == column_key(name)), None)

    def error(self, row: int, column: str, cause: str, remedy: str) -> InputError:
        return InputError(f'row {row}, column {column}: "{self.rows[row][column]}" {cause}', remedy, self.path)


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def read_table(path: Path, needed: Sequence[str]) -> Table:
    """The first table whose header has the `needed` columns."""
    keys = set(map(column_key, needed))
    return next(read_tables(path, keys.issubset, " and ".join(needed)))


def read_tables(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Table]:
    """Each sheet that has a header below any title. `is_header` sees a row's column keys. Yields one at least."""
    if not path.is_file():
        raise InputError("there is no such table.", "Check the path.", path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError("the table is over the limit of 100 MB.", "Split it, or remove unused columns.", path)
    widest: list[str] = []
    found = False
    for delimiter, rows in _sheets(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else _splittings(path):
        for start, header in enumerate(rows[:_TITLE_ROWS]):
            names = [cell for cell in header if cell.strip()]
            if is_header(list(map(column_key, names))):
                found = True
                yield _table(path, rows, start, delimiter)
                break
            widest = max(widest, names, key=len)
        if found and delimiter:
            return
    if not found:
        seen = f"Its columns seem to be: {', '.join(cell[:40] for cell in widest[:20])}." if widest else "It is empty."
        raise InputError(f"the table has no header with {wanted}.", f"{seen} Add or rename a column.", path)


def _splittings(path: Path) -> Iterable[tuple[str, list[list[str]]]]:
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=9)
    # A few accents are too little to tell code pages apart, so the two commonest win wherever they read cleanly.
    usual = [
        r
        for name, chaos in (("utf_8", 9), ("cp1252", 0.15))
        for r in readings
        if name in r.could_be_from_charset and r.chaos < chaos
    ]
    text = str(usual[0] if usual else readings.best() or "")
    csv.field_size_limit(MAX_TABLE_BYTES)  # split at the wrong mark, a wide table's whole row is one cell
    for delimiter in ",;\t|":
        if delimiter != "," and delimiter not in text:
            continue
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
            if rows and rows[-1] and "\n" in rows[-1][-1] and not text.rstrip().endswith('"'):
                raise csv.Error(f"a quote in row {len(rows)} is never closed")
            yield delimiter, rows
        except csv.Error as error:
            raise InputError(
                f"the table is not valid CSV ({error}).", "Save it again as CSV or Excel.", path
            ) from error


def _sheets(path: Path) -> Iterable[tuple[str, list[list[str]]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError("the workbook unpacks to over 1,000 MB.", "Save the sheet as CSV.", path)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                cells = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
                yield "", [[_cell_text(cell) for cell in row] for row in cells]
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise InputError("the workbook is damaged or has a password.", "Save it again, or as CSV.", path) from error


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, date | datetime | time) else str(cell)


def _table(path: Path, rows: list[list[str]], start: int, delimiter: str) -> Table:
    header = [cell.strip(" \t\xa0\ufeff\u200b") for cell in rows[start]]
    if repeated := [key for key, n in Counter(map(column_key, filter(None, header))).items() if n > 1]:
        raise InputError(f"row {start + 1}: two columns are named {repeated[0]}.", "Rename or remove one.", path)
    body = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        cells = list(map(str.strip, row))
        if "'" in "".join(cells):  # looking at the whole row first is quicker for a wide table
            cells = list(map(_unescape, cells))
        if any(cells[len(header) :]):
            raise InputError(
                f"row {number} has more cells than the header has columns.",
                f'Put quotes round any cell that holds "{delimiter}", such as a decimal comma.',
                path,
            )
        if any(cells) and cells != header:
            body[number] = dict(zip(header, cells + [""] * len(header), strict=False))
            body[number].pop("", None)
    return Table(path, tuple(filter(None, header)), body, delimiter)


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Unknown values are empty. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return buffer.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value + 0.0:.8g}" if math.isfinite(value) else ""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if re.fullmatch(r"[+-]\d+(\.\d+)?", value) else f"'{value}"
    return "" if value is None else str(value)
