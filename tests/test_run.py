import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
from phantoms import HOT_ML, command, hot_mask, phantom, rows, save, write_pet

import tumetry as tm


def test_the_demo_shows_a_responder_and_a_progressor(demo):
    breast, *_ = demo.response().itertuples()
    assert (breast.modality, breast.ftv_change_pct) == ("MRI", pytest.approx(100 * ((19 / 34) ** 3 - 1), abs=5))
    response = demo.response()[1:].set_index("patient_id")
    assert response.percist.to_dict() == {"simulated-progressor": "PMD", "simulated-responder": "PMR"}
    assert (response.new_lesions.tolist(), response.vanished_lesions.tolist()) == ([1, 0], [0, 2])
    assert demo.studies().lesion_count[2:6].tolist() == [2, 3, 4, 2]
    assert demo.features().followup1_mtv_change_pct[1:3].tolist() == response.mtv_change_pct.tolist()
    assert "PERCIST" in (demo.folder / "methods.md").read_text(encoding="utf-8")


def test_a_stored_study_has_its_provenance_and_reads_back_whole(demo):
    row = demo.studies().loc[2]
    record = json.loads((demo.folder / row.folder / "result.json").read_text(encoding="utf-8"))
    assert record["format_version"] == 1 and record["acquisition"]["dose_mbq"] == 250
    assert len(record["inputs"]["pet"]["sha256"]) == len(record["inputs"]["ct"]["sha256"]) == 64
    fresh = tm.analyze(demo.folder / "simulated-scans" / row.patient_id / "20240108")
    stored = tm.open_results(demo.folder).analysis(row.patient_id)
    assert stored.lesions.to_frame().mtv_ml.tolist() == fresh.lesions.to_frame().mtv_ml.tolist()
    assert (stored.label_map().values == fresh.label_map().values).all()
    assert (stored.study.suv.values == fresh.study.suv.values).all()


def test_no_pet_and_no_weight_each_get_one_message(tmp_path):
    (tmp_path / "empty").mkdir()
    result = command("run", tmp_path / "empty", "-o", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("error:")) == (1, 1)
    assert "no PET" in result.stderr and not (tmp_path / "out").exists()
    write_pet(tmp_path / "pet", PatientWeight=None)
    result = command("run", tmp_path / "pet", "-o", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("error:"), result.stdout) == (1, 1, "")
    assert "(0010,1030)" in result.stderr and "--weight-kg" in result.stderr
    assert command("run", tmp_path / "pet", "-o", tmp_path / "out", "--weight-kg", 70).exit_code == 0
    assert command("run", tmp_path / "pet", "-o", tmp_path / "out", "--method", "best").exit_code == 2


def test_one_bad_study_does_not_stop_the_others(tmp_path):
    write_pet(tmp_path / "in/John Smith", patient="a", PatientName="Smith^John")[5].unlink()
    write_pet(tmp_path / "in/b", patient="b", PatientName="Smith^John", PatientBirthDate="19500203")
    assert command("run", tmp_path / "in", "-o", tmp_path / "out").exit_code == 3
    failed, done = rows(tmp_path / "out/studies.csv")
    assert (failed["status"], failed["mtv_ml"]) == ("failed", "") and "slice is missing" in failed["reason"]
    assert done["status"] != "failed"
    for path in filter(lambda path: path.is_file(), (tmp_path / "out").rglob("*")):
        assert not re.search(rb"Smith|19500203", path.read_bytes()), path


def test_options_for_one_study_are_refused_for_many(tmp_path):
    for name in "ab":
        write_pet(tmp_path / "in" / name, patient=name)
    with pytest.raises(tm.InputError, match="--weight-kg describes one study"):
        tm.run(tmp_path / "in", tmp_path / "out", weight_kg=70)


def manifest(tmp_path, *lines, header="patient_id,timepoint"):
    if not (tmp_path / "pet.nii.gz").exists():
        save(tmp_path / "pet.nii.gz", phantom().values)
        save(tmp_path / "mask.nii.gz", hot_mask())
    text = "\n".join([f"{header},pet,mask,units", *(f"{line},pet.nii.gz,mask.nii.gz,suv" for line in lines)])
    (tmp_path / "m.csv").write_text(text, encoding="utf-8")
    return tmp_path / "m.csv"


def test_ids_stay_text_and_never_share_or_leave_the_folder(tmp_path):
    ids = ["../up", "Abc", "abc", "a/b", "CON", "=cmd()", "<script>alert(1)</script>", "studies.csv", "患者", ".."]
    results = tm.run(manifest(tmp_path, *(f"{name},.." for name in ids)), tmp_path / "out")
    studies = results.studies()
    assert sorted(studies.patient_id) == sorted(ids) and studies.mtv_ml.tolist() == pytest.approx([HOT_ML] * len(ids))
    assert len({folder.split("/")[0].casefold() for folder in studies.folder}) == len(ids)
    assert all(re.fullmatch(r"\w[\w-]*/\w[\w-]*", folder) for folder in studies.folder)
    assert "'=cmd()" in {row["patient_id"] for row in rows(tmp_path / "out/studies.csv")}
    assert not any("<script>alert" in page.read_text(encoding="utf-8") for page in results.folder.rglob("*.html"))


def test_a_study_is_redone_only_if_something_that_matters_changed(tmp_path):
    def analysed(*lines, header="patient_id,timepoint,weight_kg,age", **options):
        return tm.run(manifest(tmp_path, *lines, header=header), tmp_path / "out", **options).summary.analysed

    assert analysed("a,t,70,50") == 1
    assert analysed("b,t,70,50", "a,t,70,51") == 1
    assert [row["age"] for row in rows(tmp_path / "out/features.csv")] == ["51", "50"]
    assert analysed("a,t,71,51") == 1
    assert analysed("a,t,71,51", method="suv4") == 1
    save(tmp_path / "mask.nii.gz", hot_mask()[::-1])
    assert analysed("a,t,71,51", method="suv4") == 1
    (tmp_path / "out/a/t/lesions.nii.gz").unlink()
    assert analysed("a,t,71,51", method="suv4") == 1
    assert len(rows(tmp_path / "out/studies.csv")) == 2


def test_a_failed_rerun_loses_nothing(tmp_path):
    path = manifest(tmp_path, "a,t")
    tm.run(path, tmp_path / "out")
    (tmp_path / "out/a/t/notes.txt").write_text("mine")
    (tmp_path / "mask.nii.gz").rename(tmp_path / "away")
    assert tm.run(path, tmp_path / "out").studies().status.tolist() == ["failed"]
    (tmp_path / "away").rename(tmp_path / "mask.nii.gz")
    assert tm.run(path, tmp_path / "out").summary.reused == 1
    assert tm.run(path, tmp_path / "out", method="suv4").summary.analysed == 1
    assert (tmp_path / "out/a/t/notes.txt").read_text() == "mine"


def test_a_renamed_time_point_is_not_compared_with_its_old_self(tmp_path):
    tm.run(manifest(tmp_path, "a,old"), tmp_path / "out")
    assert tm.run(manifest(tmp_path, "a,new"), tmp_path / "out").studies().timepoint.tolist() == ["new"]
    assert (tmp_path / "out/a/old/lesions.nii.gz").exists()


def test_visits_are_ordered_by_date_and_two_people_under_one_id_are_not_compared(tmp_path):
    write_pet(tmp_path / "in/1", day="20240301", PatientName="One")
    later = tm.run(tmp_path / "in", tmp_path / "out").studies().timepoint[0]
    write_pet(tmp_path / "in/2", day="20240101", PatientName="Two")
    results = tm.run(tmp_path / "in", tmp_path / "out")
    assert results.studies().timepoint[1] == results.response().followup[0] == later
    assert "different_people" in set(results.findings().code)
    assert results.response().mtv_change_pct.isna().all()


def test_a_later_visit_never_stands_in_for_a_failed_baseline(tmp_path):
    for day, weight in (("20240101", None), ("20240201", 70), ("20240301", 70)):
        write_pet(tmp_path / "in" / day, day=day, PatientWeight=weight)
    results = tm.run(tmp_path / "in", tmp_path / "out")
    assert results.response().empty and "baseline_failed" in set(results.findings().code)


def test_rows_of_different_manifests_say_nothing_about_the_order_of_visits(tmp_path):
    tm.run(manifest(tmp_path, "other,t", "a,first"), tmp_path / "out")
    save(tmp_path / "pet.nii.gz", phantom(5).values)
    results = tm.run(manifest(tmp_path, "a,second"), tmp_path / "out")
    assert results.response().empty and "order_unknown" in set(results.findings().code)


def test_a_failure_mended_under_another_name_leaves_the_tables(tmp_path):
    write_pet(tmp_path / "in", PatientWeight=None)
    tm.run(tmp_path / "in", tmp_path / "out")
    assert tm.run(
        tmp_path / "in", tmp_path / "out", weight_kg=70, timepoint="baseline"
    ).studies().timepoint.tolist() == ["baseline"]


def test_foreign_locked_and_newer_folders_are_left_alone(tmp_path):
    path = manifest(tmp_path, "a,t")
    (tmp_path / "mine").mkdir()
    shutil.copy(path, tmp_path / "mine/studies.csv")
    with pytest.raises(tm.InputError, match="not a results folder"):
        tm.run(path, tmp_path / "mine")
    tm.run(path, tmp_path / "out")
    with filelock.FileLock(tmp_path / "out/.tumetry/lock"):
        other = subprocess.run(
            [sys.executable, "-m", "tumetry", "run", path, "-o", tmp_path / "out"], capture_output=True, text=True
        )
    assert other.returncode == 1 and "another run" in other.stderr
    record = tmp_path / "out/a/t/result.json"
    record.write_text(newer := record.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(tm.InputError, match="Upgrade"):
        tm.run(path, tmp_path / "out")
    assert record.read_text() == newer


def test_the_demo_opens_no_connection_and_needs_no_torch(tmp_path, monkeypatch):
    write_pet(tmp_path / "in")
    monkeypatch.delenv("CI", raising=False)  # OpenVINO's telemetry keeps quiet in CI, which would hide it
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("offline")))
    script = """
import sys, sitecustomize, tumetry
assert sitecustomize.forbid and "numpy" not in sys.modules
sys.addaudithook(lambda event, _: event == "os.fork" and print(event))
assert tumetry.run("in", "out").summary.analysed == 1
assert tumetry.demo().summary.analysed == 7
assert "openvino" in sys.modules and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert not (tmp_path / "intel").exists()
