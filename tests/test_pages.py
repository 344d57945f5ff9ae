import base64
import io

import numpy as np
from phantoms import hot_mask, save, write_pet
from PIL import Image

import tumetry as tm
from tumetry.report.cohort import cohort_page
from tumetry.report.pictures import fused_slices, projections
from tumetry.workflows.summarise import Cohort


def test_the_patients_left_is_on_the_pictures_right_and_the_head_is_up(tmp_path):
    write_pet(tmp_path / "pet")
    analysis = tm.analyze(tmp_path / "pet", mask=save(tmp_path / "m.nii.gz", hot_mask()))

    def dark_centre(uri, below=60):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))).convert("L"))
        return (np.argwhere(pixels < below).mean(axis=0) / pixels.shape)[::-1]

    front, side = projections(analysis)
    for view, expected in ((front, (17.5 / 24, 7.5 / 12)), (side, (6 / 20, 7.5 / 12))):
        np.testing.assert_allclose(dark_centre(view.picture(8)), expected, atol=0.03)
        np.testing.assert_allclose(
            np.divide(view.locate(analysis.lesions[0].position_mm), view.size_mm), expected, atol=0.01
        )
    assert (front.letters, side.letters) == ("RL", "AP")
    # The rest of the phantom is to the lesion's right, behind it and above it.
    axial, coronal, sagittal = (
        dark_centre(plane["picture"]) - 0.5 for plane in fused_slices(analysis, analysis.lesions[0], 1)
    )
    assert np.sign([*axial, *coronal, *sagittal]).tolist() == [-1, 1, -1, -1, 1, -1]


def test_every_page_is_self_contained_and_its_links_lead_somewhere(demo, browser, tmp_path):
    scans = [demo.analysis("simulated-responder", timepoint) for timepoint in demo.studies().timepoint[4:6]]
    for path in [*demo.folder.rglob("*.html"), tm.write_report(tm.compare(*scans), tmp_path / "pair.html")]:
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error, problems=problems: problems.append(error))
        page.on(
            "request",
            lambda request, problems=problems, path=path: request.url == path.as_uri() or problems.append(request.url),
        )
        page.goto(path.as_uri())
        assert not problems and "simulated" in page.inner_text("body")
        assert page.evaluate(
            "[...document.images].every(i => i.naturalWidth) && document.body.scrollWidth <= innerWidth"
        )
        for link in page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))"):
            assert link.startswith("#") or (path.parent / link).exists()
        page.close()


def test_a_large_cohort_sorts_filters_and_shows_outliers(demo, browser, tmp_path):
    cohort = Cohort.read(demo.folder)
    study, responses = cohort.table("studies")[1][2], cohort.table("response")[1][1:]
    studies = [
        study | {"patient_id": f"p{n}", "mtv_ml": float(n), "liver_suv_mean": 9.0 if n == 77 else 2 + n % 5 / 10}
        for n in range(5000)
    ]
    responses = [responses[n % 2] | {"patient_id": f"p{n}"} for n in range(50)]
    (tmp_path / "index.html").write_text(cohort_page(studies, responses, [], 7.0), encoding="utf-8")
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    table = page.locator("table", has_text="Uptake (min)")
    table.get_by_text("MTV (mL)").dblclick()
    assert table.locator("tbody td").first.inner_text() == "p4999"
    page.get_by_label("Filter rows").nth(1).fill("p1234")
    assert table.locator("tbody tr").count() == 1
    assert "p77" in page.locator("table", has_text="Cohort median").inner_text()
    assert "Wilcoxon" in page.inner_text("body")
