import json
import math
from dataclasses import replace
from datetime import date

import numpy as np
import pydicom
import pytest
from phantoms import codes

import tumetry as tm
from tumetry.core.acquisition import Acquisition, Moment, Overrides, PetHeader, SliceHeader
from tumetry.io.dicom.pet_header import pet_header
from tumetry.pet.body_size import normalising_mass_kg, sul_per_suv, surface_area_m2
from tumetry.pet.checks import acquisition_findings
from tumetry.pet.suv import suv_conversion

DAY, HALF_LIFE_S = date(2024, 1, 8), 6586.2


def at(hours, day=DAY):
    return Moment(day, hours * 3600)


def factor(uptake_s=3600, half_life_s=HALF_LIFE_S):
    return 70_000 / (350e6 * math.exp(-math.log(2) * uptake_s / half_life_s))


def header(**changes):
    slices = (SliceHeader(at(10), 0, 120),) * 2
    plain = PetHeader("BQML", slices, decay_correction="START", weight=70, dose=350e6, half_life_s=HALF_LIFE_S)
    return replace(
        plain, **{"injection_time": at(9, None), "series_time": at(10), "height_m": 1.75, "sex": "M"} | changes
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, factor()),
        ({"weight": 70_000, "dose": 350}, factor()),
        ({"decay_correction": "ADMIN"}, factor(0)),
        ({"injection_datetime": at(8.5)}, factor(5400)),
        ({"injection_datetime": at(8.5, date(1999, 1, 1))}, factor(5400)),
        ({"injection_datetime": at(0)}, factor()),
        (
            {"injection_time": at(23.5, None), "series_time": at(0.5), "slices": (SliceHeader(at(0.5), 0, 120),)},
            factor(),
        ),
        ({"half_life_s": 282_276, "injection_datetime": at(10, date(2024, 1, 4))}, factor(4 * 86_400, 282_276)),
        # Every bed carries the same acquisition time, or a frame reference time of 0.
        ({"slices": tuple(SliceHeader(at(10), s, 120) for s in (60, 600, 1200))}, factor()),
        ({"slices": tuple(SliceHeader(at(10 + h), 0, 120) for h in (0.4, 0.2, 0)), "series_time": at(12)}, factor()),
        # An anonymiser overwrote the series time, or shifted every date but GE's private one.
        ({"series_time": at(11 + 11 / 60 + 11 / 3600)}, factor()),
        ({"stated_reference": at(9.75, date(1924, 1, 8))}, factor(2700)),
        (
            {
                "stated_reference": at(10, date(1924, 5, 1)),
                "half_life_s": 282_276,
                "injection_datetime": at(10, date(2024, 1, 4)),
            },
            factor(4 * 86_400, 282_276),
        ),
        (
            {"series_time": None, "manufacturer": "GE MEDICAL SYSTEMS", "slices": (SliceHeader(at(10.1), 360, 120),)},
            factor(),
        ),
        ({"series_time": None, "manufacturer": "SIEMENS", "slices": (SliceHeader(at(10.1), 419.94, 120),)}, factor()),
        ({"units": "GML"}, 1),
        ({"units": "GML", "suv_type": "LBM"}, 70 / (77 - 120 * 0.16)),
        ({"units": "GML", "suv_type": "IBW", "sex": "F"}, 70 / (45.5 + 0.91 * 23)),
        ({"units": "CM2ML"}, 70_000 / 18_481),
        ({"units": "CNTS", "slices": (SliceHeader(philips_suv_factor=0.002, philips_bqml_factor=5),)}, 0.002),
        (
            {"units": "CNTS", "slices": (SliceHeader(at(10), philips_suv_factor=0, philips_bqml_factor=5),)},
            5 * factor(),
        ),
        ({"slices": (SliceHeader(at(10), philips_suv_factor=0.002),)}, factor()),
    ],
)
def test_each_rule_gives_the_factor_worked_by_hand(changes, expected):
    assert suv_conversion(header(**changes)).factors == pytest.approx(expected, rel=1e-4)


def test_without_decay_correction_each_slice_is_decayed_to_its_own_mean_time():
    slices = (SliceHeader(at(10), None, 600), SliceHeader(at(10.5), None, 600))
    seconds = np.linspace(0, 600, 6001)
    expected = [1 / np.mean([1 / factor(start + s) for s in seconds]) for start in (3600, 5400)]
    assert suv_conversion(header(decay_correction="NONE", slices=slices)).factors == pytest.approx(expected, rel=1e-6)


def test_a_start_worked_out_from_frame_times_carries_a_finding():
    assert codes(suv_conversion(header(series_time=at(13)))) == {"scan_start_inferred"}
    assert not codes(suv_conversion(header()))


@pytest.mark.parametrize("bad", [None, 0, -70])
@pytest.mark.parametrize(("field", "word"), [("weight", "weight"), ("dose", "dose"), ("half_life_s", "half-life")])
def test_a_missing_zero_or_negative_input_is_refused_by_name(field, word, bad):
    with pytest.raises(tm.InputError, match=word):
        suv_conversion(header(**{field: bad}))


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"injection_time": None}, "injection time"),
        ({"injection_time": at(0, None)}, "injection time"),
        ({"injection_time": at(12, None)}, "after the scan"),
        ({"half_life_s": 282_276}, "injection date"),
        ({"units": "CNTS"}, "Philips scale factor"),
        ({"units": "PROPCNTS"}, "PROPCNTS"),
        ({"attenuation_corrected": False}, "attenuation"),
        ({"slices": (SliceHeader(at(10), intercept=3),)}, "intercept"),
        ({"units": "GML", "suv_type": "LBM", "height_m": None}, "height"),
        ({"units": "GML", "suv_type": "LBM", "sex": ""}, "sex"),
        ({"decay_correction": "NONE", "slices": (SliceHeader(at(10)),)}, "frame duration"),
        ({"decay_correction": ""}, "decay corrected"),
        ({"slices": (SliceHeader(),)}, "acquisition time"),
    ],
)
def test_what_cannot_be_known_is_refused(changes, word):
    with pytest.raises(tm.InputError, match=word):
        suv_conversion(header(**changes))


@pytest.mark.parametrize("stored", [{}, {"units": "GML"}, {"decay_correction": "ADMIN"}])
@pytest.mark.parametrize(
    ("overrides", "ratio"),
    [
        (Overrides(weight_kg=77), 1.1),
        (Overrides(dose_mbq=200, residual_mbq=25), 2),
        (Overrides(uptake_min=90), factor(5400) / factor()),
        (Overrides(injection_time=at(8.5, None)), factor(5400) / factor()),
    ],
)
def test_an_override_corrects_suv_however_it_was_stored_and_is_recorded(stored, overrides, ratio):
    corrected = suv_conversion(header(**stored), overrides)
    assert corrected.factors / suv_conversion(header(**stored)).factors == pytest.approx(ratio)
    assert set(corrected.acquisition.overrides) == {name for name, value in vars(overrides).items() if value}


def test_body_size_formulas():
    assert surface_area_m2(70, 175) == pytest.approx(1.848, abs=1e-3)
    assert normalising_mass_kg("LBMJANMA", 70, 175, "M") == pytest.approx(55.86, abs=0.01)
    assert normalising_mass_kg("LBMJAMES128", 70, 175, "O") == pytest.approx((56.52 + 51.22) / 2)
    assert sul_per_suv(Acquisition(weight_kg=70, sex="M")) is None


def test_unusual_values_are_findings():
    odd = Acquisition(weight_kg=7, dose_mbq=10, uptake_min=159, glucose_mmol_l=110)
    assert len(acquisition_findings(odd)) == 4
    assert not acquisition_findings(Acquisition(weight_kg=70, dose_mbq=300, uptake_min=60, glucose_mmol_l=5))


def test_all_reference_objects(data):
    folders = sorted((data / "pet/suv-reference-objects").glob("DRO_*_*"))
    assert len(folders) == 17
    for folder in folders:
        for mask in ("mask/DRO_mask.nii.gz", "RS"):
            study = tm.read_study(folder / "PT", mask=folder / mask)
            values = study.suv.values.take(np.concatenate([segment.voxels for segment in study.mask]))
            tolerance = 0.03 if folder.name == "DRO_2_3" else 0.005
            assert np.percentile(values, [0, 50, 100]) == pytest.approx([0.2, 1, 4], abs=tolerance), folder.name


def test_all_vendor_headers(data):
    folder = data / "pet/vendor-headers"
    expected = json.loads((folder / "expected_suvbw_factor.json").read_text())
    assert len(expected) == 8
    for name, wanted in expected.items():
        instances = json.loads((folder / f"{name}-instances.json").read_text())
        dataset, drug = pydicom.Dataset(), pydicom.Dataset()
        for key, value in instances[0].items():
            if pydicom.datadict.tag_for_keyword(key):
                setattr(drug if key.startswith("Radio") else dataset, key, value)
        dataset.RadiopharmaceuticalInformationSequence = [drug]
        slices = [
            one | {"RescaleSlope": "1", "PhilipsSuvFactor": one["PhilipsPETPrivateGroup"].get("SUVScaleFactor")}
            for one in instances
        ]
        slices = [{key: str(value) for key, value in one.items()} for one in slices]
        assert suv_conversion(pet_header(dataset, slices)).factors == pytest.approx(wanted, rel=1e-3), name
