"""Training the built-in anatomy model from scratch, or further."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tumetry.core.errors import InputError, needs_extra
from tumetry.core.images import LabelMap
from tumetry.core.organs import Organ
from tumetry.imaging.regions import bounding_box
from tumetry.nets.model import BUILT_IN, Model, load_model
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import add_tumours, random_tumours
from tumetry.simulate.organ_maps import geometric_organs, is_complete
from tumetry.simulate.uptake import normal_uptake
from tumetry.workflows.anatomy_data import organ_map_files, read_organ_map, real_tumours
from tumetry.workflows.progress import Progress, silent

_LESION_COUNTS, _LESION_COUNT_SHARES = ((0, 1), (1, 4), (4, 14), (14, 36), (36, 90)), (0.1, 0.17, 0.36, 0.3, 0.07)


def train_anatomy(
    data: str | Path,
    out: str | Path,
    minutes: float = 60,
    seed: int = 0,
    progress: Progress = silent,
    from_model: str | Path | None = None,
) -> Path:
    """Simulate bodies round the organ maps in `data`, train on them, and write a model folder.

    `from_model` is an anatomy model to go on from, or "built-in". A stopped run resumes from `out`.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages halve torch's time on a CPU
    with needs_extra("train", "training"):
        import torch

        from tumetry.training import anatomy, export, loop, losses

    data, out = Path(data), Path(out)
    files, workers = organ_map_files(data, held_out=False), max((os.cpu_count() or 1) - 2, 1)
    if not any(is_complete(read_organ_map(file)) for file in files):
        raise InputError(
            "no organ map has lungs, heart, liver, kidneys and bladder.", "See docs/anatomy-model.md.", data
        )
    out.mkdir(parents=True, exist_ok=True)
    checkpoint = out / "checkpoint.pt"
    rng = np.random.default_rng([seed, checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0])  # no body twice
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    network = anatomy.new_network()
    if from_model:
        anatomy.start_from(network, load_model(BUILT_IN if from_model == "built-in" else Path(from_model)).weights())
    with ProcessPoolExecutor(workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        history = loop.train(
            network,
            anatomy.Batches(lambda: pool.submit(_diseased_body, data, int(rng.integers(2**62))), workers),
            losses.anatomy_loss,
            loop.Schedule(minutes, seed=seed, learning_rate=8e-4 if from_model else 2e-3),
            checkpoint,
            lambda step, done, loss: progress("Training (s)", done * minutes * 60, minutes * 60),
            freeze_norm_after=0 if from_model else 0.7,
        )
    model = Model(anatomy.SPEC, out)
    model.weights().write_bytes(export.export_network(network, 1, (32, 32, 32), any_size=True))
    model.save_spec()
    shutil.copyfile(BUILT_IN / "card.md", out / "card.md")
    np.savetxt(out / "losses.csv", history, "%.4f", header="loss", comments="")
    checkpoint.unlink()
    return out


_files, _tumours = cache(organ_map_files), cache(real_tumours)


def _diseased_body(data: Path, seed: int) -> Any:
    """The true SUV and the labels, as tensors, which come back from a worker without being copied."""
    import torch

    rng, files = np.random.default_rng(seed), _files(data, False)
    # A few geometric bodies, so that the demo's patients are not strangers to the network.
    organs = geometric_organs(rng) if rng.random() < 0.02 else None
    while organs is None or not is_complete(organs):
        organs = read_organ_map(files[rng.integers(len(files))])
    legs_mm = 900 if rng.random() < 0.1 else rng.uniform(100, 340)
    whole = build_body(organs, rng, legs_mm=legs_mm, prone=rng.random() < 0.07)
    box = bounding_box(whole.values > 0, 2)
    body = LabelMap(whole.values[box].copy(), whole.grid.crop(box), whole.names, "automatic")
    suv, labels = normal_uptake(body, rng)
    count = int(rng.integers(*rng.choice(_LESION_COUNTS, p=_LESION_COUNT_SHARES)))
    labels[add_tumours(suv, body, random_tumours(body, suv, count, rng, _tumours(data, False))) > 0] = Organ.LESION
    return torch.from_numpy(suv.astype(np.float16)), torch.from_numpy(labels)
