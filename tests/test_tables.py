from datetime import date, datetime, time

import openpyxl
import pytest
from phantoms import hot_mask, phantom, rows, save

import tumetry as tm
from tumetry.core.acquisition import Moment
from tumetry.io.tables import csv_text
from tumetry.workflows.manifest import read_manifest

CLEAN = (
    "patient_id,pet,study_date,weight_kg,injection_time,site,dose_gy\n"
    "007,scans/Müller é,2024-01-31,70.5,09:30,Zürich,1.25\n"
    "NA,scans/b,2024-02-01,1081,13:05:10,Besançon,\n"
)
GERMAN = CLEAN.replace(",", ";").replace("70.5", "70,5").replace("1.25", "1,25")


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.csv").write_bytes(text.encode(encoding))
    return [vars(request) | {"row": 0, "listing": ""} for request in read_manifest(tmp_path / "m.csv")[0]]


def test_a_clean_manifest(tmp_path):
    first, second = read(tmp_path, CLEAN)
    assert (first["patient_id"], second["patient_id"], first["study_date"]) == ("007", "NA", date(2024, 1, 31))
    assert first["pet"] == tmp_path / "scans" / "Müller é"
    assert (first["overrides"].weight_kg, second["overrides"].injection_time) == (70.5, Moment(None, 47_110))
    assert first["clinical"] == {"site": "Zürich", "dose_gy": "1.25"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (GERMAN.replace("1081", "1.081,0"), "cp1252"),
        ("sep=;\n" + GERMAN.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "01.02.2024"), "utf-8"),
        ("Trial 12, all sites,,\n\n" + CLEAN.replace("\nNA", "\n,,,,,,\n\nNA") + "\n\n", "utf-8"),
        (CLEAN.replace("patient_id", " Patient ID ").replace("weight_kg", "Weight (kg)").replace(",", " , "), "utf-8"),
        (CLEAN.replace("scans/", "scans\\").replace("70.5", '"70,5"').replace("13:05:10", "1:05:10 PM"), "utf-8"),
        (CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"), "utf-8"),
        (CLEAN.replace("2024-01-31", "31/01/24").replace("2024-02-01", "1 Feb 2024"), "utf-8"),
    ],
)
def test_tables_as_people_save_them_read_like_the_clean_one(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == read(tmp_path, CLEAN)


def test_a_workbook_with_a_cover_sheet_and_typed_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (
        ["Cohort"],
        CLEAN.splitlines()[0].split(","),
        ["007", "scans/Müller é", datetime(2024, 1, 31), 70.5, time(9, 30), "Zürich", 1.25],
        ["NA", "scans/b", date(2024, 2, 1), 1081, time(13, 5, 10), "Besançon", None],
    ):
        sheet.append(row)
    book.save(tmp_path / "m.xlsx")
    assert [vars(r) | {"row": 0, "listing": ""} for r in read_manifest(tmp_path / "m.xlsx")[0]] == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("70.5", "70 kg"), 'row 2, column weight_kg: "70 kg" is not a number'),
        ('patient_id,pet,dose_mbq\na,b,"1,234"', "row 2, column dose_mbq.*decimal mark or a thousands"),
        ("patient_id,pet,study_date\na,b,01/02/2024", "row 2, column study_date.*day first or month first"),
        (CLEAN.replace("70.5", "70,5"), "row 2 has more cells"),
        (CLEAN.replace("09:30", "25:00"), "row 2, column injection_time"),
        ('patient_id,pet\na,"b\nc,d\n', "quote"),
        ("patient_id,pet,PET\na,b,c", "two columns"),
        ("patient_id,pet,timepoint\na,b,t\na,c,t", "rows 2 and 3"),
        ("patient_id,pet\n,b", "row 2 has no patient_id"),
        ("id,pet\na,b", "no header with patient_id.*id, pet"),
        ("", "empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_names_the_row_the_column_and_the_cause(tmp_path, text, message):
    with pytest.raises(tm.InputError, match=message):
        read(tmp_path, text)


def test_a_huge_table_is_refused(tmp_path):
    with (tmp_path / "m.csv").open("wb") as file:
        file.truncate(101 * 2**20)
    with pytest.raises(tm.InputError, match="100 MB"):
        read_manifest(tmp_path / "m.csv")


def test_written_text_is_never_a_formula_and_unknowns_are_empty():
    written = csv_text("abcde", [{"a": "=1+1", "b": "@x", "c": -1.5, "d": None, "e": float("nan")}])
    assert written.splitlines()[1] == "'=1+1,'@x,-1.5,,"


def test_clinical_columns_reach_the_features_and_identifying_ones_do_not(tmp_path):
    save(tmp_path / "Jane Doe.nii.gz", phantom().values)
    save(tmp_path / "mask.nii.gz", hot_mask())
    (tmp_path / "m.csv").write_text(
        "patient_id;pet;mask;units;Patient Name;DOB;MRN;pcr;age;drug name\n007;Jane "
        "Doe.nii.gz;mask.nii.gz;SUV;Jane Doe;1950-02-03;991122;yes;61,5;x\n"
    )
    results = tm.run(tmp_path / "m.csv", tmp_path / "out")
    features = results.features().loc[0]
    assert (features.patient_id, features.pcr, features.age, features["drug name"], features.baseline_suv_max) == (
        "007",
        "yes",
        61.5,
        "x",
        8,
    )
    assert "identifying_columns" in {row["code"] for row in rows(tmp_path / "out/findings.csv")}
    for path in filter(lambda path: path.is_file(), results.folder.rglob("*")):
        assert not any(secret in path.read_bytes() for secret in (b"Jane", b"1950-02-03", b"991122;")), path
