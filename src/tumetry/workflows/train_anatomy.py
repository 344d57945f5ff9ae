"""Training the built-in anatomy model from scratch, or further."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from tumetry.core.errors import InputError, needs_extra
from tumetry.core.images import LabelMap
from tumetry.core.organs import Organ
from tumetry.imaging.regions import bounding_box
from tumetry.io.images import file_sha256
from tumetry.nets.model import BUILT_IN, Model, load_model
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import add_tumours, random_tumours, stray_tumours
from tumetry.simulate.organ_maps import geometric_organs, is_complete
from tumetry.simulate.uptake import normal_uptake
from tumetry.workflows.anatomy_data import organ_map_files, read_organ_map, real_tumours
from tumetry.workflows.progress import Progress, silent

_LESION_COUNTS, _LESION_COUNT_SHARES = ((0, 1), (1, 4), (4, 14), (14, 36), (36, 90)), (0.1, 0.17, 0.36, 0.3, 0.07)
_CLOSE_UP_SHARE = 0.3
_CHECKPOINTS = ("checkpoint.pt", "close-up.pt")


def train_anatomy(
    data: str | Path,
    out: str | Path,
    minutes: float = 60,
    seed: int = 0,
    progress: Progress = silent,
    from_model: str | Path | None = None,
    close_up_only: bool = False,
) -> Path:
    """Simulate bodies round the organ maps in `data`, train on them, and write a model folder.

    `from_model` is an anatomy model to go on from, or "built-in". With `close_up_only` its first network is kept as
    it is. A stopped run resumes from `out`.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages halve torch's time on a CPU
    with needs_extra("train", "training"):
        import torch

        from tumetry.training import anatomy

    data, model = Path(data), Model(anatomy.SPEC, Path(out))
    if not any(is_complete(read_organ_map(file)) for file in organ_map_files(data, held_out=False)):
        raise InputError(
            "no organ map has lungs, heart, liver, kidneys and bladder.", "See docs/anatomy-model.md.", data
        )
    start = load_model(BUILT_IN if from_model == "built-in" else Path(from_model)) if from_model else None
    if close_up_only and not (start and start.spec.kind == "anatomy"):
        raise InputError("--close-up-only needs an anatomy model to start from.", "Give --from built-in.")
    model.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    close_up_minutes = minutes if close_up_only else _CLOSE_UP_SHARE * minutes
    if start and close_up_only:
        model = Model(start.spec.model_copy(update={"close_up": True}), model.folder)
        model.weights().write_bytes(start.weights().read_bytes())
    else:
        _train_organs(data, model, start, minutes - close_up_minutes, seed, progress)
    _train_close_up(data, model, close_up_minutes, seed, progress)
    model.save_spec()
    shutil.copyfile(BUILT_IN / "card.md", model.folder / "card.md")
    for name in _CHECKPOINTS:
        (model.folder / name).unlink(missing_ok=True)
    return model.folder


def _train_organs(data: Path, model: Model, start: Model | None, minutes: float, seed: int, progress: Progress) -> None:
    from tumetry.training import anatomy, export, loop, losses

    checkpoint, workers = model.folder / _CHECKPOINTS[0], max((os.cpu_count() or 1) - 2, 1)
    rng = np.random.default_rng([seed, checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0])  # no body twice
    network = anatomy.new_network()
    if start:
        anatomy.start_from(network, start.weights())
    with ProcessPoolExecutor(workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        history = loop.train(
            network,
            anatomy.Batches(lambda: pool.submit(_diseased_body, data, int(rng.integers(2**62))), workers),
            losses.anatomy_loss,
            loop.Schedule(minutes, seed=seed, learning_rate=8e-4 if start else 2e-3),
            checkpoint,
            lambda step, done, loss: progress("Training (s)", done * minutes * 60, minutes * 60),
            freeze_norm_after=0 if start else 0.7,
        )
    model.weights().write_bytes(export.export_network(network, 1, (32, 32, 32), free_axes=(2, 3, 4)))
    np.savetxt(model.folder / "losses.csv", history, "%.4f", header="loss", comments="")


def _train_close_up(data: Path, model: Model, minutes: float, seed: int, progress: Progress) -> None:
    """Half of the time goes to collecting peaks, or less if they fill half of the memory."""
    from tumetry.training import close_up, export, loop, losses

    model = replace(model, sha256=file_sha256(model.weights()))  # workers keep a compiled network by its hash
    scans: list[close_up.Examples] = []
    began, half_s = time.monotonic(), 30 * minutes
    room_bytes, rng = psutil.virtual_memory().available // 2, np.random.default_rng([seed, 1])

    def seeds() -> Iterator[int]:
        while not scans or (time.monotonic() - began < half_s and room_bytes > 0):
            yield int(rng.integers(2**62))

    for scan in Parallel(-1, return_as="generator", batch_size=1)(delayed(_peaks)(data, model, n) for n in seeds()):
        scans += [scan] * bool(len(scan[0]))
        room_bytes -= scan[0].nbytes
        progress("Collecting peaks (s)", min(time.monotonic() - began, half_s), half_s)
    network = close_up.CloseUpNet()
    loop.train(
        network,
        partial(close_up.draw_batch, scans),
        losses.close_up_loss,
        loop.Schedule(minutes / 2, seed=seed, learning_rate=2e-3),
        model.folder / _CHECKPOINTS[1],
        lambda step, done, loss: progress("Training on peaks (s)", done * half_s, half_s),
        freeze_norm_after=0.9,
    )
    channels, *cube = scans[0][0].shape[1:]
    model.close_up_weights.write_bytes(export.export_network(network, channels, cube, free_axes=(0,)))


def _peaks(data: Path, model: Model, seed: int) -> Any:
    from tumetry.training.close_up import examples

    return examples(_diseased_body(data, seed, most_strays=16), model, seed)


_files, _tumours = cache(organ_map_files), cache(real_tumours)


def _diseased_body(data: Path, seed: int, most_strays: int = 0) -> Any:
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
    tumours = random_tumours(body, suv, count, rng, _tumours(data, False))
    strays = max(int(rng.integers(-most_strays, most_strays + 1)), 0)
    tumours += stray_tumours(body, suv, strays, rng, _tumours(data, False))
    labels[add_tumours(suv, body, tumours) > 0] = Organ.LESION
    return torch.from_numpy(suv.astype(np.float16)), torch.from_numpy(labels)
