"""Power spectra of 2 x 2 mm windows. A gated line's spectrum is made once, for every window that has it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from tumetry.core.errors import InputError
from tumetry.core.rf import Echoes

WINDOW_MM, STEP_MM = 2.0, 0.1
_LOWEST_MHZ = 1.0  # below this a spectrum shows the digitiser's offset


@dataclass(frozen=True)
class Windows:
    """Their size in samples and lines, and where they start."""

    samples: int
    lines: int
    rows: range
    columns: range

    @classmethod
    def of(cls, echoes: Echoes) -> "Windows":
        spacing_mm = (echoes.sample_mm, echoes.line_pitch_mm)
        (samples, lines), shape = (max(round(WINDOW_MM / mm), 1) for mm in spacing_mm), echoes.frames.shape[1:]
        if samples < 16 or samples > shape[0] or lines > shape[1]:
            cause = f"a frame of {shape[0]} x {shape[1]} cannot hold a window of {samples} samples by {lines} lines."
            raise InputError(cause, "Check sampling_mhz and line_pitch_mm.")
        down, across = (max(round(STEP_MM / mm), 1) for mm in spacing_mm)
        return cls(samples, lines, range(0, shape[0] - samples + 1, down), range(0, shape[1] - lines + 1, across))

    def at_centres(self, values: np.ndarray) -> np.ndarray:
        return values[np.ix_(np.add(self.rows, self.samples // 2), np.add(self.columns, self.lines // 2))]

    def holding(self, mask: np.ndarray) -> np.ndarray:
        """Which windows have any of the mask."""
        if not mask.any():
            return np.zeros((len(self.rows), len(self.columns)), bool)
        sums = np.zeros((len(mask) + 1, mask.shape[1]), np.int16)
        np.cumsum(mask, axis=0, out=sums[1:])
        by_line = sums[np.add(self.rows, self.samples)] > sums[self.rows]
        return ndimage.maximum_filter1d(by_line, self.lines, axis=1)[:, np.add(self.columns, self.lines // 2)]

    def frequencies_mhz(self, sampling_mhz: float) -> np.ndarray:
        return fft.rfftfreq(1 << int(1.5 * self.samples).bit_length(), 1 / sampling_mhz)


def line_power(frame: np.ndarray, starts: Sequence[int], samples: int, cycles_per_sample: np.ndarray) -> np.ndarray:
    """(start, frequency, line) power of Hann-gated lines. Few frequencies are wanted, so a matrix beats an FFT."""
    phase, gate = 2 * np.pi * np.outer(cycles_per_sample, np.arange(samples)), np.hanning(samples)
    basis = (np.r_[np.cos(phase), np.sin(phase)] * gate).astype(np.float32)
    power = np.empty((len(starts), len(phase), frame.shape[1]), np.float32)
    for row, start in zip(power, starts, strict=True):
        real, imaginary = np.square(basis @ frame[start : start + samples]).reshape(2, *row.shape)
        np.add(real, imaginary, out=row)
    return power


def window_power(echoes: Echoes, windows: Windows, frequency_mhz: np.ndarray) -> np.ndarray:
    """(row, frequency, column) power, averaged over each window's lines."""
    first = windows.columns[0]
    frame = echoes.frames[0, :, first : windows.columns[-1] + windows.lines]
    power = line_power(frame, windows.rows, windows.samples, frequency_mhz / echoes.sampling_mhz)
    means = ndimage.uniform_filter1d(power, windows.lines, output=power)
    return means[..., windows.lines // 2 :: windows.columns.step][..., : len(windows.columns)]


def mean_power(echoes: Echoes, frequency_mhz: np.ndarray) -> np.ndarray:
    """(row, frequency) power over all of a phantom's lines and frames."""
    windows, cycles = Windows.of(echoes), frequency_mhz / echoes.sampling_mhz
    return np.mean([line_power(f, windows.rows, windows.samples, cycles).mean(axis=2) for f in echoes.frames], axis=0)


def mean_spectrum(echoes: Echoes, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every frequency, and its power at the depths of the core, or at all depths without one."""
    windows = Windows.of(echoes)
    frequency_mhz, depths = windows.frequencies_mhz(echoes.sampling_mhz), np.flatnonzero(core.any(axis=1))
    top, bottom = (depths[0], depths[-1]) if len(depths) else (len(core) // 8, 7 * len(core) // 8)
    starts = np.clip(np.linspace(top, bottom - windows.samples, 24).astype(int), 0, windows.rows[-1])
    gated = sliding_window_view(echoes.frames[0], windows.samples, axis=0)[starts] * np.hanning(windows.samples).astype(
        "f"
    )
    power = (np.abs(fft.rfft(gated, 2 * (len(frequency_mhz) - 1))) ** 2).mean(axis=1)
    return frequency_mhz, (power / np.maximum(power.sum(axis=1, keepdims=True), 1e-30)).mean(axis=0)


def band_of(frequency_mhz: np.ndarray, power: np.ndarray) -> tuple[float, float]:
    """The frequencies round the peak that are within 6 dB of it. A header's own frequency may be far off."""
    power = power * (frequency_mhz >= _LOWEST_MHZ)
    runs = ndimage.label(power >= power.max() * 10**-0.6)[0]
    low, high = frequency_mhz[runs == runs[power.argmax()]][[0, -1]].tolist()
    return low, high


def noise_frequencies_mhz(top_mhz: float, sampling_mhz: float) -> np.ndarray:
    """Where a probe gives nothing, so that what is there is noise. None if the band reaches too high to tell."""
    nyquist = sampling_mhz / 2
    return np.linspace(min(2.2 * top_mhz, 0.85 * nyquist), 0.93 * nyquist, 3 if top_mhz < 0.6 * nyquist else 0)


def envelope_db(echoes: Echoes) -> np.ndarray:
    """The B-mode picture, in dB below its bright end."""
    frame = echoes.frames[0]
    spectrum = fft.rfft(frame, size := fft.next_fast_len(len(frame)), axis=0)
    spectrum[fft.rfftfreq(size, 1 / echoes.sampling_mhz) < _LOWEST_MHZ] = 0
    level = 20 * np.log10(np.abs(fft.ifft(spectrum, size, axis=0)[: len(frame)]) + 1e-20)
    return level - np.percentile(level[::8, ::4], 99.7)
