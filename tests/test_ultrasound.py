import csv
import json
import shutil
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from phantoms import codes, command, rows
from PIL import Image as Raster
from scipy.io import savemat

import tumetry as tm
from tumetry.io.rf import read_rf, write_sonix
from tumetry.simulate import echoes
from tumetry.simulate.echoes import BREAST, PHANTOM, Medium, simulate_rf, simulate_tumour
from tumetry.ultrasound import habitats
from tumetry.ultrasound.faran import Material, cross_section_m2_sr
from tumetry.ultrasound.phantom import Phantom
from tumetry.ultrasound.spectra import Windows, window_power

SHAPE = (1560, 170)
WATER = Material(1026.8, 1477.3)


@cache
def reference(shape=SHAPE):
    rng = np.random.default_rng(99)
    return np.array([simulate_rf(np.zeros(shape, int), [PHANTOM], rng) for _ in range(4)])


@cache
def tumour(medium=None, seed=0):
    return simulate_tumour(np.random.default_rng(seed), [medium or Medium(120, 38, 0.7)], [1])


def files(folder, rf, core):
    write_sonix(folder / "a.rf", rf[None], 40, 6.5)
    write_sonix(folder / "ref.rf", reference(rf.shape), 40, 6.5)
    np.save(folder / "core.npy", core > 0)
    (folder / "phantom.toml").write_text(echoes.phantom_description())
    paths = {"reference_rf": "ref.rf", "mask": "core.npy", "phantom": "phantom.toml"}
    return {name: folder / file for name, file in paths.items()} | {"line_pitch_mm": 0.2}


def features(path, **options):
    return tm.analyze(path, **options).measurements.features


def write_clarius(path, frames, gains_db=(20, 30), own_gain_db=None):
    count, samples, lines = frames.shape
    depth_mm = np.arange(samples) * 0.77 / 40
    gain_db = np.interp(depth_mm, (0, 30), own_gain_db or gains_db) - 25
    frames = (frames * 10 ** (gain_db[:, None] / 20)).round().astype("<i2")
    body = b"".join(np.uint64(100 + n).tobytes() + frame.T.tobytes() for n, frame in enumerate(frames))
    path.write_bytes(np.array([1, count, lines, samples, 2], "<u4").tobytes() + body)

    def curve(pair):
        return f"{{ 0.00mm, {pair[0]:.2f}dB }}{{ 30.00mm, {pair[1]:.2f}dB }}"

    path.with_suffix(".yml").write_text(f"tgc: {curve(gains_db)}\ntype: RF\nsampling rate: 40 MHz\ndelay samples: 0\n")
    path.with_suffix(".tgc").write_text(f"timestamp: 100 {curve(own_gain_db) if own_gain_db else ''}\n")


@pytest.mark.parametrize(
    "medium", [Medium(80, 46, 0.4), Medium(110, 40, 0.8), Medium(150, 34, 1.2), Medium(190, 30, 0.6)]
)
def test_scatterers_come_back(tmp_path, medium):
    found = features(tmp_path / "a.rf", **files(tmp_path, *tumour(medium)))
    assert found["core_mean_esd_um"] == pytest.approx(medium.esd_um, rel=0.05)
    assert found["attenuation_db_cm_mhz"] == pytest.approx(medium.attenuation_db_cm_mhz, abs=0.05)
    assert found["core_mean_eac_db"] == pytest.approx(medium.eac_db, abs=1)
    assert found["margin_mean_esd_um"] == pytest.approx(BREAST.esd_um, rel=0.15)


def test_shared_spectra_equal_an_fft_of_each_window(tmp_path):
    files(tmp_path, *tumour())
    signal = read_rf(tmp_path / "a.rf").echoes([0], None, 0.2)
    windows = Windows.of(signal)
    frequencies = windows.frequencies_mhz(40)
    power = window_power(signal, windows, frequencies[25:50])
    assert (windows.samples, windows.lines, windows.rows.step) == (104, 10, 5)
    for row, column in np.random.default_rng(0).integers((len(windows.rows), len(windows.columns)), size=(30, 2)):
        block = signal.frames[0, 5 * row : 5 * row + 104, column : column + 10].T * np.hanning(104)
        alone = (np.abs(np.fft.rfft(block, 256)) ** 2).mean(axis=0)[25:50]
        np.testing.assert_allclose(10 * np.log10(power[row, :, column] / alone), 0, atol=1e-3)


def test_planted_habitats_are_found_in_order_of_mbf(tmp_path):
    rf, layout = simulate_tumour(
        np.random.default_rng(1), [Medium(130, 33, 0.7), Medium(110, 43, 0.7), Medium(100, 32, 0.7)], (1, 1, 1)
    )
    analysis = tm.analyze(tmp_path / "a.rf", **files(tmp_path, rf, layout))
    maps, pixels = analysis.maps[0], habitats.Pixels.of(analysis.maps[0])
    model, bics = habitats.fit_at_elbow([pixels])
    found = pixels.as_picture(model.label(pixels))
    depth, line = (
        np.rint((o + s * np.arange(n)) / mm).astype(int)
        for o, s, n, mm in zip(maps.origin_mm, maps.step_mm, found.shape, (0.77 / 40, 0.2), strict=True)
    )
    truth = layout[np.ix_(depth, line)]
    assert len(model.means) == 3, bics
    for label, planted in enumerate((2, 1, 3)):
        a, b = (found == label) & (truth > 0), truth == planted
        assert 2 * (a & b).sum() / (a.sum() + b.sum()) >= 0.9


def test_an_absent_habitat_is_missing_and_not_zero():
    model = habitats.HabitatModel([0, 1, 2, 3], [0] * 4, [1] * 4, [[9] * 4, [5] * 4, [1] * 4], [np.eye(4).tolist()] * 3)
    values = 9 + np.random.default_rng(0).normal(0, 0.1, (4, 30)).astype("f")
    pixels = habitats.Pixels(values, np.zeros((2, 30), int), np.full((4, 30), -1), np.zeros(30, int))
    found = dict(zip(habitats.habitat_names(3), habitats.habitat_features(model, [[pixels]])[0], strict=True))
    assert len(found) + 17 == 56
    assert found["habitat1_mean_mbf_db"] == pytest.approx(9, abs=0.1) and found["habitat1_area_share"] == 1
    assert np.isnan([found["habitat2_mean_mbf_db"], found["habitat1_minus_3_esd_um"]]).all()


def test_faran_gives_the_tungsten_carbide_sphere():
    section = cross_section_m2_sr(np.array([38e3]), 0.01905, Material(14900, 6853, 4171), WATER)
    assert 10 * np.log10(section[0]) == pytest.approx(-42.3297, abs=1e-3)


def test_faran_gives_the_benchmark_spheres(data):
    table = np.genfromtxt(data / "ultrasound/spheres/sphere_ts_jech2015.csv", delimiter=",", skip_header=1)
    spheres = [Material(1e12, 1e4), Material(1e-9, 3e4), Material(1.24, 345), Material(1028.9, 1480.3)]
    for sphere, expected in zip(spheres, table.T[1:], strict=True):
        found = 10 * np.log10(cross_section_m2_sr(1e3 * table[:, 0], 0.01, sphere, WATER))
        np.testing.assert_allclose(found, expected, atol=0.011)


def test_small_beads_scatter_as_rayleigh_says():
    beads = {"diameter_um": [6], "grams_per_litre": 4, "medium_density_kg_m3": 1000}
    found = Phantom(attenuation_db_cm_mhz=0.5, sound_speed_m_s=1500, beads=beads).backscatter(np.array([2.0]))[0]
    softness = 1000 * 1500**2 / (2380 * (5572**2 - 4 / 3 * 3376**2))
    section_m2 = (2 * np.pi * 2e6 / 1500) ** 4 * 3e-6**6 * ((1 - softness) / 3 + 1380 / 5760) ** 2
    assert found == pytest.approx(section_m2 * 4 / 2380 / (4 / 3 * np.pi * 3e-6**3) / 100, rel=0.01)


def test_every_format_gives_the_same_numbers(tmp_path):
    rf, core = tumour()
    options = files(tmp_path, rf, core)
    expected = features(tmp_path / "a.rf", **options)
    data = (tmp_path / "a.rf").read_bytes()
    (tmp_path / "tagged.rf").write_bytes(data[:76] + b"\1\2\3\4" + data[76:])
    np.save(tmp_path / "a.npy", rf.T.astype(float))
    savemat(tmp_path / "a.mat", {"RF": rf, "fs": 40e6})
    image = sitk.GetImageFromArray(rf.T)
    image.SetSpacing((0.77 / 40, 0.2))
    sitk.WriteImage(image, tmp_path / "a.mha")
    Raster.fromarray(255 * (core > 0).astype(np.uint8)).save(tmp_path / "core.png")
    for name, more in {
        "tagged.rf": {},
        "a.npy": {"sampling_mhz": 40},
        "a.mat": {},
        "a.mha": {"line_pitch_mm": None},
    }.items():
        found = features(tmp_path / name, **options | more | {"mask": tmp_path / "core.png"})
        assert found == pytest.approx(expected, rel=1e-4), name
    write_clarius(tmp_path / "a.raw", rf[None], own_gain_db=(29, 22))
    write_clarius(tmp_path / "ref.raw", reference())
    assert features(tmp_path / "a.raw", **options | {"reference_rf": tmp_path / "ref.raw"}) == pytest.approx(
        expected, rel=0.02
    )


def test_bad_input_is_refused_by_name(tmp_path):
    rf, core = tumour()
    options = files(tmp_path, rf, core)
    write_sonix(tmp_path / "other.rf", reference(), 40, 10)
    (tmp_path / "cut.rf").write_bytes((tmp_path / "a.rf").read_bytes()[:-100])
    Raster.fromarray(np.abs(rf).clip(0, 255).astype(np.uint8)).save(tmp_path / "picture.png")
    np.save(tmp_path / "envelope.npy", np.abs(rf))
    np.save(tmp_path / "objects.npy", np.array([[{}]] * 2), allow_pickle=True)
    np.save(tmp_path / "small.npy", core[::2])
    (tmp_path / "bad.toml").write_text("attenuation = 0.5")
    for scan, more, message in [
        ("a.rf", {"reference_rf": tmp_path / "other.rf"}, "other.rf: .*transmit frequency 10 MHz, not 6.5"),
        ("cut.rf", {}, "cut.rf: it is cut short"),
        ("picture.png", {}, "picture.png: it is a B-mode"),
        ("envelope.npy", {"sampling_mhz": 40}, "envelope.npy: .*not RF"),
        ("envelope.npy", {}, "envelope.npy: its sampling rate is unknown"),
        ("objects.npy", {}, "objects.npy: .*unknown kind"),
        ("a.rf", {"line_pitch_mm": None}, "a.rf: its line pitch is unknown"),
        ("a.rf", {"mask": tmp_path / "small.npy"}, "small.npy: the mask is 780 x 170"),
        ("a.rf", {"phantom": tmp_path / "bad.toml"}, "bad.toml: .*attenuation_db_cm_mhz"),
        ("a.rf", {"phantom": None}, "a.rf: it needs both"),
    ]:
        with pytest.raises(tm.InputError, match=message):
            tm.analyze(tmp_path / scan, **options | more)


def test_clipped_and_noise_only_windows_are_invalid(tmp_path):
    rf, core = tumour()
    rf = rf.copy()
    rf[600:800, 40:60] = (rf[600:800, 40:60] * 1e3).clip(-32768, 32767)
    rf[700:1000, 100:130] = np.random.default_rng(0).normal(0, 3, (300, 30))
    analysis = tm.analyze(tmp_path / "a.rf", **files(tmp_path, rf, core))
    maps = analysis.maps[0]
    for sample, line, valid in ((700, 50, False), (850, 115, False), (800, 80, True)):
        row, column = ((np.array([sample * 0.77 / 40, line * 0.2]) - maps.origin_mm) / maps.step_mm).astype(int)
        assert np.isnan(maps.values[:, row, column]).tolist() == [not valid] * 5
    assert "invalid_windows" in codes(analysis)
    assert analysis.measurements.features["core_mean_esd_um"] == pytest.approx(120, rel=0.05)


def test_the_real_files(data, tmp_path):
    folder = data / "ultrasound"
    frame = read_rf(folder / "sonix/phant1.rf").frames[0]
    write_sonix(tmp_path / "a.rf", frame[None, :, 135:240], 40, 10)
    write_sonix(tmp_path / "ref.rf", frame[None, :, 20:125], 40, 10)
    core = np.zeros((2864, 105), bool)
    core[450:1400] = True
    np.save(tmp_path / "core.npy", core)
    (tmp_path / "phantom.toml").write_text("attenuation_db_cm_mhz = 0.5")
    paths = {"reference_rf": tmp_path / "ref.rf", "mask": tmp_path / "core.npy", "phantom": tmp_path / "phantom.toml"}
    sonix = tm.analyze(tmp_path / "a.rf", line_pitch_mm=0.15, **paths)
    assert sonix.measurements.features["attenuation_db_cm_mhz"] == pytest.approx(0.5, abs=0.05)
    assert sonix.measurements.band_mhz == pytest.approx((4.1, 6.9), abs=0.3)
    assert sonix.measurements.features["core_mean_esd_um"] is None and "no_backscatter" in codes(sonix)

    mouse = tm.analyze(
        folder / "mouse-liver/MouseLiverRF.mha", mask=folder / "mouse-liver/MouseLiverRF-label.mha", sampling_mhz=60
    )
    assert mouse.measurements.plane_count == 4 and "no_reference" in codes(mouse)
    assert mouse.measurements.band_mhz == pytest.approx((9.6, 16.4), abs=0.6)
    with pytest.raises(tm.InputError, match="B-mode picture of 304 lines x 592 samples"):
        read_rf(folder / "clarius/carotid/doppler/carotid_env.raw")
    for suffix in (".yml", ".tgc"):
        shutil.copyfile(folder / f"clarius/carotid/carotid_rf{suffix}", tmp_path / f"c{suffix}")
    (tmp_path / "c.raw").write_bytes(np.array([0, 1, 192, 3120, 2], "<u4").tobytes() + bytes(8 + 2 * 192 * 3120))
    clarius = read_rf(tmp_path / "c.raw")
    assert (clarius.sampling_mhz, clarius.delay_samples, clarius.gains[0].tolist()) == (60, 62, [[0, 23], [40, 26]])


def write_cohort(folder, count, planes=1, shape=(1100, 130)):
    """Responders differ only in the scatterer size of a small, bright habitat. The rest of each tumour varies more."""
    rng, table = np.random.default_rng(0), []
    files(folder, np.zeros(shape, np.int16), np.zeros(shape))
    for number in range(count):
        size = 112 + 22 * (number % 2) + rng.normal(0, 3)
        media = [Medium(size, 48 - 40 * np.log10(size / 112), 0.7), Medium(rng.normal(120, 13), rng.normal(32, 1), 0.7)]
        for plane in range(planes):
            rf, layout = simulate_tumour(rng, media, (share := rng.uniform(0.2, 0.4), 1 - share), shape)
            write_sonix(folder / f"{number}-{plane}.rf", rf[None], 40, 6.5)
            np.save(folder / f"{number}-{plane}.npy", layout > 0)
            table.append(
                [
                    f"p{number}",
                    f"{number}-{plane}.rf",
                    f"{number}-{plane}.npy",
                    "ref.rf",
                    "phantom.toml",
                    0.2,
                    number % 2,
                ]
            )
    with (folder / "cohort.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["patient_id", "rf", "mask", "reference_rf", "phantom", "line_pitch_mm", "response"], *table]
        )
    return folder / "cohort.csv"


def test_planes_are_averaged_and_a_rerun_reuses_them(tmp_path):
    manifest = write_cohort(tmp_path, 1, planes=2)
    results = tm.run(manifest, tmp_path / "out")
    options = files(tmp_path, np.zeros((1100, 130), np.int16), np.zeros((1100, 130)))
    alone = [features(tmp_path / f"0-{n}.rf", **options | {"mask": tmp_path / f"0-{n}.npy"}) for n in (0, 1)]
    assert results.studies().modality.tolist() == ["US"]
    for name in ("core_mean_mbf_db", "attenuation_db_cm_mhz"):
        assert results.features()[f"baseline_{name}"][0] == pytest.approx(np.mean([f[name] for f in alone]), abs=0.1)
    manifest = write_cohort(tmp_path, 1, planes=1)
    assert tm.run(manifest, tmp_path / "out").summary.analysed == 1
    assert tm.run(manifest, tmp_path / "out").summary.reused == 1


def test_a_planted_habitat_effect_is_predicted_end_to_end(tmp_path, monkeypatch):
    out, model = tmp_path / "out", tmp_path / "model"
    assert command("run", write_cohort(tmp_path, 30), "-o", out).exit_code == 0
    fitted_on, fit = [], habitats.fit_habitats
    monkeypatch.setattr(
        habitats, "fit_habitats", lambda planes, count: fitted_on.append(len(planes)) or fit(planes, count)
    )
    assert (
        command("fit", out, "--target", "response", "--preset", "habitat-boost", "--repeats", 1, "-o", model).exit_code
        == 0
    )
    result = json.loads((model / "validation.json").read_text())
    assert result["auc"] > 0.9 and result["auc"] > result["comparison_sets"]["core"]["auc"] + 0.1
    assert fitted_on.count(24) == 5, "each fold fits its own habitats, on its training patients"
    assert result["habitats"]["in_group_proportion"][0] > 0.8
    assert command("predict", model, out, "-o", tmp_path / "p.csv").exit_code == 0
    assert np.mean([int(row["prediction"]) == int(row["patient_id"][1:]) % 2 for row in rows(tmp_path / "p.csv")]) > 0.9
