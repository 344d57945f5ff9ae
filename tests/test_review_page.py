import io
import shutil

import numpy as np
import pytest
from phantoms import GRID, HOT_ML, hot_mask, phantom, restored, rows, save
from PIL import Image

import tumetry as tm

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


def opened(browser, url):
    page = browser.new_page(viewport={"width": 1400, "height": 800})
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda request: request.url.startswith(url.split("#")[0]) or page.problems.append(request.url))
    page.goto(url)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def dark_centre(page, clip):
    """Where the black voxels are on the screen, inside a white picture."""
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")).max(axis=2)
    dark = (pixels < 10)[25:-25, 25:-25]
    return np.argwhere(dark).mean(axis=0)[::-1] + 25 + (clip["x"], clip["y"])


def tiles(page):
    sides = page.evaluate(
        "import('./app.js').then(m => m.page.current.planes.nv.screenSlices.map(t => t.leftTopWidthHeight))"
    )
    box = page.locator("#current .planes").bounding_box()
    return [{"x": box["x"] + x, "y": box["y"] + y, "width": w, "height": h} for x, y, w, h in sides]


def on_axial(page, row, column):
    """The phantom is 120 mm wide, which fills the tile, and 80 mm deep."""
    tile = tiles(page)[0]
    return tile["x"] + tile["width"] * (column + 0.5) / 24, tile["y"] + tile["height"] * (20 + 4 * (row + 0.5)) / 120


@pytest.fixture
def server(tmp_path):
    suv = phantom()
    suv.values[2:5, 13:16, 3:6] = 5
    stored = (2, 0, 1), (True, False, True)
    files = {
        name: save(tmp_path / f"{name}.nii.gz", *restored(v, GRID, *stored))
        for name, v in (("pet", suv.values), ("mask", hot_mask()))
    }
    tm.run(files["pet"], tmp_path / "out", mask=files["mask"], units="suv", patient_id="<i>p</i>")
    with tm.review(tmp_path / "out") as running:
        yield running


def test_a_reader_clicks_through_a_study(browser, server):
    page, other = opened(browser, server.url), opened(browser, server.url)
    page.bring_to_front()
    expect(page.locator("#patient")).to_have_text("<i>p</i>")

    def shows(voxels):
        expect(page.locator("#totals b").first).to_have_text(f"{voxels * GRID.voxel_ml:.2f}" if voxels else "0")

    # The lesion is low, at the front and on the patient's left, which is the screen's right.
    for clip, side in zip(tiles(page), ((1, -1), (1, 1), (-1, 1)), strict=True):
        middle = clip["x"] + clip["width"] / 2, clip["y"] + clip["height"] / 2
        assert tuple(np.sign(dark_centre(page, clip) - middle)) == side
    page.keyboard.press("o")
    clip = page.locator("#current .projection").bounding_box()
    x, y = dark_centre(page, clip)
    assert x > clip["x"] + 0.6 * clip["width"]
    page.keyboard.press("o")
    page.mouse.click(x, y)
    page.keyboard.press("x")
    shows(0)
    page.get_by_label("Count focus 1").click()
    shows(60)
    page.mouse.move(*on_axial(page, 14, 4))
    expect(page.locator("#readout")).to_contain_text("SUV 5.00    LPS -40, 16, 112 mm")
    page.get_by_role("button", name="Add").click()
    page.mouse.click(*on_axial(page, 14, 4))
    shows(87)
    page.keyboard.press("b")
    page.fill("#radius", "1")
    page.mouse.move(*on_axial(page, 14, 6))
    page.mouse.down()
    page.mouse.move(*on_axial(page, 14, 10), steps=3)
    page.mouse.up()
    shows(92)
    page.get_by_role("button", name="Erase").click()
    page.mouse.click(*on_axial(page, 5, 17))
    shows(91)
    page.get_by_role("button", name="Undo").click()
    shows(92)
    page.click("#sign")
    expect(page.locator("#message")).to_contain_text("name")
    page.fill("#reader", "A. Reader")
    page.click("#sign")
    expect(page.locator("#state")).to_have_text("Signed by A. Reader")

    other.bring_to_front()
    other.get_by_label("Count focus 1").click()
    expect(other.locator("#message")).to_contain_text("changed elsewhere")
    expect(other.locator("#state")).to_have_text("Signed by A. Reader")
    assert not page.problems and not other.problems
    page.close(), other.close(), server.close()
    (study,), (first, added) = (rows(server.desk.out / f"{name}.csv") for name in ("studies", "lesions"))
    assert (study["review"], study["reader"]) == ("signed", "A. Reader")
    assert [float(row["mtv_ml"]) for row in (first, added)] == pytest.approx([HOT_ML, 32 * GRID.voxel_ml])
    assert float(first["x_mm"]) > 0 > float(added["x_mm"])


def test_a_follow_up_beside_its_baseline_and_the_other_modalities(browser, demo, tmp_path):
    out = shutil.copytree(demo.folder, tmp_path / "demo", ignore=shutil.ignore_patterns("simulated-scans"))
    folders = demo.studies().folder
    with tm.review(out) as server:
        page = opened(browser, f"{server.url}#{folders[5]}")
        expect(page.locator("#response")).to_contain_text("PERCIST PMR")
        expect(page.locator("#earlier .caption")).to_contain_text("2024-01-08")
        page.keyboard.press("ArrowDown")
        page.select_option("#match", "")
        expect(page.locator("#response")).to_contain_text("PERCIST PMD")
        for folder, title in ((folders[0], "FTV"), (folders[6], "ESD")):
            page.click(f'a[href="#{folder}"]')
            expect(page.locator("#totals")).to_contain_text(title)
            page.click("#clear")
            expect(page.locator("#totals b").first).to_have_text("0" if title == "FTV" else "–")
        assert not page.problems
        page.close()
