import numpy as np
import pytest
from phantoms import command, save

from tumetry.nets.model import BUILT_IN, load_model
from tumetry.simulate.organ_maps import geometric_organs

torch = pytest.importorskip("torch")


def test_the_built_in_model_is_small_and_has_its_card():
    assert load_model().weights().stat().st_size < 10e6
    assert "CC BY-NC 4.0" in (BUILT_IN / "card.md").read_text(encoding="utf-8")


def test_the_loop_learns_and_resumes_after_a_kill(tmp_path, monkeypatch):
    from tumetry.training import loop, losses

    def draw(rng):
        inputs = rng.normal(size=(2, 1, 6, 6, 6)).astype(np.float32)
        return inputs, (inputs[:, 0] > 0).astype(np.uint8), np.ones((2, 6, 6, 6), np.float32)

    def train(on_step):
        layers = [torch.nn.Conv3d(a, b, 1) for a, b in ((1, 8), (8, 8), (8, 2))]
        schedule = loop.Schedule(minutes=0.05, learning_rate=0.03)
        return loop.train(
            torch.nn.Sequential(*layers),
            draw,
            losses.weighted_dice_cross_entropy,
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


def test_the_documented_command_trains_a_model(tmp_path):
    (tmp_path / "anatomies").mkdir()
    organs = geometric_organs(np.random.default_rng(0))
    save(tmp_path / "anatomies/subject001_visit1.nii.gz", organs.values, organs.grid)
    assert command("train-anatomy", tmp_path, "-o", tmp_path / "model", "--minutes", 0.02).exit_code == 0
    assert load_model(tmp_path / "model").spec == load_model().spec
