import itertools
import json
import shutil
import zipfile

import gdcm
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from phantoms import (
    GRID,
    HOT,
    codes,
    command,
    edit,
    hot_mask,
    phantom,
    restored,
    rows,
    save,
    write_ct,
    write_pet,
)
from pydicom import uid

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.simulate.patients import BQML_PER_SUV

ORDERS = st.sampled_from(list(itertools.permutations(range(3))))
FLIPS = st.tuples(st.booleans(), st.booleans(), st.booleans())


def assert_is_phantom(study):
    assert study.suv.grid.same_voxels(GRID)
    np.testing.assert_allclose(study.suv.values, phantom().values, atol=2e-4)


def test_geometry_and_values_equal_simpleitks(tmp_path):
    paths = write_pet(tmp_path)
    peer, study = sitk.ReadImage(list(map(str, paths)), sitk.sitkFloat32), tm.read_study(tmp_path)
    assert study.suv.grid.to_patient((2, 3, 4)) == pytest.approx(peer.TransformIndexToPhysicalPoint((4, 3, 2)))
    assert len({pydicom.dcmread(path).RescaleSlope for path in paths}) > 1
    np.testing.assert_allclose(study.suv.values * BQML_PER_SUV, sitk.GetArrayFromImage(peer), rtol=1e-5)


@given(ORDERS, FLIPS, st.randoms(use_true_random=False))
def test_axis_order_file_order_and_duplicates_change_nothing(tmp_path_factory, order, flips, random):
    root = tmp_path_factory.mktemp("mess")
    paths = write_pet(root / "clean", Image(*restored(phantom().values, GRID, order, flips), "SUV"))
    for number, path in enumerate(random.sample(paths, len(paths)) + random.sample(paths, 3)):
        folder = root / "mess" / random.choice(["a b", "é/ü", "."])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"IM{number}")
    assert_is_phantom(tm.read_study(root / "mess"))


@pytest.mark.parametrize(
    "syntax",
    [
        *("ImplicitVRLittleEndian", "ExplicitVRBigEndian", "DeflatedExplicitVRLittleEndian", "RLELossless"),
        *("JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"),
    ],
)
def test_every_transfer_syntax_gives_the_same_numbers(tmp_path, syntax):
    paths = write_pet(tmp_path)
    plain = tm.read_study(tmp_path).suv.values
    if syntax.startswith("Deflated"):
        edit(paths, lambda d: setattr(d.file_meta, "TransferSyntaxUID", uid.DeflatedExplicitVRLittleEndian))
    else:
        for path in paths:
            reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
            reader.SetFileName(str(path))
            assert reader.Read()
            change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
            change.SetInput(reader.GetImage())
            assert change.Change()
            writer.SetFileName(str(path))
            writer.SetFile(reader.GetFile())
            writer.SetImage(change.GetOutput())
            assert writer.Write()
    assert pydicom.dcmread(paths[0]).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    np.testing.assert_array_equal(tm.read_study(tmp_path).suv.values, plain)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


@pytest.mark.parametrize("corrected", ["YES", "NO"])
def test_enhanced_multi_frame(tmp_path, corrected):
    slices = [pydicom.dcmread(path) for path in write_pet(tmp_path / "classic")][::-1]
    first, stored = slices[0], np.stack([one.pixel_array for one in slices])
    first.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=one.ImagePositionPatient),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=0),
            FrameContentSequence=item(
                FrameReferenceDateTime="20240108100000" if corrected == "NO" else "20240108103000"
            ),
            RealWorldValueMappingSequence=item(
                RealWorldValueSlope=float(one.RescaleSlope),
                RealWorldValueIntercept=0.0,
                MeasurementUnitsCodeSequence=item(CodeValue="Bq/ml"),
            ),
        )[0]
        for one in slices
    ]
    first.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=first.ImageOrientationPatient),
        PixelMeasuresSequence=item(PixelSpacing=first.PixelSpacing),
    )
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "Units",
        "DecayCorrection",
        "CorrectedImage",
        "AcquisitionTime",
        "SeriesTime",
    ):
        del first[keyword]
    first.SOPClassUID, first.AttenuationCorrected, first.DecayCorrected = uid.EnhancedPETImageStorage, "YES", corrected
    first.DecayCorrectionDateTime = "20240108100000"
    first.set_pixel_data(stored, "MONOCHROME2", 16)
    first.save_as(tmp_path / "enhanced")
    assert_is_phantom(tm.read_study(tmp_path / "enhanced"))
    results = tm.run(tmp_path / "enhanced", tmp_path / "out", mask=save(tmp_path / "m.nii.gz", hot_mask()))
    (seg, _), (rtstruct,) = (tm.export(results.folder, kind, tmp_path / "x").files for kind in ("sr", "rtstruct"))
    for path in (seg, rtstruct):
        assert np.array_equal(
            tm.read_study(tmp_path / "enhanced", mask=path).mask[0].voxels, np.flatnonzero(hot_mask())
        )
    for frame in pydicom.dcmread(seg).PerFrameFunctionalGroupsSequence:
        source = slices[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber - 1]
        assert frame.PlanePositionSequence[0].ImagePositionPatient[2] == 133 - 3 * slices.index(source)


def test_a_zip_with_stray_files_reads_like_its_folder_and_each_skip_is_explained(tmp_path):
    paths = write_pet(tmp_path / "pet")
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.write(path, f"../Dossier é/{path.stem}")
        archive.writestr("DICOMDIR", bytes(128) + b"DICM")
        archive.writestr("viewer.exe", b"MZ")
    before = sorted(tmp_path.rglob("*"))
    assert_is_phantom(tm.read_study(tmp_path / "export.zip"))
    assert set(tm.inspect(tmp_path / "export.zip").skipped.counts) == {
        "not DICOM",
        "DICOMDIR index, which is not needed",
    }
    assert sorted(tmp_path.rglob("*")) == before


def test_the_corrected_pet_and_its_ct_are_picked_from_a_full_study(tmp_path):
    write_pet(tmp_path / "1", phantom(3), series="A NAC", CorrectedImage=["DECY"])
    write_pet(tmp_path / "2", phantom(3), series="A lists ATTN", Units="PROPCNTS")
    edit(
        write_pet(tmp_path / "3", phantom(3), series="A capture"),
        lambda d: setattr(d, "SOPClassUID", uid.SecondaryCaptureImageStorage),
    )
    write_pet(tmp_path / "4")
    write_ct(tmp_path / "5")
    write_ct(
        tmp_path / "6",
        Grid.axial((1, 30, 30), 2),
        SeriesInstanceUID="1.2.3",
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
    )
    study = tm.read_study(tmp_path)
    assert_is_phantom(study)
    assert study.ct.values.shape == (24, 40, 48)
    assert [f.code for f in study.findings].count("series_skipped") == 3
    with pytest.raises(tm.InputError, match="not attenuation corrected"):
        tm.read_study(tmp_path / "1")


def test_of_two_reconstructions_the_one_at_every_visit_is_used(tmp_path):
    for day, names in (("20240108", ["EARL", "PSF"]), ("20240301", ["PSF"])):
        for name in names:
            write_pet(tmp_path / day / name, day=day, series=name)
    first, second = tm.inspect(tmp_path).studies
    assert first.plan.pet.description == second.plan.pet.description == "Simulated PSF"
    assert "several_reconstructions" in codes(first)
    assert (
        tm.read_study(tmp_path / "20240108", series="simulated earl").inputs["pet"]["series_uid"] != first.plan.pet.uid
    )


def test_a_localiser_inside_a_series_is_left_out(tmp_path):
    shutil.copy(write_pet(tmp_path)[0], tmp_path / "localiser")
    edit([tmp_path / "localiser"], lambda d: setattr(d, "ImageOrientationPatient", [0, 1, 0, 0, 0, -1]))
    study = tm.read_study(tmp_path)
    assert_is_phantom(study)
    assert "slices_left_out" in codes(study)


@pytest.mark.parametrize("second_frame", [{"AcquisitionTime": "100500"}, {"TriggerTime": 400}])
def test_dynamic_and_gated_series_ask_for_a_frame(tmp_path, second_frame):
    write_pet(tmp_path / "b", phantom(3))
    write_pet(tmp_path / "a", **second_frame)
    with pytest.raises(tm.InputError, match="dynamic or gated, with 2 frames"):
        tm.read_study(tmp_path)
    assert_is_phantom(tm.read_study(tmp_path, frame=2))


def test_two_different_images_in_one_place_are_refused(tmp_path):
    write_pet(tmp_path / "a")
    write_pet(tmp_path / "b", phantom(3))
    with pytest.raises(tm.InputError, match="two different images"):
        tm.read_study(tmp_path)


def test_private_tags_of_unknown_type_and_removed_tags(tmp_path):
    def anonymise(dataset):
        dataset.add_new(0x0009100D, "UN", b"19590101100000.00 ")
        dataset.Manufacturer, dataset.SeriesTime, dataset.AcquisitionTime = "GE MEDICAL SYSTEMS", "111111", "102000"
        for keyword in ("PatientID", "PatientName", "StudyDate", "SeriesDate", "FrameOfReferenceUID", "SliceThickness"):
            del dataset[keyword]

    edit(write_pet(tmp_path), anonymise)
    assert_is_phantom(tm.read_study(tmp_path))


def test_gantry_tilt_keeps_its_shear_through_to_the_output(tmp_path):
    affine = GRID.affine.copy()
    affine[1, 0] = 1.0
    write_pet(tmp_path / "in", Image(phantom().values, Grid(GRID.shape, affine), "SUV"), SliceThickness=9)
    tm.run(tmp_path / "in", tmp_path / "out")
    written = nib.load(next((tmp_path / "out").glob("*/*/suv.nii.gz")))
    assert (written.affine @ [4, 3, 10, 1])[:3] * [-1, -1, 1] == pytest.approx([-40, -18, 130])


def test_rounded_positions_and_cosines_are_tolerated(tmp_path):
    affine = GRID.affine.copy()
    affine[:3, :3] = np.array([[0.99452, -0.10453, 0], [0.10453, 0.99452, 0], [0, 0, 1.09]]) @ affine[:3, :3]

    def rounded(dataset):
        dataset.ImagePositionPatient = [round(float(v), 1) for v in dataset.ImagePositionPatient]
        dataset.ImageOrientationPatient = [
            round(float(v), 3 + dataset.InstanceNumber % 2) for v in dataset.ImageOrientationPatient
        ]

    edit(write_pet(tmp_path, Image(phantom().values, Grid(GRID.shape, affine), "SUV")), rounded)
    assert tm.read_study(tmp_path).suv.grid.voxel_ml == pytest.approx(GRID.voxel_ml * 1.09, rel=2e-3)


@pytest.mark.parametrize(("index", "keep"), [(5, 0), (5, 200), (5, -10), (11, -10), (11, -965)])
def test_a_missing_or_truncated_slice_is_refused_with_its_position(tmp_path, index, keep):
    path = write_pet(tmp_path)[index]
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(tm.InputError, match=f"z = {100 + 3 * index}.0 mm"):
        tm.read_study(tmp_path)


def test_a_missing_end_slice_is_noticed_where_the_header_counts_them(tmp_path):
    write_pet(tmp_path, NumberOfSlices=12)[-1].unlink()
    assert "end_slices_missing" in codes(tm.read_study(tmp_path))


@pytest.mark.parametrize("fault", ["frame", "gap", "place"])
def test_an_unusable_ct_is_left_out_with_a_finding(tmp_path, fault):
    write_pet(tmp_path / "pet")
    grid = Grid.axial((9, 9, 9), 4, (0, 0, 900)) if fault == "place" else None
    paths = write_ct(tmp_path / "ct", grid, **({"FrameOfReferenceUID": "1.2.3"} if fault == "frame" else {}))
    if fault == "gap":
        paths[4].unlink()
    study = tm.read_study(tmp_path)
    assert study.ct is None
    assert "ct_not_used" in codes(study)


def test_a_nifti_needs_its_unit_from_an_option_or_a_sidecar(tmp_path):
    path = save(tmp_path / "pet.nii.gz", phantom().values * np.float32(BQML_PER_SUV))
    with pytest.raises(tm.InputError, match="--units"):
        tm.read_study(path)
    with pytest.raises(tm.InputError, match="units are wrong"):
        tm.read_study(path, units="suv")
    with pytest.raises(tm.InputError, match="half-life"):
        tm.read_study(path, units="bqml", weight_kg=72, dose_mbq=250, uptake_min=60)
    assert_is_phantom(tm.read_study(path, units="bqml", weight_kg=72, dose_mbq=250, uptake_min=60, half_life_s=6586.2))
    sidecar = {"Units": "Bq/mL", "BodyWeight": 72, "InjectedRadioactivity": 250, "InjectedRadioactivityUnits": "MBq"}
    sidecar |= {
        "RadionuclideHalfLife": 6586.2,
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
        "InjectionStart": -3600,
    }
    (tmp_path / "pet.json").write_text(json.dumps(sidecar))
    assert_is_phantom(tm.read_study(path))


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "mha"])
def test_image_files_written_by_simpleitk(tmp_path, suffix):
    sitk.WriteImage(
        sitk.ReadImage(list(map(str, write_pet(tmp_path))), sitk.sitkFloat32) / BQML_PER_SUV, tmp_path / f"pet.{suffix}"
    )
    assert_is_phantom(tm.read_study(tmp_path / f"pet.{suffix}", units="suv"))


@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 1, 1)), ((2, 0, 1), (1, 0, 0))])
def test_masks_come_out_on_the_inputs_grid(tmp_path, order, flips):
    pet = save(tmp_path / "pet.nii.gz", *restored(phantom().values, GRID, order, flips))
    results = tm.run(pet, tmp_path / "out", units="suv", mask=save(tmp_path / "mask.nii.gz", hot_mask()))
    written, source = nib.load(next(results.folder.glob("*/*/lesions.nii.gz"))), nib.load(pet)
    np.testing.assert_allclose(written.affine, source.affine)
    np.testing.assert_array_equal(written.get_fdata() == 1, source.get_fdata() == 8)
    assert results.lesions().loc[0, ["x_mm", "y_mm", "z_mm"]].tolist() == pytest.approx([25, -18, 112])
    assert_is_phantom(tm.read_study(next(results.folder.glob("*/*/suv.nii.gz"))))


@pytest.mark.parametrize(("value", "mean"), [(np.nan, 8), (-4, 7.8)])
def test_nan_and_negative_voxels_are_a_finding_only_in_a_lesion(tmp_path, value, mean):
    values, mask = phantom().values, save(tmp_path / "mask.nii.gz", hot_mask())
    values[-1] = value
    assert "invalid_voxels" not in codes(tm.analyze(save(tmp_path / "pet.nii.gz", values), units="suv", mask=mask))
    values[HOT][1, 1, 1] = value
    analysis = tm.analyze(save(tmp_path / "pet.nii.gz", values), units="suv", mask=mask)
    assert "invalid_voxels" in codes(analysis)
    assert analysis.burden.suv_mean == pytest.approx(mean)


def test_smoothing_applies_per_scanner_and_is_recorded(tmp_path):
    values = np.ones((21, 21, 21), np.float32)
    values[10, 10, 10] = 101
    write_pet(tmp_path / "in", Image(values, Grid.axial(values.shape, 2), "SUV"))
    assert (
        command(
            "run", tmp_path / "in", "-o", tmp_path / "out", "--smooth", "Other=3", "--smooth", "SIMULATED=8"
        ).exit_code
        == 0
    )
    line = nib.load(next((tmp_path / "out").glob("*/*/suv.nii.gz"))).get_fdata()[10, 10] - 1
    assert line[12] / line[10] == pytest.approx(0.5, abs=0.01)
    assert rows(tmp_path / "out/studies.csv")[0]["smooth_fwhm_mm"] == "8"
    assert "not_smoothed" in codes(tm.read_study(tmp_path / "in", smooth_fwhm_mm={"Other": 3}))


def test_huge_images_and_zips_are_refused_before_allocation(tmp_path, monkeypatch):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), np.float32), np.eye(4)).header
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(300))
    with pytest.raises(tm.InputError, match="outside the limits"):
        tm.read_study(tmp_path / "huge.nii", units="suv")
    edit(write_pet(tmp_path / "pet"), lambda d: d.update({"Rows": 60_000, "Columns": 60_000}))
    with pytest.raises(tm.InputError, match="outside the limits"):
        tm.read_study(tmp_path / "pet")
    monkeypatch.setattr("tumetry.io.sources.MAX_ZIP_BYTES", 1000)
    with pytest.raises(tm.InputError, match="unpacks to over"):
        tm.read_study(shutil.make_archive(tmp_path / "big", "zip", tmp_path / "pet"))


def test_inspect_names_what_is_missing_and_drafts_a_manifest_that_runs(tmp_path):
    write_pet(tmp_path / "in/a", patient="007", PatientWeight=None)
    write_pet(tmp_path / "in/b", patient="p2")
    write_ct(tmp_path / "in/c", patient="p2")
    manifest = tmp_path / "draft.csv"
    shown = command("inspect", tmp_path / "in", "--manifest", manifest).stdout
    assert all(words in shown for words in ("no patient weight", "1 of 2 studies", "Simulated CT", "dose_mbq 250"))
    assert command("inspect", tmp_path / "in", "--manifest", manifest).exit_code == 1
    lines = manifest.read_text().splitlines()
    cells = lines[1].split(",")
    cells[lines[0].split(",").index("weight_kg")] = "72"
    manifest.write_text("\n".join([lines[0], ",".join(cells), lines[2]]))
    studies = tm.run(manifest, tmp_path / "out").studies()
    assert studies.patient_id.tolist() == ["007", "p2"]
    assert studies.overrides.tolist() == ["weight_kg=72.0", ""]
    assert studies.suv_factor.tolist() == pytest.approx([1 / BQML_PER_SUV] * 2)
