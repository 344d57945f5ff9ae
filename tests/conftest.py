import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import tumetry as tm

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("TUMETRY_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "pet").is_dir():
        pytest.skip("the public data is not here: set TUMETRY_DATA")
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return tm.demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="session")
def lung(data):
    return tm.analyze(data / "pet/lung-petct")


@pytest.fixture(scope="session")
def sarcoma(data):
    return tm.analyze(data / "pet/whole-body-sarcoma/image")


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        offline = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=chromium, args=[*offline, "--enable-unsafe-swiftshader"])
