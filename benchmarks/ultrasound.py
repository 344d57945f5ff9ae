"""Ultrasound on simulated RF: accuracy over a range of scatterers, and speed."""

import itertools
import resource
import time
from dataclasses import replace

import numpy as np
from common import TUMETRY, best_of, in_scratch, run_parts, timed_command

import tumetry as tm
from tumetry.core.rf import Echoes, RfPlane
from tumetry.io.rf import write_sonix
from tumetry.simulate import echoes
from tumetry.simulate.echoes import PHANTOM, Medium, simulate_rf, simulate_tumour
from tumetry.ultrasound import habitats, maps
from tumetry.ultrasound.phantom import Phantom, calibrate
from tumetry.ultrasound.spectra import Windows

FRAME = (3120, 512)
RNG = np.random.default_rng(2024)
MIXED = [Medium(130, 33, 0.7), Medium(110, 43, 0.7), Medium(100, 32, 0.7)]


def exam(folder, planes, reference):
    """Each plane is its RF and its core."""
    write_sonix(folder / "ref.rf", reference, 40, 6.5)
    (folder / "phantom.toml").write_text(echoes.phantom_description())
    lines = ["patient_id,rf,mask,reference_rf,phantom,line_pitch_mm"]
    for number, (rf, core) in enumerate(planes):
        write_sonix(folder / f"{number}.rf", rf[None], 40, 6.5)
        np.save(folder / f"{number}.npy", core > 0)
        lines.append(f"p,{number}.rf,{number}.npy,ref.rf,phantom.toml,{echoes.LINE_PITCH_MM}")
    (folder / "m.csv").write_text("\n".join(lines))
    return folder / "m.csv"


def phantom_frames(shape, count):
    return np.array([simulate_rf(np.zeros(shape, int), [PHANTOM], RNG) for _ in range(count)])


def accuracy(work):
    reference = phantom_frames((1560, 170), 4)
    for esd_um in (40, 60, 80, 120, 160, 200):
        errors = []
        for attenuation, brighter_db in itertools.product((0.4, 0.8, 1.2), (0, 6)):
            medium = Medium(esd_um, 38 - 45 * np.log10(esd_um / 120) + brighter_db, attenuation)
            listed = exam(work, [simulate_tumour(RNG, [medium], [1]) for _ in range(3)], reference)
            found = tm.analyze(listed).measurements.features
            size, loss = found["core_mean_esd_um"] / esd_um - 1, found["attenuation_db_cm_mhz"] - attenuation
            errors.append((100 * size, loss, found["core_mean_eac_db"] - medium.eac_db))
        print("{} µm: at worst {:.1f}%, {:.3f} dB/cm/MHz, {:.2f} dB".format(esd_um, *np.abs(errors).max(axis=0)))


def by_loop(signal, calibration, windows, rows, attenuation):
    """Each window on its own: a 256-point FFT of each line, then two straight-line fits."""
    f, gate = calibration.frequency_mhz, np.hanning(windows.samples)
    bins, k = np.rint(f / signal.sampling_mhz * 256).astype(int), 2 * np.pi * f * 1e4 / 1540
    values = np.empty((len(rows), len(windows.columns), 4))
    for (n, row), (column, left) in itertools.product(enumerate(rows), enumerate(windows.columns)):
        top = windows.rows[row]
        block = signal.frames[0, top : top + windows.samples, left : left + windows.lines].T * gate
        power = (np.abs(np.fft.rfft(block, 256)) ** 2).mean(axis=0)[bins]
        depth_cm = (top + (windows.samples - 1) / 2) * signal.sample_mm / 10
        level = 10 * np.log10(power / calibration.power[row])
        level += 2 * f * (attenuation - calibration.attenuation_db_cm_mhz) * depth_cm
        slope, intercept = np.polyfit(f, level, 1)
        fall, height = np.polyfit(k**2, np.log(9 * calibration.backscatter_per_cm_sr * 10 ** (level / 10) / k**4), 1)
        values[n, column] = intercept + slope * (f[0] + f[-1]) / 2, intercept, fall, height
    return values


def frame(work):
    rf, reference = (
        Echoes(frames.astype("f"), np.zeros(frames.shape, bool), 40, 0.1)
        for frames in (simulate_rf(np.zeros(FRAME, int), [Medium(120, 38, 0.6)], RNG)[None], phantom_frames(FRAME, 1))
    )
    f = np.arange(2.0, 11)
    table = {"frequency_mhz": f.tolist(), "backscatter_per_cm_sr": PHANTOM.backscatter_per_cm_sr(f).tolist()}
    calibration = calibrate(reference, Phantom(attenuation_db_cm_mhz=0.576, **table), (3.5, 8.5))
    plane, windows = RfPlane(rf, np.ones(FRAME, bool), calibration), Windows.of(rf)

    def ours():
        normalised = maps.normalise(plane, calibration)
        return maps.fit_maps(normalised, maps.compensated_db(normalised, 1.0)).values

    rows = np.arange(5, len(windows.rows), 30)
    (ours_s, made), (loop_s, looped) = best_of(ours, 5), best_of(lambda: by_loop(rf, calibration, windows, rows, 1), 1)
    loop_s *= len(windows.rows) / len(rows)
    error_db = np.nanmax(np.abs(np.moveaxis(made[2:4, rows], 0, 2) - looped[..., :2]))
    print(f"maps of 512 x 3,120: {ours_s:.3f} s, a loop (from {len(rows)} rows) {loop_s:.0f} s")
    print(f"{loop_s / ours_s:.0f}x, within {error_db:.1g} dB")


def patient(work):
    shape = (2080, 300)
    listed = exam(work, [simulate_tumour(RNG, MIXED, (1, 1, 1), shape) for _ in range(7)], phantom_frames(shape, 4))
    seconds, gb = min(timed_command([*TUMETRY, "run", listed, "-o", work / f"out{n}"]) for n in range(2))
    api_s, analysis = best_of(lambda: tm.analyze(listed), 2)
    print(f"seven planes of 40 x 60 mm: {seconds:.1f} s and {gb:.2f} GB with the report; tm.analyze {api_s:.1f} s")
    start = time.perf_counter()
    planes = [
        habitats.Pixels.of(replace(plane, values=plane.values * np.float32(RNG.normal(1, 0.02))))
        for _ in range(180)
        for plane in analysis.maps.values()
    ]
    habitats.fit_habitats(planes, 3)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"habitats of 180 such patients: {time.perf_counter() - start:.0f} s, {peak_gb:.1f} GB")


if __name__ == "__main__":
    run_parts(*map(in_scratch, (frame, patient, accuracy)))
