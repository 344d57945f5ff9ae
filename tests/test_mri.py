import json
from functools import cache

import nibabel as nib
import numpy as np
import pytest
from phantoms import codes, command, edit, restored, rows, save
from PIL import Image as Raster

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.io.dicom.write import write_series
from tumetry.mri.analysis import tumour_crop
from tumetry.mri.phases import choose_phases
from tumetry.mri.volume import functional_tumour, sphericity
from tumetry.nets.backbone import deep_features
from tumetry.simulate.breast import simulate_dce
from tumetry.simulate.patients import scanner_tags


@cache
def exam():
    phases, tumour = simulate_dce(26, np.random.default_rng(0), pixel_mm=2)
    return [Image(np.rint(phase.values), phase.grid, "signal") for phase in phases], tumour


def write_exam(folder, layout="series each", phases=None):
    for number, phase in enumerate(phases or exam()[0]):
        tags = scanner_tags("b", "20240101", f"MR {number * (layout == 'series each')}")
        tags |= {
            "series each": {"SeriesNumber": 9 + number},
            "timed": {"AcquisitionTime": f"10{number:02}00"},
            "indexed": {"TemporalPositionIdentifier": number + 1},
        }.get(layout, {})
        paths = write_series(phase, folder / str(9 - number), tags)
        if layout == "untagged":
            edit(paths, lambda d, number=number: setattr(d, "InstanceNumber", d.InstanceNumber + 40 * number))
    return folder


def write_4d(path, phases):
    three = nib.load(save(path, phases[0].values, phases[0].grid))
    nib.save(nib.Nifti1Image(np.stack([phase.values.T for phase in phases], -1).astype(np.float32), three.affine), path)
    return path


def write_box(path, grid):
    points = grid.positions_mm(np.arange(np.prod(grid.shape)))
    return save(path, (np.abs(points - (60, -52, 8)) < 26).all(axis=1).reshape(grid.shape).astype(np.uint8), grid)


def test_every_layout_gives_the_same_volume_which_is_the_drawn_one(tmp_path):
    phases, tumour = exam()
    voi = write_box(tmp_path / "voi.nii.gz", phases[0].grid)
    axial = [Image(*restored(phase.values, phase.grid, (1, 2, 0), (1, 0, 1)), "signal") for phase in phases]
    sources = [write_exam(tmp_path / layout, layout) for layout in ("series each", "timed", "indexed", "untagged")]
    sources += [write_exam(tmp_path / "axial", phases=axial), write_4d(tmp_path / "4d.nii.gz", phases)]
    analyses = [tm.analyze(source, voi=voi) for source in sources]
    assert {analysis.status for analysis in analyses} == {"ok"}
    assert len({analysis.measurements.ftv_voxels for analysis in analyses}) == 1
    found = analyses[0].measurements.enhancement
    assert found.ftv_ml == pytest.approx(tumour.sum() * phases[0].grid.voxel_ml, rel=0.03)
    assert found.washout_fraction > 0.9 and 24 < found.longest_diameter_mm < 42


def test_a_proposed_box_finds_the_tumour_and_asks_for_review_and_a_mask_sets_the_shape(tmp_path):
    phases, tumour = exam()
    analysis = tm.analyze(write_exam(tmp_path / "in"))
    assert analysis.status == "review" and "box_proposed" in codes(analysis)
    assert analysis.measurements.ftv_voxels == pytest.approx(tumour.sum(), rel=0.03)
    masked = tm.analyze(tmp_path / "in", mask=write_box(tmp_path / "mask.nii.gz", phases[0].grid))
    assert (
        masked.measurements.enhancement.longest_diameter_mm > 80
        and masked.measurements.ftv_voxels == analysis.measurements.ftv_voxels
    )


def test_neighbours_are_counted_before_cropping_and_a_lone_voxel_is_dropped():
    pre, early = np.full((9, 9, 9), 100.0), np.full((9, 9, 9), 100.0)
    early[:3, :3, :3] = early[6, 6, 6] = 170
    region = np.zeros(pre.shape, bool)
    region[2:, 2:, 2:] = True
    assert np.argwhere(functional_tumour([pre, early, early], region, 70)).tolist() == [[2, 2, 2]]
    assert not functional_tumour([pre, early, 200 - early], region, 70).any()
    assert not functional_tumour([pre, early, early], region, 70.1).any()


def test_sphericity_of_a_ball_and_a_cube():
    grid, offsets = Grid.axial((61, 61, 61), 1.0), np.indices((61, 61, 61)) - 30
    assert sphericity(np.linalg.norm(offsets, axis=0) < 22, grid) == pytest.approx(1, abs=0.04)
    assert sphericity(np.abs(offsets).max(axis=0) < 26, grid) == pytest.approx((np.pi / 6) ** (1 / 3), abs=0.04)


def test_the_phase_rule():
    assert choose_phases(7, [0, 200, 290, 380, 470, 560, 650], ())[0] == (1, 3, 6)
    assert choose_phases(7, None, (2, 3, 5))[0] == (2, 3, 5)
    numbers, findings = choose_phases(7, None, ())
    assert (numbers, findings[0].code) == ((1, 2, 7), "phases_assumed")


def test_missing_misplaced_and_moved_phases_and_a_box_elsewhere(tmp_path):
    (pre, early, late), _ = exam()
    with pytest.raises(tm.InputError, match="a phase is missing"):
        tm.analyze(write_exam(tmp_path / "two", phases=[pre, early]))
    shifted = late.grid.affine.copy()
    shifted[2, 3] += 6
    with pytest.raises(tm.InputError, match="do not line up"):
        tm.analyze(
            write_exam(
                tmp_path / "apart", phases=[pre, early, Image(late.values, Grid(late.grid.shape, shifted), "signal")]
            )
        )
    moved = write_exam(tmp_path / "moved", phases=[pre, early, Image(np.roll(late.values, 2, 2), late.grid, "signal")])
    assert "motion_between_phases" in codes(tm.analyze(moved))
    with pytest.raises(tm.InputError, match="another"):
        tm.analyze(
            moved,
            voi=save(tmp_path / "far.nii.gz", np.ones((5, 5, 5), np.uint8), Grid.axial((5, 5, 5), 2, (0, 0, 900))),
        )


def test_the_crop_is_a_square_as_wide_as_the_tumour_on_its_largest_slice():
    grid = Grid.axial((3, 80, 160), (2, 1, 0.5))
    y, x = np.indices(grid.shape[1:]) * np.array([1, 0.5])[:, None, None]
    mask = np.array([np.hypot((y - 40) / 10, (x - 30) / 20) < size for size in (0.5, 1, 0.2)])
    crop = tumour_crop(Image(mask.astype(np.float32), grid, "signal"), mask, 0, whole=True)
    assert crop.shape == (227, 227) and crop.mean() == pytest.approx(np.pi * 200 / 40**2, rel=0.08)


@pytest.fixture(scope="module")
def alexnet(tmp_path_factory):
    """AlexNet's layers in torch with random weights, and a backbone cut from their ONNX file."""
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")
    torch.manual_seed(0)
    nn, folder = torch.nn, tmp_path_factory.mktemp("alexnet")
    convolutions = nn.Conv2d(3, 96, 11, 4), nn.Conv2d(96, 256, 5, padding=2, groups=2)
    peer = nn.Sequential(
        *(layer for c in convolutions for layer in (c, nn.ReLU(), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)))
    )
    steps = []
    for n, options in enumerate(({"strides": [4, 4]}, {"pads": [2] * 4, "group": 2})):
        steps += [("Conv", [f"w{n}", f"b{n}"], options), ("Relu", [], {}), ("LRN", [], {"size": 5})]
        steps += [("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2]})]
    nodes = [
        onnx.helper.make_node(op, [f"x{n}", *more], [f"x{n + 1}"], **o)
        for n, (op, more, o) in enumerate([*steps, ("Relu", [], {})])
    ]
    weights = [
        onnx.numpy_helper.from_array(p.detach().numpy(), name)
        for name, p in zip(("w0", "b0", "w1", "b1"), peer.parameters(), strict=True)
    ]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "alexnet", [], [], weights)),
        folder / "bvlcalexnet-12.onnx",
    )
    assert "--backbone" in command("models", "add", folder / "bvlcalexnet-12.onnx", "-o", folder / "model").stderr
    return peer, tm.open_model(folder / "model")


def test_alexnet_is_cut_at_pool2_and_equals_torchs(alexnet):
    import torch

    (peer, backbone), picture = alexnet, np.random.default_rng(0).random((227, 227), np.float32)
    features = deep_features(backbone, picture)
    assert (features.size, backbone.spec.name) == (43_264, "alexnet")
    expected = peer(torch.tensor(255 * picture - np.array([104, 117, 123], np.float32)[:, None, None])[None])[0]
    np.testing.assert_allclose(features, expected.detach(), atol=2e-3)


def test_a_resnet_with_timms_names_equals_torchs(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.conv1, self.conv2 = nn.Conv2d(a, b, 3, b // a, 1, bias=False), nn.Conv2d(b, b, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(b), nn.BatchNorm2d(b)
            self.downsample = nn.Sequential(*((nn.Conv2d(a, b, 1, 2, bias=False), nn.BatchNorm2d(b)) if a < b else ()))

        def forward(self, x):
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    stem = {
        "conv1": nn.Conv2d(3, 8, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(8),
        "act": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    stages = {
        f"layer{n}": nn.Sequential(Block(a, b), Block(b, b))
        for n, (a, b) in enumerate(((8, 8), (8, 16), (16, 32), (32, 64)), 1)
    }
    peer = nn.ModuleDict(stem | stages).eval()
    save_file(peer.state_dict(), tmp_path / "resnet.safetensors")
    backbone, picture = tm.add_model(tmp_path / "resnet.safetensors", tmp_path / "model"), torch.rand(227, 227)
    x = (picture - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    expected = torch.nn.Sequential(*list(peer.children())[:7])(x[None])[0]
    np.testing.assert_allclose(deep_features(backbone, picture.numpy()), expected.detach(), rtol=1e-3, atol=1e-3)


def test_a_two_visit_cohort_with_a_planted_effect_is_predicted_end_to_end(tmp_path, alexnet):
    lines, rng = ["patient_id,timepoint,mri,voi,pcr"], np.random.default_rng(0)
    write_box(tmp_path / "voi.nii.gz", exam()[0][0].grid)
    for patient in range(26):
        size_mm, responds = rng.uniform(26, 36), patient % 2
        for visit, (scale, patchiness) in enumerate(
            ((1, 0.1), (rng.normal(0.8 - 0.2 * responds, 0.05), 0.1 + 0.6 * responds))
        ):
            write_4d(
                tmp_path / f"{patient}-{visit}.nii.gz",
                simulate_dce(size_mm * scale, rng, patchiness=patchiness, pixel_mm=2)[0],
            )
            lines.append(f"{patient},T{visit},{patient}-{visit}.nii.gz,voi.nii.gz,{responds}")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    results = tm.run(tmp_path / "m.csv", tmp_path / "out", backbone=alexnet[1].folder)
    assert set(results.studies().backbone) == {"alexnet"} and (results.response().ftv_change_pct < 0).all()
    model = tm.fit(results.folder, "pcr", tmp_path / "model", preset="stable-svm", folds=5, repeats=1)
    assert model.validation["features"] > 50_000 and model.validation["auc"] > 0.85
    assert "Where the selected deep features look" in (tmp_path / "model/report.html").read_text(encoding="utf-8")
    assert (tm.predict(tmp_path / "model", results.folder).prediction == results.features().pcr).mean() > 0.85


def test_a_picture_gives_deep_features_only(tmp_path, alexnet):
    Raster.fromarray(np.random.default_rng(0).integers(0, 255, (60, 80), np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "m.csv").write_text("patient_id,mri\np,a.png")
    assert command("run", tmp_path / "m.csv", "-o", tmp_path / "out", "--backbone", alexnet[1].folder).exit_code == 0
    (row,) = rows(tmp_path / "out/studies.csv")
    assert (row["status"], row["ftv_ml"], row["longest_diameter_mm"]) == ("ok", "", "")
    assert json.loads((tmp_path / "out" / row["folder"] / "result.json").read_text())["mri"]["deep_shape"] == [
        256,
        13,
        13,
    ]


def test_the_core_labs_volume_voxel_for_voxel(data, tmp_path):
    tm.inspect(data / "mri/dce-exam", tmp_path / "m.csv")
    row = tm.run(tmp_path / "m.csv", tmp_path / "out").studies().loc[0]
    assert (row.modality, row.status, row.ftv_ml) == ("MRI", "ok", pytest.approx(40.6434, abs=1e-4))
    box = np.argwhere(nib.load(tmp_path / "out" / row.folder / "voi.nii.gz").get_fdata())
    assert (np.ptp(box, axis=0) + 1).tolist() == [108, 124, 42]
    assert nib.load(tmp_path / "out" / row.folder / "lesions.nii.gz").get_fdata().sum() == 41_105
    proposed = tm.analyze(data / "mri/dce-exam/image_dce_3dfgre_orig")
    assert proposed.measurements.enhancement.ftv_ml == pytest.approx(40.6, rel=0.35)
