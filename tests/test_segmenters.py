import os
import subprocess
import sys

import numpy as np
import pytest
from phantoms import command, rows, save
from scipy import ndimage
from test_review import Reader

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.training import NETWORKS
from tumetry.imaging.projection import backproject, project
from tumetry.nets.prior import ANGLES_DEG
from tumetry.nets.runtime import compile_weights

torch = pytest.importorskip("torch")
GRID = Grid.axial((24, 24, 24), 4.0)
QUICK = {"steps": 2, "patch_side": 32, "batch": 2}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Each scan has two equally hot balls. The tumour is the one that is dense on CT."""
    folder, lines = tmp_path_factory.mktemp("cohort"), ["patient_id,pet,ct,mask,organs,units,disease"]
    for number in range(6):
        rng = np.random.default_rng(number)
        centres = rng.permutation([rng.uniform(5, 8, 3), rng.uniform(15, 18, 3)])
        tumour, decoy = (np.linalg.norm(np.indices(GRID.shape).T - centre, axis=3).T < 4 for centre in centres)
        save(folder / f"pet{number}.nii.gz", (1 + 6 * (tumour | decoy) + rng.random(GRID.shape)).astype("f"), GRID)
        save(folder / f"ct{number}.nii.gz", np.where(tumour, 80, -60).astype("f"), GRID)
        save(folder / f"mask{number}.nii.gz", tumour.view("u1"), GRID)
        (folder / f"organs{number}").mkdir()
        save(folder / f"organs{number}/liver.nii.gz", tumour.view("u1"), GRID)
        files = ",".join(f"{name}{number}.nii.gz" for name in ("pet", "ct", "mask"))
        lines.append(f"p{number},{files},organs{number},suv,{'Lymphoma' if number % 2 else 'lung'}")
    (folder / "m.csv").write_text("\n".join(lines))
    return folder / "m.csv"


@pytest.fixture(scope="module")
def model(cohort):
    return tm.train(cohort, cohort.with_name("model"), folds=2, steps=70, batch=2)


def analyse(cohort, number=0, **options):
    files = {name: cohort.with_name(f"{name}{number}.nii.gz") for name in ("pet", "ct")}
    return tm.analyze(files["pet"], ct=files["ct"], units="suv", **options)


@pytest.mark.parametrize("shape", [(5, 21, 21), (3, 16, 23)])
def test_projections_are_scipys(shape):
    def turned(values, angle):
        return ndimage.rotate(values, angle, (1, 2), reshape=False, order=1)

    volume = np.random.default_rng(0).random(shape, np.float32)
    views = project(volume, ANGLES_DEG)
    np.testing.assert_allclose(views, [turned(volume, angle).max(axis=1) for angle in ANGLES_DEG], atol=1e-5)
    smeared = (np.repeat(view[:, None], shape[1], axis=1) for view in views)
    expected = sum(turned(values, -angle) for values, angle in zip(smeared, ANGLES_DEG, strict=True))
    np.testing.assert_allclose(backproject(views, ANGLES_DEG, shape[1]), expected, atol=1e-5)


def test_the_papers_parameter_counts():
    from tumetry.training.networks import build_network

    for name, inputs, count in (("unet3d", 2, 4_807_345), ("unet3d", 3, 4_808_209), ("dynunet", 2, 31_419_906)):
        assert sum(p.numel() for p in build_network(name, inputs, 2, (64,) * 3).parameters()) == count


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_gives_the_same_scores_once_stored(name, tmp_path):
    from tumetry.nets.torch_graph import GraphNetwork
    from tumetry.training.export import export_network
    from tumetry.training.networks import build_network, is_flat

    torch.manual_seed(0)
    patch = (1, 32, 48) if is_flat(name) else (32, 32, 64) if name == "dynunet" else (16, 32, 16)
    network, inputs = build_network(name, 2, 2, patch, 0.2).eval(), torch.rand(1, 2, *patch)
    (tmp_path / "n.onnx").write_bytes(export_network(network, 2, patch))
    with torch.no_grad():
        expected = network(inputs).numpy()
        for scores in (compile_weights(tmp_path / "n.onnx")(inputs.numpy()), GraphNetwork(tmp_path / "n.onnx")(inputs)):
            np.testing.assert_allclose(scores, expected, atol=0.03 * np.abs(expected).max())


def test_the_losses_are_monais():
    from monai import losses as theirs

    from tumetry.training.losses import LOSSES

    torch.manual_seed(0)
    scores, labels = torch.randn(2, 2, 8, 8, 8), torch.randint(2, (2, 1, 8, 8, 8))
    common = {"include_background": False, "to_onehot_y": True, "softmax": True}
    entropy = torch.nn.functional.cross_entropy(scores, labels[:, 0], reduction="none")
    dice = theirs.DiceLoss(**common)(scores, labels)
    tversky = theirs.TverskyLoss(**common, alpha=0.3, beta=0.7, reduction="none")(scores, labels)
    expected = {
        "dice-ce": dice + entropy.mean(),
        "dice-focal": dice + ((1 - (-entropy).exp()) ** 2 * entropy).mean(),
        "tversky-bce": 0.7 * (tversky**1.5).mean() + 0.3 * entropy.mean(),
    }
    for name, value in expected.items():
        assert LOSSES[name](scores, labels[:, 0]).item() == pytest.approx(value.item(), abs=3e-3)


def test_a_model_learns_what_only_the_ct_shows(cohort, model):
    assert model.after.summary[0]["n"] == 6 and model.after.summary[0]["mean"] > 0.75
    assert sorted(row["fold"] for row in rows(model.folder / "validation/folds.csv")) == list("000111")
    assert "Dice" in (model.folder / "card.md").read_text(encoding="utf-8")
    assert analyse(cohort, model=model).burden.mtv_ml == pytest.approx(4 / 3 * np.pi * 1.6**3, rel=0.3)


def test_the_prior_with_a_model_for_each_disease(cohort, tmp_path):
    trained = tm.train(cohort, tmp_path / "m", prior="tissue", by_disease=True, folds=1, **QUICK)
    spec = tm.open_model(trained.folder).spec
    assert spec.diseases == ("lymphoma", "lung") and [c.role for c in spec.channels] == ["suv", "ct", "prior"]
    (one := cohort.with_name("one.csv")).write_text(
        "patient_id,pet,ct,units,disease\np,pet0.nii.gz,ct0.nii.gz,suv,Lung"
    )
    folder = tmp_path / "out" / tm.run(one, tmp_path / "out", model=trained).studies().folder[0]
    assert "m (lung)" in (folder / "result.json").read_text()
    assert "Projection prior" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_prior_peaks_on_the_lesion_that_its_views_show(cohort):
    from tumetry.nets.model import ModelSpec, PriorSpec
    from tumetry.nets.prior import Turntable

    study = analyse(cohort, mask=cohort.with_name("mask0.nii.gz"))
    spec = ModelSpec(name="", kind="trained", channels=(), spacing_mm=(4, 4, 4), patch=(8, 8, 8), labels=())
    table = Turntable.of(
        study.study.images, spec.model_copy(update={"prior": PriorSpec(by_tissue=True, patch=(1, 8, 8))})
    )
    everything, bone, lean, fat, _ = table.views()
    assert not bone.any() and np.maximum(lean, fat).max() == pytest.approx(everything.max(), rel=0.05)
    prior = table.prior(lean > 0.2)
    centre = prior.grid.positions_mm(np.flatnonzero(prior.values > 0.8)).mean(axis=0)
    np.testing.assert_allclose(centre, study.lesions[0].position_mm, atol=3)


@pytest.mark.parametrize("preset", ["breast-pet", "projection-prior", "lymphoma-mtv"])
def test_each_papers_preset_gives_a_model_that_runs(cohort, tmp_path, preset):
    trained = tm.train(cohort, tmp_path / "m", preset=preset, folds=1, by_disease=False, **QUICK)
    spec, role = tm.open_model(trained.folder).spec, "organ_model" if preset == "lymphoma-mtv" else "model"
    assert spec.labels == ((1, "liver" if role == "organ_model" else "lesion"),)
    assert (analyse(cohort, **{role: trained}).prior is not None) == (preset == "projection-prior")


def test_fine_tuning_the_last_layer_of_an_imported_model(cohort, tmp_path):
    import onnx

    nnunet = pytest.importorskip("nnunet_models")
    start = tm.add_model(nnunet.write_model(tmp_path, *nnunet.describe()), tmp_path / "start", orientation="LPS")
    tuned = tm.train(cohort, tmp_path / "tuned", from_model=start.folder, last_layer=True, folds=1, steps=3, batch=1)
    old, new = (onnx.load(folder / "fold-0.onnx").graph.initializer for folder in (start.folder, tuned.folder))
    changed = [not np.array_equal(*map(onnx.numpy_helper.to_array, pair)) for pair in zip(old, new, strict=True)]
    assert 1 <= sum(changed) <= 2 < len(changed)


def test_signed_studies_fine_tune_a_model(cohort, model, tmp_path):
    folders = tm.run(cohort, tmp_path / "out", jobs=1).studies().folder
    assert "signed" in command("train", tmp_path / "out", "--from", model.folder, "-o", tmp_path / "m").output
    for folder in folders[:5]:
        read = Reader(tmp_path / "out", folder)
        read("sign")
    read.row()
    done = command("train", tmp_path / "out", "--from", model.folder, "-o", tmp_path / "m", "--steps", 5, "--batch", 2)
    assert done.exit_code == 0 and "1 mask(s) kept out, before" in done.output and "kept out, after" in done.output
    assert len(rows(tmp_path / "m/validation/folds.csv")) == 5
    assert float(rows(tmp_path / "m/validation/cases.csv")[0]["dice"]) > 0.6


def test_a_killed_run_resumes_to_the_same_weights(cohort, tmp_path, monkeypatch):
    def die(stage, done, total):
        if "steps" in stage and done >= 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("tumetry.training.loop._CHECKPOINT_EVERY_S", 0)
    options, seen = {"folds": 1, "steps": 6, "batch": 2}, []
    with pytest.raises(KeyboardInterrupt):
        tm.train(cohort, tmp_path / "a", progress=die, **options)
    tm.train(cohort, tmp_path / "a", progress=lambda stage, *_: seen.append(stage), **options)
    tm.train(cohort, tmp_path / "b", **options)
    assert sum("steps" in stage for stage in seen) == 3
    assert (tmp_path / "a/fold-0.onnx").read_bytes() == (tmp_path / "b/fold-0.onnx").read_bytes()


def test_two_processes_under_torchrun(cohort, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "-m", "--", "tumetry", "train", cohort]
    options = ["-o", tmp_path / "m", "--folds", "2", "--steps", "3", "--batch", "2"]
    subprocess.run([*launch, *options], check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert tm.open_model(tmp_path / "m").spec.folds == 2 and len(rows(tmp_path / "m/validation/cases.csv")) == 6


def test_every_fault_is_told_before_training(cohort, tmp_path):
    save(cohort.with_name("coarse.nii.gz"), np.ones((8, 8, 8), "u1"), Grid.axial((8, 8, 8), 7.0))
    cohort.with_name("cut.nii.gz").write_bytes(cohort.with_name("pet1.nii.gz").read_bytes()[:900])
    lines = ["a,1,pet0.nii.gz,coarse.nii.gz,0", "b,1,cut.nii.gz,mask1.nii.gz,0", "c,1,pet2.nii.gz,mask2.nii.gz,0"]
    lines += ["c,2,pet3.nii.gz,mask3.nii.gz,1", "d,1,pet2.nii.gz,mask2.nii.gz,1"]
    (bad := cohort.with_name("bad.csv")).write_text(
        "units,patient_id,timepoint,pet,mask,fold\nsuv," + "\nsuv,".join(lines)
    )
    done = command("train", bad, "-o", tmp_path / "m")
    assert done.exit_code == 1 and not (tmp_path / "m").exists()
    for words in ("4 fault(s)", "coarse.nii.gz", "cut.nii.gz", "is in two folds", "same scan"):
        assert words in done.output


def test_without_the_extra_the_message_says_how_to_install_it(cohort, tmp_path):
    hidden = "import sys; sys.modules['torch'] = None; from tumetry.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", hidden, "train", cohort, "-o", tmp_path / "m"], capture_output=True)
    assert done.returncode == 1 and b'pip install ".[train]"' in done.stderr
