"""RF files: Ultrasonix, Clarius, and plain arrays."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError, blaming
from tumetry.core.rf import SOUND_M_S, Echoes
from tumetry.io.images import is_image_file, is_picture, read_image_file, read_picture

RF_SUFFIXES = (".rf", ".raw", ".mat", ".npy")
MAX_BYTES, MAX_SAMPLES, MAX_LINES = 4 * 2**30, 30_000, 4096
_NOT_RF = "A B-mode picture has lost the phase of the echoes. Export the RF data."
_AGAIN = "Copy or export it again."
_SONIX_RF, _SONIX_HEADER = 16, 76
_MAT_SAMPLING_HZ = ("fs", "samplingfrequency", "samplingrate")


@dataclass(frozen=True, eq=False)
class RfFile:
    """`frames` are (frame, sample, line), as stored. `gains` has each frame's (mm, dB) points, if they are recorded."""

    path: Path
    frames: np.ndarray
    sampling_mhz: float | None = None
    line_pitch_mm: float | None = None
    delay_samples: int = 0
    settings: dict[str, str] = field(default_factory=dict)
    gains: list[np.ndarray] | None = None

    def echoes(self, numbers: list[int], sampling_mhz: float | None, line_pitch_mm: float | None) -> Echoes:
        """These frames, counted from 0. Stated values fill in what the file does not say."""
        if sampling_mhz and self.sampling_mhz and self.settings and abs(sampling_mhz / self.sampling_mhz - 1) > 0.01:
            raise InputError(f"it was sampled at {self.sampling_mhz:g} MHz.", "Correct sampling_mhz.", self.path)
        sampling_mhz, line_pitch_mm = sampling_mhz or self.sampling_mhz, line_pitch_mm or self.line_pitch_mm
        if not (sampling_mhz and 1 <= sampling_mhz <= 2000):
            raise InputError("its sampling rate is unknown or impossible.", "Give sampling_mhz, in MHz.", self.path)
        if not (line_pitch_mm and 0.005 <= line_pitch_mm <= 2):
            raise InputError("its line pitch is unknown or impossible.", "Give line_pitch_mm, in mm.", self.path)
        frames = np.ascontiguousarray(self.frames[numbers], np.float32)
        if not np.isfinite(frames).all() or frames.min() >= 0:
            raise InputError(
                "it has no negative values, or some that are not numbers, so it is not RF.", _NOT_RF, self.path
            )
        clipped = np.zeros(frames.shape, bool)
        for extreme in (frames.min(), frames.max()):  # a digitiser's limit is reached again and again
            if np.count_nonzero(at := frames == extreme) > 3 or abs(extreme) in (32767, 32768):
                clipped |= at
        frames -= frames.mean(axis=1, keepdims=True)
        depth_mm = (np.arange(frames.shape[1]) + self.delay_samples) * SOUND_M_S / 2e3 / sampling_mhz
        for frame, number in zip(frames, numbers if self.gains else (), strict=False):
            frame /= 10 ** (np.interp(depth_mm, *self.gains[number].T) / 20)[:, None]  # type: ignore[index]
        shared = {"sampling rate": f"{sampling_mhz:.3g} MHz", "depth in samples": str(frames.shape[1])}
        return Echoes(frames, clipped, sampling_mhz, line_pitch_mm, self.delay_samples, shared | self.settings)


def read_rf(path: Path) -> RfFile:
    if not path.is_file():
        raise InputError("there is no such file.", "Check the path.", path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError("it is over 4 GB.", "Export fewer frames.", path)
    if is_picture(path) or path.suffix.lower() in (".dcm", ".b8", ".bpr", ".b32"):
        raise InputError("it is a B-mode picture, not RF.", _NOT_RF, path)
    with blaming(path):
        found = {".rf": _read_sonix, ".raw": _read_clarius}.get(path.suffix.lower(), _read_array)(path)
    if found.frames.shape[1] > MAX_SAMPLES or found.frames.shape[2] > MAX_LINES:
        raise InputError(f"a frame is over {MAX_SAMPLES:,} samples or {MAX_LINES:,} lines.", "Crop it.", path)
    return found


def _header(path: Path, kind: str, count: int) -> list[int]:
    if len(words := np.fromfile(path, kind, count)) < count:
        raise InputError("it is cut short: not even its header is whole.", _AGAIN)
    return words.tolist()


def _records(path: Path, offset: int, count: int, lines: int, samples: int, tags: tuple[int, ...]) -> np.ndarray:
    """Frames of 16-bit samples, each after a tag. The file's size tells which of the tag lengths it has."""
    size, whole = path.stat().st_size - offset, 2 * lines * samples
    tag = next((tag for tag in tags if size == count * (tag + whole)), None)
    if tag is None or min(count, lines, samples) < 1:
        raise InputError(
            f"it is cut short or damaged: its size does not fit {count} frame(s) of {lines} x {samples}.", _AGAIN
        )
    return np.memmap(path, np.dtype([("tag", "u1", tag), ("rf", "<i2", (lines, samples))]), "r", offset)


def _read_sonix(path: Path) -> RfFile:
    kind, count, lines, samples, bits, *_, probe, transmit_hz, sampling_hz, _, density, _ = _header(path, "<i4", 19)
    if kind != _SONIX_RF or bits != 16:
        raise InputError(f"it is not Ultrasonix RF (type {kind}, {bits} bits). It may be a B-mode picture.", _NOT_RF)
    frames = _records(path, _SONIX_HEADER, count, lines, samples, (0, 4))["rf"].transpose(0, 2, 1)
    settings = {"probe": str(probe), "transmit frequency": f"{transmit_hz / 1e6:g} MHz", "line density": str(density)}
    return RfFile(path, frames, sampling_hz / 1e6, settings=settings)


def write_sonix(path: Path, frames: np.ndarray, sampling_mhz: float, transmit_mhz: float) -> None:
    count, samples, lines = frames.shape
    header = [_SONIX_RF, count, lines, samples, 16, *[0] * 9, transmit_mhz * 1e6, sampling_mhz * 1e6, 0, lines, 0]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(np.array(header, "<i4").tobytes() + frames.transpose(0, 2, 1).astype("<i2").tobytes())


def _read_clarius(path: Path) -> RfFile:
    _, count, lines, samples, sample_bytes = _header(path, "<u4", 5)
    if sample_bytes in (1, 4):
        kind = "a B-mode picture" if sample_bytes == 1 else "IQ data"
        raise InputError(f"it is {kind} of {lines} lines x {samples} samples, not RF.", "Give the _rf.raw file.")
    records = _records(path, 20, count, lines, samples, (8,))
    if not path.with_suffix(".yml").is_file():
        raise InputError("its .yml file, which has the sampling rate, is missing.", "Keep the two side by side.")
    text = path.with_suffix(".yml").read_text(encoding="utf-8", errors="replace")
    said = {key: value.strip() for key, value in re.findall(r"^([a-z ]+):(.*)$", text, re.M)}  # it is not valid YAML
    sampling, delay = re.fullmatch(r"(\d+\.?\d*) MHz", said.get("sampling rate", "")), said.get("delay samples", "0")
    if not sampling or not delay.isdecimal() or not len(usual := _gain_points(said.get("tgc", ""))):
        raise InputError("its .yml file has no sampling rate, delay or gain.", _AGAIN)
    if any(map(float, re.findall(r"angle: (-?\d+\.?\d*)", text))):
        raise InputError("its lines are not parallel.", "Only linear probes without steering can be analysed.")
    curves = path.with_suffix(".tgc")
    by_time = dict(
        re.findall(r"timestamp: (\d+)(.*)", curves.read_text("utf-8", "replace") if curves.is_file() else "")
    )
    own = [_gain_points(by_time.get(str(time), "")) for time in np.array(records["tag"]).view("<u8").ravel()]
    settings = {name: said[name] for name in ("transmit frequency", "focal depth", "delay samples") if name in said}
    gains = [points if len(points) else usual for points in own]
    return RfFile(path, records["rf"].transpose(0, 2, 1), float(sampling[1]), None, int(delay), settings, gains)


def _gain_points(text: str) -> np.ndarray:
    return np.array(re.findall(r"(-?\d+\.?\d*)mm, *(-?\d+\.?\d*)dB", text), float)


def _read_array(path: Path) -> RfFile:
    """The longest axis is depth, and the shortest of three is frames."""
    values, spacing_mm, sampling_mhz = _load(path)
    order = np.argsort(values.shape, kind="stable")[[0, 2, 1]]
    if spacing_mm is None or np.allclose(spacing_mm[order[1]], 1):
        return RfFile(path, values.transpose(order), sampling_mhz)
    return RfFile(path, values.transpose(order), SOUND_M_S / 2e3 / spacing_mm[order[1]], spacing_mm[order[2]])


def _load(path: Path) -> tuple[np.ndarray, np.ndarray | None, float | None]:
    """Three axes in stored order, their spacing if the file has one, and a MATLAB file's sampling rate."""
    if is_image_file(path):
        values, grid = read_image_file(path, flat=True)
        return values, grid.spacing_mm, None
    from scipy.io import matlab

    try:
        if path.suffix.lower() == ".mat":
            held = {name: np.asarray(value) for name, value in matlab.loadmat(path).items() if name[0] != "_"}
        else:
            held = {"": np.lib.format.open_memmap(path, "r")}
    except Exception as error:
        remedy = "Give a whole Ultrasonix .rf, Clarius .raw, .npy, .mha, or .mat saved with -v7."
        raise InputError("it is cut short, damaged or of an unknown kind.", remedy) from error
    numeric = {re.sub("[^a-z]", "", name.lower()): value for name, value in held.items() if value.dtype.kind in "biuf"}
    arrays = [value for value in numeric.values() if 2 <= value.squeeze().ndim <= 3 and value.size]
    if len(arrays) != 1 and "rf" not in numeric:
        raise InputError(f"it holds {len(arrays)} real arrays of two or three axes.", "Keep one, or call it rf.")
    values = numeric.get("rf", arrays[0] if arrays else np.empty(0)).squeeze()
    rates = [float(numeric[name].ravel()[0]) / 1e6 for name in _MAT_SAMPLING_HZ if numeric.get(name, np.empty(0)).size]
    return values.reshape((1, 1, *values.shape)[-3:]), None, rates[0] if rates else None


def read_core(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """A mask as (frame, sample, line), with one frame or as many as the RF."""
    with blaming(path):
        values = read_picture(path)[0][0] if is_picture(path) else _load(path)[0]
    values = values.transpose(
        np.argsort(values.shape, kind="stable")[[0, 2, 1]]
        if len(values) > 1 or values.shape[1:] != shape[1:]
        else (0, 1, 2)
    )
    if values.shape[1:] != shape[1:] or len(values) not in (1, shape[0]):
        cause = (
            f"the mask is {values.shape[1]} x {values.shape[2]}, and the RF is {shape[1]} samples by {shape[2]} lines."
        )
        raise InputError(cause, "Save the mask with one pixel for each sample of each line.", path)
    return values > (values.max() / 2 if path.suffix.lower() in (".jpg", ".jpeg") else 0)
