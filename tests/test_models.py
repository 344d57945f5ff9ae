import dataclasses
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from phantoms import codes, command, phantom, restored, save, write_ct, write_pet
from scipy import ndimage

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.nets.catalogue import RELEASES
from tumetry.nets.nnunet import plans as nnunet
from tumetry.nets.predict import Inference, predict
from tumetry.nets.runtime import compile_network
from tumetry.nets.tiling import blended_planes, tile_corners

pytest.importorskip("nnunetv2")
import torch
from nnunet_models import describe, network_of, peer_predictor, write_model

pytestmark = pytest.mark.filterwarnings("ignore")
GRID = Grid.axial((14, 30, 34), (3, 4, 5))
BOTH = (("CT", "CTNormalization"), ("PET", "ZScoreNormalization"))
MANY = {"background": 0, "liver": 1, "tumour": 2} | {f"thing {n}": n for n in range(3, 118)}


@pytest.fixture(autouse=True)
def own_models_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUMETRY_MODELS", str(tmp_path / "installed"))


def scans():
    suv, ct = (
        ndimage.gaussian_filter(np.random.default_rng(n).normal(size=GRID.shape), 1.5).astype(np.float32)
        for n in (0, 1)
    )
    suv = np.exp(12 * suv)
    suv[:, :3] = suv[:, 10:14, :6] = 0
    return {"suv": Image(suv, GRID, "SUV"), "ct": Image(1500 * ct, GRID, "HU")}


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"spacing": (2.2, 3.1, 6.3), "channels": BOTH},
        {"spacing": (10, 3, 3.2), "old": True, "channels": (("CT", "CTNormalization"),)},
        {
            "residual": True,
            "transpose": (1, 2, 0),
            "channels": (("PET", "RescaleTo01Normalization"), ("PET", "NoNormalization")),
        },
        {"patch": (16, 16), "spacing": (3, 4), "masked": True, "mirror": True},
        {"folds": 3, "mirror": True, "norm": "batchnorm.BatchNorm", "patch": (16, 16, 16)},
        {
            "labels": {"background": 0, "tumour": [1, 2], "core": 2},
            "regions_class_order": [1, 2],
            "channels": (("PET", "RGBTo01Normalization"),),
        },
        {"labels": MANY, "folds": 2, "spacing": (4, 5, 6)},
    ],
)
def test_exact_gives_nnunets_own_labels(tmp_path, case):
    case = dict(case)
    folds, mirror = case.pop("folds", 1), case.pop("mirror", False)
    folder = write_model(tmp_path, *describe(**case), folds=folds)
    model, images = tm.add_model(folder, orientation="LPS"), scans()
    theirs = peer_predictor(folder, mirror)(
        [images[channel.role].values for channel in model.spec.channels], GRID.spacing_mm
    )
    ours = predict(model, images, GRID, Inference(exact=True, mirror=mirror)).values
    assert len(np.unique(theirs)) > 1
    # nnU-Net adds its tiles in 16 bits, which decides the near ties that random weights are full of.
    assert (ours == theirs).mean() > 0.995


def test_the_stated_orientation_is_what_the_network_sees_however_the_scan_is_stored(tmp_path):
    folder, suv = write_model(tmp_path, *describe()), scans()["suv"]
    model = tm.add_model(folder, orientation="RAS")
    expected = peer_predictor(folder)([suv.values[:, ::-1, ::-1]], GRID.spacing_mm)[:, ::-1, ::-1]
    path = save(tmp_path / "pet.nii.gz", *restored(suv.values, GRID, (2, 0, 1), (1, 1, 0)))
    analysis = tm.analyze(path, units="suv", model=model.spec.name, exact=True)
    assert ((analysis.label_map().values > 0) == expected).mean() > 0.995
    assert analysis.measurements.method == "model"


def test_the_gpu_path_run_on_the_cpu_equals_openvino(tmp_path):
    from tumetry.nets.torch_graph import torch_network

    model = tm.add_model(write_model(tmp_path, *describe(residual=True)))
    batch = np.random.default_rng(0).random((1, 1, 8, 16, 16), np.float32)
    np.testing.assert_allclose(
        torch_network(model.weights(), "cpu", False)(batch), compile_network(model)(batch), atol=1e-3
    )


def test_118_classes_are_never_held_at_full_resolution(tmp_path):
    model = tm.add_model(write_model(tmp_path, *describe(labels=MANY)))
    grid = Grid.axial((90, 40, 40), (3, 4, 5))
    suv = Image(np.random.default_rng(0).random(grid.shape, np.float32) + 1, grid, "SUV")
    tracemalloc.start()
    predict(model, {"suv": suv}, grid, Inference())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 118 * suv.values.nbytes


def threshold_model(root, above=4.0, label="tumour", channel="PET"):
    """A real U-Net whose weights pass the input straight through, so that it marks what is above a value."""
    plans, dataset = describe(
        ((channel, "NoNormalization"),), widths=(2, 2), norm="batchnorm.BatchNorm", labels={"background": 0, label: 1}
    )
    weights = network_of(plans, dataset).state_dict()
    for name, tensor in weights.items():
        if "conv" in name.split(".")[-2] or "seg_layers" in name or "transpconvs" in name:
            tensor.zero_()
    for name, source in (
        ("encoder.stages.0.0.convs.0", 0),
        ("encoder.stages.0.0.convs.1", 0),
        ("decoder.stages.0.convs.0", 2),
        ("decoder.stages.0.convs.1", 0),
    ):
        weights[f"{name}.conv.weight"][0, source, 1, 1, 1] = 1
    weights["decoder.seg_layers.0.weight"][1, 0], weights["decoder.seg_layers.0.bias"][1] = 1, -above
    return write_model(
        root, plans, dataset, weights=weights, extra={"decoder.organ_seg_layers.0.weight": torch.ones(3)}
    )


def test_the_default_crops_to_the_body_and_finds_the_same_lesions(tmp_path):
    model = tm.add_model(threshold_model(tmp_path), orientation="LAS")
    values = np.pad(phantom().values, ((0, 0), (9, 30), (25, 14)), constant_values=0.01)
    grid = Grid.axial(values.shape, (3, 4, 5))
    for how in (Inference(), Inference(exact=True)):
        np.testing.assert_array_equal(predict(model, {"suv": Image(values, grid, "SUV")}, grid, how).values, values > 4)


@pytest.mark.parametrize("seed", range(8))
def test_tiles_follow_the_body_and_leave_none_of_it_out(seed):
    rng, calls = np.random.default_rng(seed), []
    volume = 1 + rng.random((1, *rng.integers(5, 50, 3)), np.float32)
    wanted = rng.random(volume.shape[1:]) < 4 / volume.size
    wanted[tuple(rng.integers(5, size=3))] = True

    def network(batch):
        calls.append(batch.shape)
        return 2 * batch

    scores = np.stack(list(blended_planes(network, volume, (8, 12, 10), 0.25, wanted=wanted)), 1)
    assert scores[0, wanted] == pytest.approx(2 * volume[0, wanted], rel=1e-5)
    assert np.all(np.isclose(scores, 2 * volume, rtol=1e-5) | (scores == 0))
    assert len(calls) <= len(tile_corners(np.ones(np.maximum(wanted.shape, 12), bool), (8, 12, 10), 0.25))


def test_a_run_with_three_models_needs_no_torch(tmp_path):
    for name, options in {
        "first": {},
        "later": {"above": 100},
        "organs": {"above": 20, "label": "liver", "channel": "CT"},
    }.items():
        assert (
            command(
                "models", "add", threshold_model(tmp_path / "raw" / name, **options), "-o", tmp_path / name
            ).exit_code
            == 0
        )
    for day in ("20240101", "20240301"):
        write_pet(tmp_path / "in" / day, day=day)
        write_ct(tmp_path / "in" / f"ct{day}", day=day)
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here', name='torch')")
    arguments = ["run", "in", "-o", "out", "--model", "first", "--followup-model", "later", "--organ-model", "organs"]
    blocked = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "capture_output": True, "text": True}
    assert subprocess.run([sys.executable, "-m", "tumetry", *arguments], **blocked).returncode == 0
    studies = tm.open_results(tmp_path / "out").studies()
    assert studies.mtv_ml.tolist() == pytest.approx([3.6, 0])
    assert (nib.load(tmp_path / "out" / studies.folder[0] / "organs.nii.gz").get_fdata() == Organ.LIVER).all()
    assert (
        "[train]" in subprocess.run([sys.executable, "-m", "tumetry", "models", "add", "raw/first"], **blocked).stderr
    )


def test_a_missing_channel_or_the_wrong_role_is_named(tmp_path):
    model = tm.add_model(write_model(tmp_path, *describe(BOTH)))
    write_pet(tmp_path / "pet")
    with pytest.raises(tm.InputError, match="needs a CT"):
        tm.analyze(tmp_path / "pet", model=model.folder)
    with pytest.raises(tm.InputError, match="marks no known organ"):
        tm.analyze(tmp_path / "pet", organ_model=model.folder)
    with pytest.raises(tm.InputError, match="models add lion-fdg"):
        tm.analyze(tmp_path / "pet", model="lion-fdg")
    write_ct(tmp_path / "pet/ct")
    assert "model_orientation_unknown" not in codes(tm.analyze(tmp_path / "pet", model=model.folder))


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("fault", ["code", "cut", "architecture", "layer", "channel", "json"])
def test_a_bad_model_is_refused_and_nothing_is_installed(tmp_path, fault):
    plans, dataset = describe((("clicks", "NoNormalization"),)) if fault == "channel" else describe()
    folder = write_model(
        tmp_path,
        plans,
        dataset,
        folds=2,
        extra={"encoder.attention.weight": torch.ones(1)} if fault == "layer" else None,
    )
    last = folder / "fold_1/checkpoint_final.pth"
    if fault == "code":
        torch.save({"network_weights": MakesAFile(tmp_path / "ran")}, last)
    elif fault == "cut":
        last.write_bytes(last.read_bytes()[:-900])
    elif fault in ("architecture", "json"):
        (folder / "plans.json").write_text(
            json.dumps(plans).replace("PlainConvUNet", "Primus") if fault == "architecture" else "{"
        )
    words = {
        "code": "run code",
        "cut": "damaged",
        "architecture": "Primus",
        "layer": "attention",
        "channel": "--channels",
        "json": "plans.json",
    }
    with pytest.raises(tm.InputError, match=words[fault]):
        tm.add_model(folder)
    assert not list((tmp_path / "installed").iterdir()) and not (tmp_path / "ran").exists()


def test_a_named_model_downloads_resumes_and_records_its_hash(tmp_path, monkeypatch):
    threshold_model(tmp_path / "raw", label="liver", channel="CT")
    archive, asked = Path(shutil.make_archive(tmp_path / "release", "zip", tmp_path / "raw")).read_bytes(), []

    class BreaksOnce(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Range"])
            start = int(asked[-1][6:-1]) if asked[-1] else 0
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(archive) - start))
            self.end_headers()
            self.wfile.write(archive[start:] if start else archive[:1000])

    with http.server.HTTPServer(("127.0.0.1", 0), BreaksOnce) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        release = dataclasses.replace(RELEASES["moose-organs"], url=f"http://127.0.0.1:{server.server_port}/organs.zip")
        monkeypatch.setitem(RELEASES, "moose-organs", release)
        first, second = (command("models", "add", "moose-organs") for _ in range(2))
        server.shutdown()
    assert (first.exit_code, second.exit_code, asked) == (1, 0, [None, "bytes=1000-"])
    assert "CC BY 4.0" in first.stderr and "resume" in first.stderr
    assert hashlib.sha256(archive).hexdigest() in command("models", "show", "moose-organs").stdout
    assert "moose-organs             installed" in command("models", "list").stdout
    (tmp_path / "organs.zip").write_bytes(archive)
    assert tm.add_model(tmp_path / "organs.zip", tmp_path / "copied").spec == tm.list_models()["moose-organs"]


def test_the_real_plans(data):
    winner = json.loads(next((data / "pet/nnunet-plans/autopet3-winner").iterdir()).read_text())
    config = nnunet.configuration(winner, "3d_fullres_bs8")
    assert nnunet.architecture(config).residual and config["patch_size"] == [192] * 3
    with pytest.raises(tm.InputError, match="--channels"):
        nnunet.channels(winner, config, {"channel_names": {"0": "CT", "1": "CT"}}, ())
    folder = data / "pet/nnunet-plans/autopet4-baseline"
    plans, dataset = (json.loads((folder / name).read_text()) for name in ("plans.json", "dataset.json"))
    with pytest.raises(tm.InputError, match='"FG"'):
        nnunet.channels(plans, nnunet.configuration(plans, "2d"), dataset, ())
    with pytest.raises(tm.InputError, match="cascade"):
        nnunet.configuration(plans, "3d_cascade_fullres")
