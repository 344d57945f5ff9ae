import shutil
from pathlib import Path

import numpy as np
import pytest
from phantoms import command, patient, save

import tumetry as tm
from tumetry.core.organs import Organ
from tumetry.core.studies import PetStudy
from tumetry.nets.model import BUILT_IN, load_model
from tumetry.nets.runtime import compile_network
from tumetry.simulate.organ_maps import geometric_organs

torch = pytest.importorskip("torch")


def test_the_built_in_model_is_small_and_has_its_card():
    assert sum(file.stat().st_size for file in BUILT_IN.iterdir()) < 10e6
    assert "CC BY-NC 4.0" in (BUILT_IN / "card.md").read_text(encoding="utf-8")


def test_the_loop_learns_and_resumes_after_a_kill(tmp_path, monkeypatch):
    from tumetry.training import loop, losses

    def draw(rng):
        inputs = rng.normal(size=(2, 1, 6, 6, 6)).astype(np.float32)
        weights = np.ones((2, 6, 6, 6), np.float32)
        return inputs, (inputs[:, 0] > 0).astype(np.uint8), weights, weights / weights.sum()

    def train(on_step):
        layers = [torch.nn.Conv3d(a, b, 1) for a, b in ((1, 8), (8, 8), (8, 2))]
        schedule = loop.Schedule(minutes=0.05, learning_rate=0.03)
        return loop.train(
            torch.nn.Sequential(*layers),
            draw,
            losses.anatomy_loss,
            schedule,
            tmp_path / "state.pt",
            on_step,
        )

    def die(step, done, loss):
        if step == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train(die)
    monkeypatch.undo()
    steps = []
    history = train(lambda step, done, loss: steps.append(step))
    assert steps[0] == 5 and history[-1] < history[0] / 2


def test_training_can_go_on_from_the_built_in_weights():
    from tumetry.training import anatomy

    network, scan = anatomy.new_network(), torch.rand(1, 1, 48, 48, 64, generator=torch.manual_seed(0))
    anatomy.start_from(network, load_model().weights())
    with torch.no_grad():
        np.testing.assert_allclose(network.eval()(scan), compile_network(load_model())(scan.numpy()), atol=0.02)


def test_a_simulated_scanner_keeps_each_label_on_its_uptake():
    from tumetry.training import anatomy

    torch.manual_seed(0)
    suv, labels = torch.ones(100, 70, 100), torch.zeros(100, 70, 100, dtype=torch.uint8)
    suv[40:55, 25:40, 60:75], labels[40:55, 25:40, 60:75] = 10, Organ.LESION
    inputs, labels, *_ = anatomy.draw_batch([(suv, labels)] * 6, (48, 48, 64), np.random.default_rng(0))
    seen = [(scan.expm1(), own == Organ.LESION) for scan, own in zip(inputs[:, 0], labels, strict=True) if own.any()]
    assert len(seen) > 3
    for scan, tumour in seen:
        assert 5 < scan[tumour].median() / scan[scan > 0].median() < 15


def test_an_anatomy_model_of_the_first_release_still_runs(tmp_path):
    from tumetry.training import anatomy, export

    anatomy.start_from(network := anatomy.new_network(), load_model().weights())
    (tmp_path / "fold-0.onnx").write_bytes(export.export_network(network, 1, (80, 48, 64)))
    shutil.copy(Path(__file__).parent / "stored/1/anatomy-model.json", tmp_path / "model.json")
    scan = patient(((182, 215, 700), 36, 14))
    found = tm.analyze(PetStudy(scan.suv, scan.suv.grid), organ_model=tmp_path)
    assert found.measurements.liver and found.lesions[0].position_mm == pytest.approx((182, 215, 700), abs=6)


def test_the_documented_command_trains_a_model(tmp_path):
    (tmp_path / "anatomies").mkdir()
    organs = geometric_organs(np.random.default_rng(0))
    save(tmp_path / "anatomies/subject001_visit1.nii.gz", organs.values, organs.grid)
    assert command("train-anatomy", tmp_path, "-o", tmp_path / "model", "--minutes", 0.02).exit_code == 0
    assert load_model(tmp_path / "model").spec == load_model().spec
    options = "--from", "built-in", "--close-up-only", "--minutes", 0.01
    assert command("train-anatomy", tmp_path, "-o", tmp_path / "second", *options).exit_code == 0
    assert load_model(tmp_path / "second").weights().read_bytes() == load_model().weights().read_bytes()
    scan = patient(((182, 215, 700), 36, 14))
    found = tm.analyze(PetStudy(scan.suv, scan.suv.grid), organ_model=tmp_path / "second")
    assert found.lesions[0].position_mm == pytest.approx((182, 215, 700), abs=6)
