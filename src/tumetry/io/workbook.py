"""Excel workbooks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import xlsxwriter

from tumetry.core.errors import InputError
from tumetry.io.atomic import replacing

_MOST_ROWS, _MOST_COLUMNS = 1_048_575, 16_384


def write_workbook(path: Path, sheets: Mapping[str, tuple[Sequence[str], Sequence[Mapping[str, object]]]]) -> None:
    """Text stays text, whatever it looks like, and an unknown value is an empty cell."""
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with replacing(path) as partial, partial.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        for name, (columns, rows) in sheets.items():
            if len(rows) > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
                raise InputError(f"the {name} table is too large for Excel.", "Use the CSV files.", path)
            sheet = book.add_worksheet(name)
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else None)
            sheet.write_row(0, 0, columns, book.add_format({"bold": True}))
            sheet.freeze_panes(1, 1)
            sheet.set_column(0, len(columns) - 1, 16)
            for number, row in enumerate(rows, 1):
                cells = (row.get(column) for column in columns)
                sheet.write_row(
                    number, 0, [None if isinstance(c, float) and not math.isfinite(c) else c for c in cells]
                )
