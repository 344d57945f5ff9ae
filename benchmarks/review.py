"""The review page in headless Chromium, and active learning."""

import shutil
import time
from functools import partial

import numpy as np
from common import best_of, run_parts
from playwright.sync_api import sync_playwright
from speed import write_study
from training import FILES, manifest, scored, simulated, trained

import tumetry as tm
from tumetry.core.edits import Edit
from tumetry.editor.desk import Desk
from tumetry.io.nifti import read_nifti, write_nifti

# From a key press to the frame that shows the new total.
TIMED_KEY = """key => new Promise(done => {
  const start = performance.now();
  new MutationObserver(() => requestAnimationFrame(() => done(performance.now() - start)))
    .observe(document.getElementById("totals"), { childList: true });
  document.querySelector(`[data-key=${key}]`).click();
})"""
SHOWN = """name => new Promise(function look(done) {
  const shown = document.getElementById("patient").textContent === name && document.body.ariaBusy === "false";
  requestAnimationFrame(() => (shown ? done() : look(done)));
})"""


def page(work):
    for lesions in (29, 300):
        if not (scans := work / f"whole-{lesions}").exists():
            write_study(scans, lesions=lesions)
        shutil.rmtree(out := work / "page", ignore_errors=True)
        for name in ("a", "b", "c"):
            tm.run(scans, out, patient_id=name)
        with tm.review(out) as server, sync_playwright() as driver:
            flags = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
            tab = browser.new_page(viewport={"width": 1600, "height": 900})
            time.sleep(2)
            for what, go, name in (
                ("the page and its first study", lambda tab=tab: tab.goto(server.url), "a"),
                ("any other", lambda tab=tab: tab.click("#queue li:last-child a"), "c"),
                ("the next", lambda tab=tab: tab.keyboard.press("n"), "a"),
            ):
                start = time.perf_counter()
                go()
                tab.evaluate(SHOWN, name)
                print(f"{lesions} lesions, opening {what}: {time.perf_counter() - start:.2f} s")
                time.sleep(2)
            times_ms = []
            for key in "xxzxxxzxxx":
                tab.keyboard.press("ArrowDown")
                time.sleep(0.4)
                times_ms.append(tab.evaluate(TIMED_KEY, key))
            print(f"an edit: median {np.median(times_ms):.0f} ms, at most {max(times_ms):.0f} ms")
            browser.close()


def drawing(work):
    """With an empty mask every lesion is one that was missed."""
    if not (scans := work / "whole-29").exists():
        write_study(scans)
    found, out = tm.analyze(scans), work / "drawing"
    write_nifti(work / "empty.nii.gz", np.zeros(found.study.suv.grid.shape, "u1"), found.study.suv.grid)
    shutil.rmtree(out, ignore_errors=True)
    (folder,), desk = tm.run(scans, out, mask=work / "empty.nii.gz").studies().folder, Desk(out)
    study, times_ms, ratios = desk.study(folder), {}, []
    for number, lesion in enumerate(found.lesions.counted[:12], 1):
        at = tuple(lesion.position_mm.tolist())
        for edit in (
            Edit("add", points_mm=(at,)),
            Edit("threshold", number, threshold_suv=lesion.suv_max / 2),
            Edit("paint", number, (at, (at[0] + 20, *at[1:])), 6),
            Edit("erase", None, (at,), 6),
        ):
            seconds, study = best_of(partial(desk.edit, folder, edit, study["revision"]), 1)
            times_ms.setdefault(edit.action, []).append(1000 * seconds)
            ratios += [study["foci"][-1].mtv_ml / lesion.mtv_ml] * (edit.action == "add")
    desk.write(last=True)
    for action, own in times_ms.items():
        print(f"{action}, in the server: median {np.median(own):.0f} ms, at most {max(own):.0f} ms")
    print("a clicked lesion's volume over detection's:", np.round(ratios, 2))


def other_clinic(work, seeds):
    """Each scan is from one of three scanners: like the training set's, much noisier, or blurred and cold."""
    for seed in seeds:
        scanner = [{}, {"fwhm_mm": 4.5, "noise": 0.55}, {"fwhm_mm": 12, "noise": 0.3}][seed % 3]
        (folder,) = simulated(work, [seed], "other", **scanner)
        if seed % 3 == 2 and not (folder / "cold").exists():
            values, grid = read_nifti(folder / FILES["pet"])
            write_nifti(folder / FILES["pet"], 0.55 * values, grid)
            (folder / "cold").touch()
        yield folder


def learning(work):
    """The true masks stand in for a reader's corrections. Testing is on 15 scans that were never in the queue."""
    start = trained(work / "simulated-none", list(simulated(work, range(100, 116))), folds=1, steps=2500)
    pool, unseen = list(other_clinic(work, range(300, 345))), list(other_clinic(work, range(400, 415)))
    results = tm.run(manifest(work / "pool.csv", pool, ("pet", "ct")), work / "pool", model=start)
    ranked = [work / "simulated" / row["patient_id"] for row in Desk(results.folder).queue()["studies"]]
    models = {"no fine-tuning": start}
    for name, chosen in (("random", np.random.default_rng(0).permutation(pool)), ("queue", ranked)):
        models[f"15 by {name}"] = trained(work / f"tuned-{name}", chosen[:15], from_model=start, folds=1, steps=500)
    for name, model in models.items():
        cases = scored(model, unseen, "other").cases
        dice, false_ml = (np.mean([case[column] for case in cases]) for column in ("dice", "fpv_ml"))
        print(f"{name}: Dice {dice:.3f}, false volume {false_ml:.1f} mL")


if __name__ == "__main__":
    run_parts(page, drawing, learning)
