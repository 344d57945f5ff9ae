"""Numbers, dates and times in a table's cells, in any locale. What could mean two things is refused."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from tumetry.core.acquisition import Moment
from tumetry.io.tables import Table

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "unknown"}
_SPACES = re.compile(r"(?<=\d)[ '’\xa0\u202f\u2009](?=\d{3}(?!\d))")
_MAYBE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d{{1,2}})?"
    )
    for point, group in (".,", ",.")
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(\d{1,2})[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?\s*([ap]m)?z?$|(?<![\d/.-])(\d\d)(\d\d)(\d\d)(?:\.\d+)?$"
)


def filled(table: Table, column: str) -> dict[int, str]:
    return {row: cells[column] for row, cells in table.rows.items() if cells[column].casefold() not in _BLANKS}


def number_column(table: Table, column: str) -> dict[int, float]:
    """The numbers in a column, by row. Blank cells are left out."""
    if not table.has_commas:  # nothing can be misread, and a table may have millions of cells
        with suppress(ValueError):
            plain = {row: float(cell) for row, cells in table.rows.items() if (cell := cells[column])}
            if math.isfinite(sum(plain.values())):
                return plain
    numbers = {}
    cells = {row: _SPACES.sub("", cell).replace("−", "-") for row, cell in filled(table, column).items()}
    points = None
    for row, cell in cells.items():
        readings = [point for point, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
        if not readings:
            raise table.error(row, column, "is not a number.", "Write the number alone, without its unit.")
        if _MAYBE_GROUPED.fullmatch(cell):
            points = points if points is not None else _points_in(cells.values()) or _points_of(table)
            readings = list(points) if points else ["."] if "." in cell else readings
            if len(readings) > 1:
                raise table.error(
                    row,
                    column,
                    "could have a decimal mark or a thousands mark.",
                    "Add or drop a digit after the mark, or remove it.",
                )
        numbers[row] = float(cell.replace("," if readings[0] == "." else ".", "").replace(",", "."))
    return numbers


def _points_in(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell shows beyond doubt."""
    readings = ([p for p, pattern in _NUMBERS.items() if pattern.fullmatch(cell)] for cell in cells)
    return {found[0] for found in readings if len(found) == 1}


def _points_of(table: Table) -> set[str]:
    if not table.delimiter:
        return set()
    return _points_in(cell for cells in table.rows.values() for cell in cells.values())


def date_column(table: Table, column: str) -> dict[int, date]:
    """Day and month are told apart by the column as a whole: one 13 or more settles it."""
    cells = filled(table, column)
    readings = {row: _date_readings(cell) for row, cell in cells.items()}
    for row, found in readings.items():
        if not found:
            raise table.error(row, column, "is not a date.", "Write dates as 2024-01-31.")
    orders = [order for order in ("day", "month") if all(order in found for found in readings.values())]
    for row, found in readings.items():
        if len({found[order] for order in orders}) != 1:
            raise table.error(row, column, "could be day first or month first.", "Write dates as 2024-01-31.")
    return {row: found[orders[0]] for row, found in readings.items()}


def _date_readings(cell: str) -> dict[str, date]:
    text = re.sub(r"[t ]\s*\d{1,2}:\d\d.*$", "", cell.casefold())
    if match := re.fullmatch(r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)", text):
        options = dict.fromkeys(("day", "month"), tuple(map(int, match.groups())))
    elif match := re.fullmatch(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)", text):
        first, second, year = int(match[1]), int(match[3]), _year(match[4])
        options = {
            "day": (year, second, first),
            "month": (year, second, first) if match[2] == "." else (year, first, second),
        }
    elif (name := re.search(r"[a-z]{3}", text)) and name[0] in _MONTHS and len(parts := re.findall(r"\d+", text)) == 2:
        options = dict.fromkeys(("day", "month"), (_year(parts[1]), _MONTHS.index(name[0]) + 1, int(parts[0][:3])))
    else:
        return {}
    readings = {}
    for order, (year, month, day) in options.items():
        try:
            readings[order] = date(year, month, day)
        except (ValueError, OverflowError):
            continue
    return readings


def _year(digits: str) -> int:
    return int(digits) + (0 if len(digits) > 2 else 2000 if int(digits) < 69 else 1900)


def parse_time(cell: str) -> Moment | None:
    """A clock time, alone or after a date that cannot be misread."""
    match = _CLOCK.search(text := cell.casefold().strip())
    if not match:
        return None
    hours, minutes = int(match[1] or match[5]), int(match[2] or match[6])
    seconds = float((match[3] or match[7] or "0").replace(",", "."))
    if match[4]:
        hours = hours % 12 + 12 * (match[4] == "pm") if hours <= 12 else 99
    before = text[: match.start()].rstrip("t ")
    days = set(_date_readings(before).values())
    if hours > 23 or minutes > 59 or seconds >= 61 or (before and not days):
        return None
    return Moment(days.pop() if len(days) == 1 else None, hours * 3600 + minutes * 60 + seconds)
