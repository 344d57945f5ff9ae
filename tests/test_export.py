import hashlib
import shutil

import highdicom as hd
import numpy as np
import openpyxl
import pydicom
import pytest
from outline_files import write_seg
from phantoms import GRID, command, edit, hot_mask, phantom, restored, rows, save, write_pet
from test_review import Reader

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image


def awkward(seed=0):
    """A ring with an island in its hole, and specks that touch the image's edge and skip slices."""
    labels = np.zeros(GRID.shape, np.uint8)
    labels[2:5, 3:12, 3:12], labels[2:5, 5:10, 5:10], labels[3, 7, 7] = 1, 0, 1
    labels[6::2] = 2 * (np.random.default_rng(seed).random(labels[6::2].shape) < 0.5)
    return labels


def outlines(analysis):
    return [analysis.outlines[lesion.lesion_id].tolist() for lesion in analysis.lesions.counted]


def anonymise(dataset):
    for tag in (
        "PatientBirthDate",
        "PatientSex",
        "PatientName",
        "StudyID",
        "AccessionNumber",
        "StudyTime",
        "SliceThickness",
    ):
        del dataset[tag]


@pytest.mark.parametrize(
    ("order", "flips", "tilt"), [((0, 1, 2), (0, 0, 0), 0), ((0, 1, 2), (0, 1, 1), 0.2), ((2, 1, 0), (0, 0, 1), 0)]
)
def test_outlines_come_back_voxel_for_voxel(tmp_path, order, flips, tilt):
    turn = np.eye(4)
    turn[1:3, 1:3] = [[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]]
    grid = Grid(GRID.shape, turn @ GRID.affine)
    sources = write_pet(tmp_path / "pet", Image(*restored(phantom().values, grid, order, flips), "SUV"))
    edit(sources, anonymise)
    results = tm.run(tmp_path / "pet", tmp_path / "out", mask=save(tmp_path / "m.nii.gz", awkward(sum(flips)), grid))
    (seg,), (rtstruct,) = (tm.export(results.folder, kind, tmp_path / "x").files for kind in ("seg", "rtstruct"))
    for path in (seg, rtstruct):
        again = tm.analyze(tmp_path / "pet", mask=path, structures="Lesion 1,Lesion 2")
        assert outlines(again) == outlines(results.analysis("p1"))
    instances = [pydicom.dcmread(path).SOPInstanceUID for path in sources]
    read = hd.seg.segread(seg).get_pixels_by_source_instance(
        instances, combine_segments=True, assert_missing_frames_are_empty=True
    )
    assert np.array_equal(read, restored(awkward(sum(flips)), grid, order, flips)[0])
    contour = pydicom.dcmread(rtstruct).ROIContourSequence[0].ContourSequence[0]
    assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID in instances


def test_overlapping_segments_and_the_numbers_in_the_report(tmp_path):
    sources = write_pet(tmp_path / "pet", PatientName="Müller^Eva")
    mask = write_seg(tmp_path / "in.dcm", sources, [hot_mask(), np.roll(hot_mask(), 1, 2)])
    results = tm.run(tmp_path / "pet", tmp_path / "out", mask=mask, patient_id="pseudonym", timepoint="t0")
    Reader(results.folder, "pseudonym/t0")("sign", name="Åsa Reader")
    seg, report = tm.export(results.folder, "sr", tmp_path / "x", signed_only=True).files
    assert outlines(tm.analyze(tmp_path / "pet", mask=seg)) == outlines(results.analysis("pseudonym"))
    read = hd.sr.srread(report)
    assert (read.PatientID, read.PatientName, read.VerificationFlag) == ("pseudonym", "", "VERIFIED")
    assert read.content[0].ContentTemplateSequence[0].TemplateIdentifier == "1500"
    for group, lesion in zip(
        read.content.get_volumetric_roi_measurement_groups(), results.lesions().itertuples(), strict=True
    ):
        assert group.referenced_segment.referenced_sop_instance_uid == pydicom.dcmread(seg).SOPInstanceUID
        expected = [lesion.mtv_ml, lesion.tlg_g, lesion.suv_max, lesion.suv_mean, lesion.suv_peak]
        assert [measurement.value for measurement in group.get_measurements()] == pytest.approx(expected)
    assert read.content.get_image_measurement_groups()[0].get_measurements()[0].value == pytest.approx(
        72 * GRID.voxel_ml
    )
    (named,) = tm.export(results.folder, "seg", tmp_path / "y", source=tmp_path / "pet").files
    assert (pydicom.dcmread(named).PatientID, pydicom.dcmread(named).PatientName) == ("p1", "Müller^Eva")


def test_no_lesion_leaves_no_stale_outline_and_an_image_file_is_told_apart(tmp_path):
    write_pet(tmp_path / "pet")
    mask, out = save(tmp_path / "m.nii.gz", hot_mask()), tmp_path / "out"
    tm.run(tmp_path / "pet", out, mask=mask, timepoint="t0")
    tm.run(save(tmp_path / "s.nii.gz", phantom().values), out, mask=mask, units="suv")
    done = command("export", out, "--format", "sr", "-o", tmp_path / "x")
    assert done.exit_code == 3 and "not read from DICOM" in done.output
    assert command("export", out, "--format", "seg", "-o", tmp_path / "x", "--signed-only").exit_code == 1
    read = Reader(out)
    read("exclude", 1), read.row()
    tm.export(out, "sr", tmp_path / "x")
    assert [path.name for path in (tmp_path / "x").rglob("*.dcm")] == ["sr.dcm"]


def test_the_workbook_holds_the_tables_or_only_what_is_signed(demo, tmp_path):
    out = shutil.copytree(demo.folder, tmp_path / "demo", ignore=shutil.ignore_patterns("simulated-scans"))
    folders = demo.studies().folder
    for folder in folders[3:6]:
        read = Reader(out, folder)
        read("sign", name="=1+1")
    read.row()
    for signed_only, counts in ((False, [7, 3, 4]), (True, [3, 1, 1])):
        book = openpyxl.load_workbook(*tm.export(out, "xlsx", tmp_path, signed_only=signed_only).files)
        assert [book[name].max_row - 1 for name in ("studies", "response", "features")] == counts
    study = dict(zip(next(book["studies"].values), book["studies"][2], strict=True))
    assert (study["reader"].value, study["reader"].data_type, study["ftv_ml"].value) == ("=1+1", "s", None)
    assert study["mtv_ml"].value == pytest.approx(float(rows(out / "studies.csv")[3]["mtv_ml"]))
    hashes = {what: digest for _, _, what, digest, _ in book["hashes"].values}
    assert (
        hashes[f"{folders[5]}/result.json"]
        == hashlib.sha256((out / folders[5] / "result.json").read_bytes()).hexdigest()
    )
    assert len(tm.export(out, "sr", tmp_path / "x").files) == 12


def test_a_real_scan_comes_back(data, tmp_path):
    scan = data / "pet/whole-body-sarcoma/image"
    results = tm.run(scan, tmp_path / "out")
    made = results.analysis("STS_001")
    for kind in ("seg", "rtstruct"):
        (path,) = tm.export(results.folder, kind, tmp_path / "x").files
        names = [f"Lesion {lesion.lesion_id}" for lesion in made.lesions.counted]
        assert [s.voxels.tolist() for s in tm.read_study(scan, mask=path, structures=names).mask] == outlines(made)
