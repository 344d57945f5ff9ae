import http.client
import json
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import GRID, HOT_ML, command, edit, hot_mask, phantom, rows, save, write_pet

import tumetry as tm
from tumetry.core.edits import Edit, from_runs, to_runs
from tumetry.core.grid import Grid, reorient
from tumetry.editor.desk import Desk
from tumetry.imaging.outlines import stroke
from tumetry.io.nifti import read_nifti
from tumetry.workflows.trail import StaleEditError

MISSED = (slice(7, 10), slice(12, 15), slice(3, 6))
STUDY = "p1/t0"


def at(*index):
    return tuple(GRID.to_patient(index).tolist())


class Reader:
    def __init__(self, out, folder=STUDY, **options):
        self.desk, self.folder = Desk(out, **options), folder
        self.desk.write_soon = lambda: None
        self.study = self.desk.study(folder)

    def __call__(self, action, *values, name="A. Reader", **more):
        self.study = self.desk.edit(self.folder, Edit(action, *values, **more), self.study["revision"], name)
        return next(iter(self.study["totals"].values()))

    def row(self):
        self.desk.write()
        assert not self.desk.trouble
        return next(row for row in rows(self.desk.shown / "studies.csv") if row["folder"] == self.folder)


def run(root, **options):
    return tm.run(root / "pet", root / "out", **{"mask": root / "m.nii.gz", "timepoint": "t0"} | options)


@pytest.fixture
def out(tmp_path):
    suv = phantom()
    suv.values[MISSED], suv.values[4, 5, 16] = 6, 12
    write_pet(tmp_path / "pet", suv)
    save(tmp_path / "m.nii.gz", hot_mask())
    return run(tmp_path).folder


@given(st.sets(st.integers(0, 60)))
def test_runs_hold_any_outline(voxels):
    assert from_runs(to_runs(np.array(sorted(voxels), int))).tolist() == sorted(voxels)


def test_a_quick_stroke_of_a_thin_brush_has_no_gaps():
    voxels = stroke(GRID, np.array([at(5, 7.4, 2), at(5, 7.4, 12)]), radius_mm=0.5, axis=0)
    assert np.transpose(np.unravel_index(voxels, GRID.shape)).tolist() == [[5, 7, x] for x in range(2, 13)]


def test_a_stroke_sweeps_a_capsule_or_a_flat_one():
    grid, path = Grid.axial((60, 60, 90), (1.0, 0.8, 0.6)), np.array([(15.1, 20.2, 30.3), (27.1, 29.2, 30.3)])
    ball, flat = (len(stroke(grid, path, 8, axis)) * grid.voxel_ml * 1000 for axis in (None, 0))
    assert ball == pytest.approx(np.pi * 64 * 15 + 4 / 3 * np.pi * 512, rel=0.02)
    assert flat == pytest.approx(16 * 15 + np.pi * 64, rel=0.02)


def test_each_edit_gives_the_volume_that_counting_voxels_does(out):
    read, voxel = Reader(out), GRID.voxel_ml
    assert read("add", points_mm=(at(8, 13, 4),)) == pytest.approx(HOT_ML + 27 * voxel)
    assert read("exclude", 1) == pytest.approx(27 * voxel)
    assert read("count", 1) == pytest.approx(87 * voxel)
    assert read("paint", 2, (at(8, 13, 6), at(8, 13, 9)), axis=0) == pytest.approx(91 * voxel)
    assert read("erase", None, (at(3, 6, 17),), 50, 0) == pytest.approx(71 * voxel)
    assert read("split", 1, (at(4, 6, 15), at(4, 6, 18))) == pytest.approx(71 * voxel)
    assert sorted(round(focus.mtv_ml / voxel) for focus in read.study["foci"]) == [16, 24, 31]
    read("undo")
    assert read("threshold", 1, threshold_suv=10) == pytest.approx(32 * voxel)
    read("liver", points_mm=(at(6, 15, 17),))
    row = read.row()
    assert float(row["mtv_ml"]) == pytest.approx(32 * voxel) and 1 < float(row["liver_suv_mean"]) < 1.1
    assert (row["review"], row["deauville"]) == ("edited", "5")
    assert np.bincount(read_nifti(out / STUDY / "lesions.nii.gz")[0].ravel())[1:].tolist() == [1, 31]
    assert np.array_equal(read_nifti(out / row["automatic_folder"] / "lesions.nii.gz")[0], hot_mask())
    assert read("restart") == pytest.approx(HOT_ML)


@pytest.mark.parametrize(
    "bad",
    [
        Edit("undo"),
        Edit("exclude", 9),
        Edit("add", points_mm=((900, 0, 0),)),
        Edit("threshold", 1, threshold_suv=99),
        Edit("paint", 1, ((0, 0, 0),), 1e6),
        Edit("split", 1),
        Edit("sign"),
    ],
)
def test_an_impossible_edit_is_refused_and_leaves_no_trace(out, bad):
    with pytest.raises(tm.InputError):
        Desk(out).edit(STUDY, bad, 0)
    assert not (out / "_reviews").exists()


def test_a_second_tab_cannot_undo_the_first(out):
    first, second = Reader(out), Reader(out)
    first("exclude", 1)
    with pytest.raises(StaleEditError):
        second("undo")
    assert Reader(out).study["totals"]["Lesions"] == 0


def test_edits_survive_a_crash_in_the_middle_of_a_line(out):
    Reader(out)("add", points_mm=(at(8, 13, 4),))
    (trail,) = out.glob("_reviews/*/*.jsonl")
    trail.write_bytes(written := trail.read_bytes() + b'{"format_version":1,"revision":3,"ti')
    assert run(out.parent).studies().lesion_count[0] == 2
    read = Reader(out)
    read("exclude", 1), read("undo"), read("undo")
    assert trail.read_bytes().startswith(written) and read.row()["lesion_count"] == "1"


def test_signed_numbers_change_only_when_a_reader_signs_again(out):
    def table(**options):
        row = run(out.parent, **options).studies().iloc[0]
        return round(row.suv_max), row.lesion_count, row.review, row.status

    Reader(out)("add", points_mm=(at(8, 13, 4),))
    assert table(weight_kg=36) == (6, 2, "edited", "ok")  # unsigned work follows a corrected weight
    Reader(out)("sign")
    assert table(weight_kg=36) == (6, 2, "signed", "ok")
    assert table() == (6, 2, "signed", "review")
    assert table(mask=out / "absent.nii.gz") == (6, 2, "signed", "review")
    assert read_nifti(out / STUDY / "suv.nii.gz")[0].max() == pytest.approx(6, abs=0.01)
    read = Reader(out)
    read("remeasure"), read("exclude", 2)
    assert table() == (6, 2, "signed", "review")
    read("sign", name="=B <b>")
    assert table() == (12, 1, "signed", "ok")
    assert "Signed by =B &lt;b&gt;" in (out / STUDY / "report.html").read_text(encoding="utf-8")


def test_a_rerun_whose_threshold_misses_a_lesion_keeps_its_deauville_score(out):
    write_pet(out.parent / "pet", phantom(3.5))
    run(out.parent)
    read = Reader(out)
    read("liver", points_mm=(at(8, 14, 8),))
    assert read.row()["deauville"] == "5"
    row = run(out.parent, method="suv4").studies().iloc[0]
    assert (row.lesion_count, row.deauville) == (0, 5)
    assert run(out.parent, method="suv2.5").studies().mtv_ml[0] == pytest.approx(HOT_ML)


def test_a_lesion_that_only_a_later_run_has_waits_for_the_reader(out):
    read = Reader(out)
    read("liver", points_mm=(at(8, 14, 8),)), read.row()
    mask = hot_mask()
    mask[MISSED] = 2
    results = run(out.parent, mask=save(out.parent / "two.nii.gz", mask))
    assert results.lesions().status.tolist() == ["counted", "excluded"]
    assert "found_after_review" in set(results.findings().code)
    read = Reader(out)
    read("count", 2)
    assert read.row()["lesion_count"] == "2" and "found_after_review" not in set(tm.open_results(out).findings().code)


def test_a_review_follows_its_scan_and_no_other(out):
    read = Reader(out)
    read("exclude", 1), read("sign"), read.row()
    edit(sorted((out.parent / "pet").iterdir()), lambda dataset: setattr(dataset, "PatientName", "Anonymous"))
    renamed = run(out.parent, timepoint="baseline").studies()
    assert renamed[["timepoint", "lesion_count", "review"]].to_numpy().tolist() == [["baseline", 0, "signed"]]
    write_pet(out.parent / "pet", phantom(5))
    other = run(out.parent, timepoint="baseline")
    assert other.studies().review.tolist() == [""] and "review_of_other_scan" in set(other.findings().code)


def test_two_readers_are_blind_to_each_other(out, tmp_path):
    first = Reader(out)
    first("add", points_mm=(at(8, 13, 4),)), first("sign"), first.row()
    second = Reader(out, second=True)
    assert (second.study["totals"]["Lesions"], second.desk.queue()["studies"][0]["state"]) == (1, "")
    second("sign", name="B")
    assert (second.row()["reader"], first.row()["reader"]) == ("B", "A. Reader")
    assert command("evaluate", "masks", out / "_second-reader", out, "-o", tmp_path / "d").exit_code == 0
    assert float(rows(tmp_path / "d/cases.csv")[0]["dice"]) == pytest.approx(120 / 147)


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copytree(demo.folder, tmp_path / "demo", ignore=shutil.ignore_patterns("simulated-scans"))


def test_the_response_follows_exclusions_and_corrected_matches(copy):
    def response(read):
        read.row()
        row = next(row for row in rows(copy / "response.csv") if row["patient_id"] == "simulated-responder")
        return row["percist"], row["new_lesions"], row["vanished_lesions"]

    before, after = tm.open_results(copy).studies().query("patient_id == 'simulated-responder'").itertuples()
    read = Reader(copy, after.folder)
    read("match", 2, earlier=before.timepoint)
    assert response(read) == ("PMD", "1", "3")
    read("match", 2, earlier=before.timepoint, earlier_ids=(2,))
    assert {"fate": "persisting", "before": [2], "after": [2]} in read.desk.response(after.folder, before.folder)[
        "matches"
    ]
    read("exclude", 1), read("exclude", 2)
    assert response(read) == ("CMR", "0", "4")


def test_taking_a_lesion_out_and_back_changes_no_number(copy):
    automatic = tm.open_results(copy).studies().iloc[4]
    read = Reader(copy, automatic.folder)
    read("exclude", 1), read("count", 1), read.row()
    numbers = automatic.filter(regex="^(mtv|tlg|suv|dmax|deauville|qpet)")
    assert tm.open_results(copy).studies().iloc[4][numbers.index].tolist() == pytest.approx(numbers.tolist())


def test_a_click_finds_the_same_lesion_as_detection(sarcoma):
    from tumetry.pet.redrawing import territory_at

    suv, outline = sarcoma.study.suv, sarcoma.outlines[1]
    hottest = suv.grid.positions_mm(outline[suv.values.take(outline).argmax()])
    assert np.isin(outline, territory_at(suv, hottest, np.empty(0, int))).mean() > 0.8


def test_an_mri_region_and_an_ultrasound_core_can_be_redrawn(copy):
    studies = tm.open_results(copy).studies()
    read = Reader(copy, studies.folder[0])
    labels, grid = reorient(*read_nifti(copy / studies.folder[0] / "lesions.nii.gz"))
    plane = int(labels.sum(axis=(1, 2)).argmax())
    centre = tuple(grid.to_patient(np.argwhere(labels).mean(axis=0) * (0, 1, 1) + (plane, 0, 0)))
    left_ml = (labels.sum() - labels[plane].sum()) * grid.voxel_ml
    assert read("erase", 1, (centre,), 60, 0) == pytest.approx(left_ml, rel=0.01)
    read("sign")
    assert float(read.row()["ftv_ml"]) == pytest.approx(left_ml, rel=0.01)

    read = Reader(copy, studies.folder[6])
    assert read("exclude", 1) is None
    # The middle third of the simulated tumour has scatterers of 140 µm.
    assert read("paint", 1, ((17, 11, 0), (17, 20, 0)), 2.5, 0) == pytest.approx(140, rel=0.1)
    assert float(read.row()["core_mean_esd_um"]) == pytest.approx(140, rel=0.1)


def test_the_server_answers_only_its_own_page(out, tmp_path):
    (tmp_path / "secret.csv").write_text("secret")
    (out / "link.csv").symlink_to(tmp_path / "secret.csv")
    with tm.review(out) as server:
        url = urlsplit(server.url)

        def status(path, body=None, **headers):
            connection = http.client.HTTPConnection(url.hostname, url.port)
            connection.request("POST" if body else "GET", path, body, headers)
            return connection.getresponse().status

        assert url.hostname == "127.0.0.1"
        assert [status(url.path + page) for page in ("", "app.js", "results/studies.csv")] == [200] * 3
        assert [status(path) for path in ("/", "/app.js", f"{url.path[:-2]}/", "/%C3%A9/")] == [403] * 4
        assert status(url.path, Host="example.org") == 403
        change = json.dumps({"folder": STUDY, "edit": {"action": "exclude", "lesion_id": 1}, "seen": 0})
        assert status(f"{url.path}api/edit", change, Origin="http://example.org") == 403
        for page in (
            "../secret.csv",
            "%2e%2e/secret.csv",
            "link.csv",
            ".tumetry/folder.json",
            f"/{tmp_path}/secret.csv",
        ):
            assert status(f"{url.path}results/{page}") == 404
        assert status(f"{url.path}api/study", json.dumps({"folder": "../out/" + STUDY})) == 422
        assert [status(f"{url.path}api/{name}", "[") for name in ("study", "write")] == [400, 404]
        assert [status(f"{url.path}api/edit", change) for _ in range(2)] == [200, 409]
        with pytest.raises(tm.InputError, match="port"):
            tm.review(out, url.port)
    assert rows(out / "studies.csv")[0]["lesion_count"] == "0"
