"""Damaged files must end in a result or a clear error, and in nothing else."""

import gzip
import warnings

import numpy as np
import pytest
from outline_files import box, write_rtstruct, write_seg
from phantoms import GRID, hot_mask, phantom, save, write_pet
from test_tables import GERMAN

import tumetry as tm
from tumetry.io.masks import read_mask
from tumetry.workflows.manifest import read_manifest


def survives(path, read, header_bytes=None, rounds=150):
    rng, whole, refusals = np.random.default_rng(0), path.read_bytes(), 0
    for _ in range(rounds):
        damaged = bytearray(whole)
        for place in rng.integers(min(header_bytes or len(whole), len(whole)), size=rng.integers(1, 8)):
            damaged[place] = rng.choice([0, 255, *b'09-.,;e"\\', rng.integers(256)])
        path.write_bytes(damaged[: rng.integers(len(whole))] if rng.random() < 0.15 else damaged)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                read()
        except tm.InputError as error:
            assert error.cause and error.remedy
            refusals += 1
    assert 0 < refusals < rounds


@pytest.mark.parametrize("index", [0, 5])
def test_dicom_slices(tmp_path, index):
    survives(write_pet(tmp_path)[index], lambda: tm.read_study(tmp_path), header_bytes=1500)


def test_outlines(tmp_path):
    pet = write_pet(tmp_path)
    for path in (
        write_seg(tmp_path / "seg", pet, [hot_mask()]),
        write_rtstruct(tmp_path / "rs", pet[0], {"GTV": [box((10, 30), (-20, 0), z) for z in (109, 112)]}),
    ):
        survives(path, lambda path=path: read_mask(path, GRID))


def test_nifti(tmp_path):
    packed = save(tmp_path / "pet.nii.gz", phantom().values)
    (tmp_path / "pet.nii").write_bytes(gzip.decompress(packed.read_bytes()))
    survives(
        tmp_path / "pet.nii", lambda: tm.read_study(tmp_path / "pet.nii", units="suv"), header_bytes=352, rounds=400
    )


def test_manifests(tmp_path):
    (tmp_path / "m.csv").write_text(GERMAN, encoding="utf-8")
    survives(tmp_path / "m.csv", lambda: read_manifest(tmp_path / "m.csv"), rounds=400)
