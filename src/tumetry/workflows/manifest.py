"""The manifest: one row for each study, or for each plane of an ultrasound."""

import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from tumetry.core.acquisition import Overrides
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.cells import date_column, filled, number_column, parse_time
from tumetry.io.tables import Table, column_key, read_table
from tumetry.workflows.plan import Request, short_hash

_PATHS = ("pet", "ct", "mri", "voi", "mask", "organs", "rf", "reference_rf", "phantom")
_OVERRIDES = tuple(f.name for f in fields(Overrides))
_TEXTS = ("patient_id", "timepoint", "series", "scanner", "tracer")
COLUMNS = (
    "patient_id",
    "timepoint",
    "study_date",
    *_PATHS,
    "series",
    "frame",
    "structures",
    "phases",
    "line_pitch_mm",
    "sampling_mhz",
    *_OVERRIDES,
)
_CHOICES = {
    "units": {"suv": "suv", "suvbw": "suv", "gml": "suv", "bqml": "bqml"},
    "sex": {
        word: sex
        for sex, words in (("M", "m male man"), ("F", "f female woman w"), ("O", "o other"))
        for word in words.split()
    },
}
_IDENTIFYING = re.compile(
    r"^(patient|subject|participant|pat|pt|full|first|last|given|family|middle|maiden|sur|fore|nach|vor)?s?(name|nom|nombre)$"
    r"|(patient|subject|first|last|full|family|given|file|sur|physician|doctor)s?name|prénom|apellido|initials|birth|geburt"
    r"|naissance|nacimiento|^born$|dob$|^dob|mrn|ssn|nhs|(record|hospital|chart|insurance)(number|no|nr|id)|medicalrecord"
    r"|socialsecurity|accession|address|postcode|postalcode|zipcode|phone|email|path$|folder"
)


def read_manifest(path: Path) -> tuple[list[Request], list[Finding]]:
    table = read_table(path, ["patient_id"])
    if not table.rows:
        raise InputError("the manifest has a header but no studies.", "Add a row for each scan.", path)
    known = {name: column for name in COLUMNS if (column := table.column(name))}
    values = {name: _column_values(table, name, column) for name, column in known.items()}
    others = [column for column in table.columns if column not in known.values()]
    private = [column for column in others if is_identifying(column)]
    clinical = {column: _clinical_values(table, column) for column in others if column not in private}

    requests, listing = [], short_hash(repr(table.rows))
    seen: dict[tuple, int] = {}
    for row in table.rows:
        given = {name: by_row[row] for name, by_row in values.items() if row in by_row}
        if "patient_id" not in given:
            raise InputError(f"row {row} has no patient_id.", "Fill it in, or delete the row.", path)
        key: tuple = (
            given["patient_id"],
            given.get("timepoint") or (given.get("pet"), given.get("mri"), given.get("series"), given.get("frame")),
        )
        if len(scans := [name for name in ("pet", "mri", "rf") if name in given]) > 1:
            raise InputError(f"row {row} has both {' and '.join(scans)}.", "Give each its own row and timepoint.", path)
        if "rf" in given:  # the planes of one study share a patient and a time point
            key = (*key, given["rf"], given.get("frame"))
        if key in seen:
            raise InputError(
                f"rows {seen[key]} and {row} are the same patient and time point.", "Give each its own timepoint.", path
            )
        seen[key] = row
        requests.append(
            request_from(given, clinical={c: v[row] for c, v in clinical.items() if row in v}, row=row, listing=listing)
        )

    findings = []
    if private:
        message = f"Columns that may identify a person were left out: {', '.join(private)}."
        findings.append(Finding("identifying_columns", "info", message))
    stems = {column_key(name.split("_")[0]): name for name in _OVERRIDES if "_" in name and name not in known}
    for column in clinical:
        if name := stems.get(re.sub(r"(lbs?|m|in|mci|bq|mgdl|time)$", "", column_key(column))) or stems.get(
            column_key(column)
        ):
            message = f'The column "{column}" is carried as a clinical variable, and overrides nothing.'
            findings.append(
                Finding("column_not_used", "warning", message, f"To use it, convert it and call it {name}.")
            )
    return requests, findings


def is_identifying(column: str) -> bool:
    return bool(_IDENTIFYING.search(column_key(column)))


def request_from(given: dict[str, Any], **more: Any) -> Request:
    """A request from values named as the manifest's columns."""
    overrides = Overrides(**{name: value for name, value in given.items() if name in _OVERRIDES})
    return Request(
        **{name: value for name, value in given.items() if name not in _OVERRIDES}, overrides=overrides, **more
    )


def request_from_options(options: dict[str, Any]) -> Request:
    """The same, from keyword arguments or command-line options."""
    given = {name: value for name, value in options.items() if value not in (None, "", ())}
    for name, value in given.items():
        if name in _PATHS:
            given[name] = Path(value)
        elif name in (*_CHOICES, "injection_time", "structures", "phases") and isinstance(value, str):
            given[name] = _parse(name, value)
            if given[name] is None:
                raise InputError(f'"{value}" is not a valid {name}.', _expected(name))
        elif name in _TEXTS:
            given[name] = str(value)
    return request_from(given)


def _parse(name: str, cell: str) -> object:
    if name == "phases":
        return tuple(map(int, re.findall(r"\d+", cell))) if re.fullmatch(r"\d+([,; ]+\d+){2}", cell) else None
    if name == "structures":
        return tuple(part.strip() for part in re.split("[,;]", cell) if part.strip())
    return parse_time(cell) if name == "injection_time" else _CHOICES[name].get(column_key(cell))


def _expected(name: str) -> str:
    return {
        "units": "Write suv or bqml.",
        "sex": "Write M, F or O.",
        "phases": "Write three numbers, such as 1,3,6.",
    }.get(name, "Write it as 09:30 or 2024-01-31 09:30.")


def _column_values(table: Table, name: str, column: str) -> dict[int, Any]:
    if name in _TEXTS:
        return {row: cells[column] for row, cells in table.rows.items() if cells[column]}
    if name in _PATHS:
        return {
            row: table.path.parent / cell.strip('"').replace("\\", "/") for row, cell in filled(table, column).items()
        }
    if name == "study_date":
        return date_column(table, column)
    if name in (*_CHOICES, "injection_time", "structures", "phases"):
        parsed = {row: _parse(name, cell) for row, cell in filled(table, column).items()}
        for row in (row for row, value in parsed.items() if value is None):
            raise table.error(row, column, f"is not a valid {name}.", _expected(name))
        return parsed
    numbers = number_column(table, column)
    for row in (row for row, number in numbers.items() if name == "frame" and not number.is_integer()):
        raise table.error(row, column, "is not a whole number.", "Count frames from 1.")
    return {row: int(number) for row, number in numbers.items()} if name == "frame" else numbers


def _clinical_values(table: Table, column: str) -> dict[int, str]:
    """Text as it was typed, except that numbers lose their locale. Codes such as 007 are not numbers."""
    cells = {row: cells[column] for row, cells in table.rows.items() if cells[column]}
    if not any(re.match(r"0\d|\d{16}", cell) for cell in cells.values()):
        with suppress(InputError):
            return {row: f"{number:.15g}" for row, number in number_column(table, column).items()}
    return cells
