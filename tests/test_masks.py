import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from outline_files import DEFAULT, LIVER, TUMOUR, box, write_rtstruct, write_seg
from phantoms import GRID, HOT_ML, codes, edit, hot_mask, restored, rows, save, write_ct, write_pet

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.organs import Organ
from tumetry.imaging.outlines import fill_polygons
from tumetry.io.organ_masks import read_organs

X, Y, Z = (12.5, 37.5), (-26, -10), (109, 112, 115)  # the edges and planes of the hot box


@pytest.fixture
def pet(tmp_path):
    return write_pet(tmp_path / "scan/pet")


def read(tmp_path, mask, **options):
    return [segment.voxels.tolist() for segment in tm.read_study(tmp_path / "scan", mask=mask, **options).mask]


def voxels(mask):
    return np.flatnonzero(mask).tolist()


def two_boxes(second=1):
    mask = hot_mask()
    mask[10, 15, 3] = second
    return mask


def test_a_binary_mask_splits_into_lesions_and_a_label_map_does_not(tmp_path, pet):
    assert [len(v) for v in read(tmp_path, save(tmp_path / "m.nii.gz", two_boxes() * 255))] == [60, 1]
    labels = two_boxes()
    labels[6, 4, 15] = 7
    assert [len(v) for v in read(tmp_path, save(tmp_path / "m.nii.gz", labels.astype(np.float32)))] == [61, 1]
    assert [len(v) for v in read(tmp_path, tmp_path / "m.nii.gz", structures="7")] == [1]


def test_a_mask_stored_another_way_or_as_nrrd_is_placed_by_coordinates(tmp_path, pet):
    path = save(tmp_path / "m.nii.gz", *restored(hot_mask(), GRID, (1, 2, 0), (1, 0, 1)))
    sitk.WriteImage(sitk.ReadImage(path)[1:, :-2, 2:], tmp_path / "m.nrrd")
    assert read(tmp_path, path) == read(tmp_path, tmp_path / "m.nrrd") == [voxels(hot_mask())]


def test_a_mask_on_the_cts_grid_keeps_its_volume_and_its_smallest_lesion(tmp_path, pet):
    write_ct(tmp_path / "scan/ct")
    fine = np.kron(hot_mask(), np.ones((2, 2, 2), np.uint8))
    fine[20, 30, 6] = 1
    analysis = tm.analyze(tmp_path / "scan", mask=save(tmp_path / "m.nii.gz", fine, GRID.respaced((1.5, 2, 2.5))))
    assert [f.mtv_ml for f in analysis.lesions] == pytest.approx([HOT_ML, GRID.voxel_ml])
    assert analysis.lesions[0].suv_mean == pytest.approx(8, abs=1e-3)
    assert "mask_on_other_grid" not in codes(analysis)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_sparse_seg_with_a_stale_spacing(tmp_path, pet, kind):
    mask = two_boxes()
    path = write_seg(
        tmp_path / "seg.dcm",
        pet,
        [np.where(mask, 0.6, 0.3 * mask.any(axis=(1, 2), keepdims=True)) if kind == "FRACTIONAL" else mask],
        kind=kind,
    )
    edit(
        [path],
        lambda d: setattr(d.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0], "SpacingBetweenSlices", 1.7),
    )
    assert read(tmp_path, path) == [voxels(mask)]


def test_a_seg_on_the_ct_needs_no_ct(tmp_path, pet):
    path = write_seg(
        tmp_path / "seg.dcm", write_ct(tmp_path / "ct"), [np.kron(hot_mask(), np.ones((2, 2, 2), np.uint8))]
    )
    assert read(tmp_path, path) == [voxels(hot_mask())]


def test_overlapping_segments_are_each_whole_and_count_once_and_anatomy_is_left_out(tmp_path, pet):
    masks = [hot_mask(), np.roll(hot_mask(), 1, 0), np.roll(hot_mask(), 9, 1)]
    analysis = tm.analyze(tmp_path / "scan", mask=write_seg(tmp_path / "seg.dcm", pet, masks, [TUMOUR, DEFAULT, LIVER]))
    assert [f.mtv_ml for f in analysis.lesions] == pytest.approx([HOT_ML, HOT_ML])
    assert analysis.burden.mtv_ml == pytest.approx(HOT_ML * 4 / 3)
    assert analysis.burden.tlg_g == pytest.approx(
        analysis.study.suv.values[(masks[0] | masks[1]) > 0].sum() * GRID.voxel_ml
    )
    assert "mask_anatomy_left_out" in codes(analysis)


def test_contours_keep_their_holes_and_several_structures_need_a_choice(tmp_path, pet):
    ring = [box(X, Y, z) for z in Z] + [box((22.5, 27.5), (-22, -14), 112)]
    path = write_rtstruct(tmp_path / "rs.dcm", pet[0], {"GTV": ring, "Body": [box((-50, 50), (-30, 30), 112)]})
    with pytest.raises(tm.InputError, match="GTV, Body"):
        read(tmp_path, path)
    with pytest.raises(tm.InputError, match="no structure named ptv"):
        read(tmp_path, path, structures="PTV")
    expected = hot_mask()
    expected[4, 5:7, 17] = 0
    assert read(tmp_path, path, structures="gtv") == [voxels(expected)]


@pytest.mark.parametrize("planes", [np.arange(108, 116.5, 1.0), (109.75, 114.25)])
def test_contours_on_other_planes_than_the_pets(tmp_path, pet, planes):
    (found,) = read(tmp_path, write_rtstruct(tmp_path / "rs.dcm", pet[0], {"GTV": [box(X, Y, z) for z in planes]}))
    assert len(set(found) ^ set(voxels(hot_mask()))) <= 2


def test_contours_outside_the_field_are_clipped_with_a_finding(tmp_path, pet):
    path = write_rtstruct(tmp_path / "rs.dcm", pet[0], {"GTV": [box(X, Y, z) for z in (130, 133, 136, 139)]})
    study = tm.read_study(tmp_path / "scan", mask=path)
    assert len(study.mask[0].voxels) == 40
    assert "50% outside" in study.findings[-1].message


def test_a_mask_of_another_scan_is_refused(tmp_path, pet):
    for path in (
        write_rtstruct(tmp_path / "rs.dcm", pet[0], {"GTV": [box(X, Y, 112)]}, frame="1.2.3"),
        write_seg(tmp_path / "seg.dcm", write_pet(tmp_path / "other", day="20200101"), [hot_mask()]),
        save(tmp_path / "m.nii.gz", hot_mask(), Grid.axial(GRID.shape, GRID.spacing_mm, (0, 0, 600))),
    ):
        with pytest.raises(tm.InputError, match="another scan"):
            read(tmp_path, path)


def test_an_empty_mask_is_no_tumour_and_a_probability_map_is_refused(tmp_path, pet):
    assert tm.analyze(tmp_path / "scan", mask=save(tmp_path / "m.nii.gz", 0 * hot_mask())).burden.mtv_ml == 0
    with pytest.raises(tm.InputError, match="fractions"):
        read(tmp_path, save(tmp_path / "m.nii.gz", 0.6 * hot_mask()))


def test_a_method_redraws_the_edge_inside_a_mask(tmp_path, pet):
    loose = np.zeros(GRID.shape, np.uint8)
    loose[1:9, 2:11, 12:23] = 1
    path = save(tmp_path / "m.nii.gz", loose)
    assert tm.analyze(tmp_path / "scan", mask=path).burden.mtv_ml == pytest.approx(loose.sum() * GRID.voxel_ml)
    assert tm.analyze(tmp_path / "scan", mask=path, method="41pct").burden.mtv_ml == pytest.approx(HOT_ML)


@given(st.integers(0, 10_000))
def test_polygon_filling_equals_matplotlibs(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 9))
    polygon = 10 + rng.uniform(2, 14, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    np.testing.assert_array_equal(
        fill_polygons([polygon], (20, 20)).ravel(), Polygon(polygon).contains_points(list(np.ndindex(20, 20)))
    )


def test_organ_masks_as_a_folder_a_labelled_file_or_a_moose_output(tmp_path):
    (tmp_path / "total").mkdir()
    save(tmp_path / "total/kidney_left.nii.gz", hot_mask())
    save(tmp_path / "total/pancreas.nii.gz", 1 - hot_mask())
    listed = nib.load(save(tmp_path / "listed.nii.gz", hot_mask() * 9))
    listed.header.extensions.append(
        nib.nifti1.Nifti1Extension(0, b'<Label Key="9" Red="1"><![CDATA[kidney_right]]></Label>')
    )
    nib.save(listed, tmp_path / "listed2.nii.gz")
    (tmp_path / "moose").mkdir()
    save(tmp_path / "moose/clin_CT_x_segmentation_CT.nii.gz", hot_mask() * 2)
    (tmp_path / "moose/clin_CT_x_organ_indices.json").write_text(
        json.dumps({"organ_indices": {"2": {"name": "kidney_left"}}})
    )
    for path in (
        "total",
        "listed2.nii.gz",
        "moose",
        save(tmp_path / "clin_CT_organs_segmentation.nii.gz", hot_mask() * 6),
    ):
        np.testing.assert_array_equal(read_organs(tmp_path / path, GRID).values, hot_mask() * Organ.KIDNEY)
    with pytest.raises(tm.InputError, match="what its labels mean"):
        read_organs(tmp_path / "listed.nii.gz", GRID)


def test_a_real_totalsegmentator_output(data):
    path = data / "pet/abdomen-ct/totalsegmentator_labels.nii.gz"
    grid = tm.read_study(path, units="suv").suv.grid
    assert (read_organs(path, grid).values == Organ.LIVER).sum() == (nib.load(path).get_fdata() == 5).sum()


def assert_matches(burden, expected):
    for name in ("suv_max", "suv_mean", "mtv_ml", "tlg_g"):
        assert float(burden[name]) == pytest.approx(float(expected[name]), rel=2e-4), (expected["patient_id"], name)


def test_the_36_sarcomas(data, tmp_path):
    tm.run(data / "pet/sarcoma/manifest.csv", tmp_path)
    expected = rows(data / "pet/sarcoma/expected.csv")
    assert len(expected) == 36
    for row, wanted in zip(rows(tmp_path / "studies.csv"), expected, strict=True):
        assert_matches(row, wanted)
    scores = tm.evaluate_masks(tmp_path, data / "pet/sarcoma/manifest.csv", tmp_path / "scores")
    assert [case["dice"] for case in scores.cases] == [1] * 36


def test_real_rtstructs_give_their_nifti_twins(data):
    expected = {row["patient_id"]: row for row in rows(data / "pet/sarcoma/expected.csv")}
    for folder in sorted((data / "pet/sarcoma-dicom").glob("STS_*")):
        assert_matches(vars(tm.analyze(folder, mask=folder / "PET/mask").burden), expected[folder.name])
    whole = data / "pet/whole-body-sarcoma"
    assert_matches(
        vars(tm.analyze(whole, mask=whole / "mask/1-1.dcm", structures="GTV_Mass").burden), expected["STS_001"]
    )
    two = data / "pet/sarcoma-dicom/STS_002"
    assert tm.analyze(two, mask=two / "CT/mask").burden.mtv_ml == pytest.approx(54.28, rel=0.03)
