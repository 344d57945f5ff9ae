"""What a released version stored must still open. Never write these files again: add a folder for a new version."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tumetry as tm
from tumetry.core.edits import from_runs
from tumetry.workflows.trail import Trail

STORED = Path(__file__).parent / "stored" / "1"


def test_a_version_1_results_folder(tmp_path):
    shutil.copytree(STORED / "results", tmp_path, dirs_exist_ok=True)
    (tmp_path / ".tumetry").mkdir()
    results = tm.open_results(tmp_path)
    assert results.studies().modality.tolist() == ["MRI", "MRI", "PET", "PET"]
    assert results.response().percist.tolist()[1] == "PMR"
    assert results.lesion_changes().fate.tolist().count("vanished") == 2
    assert results.features().followup1_ftv_change_pct[0] == pytest.approx(-82, abs=5)


def test_a_version_1_outcome_model():
    predictions = tm.predict(
        STORED / "outcome", pd.DataFrame({"patient_id": ["a", "b"], "size": [1.0, 9.0], "arm": ["x", "y"]})
    )
    assert predictions.prediction.tolist() == [1, 0]


def test_a_version_1_review_trail():
    trail = Trail(STORED / "first-reader.jsonl")
    signing, draft = trail.signing
    assert [entry.edit.action for entry in trail.entries] == ["restart", "add", "liver", "exclude", "undo", "sign"]
    assert (signing.reader, signing.signed.measurements.burden.mtv_ml) == ("A. Reader", pytest.approx(87 * 0.06))
    assert list(draft.marks) == [2] and len(from_runs(draft.marks[2].outline)) == 27 and draft.liver_mm
