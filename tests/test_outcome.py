import json

import numpy as np
import pandas as pd
import pytest
from phantoms import command, hot_mask, phantom, rows, save
from scipy import stats
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import tumetry as tm
from tumetry.core.recipes import FIT_PRESETS, Recipe
from tumetry.outcome import boosting, stability, validation
from tumetry.outcome.learners import Features, learn
from tumetry.stats.classification import auc, auc_gain, youden_threshold
from tumetry.stats.survival import compare_survival

QUICK = {"repeats": 1, "folds": 5, "permutations": 0}


def cohort(seed=0, n=60, features=8, effect=2.0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(n) < n // 3
    values = rng.normal(size=(n, features))
    values[:, :2] += effect * truth[:, None]
    frame = pd.DataFrame(values.round(4), columns=[f"x{j}" for j in range(features)])
    return frame.assign(patient_id=[f"{seed}-{i}" for i in range(n)], pcr=truth.astype(int))


def matrix(frame):
    values = frame.filter(like="x").to_numpy(copy=True)
    return Features(values, np.zeros(values.shape[1], bool)), frame.pcr.to_numpy(bool)


@pytest.mark.parametrize(
    ("preset", "features", "folds"), [("logistic", 300, 5), ("stable-svm", 2000, 5), ("habitat-boost", 30, 3)]
)
def test_noise_scores_chance(preset, features, folds):
    areas = []
    for seed in range(20):
        noise, truth = matrix(cohort(seed, features=features, effect=0))
        areas.append(
            auc(validation.cross_validate(noise, truth, Recipe(preset, folds, 1), lambda *_: None).scores, truth).value
        )
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "options", [{"preset": preset} for preset in FIT_PRESETS] + [{"preset": "stable-svm", "kernel": "rbf"}]
)
def test_a_planted_signal_is_found_and_a_saved_model_predicts_exactly_the_same(tmp_path, options):
    frame, unseen = cohort(), cohort(1)
    model = tm.fit(frame, "pcr", tmp_path / "model", test=unseen, **QUICK, **options)
    assert model.validation["auc"] > 0.75 and model.validation["test"]["auc"] > 0.75
    assert rows(tmp_path / "model/selection.csv")[0]["feature"] in ("x0", "x1")
    saved = tm.predict(tmp_path / "model", unseen)
    pd.testing.assert_frame_equal(saved, model.predict(unseen), check_exact=True)
    features, truth = matrix(frame)
    fitted = validation.train(features, np.arange(len(truth)), truth, model.record.recipe)
    np.testing.assert_array_equal(saved.probability, fitted.apply(matrix(unseen)[0].values)[1])
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".csv", ".html", ".md"}


@pytest.mark.parametrize("preset", FIT_PRESETS)
def test_a_held_out_patient_has_no_say_in_any_learned_step(preset):
    features, truth = matrix(cohort())
    features.values[::7, 3] = np.nan
    spoilt = Features(np.r_[features.values[:48], np.full((12, 8), 1e6)], features.clinical)
    first, second = (
        validation.train(f, np.arange(48), t, Recipe(preset)).apply(features.values)
        for f, t in ((features, truth), (spoilt, np.r_[truth[:48], ~truth[48:]]))
    )
    np.testing.assert_array_equal(first, second)


def test_stability_selection_gives_scipys_set_with_ties_and_gaps():
    rng = np.random.default_rng(0)
    truth = np.arange(36) % 3 == 0
    values = np.maximum(rng.normal(size=(36, 40)) + truth[:, None] * np.linspace(0.8, 2.4, 40), 0).round(1)
    values[4, 20] = np.nan
    rows_used, passed = np.arange(2, 36), []
    for members in stability.subsets(34, 0):
        chosen = [rows_used[members[:-1, n] > 0] for n in range(stability.SUBSETS)]
        assert {len(subset) for subset in chosen} == {30}
        alive = np.flatnonzero(np.all(passed, axis=0)) if passed else np.arange(40)
        p = np.ones(40)
        for subset in chosen:
            if len(todo := alive[p[alive] >= 0.001]):
                yes, no = (values[np.ix_(subset[truth[subset] == side], todo)] for side in (True, False))
                p[todo] = stats.mannwhitneyu(yes, no, method="asymptotic", nan_policy="omit").pvalue
        passed.append(p < 0.001)
    stable = stability.SortedFeatures(values).stable(rows_used, truth, 0)[0]
    assert 3 < stable.sum() < 37
    np.testing.assert_array_equal(stable, np.all(passed, axis=0))


def test_an_empty_selection_is_said():
    findings = tm.fit(cohort(effect=0), "pcr", preset="stable-svm", **QUICK).validation["findings"]
    assert "selection_empty" in {finding.code for finding in findings}


def test_boosting_and_wide_logistic_regression_equal_scikit_learns():
    features, truth = matrix(cohort(n=150, effect=0.8))
    peer = AdaBoostClassifier(n_estimators=boosting.TREES, random_state=0).fit(features.values, truth)
    ours = boosting.vote(boosting.boost(features.values, truth), features.values)
    assert np.corrcoef(ours, peer.decision_function(features.values))[0, 1] > 0.99999
    features, truth = matrix(cohort(features=200))
    scaled = stats.zscore(features.values)
    peer = LogisticRegression(C=0.05, class_weight="balanced", tol=1e-8).fit(scaled, truth)
    np.testing.assert_allclose(
        learn(features, np.arange(60), truth, Recipe()).score(features.values),
        peer.decision_function(scaled),
        atol=5e-3,
    )


def test_mrmr_passes_over_a_copy():
    features, truth = matrix(cohort(n=300, effect=1))
    values = stats.zscore(np.c_[features.values, features.values[:, :2]])
    assert {n % 8 for n in boosting.mrmr(values, truth, 2)} == {0, 1}


def test_auc_and_youden():
    features, truth = matrix(cohort(effect=1))
    scores = features.values[:, 0].round(1)
    assert auc(scores, truth).value == pytest.approx(roc_auc_score(truth, scores))
    assert youden_threshold(np.array([1.0, 2, 3, 4, 6, 7]), np.array([0, 1, 0, 0, 1, 1], bool)) == 5


def test_the_permutation_test_and_the_gain_over_clinical_variables():
    result = tm.fit(cohort(), "pcr", clinical="x5,x6", repeats=2, permutations=39).validation
    assert result["permutation"]["p"] == 1 / 40
    assert result["over_clinical"]["difference"] > 0.25 and result["over_clinical"]["p"] < 0.01
    assert set(result["associations"]) == {"x5", "x6"}


def test_the_delong_and_survival_examples(data):
    table = pd.read_csv(data / "tables/delong_1988_ovarian.csv")
    for column, expected in (("albumin", (0.7366, 0.0927)), ("total_protein", (0.6478, 0.1000))):
        seen = table.dropna(subset=column)
        area = auc(seen[column].to_numpy(), seen.benefit.to_numpy(bool))
        assert (area.value, area.se) == pytest.approx(expected, abs=1e-4)
    both = table.dropna()
    assert auc_gain(both.albumin.to_numpy(), both.albumin.to_numpy(), both.benefit.to_numpy(bool)).difference == 0
    table = pd.read_csv(data / "tables/freireich_6mp.csv")
    found = compare_survival(table.t.to_numpy(float), table.status.to_numpy(bool), table.Rx.to_numpy(bool))
    assert (found.log_rank, found.hazard_ratio) == pytest.approx((16.7929, 4.817), abs=1e-3)
    assert (found.negative.at_risk[0], found.negative.surviving[-1]) == (21, pytest.approx(0.4482, abs=1e-4))


def test_the_ispy_workbooks_unedited(data, tmp_path):
    one = data / "tables/I-SPY 1 All Patient Clinical and Outcome Data.xlsx"
    options = [
        "--target",
        "PCR",
        "--survival",
        "RFS",
        "rfs_ind",
        "--subgroup",
        "HR_HER2_STATUS",
        "--permutations",
        0,
        "-o",
        tmp_path,
    ]
    assert command("fit", one, *options, "--features", "ERpos,PgRpos,Her2MostPos").exit_code == 0
    result = json.loads((tmp_path / "validation.json").read_text())
    assert result["auc"] == pytest.approx(0.734, abs=0.02) and result["left_out"]["1025"] == "no PCR"
    assert [result["survival"]["observed"][key] for key in ("log_rank", "p")] == pytest.approx(
        [5.773, 0.0163], abs=1e-3
    )
    assert "another name" in command("fit", one, *options, "--features", "ERpos,RCBClass").stderr
    assert "--features" in command("fit", one, *options).stderr
    two = [data / "tables/Multi-feature-MRI-NACT-Data.xlsx", data / "tables/ISPY2-Imaging-Cohort-1-Clinical-Data.xlsx"]
    for volumes, expected in (("", 0.682), ("*_V10,*_V20", 0.753), ("VOLUME*", 0.776)):
        result = tm.fit(two, "pCR", features=f"HR,HER2,{volumes}", log=volumes, permutations=0).validation
        assert (result["n"], result["auc"]) == (384, pytest.approx(expected, abs=0.02))


def test_a_german_csv_with_words_and_blanks_gives_the_clean_result(tmp_path):
    frame = cohort().assign(arm=list("ABC") * 20)
    frame.loc[3, "x1"] = np.nan
    messy = frame.assign(pcr=frame.pcr.map({1: "Yes", 0: "no"}), arm=list("ABCabc") * 10).rename(
        columns={"patient_id": "Subject ID"}
    )
    (tmp_path / "t.csv").write_text(
        "Trial 7\n\n" + messy.to_csv(sep=";", decimal=",", index=False), encoding="utf-8-sig"
    )
    assert (
        tm.fit(tmp_path / "t.csv", "PCR", tmp_path / "m", **QUICK).validation["auc"]
        == tm.fit(frame, "pcr", **QUICK).validation["auc"]
    )
    (tmp_path / "new.csv").write_text(cohort(1).assign(arm="D").drop(columns="pcr").to_csv(index=False))
    result = command("predict", tmp_path / "m", tmp_path / "new.csv", "-o", tmp_path / "p.csv")
    assert "never saw" in result.stderr and list(rows(tmp_path / "p.csv")[0]) == [
        "patient_id",
        "probability",
        "prediction",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(pcr=1), "only one class"),
        (lambda f: f.assign(pcr=[1] * 3 + [0] * 57), "too few events"),
        (lambda f: f.assign(pcr=[0, 1, 2] * 20), "3 values"),
        (lambda f: f.assign(pcr=["a", "b"] * 30), "--positive"),
        (lambda f: pd.concat([f, f[:1]]), "0-0 has more than one row"),
        (lambda f: pd.concat([f, f[:1].assign(patient_id="twin")]), "identical measurements"),
        (lambda f: f.assign(left_mm=(1 - f.pcr) * f.x3.abs()), "left_mm is the outcome"),
        (lambda f: f.assign(grade=np.where(f.pcr, "complete", ["some", "little"] * 30)), "grade is the outcome"),
        (lambda f: f.assign(x2=["<0.1", *f.x2[1:].astype(str)]), '"<0.1" is not a number'),
    ],
)
def test_clear_errors(change, message):
    with pytest.raises(tm.InputError, match=message):
        tm.fit(change(cohort()), "pcr", **QUICK)


def test_a_patient_cannot_be_in_the_test_set_too():
    with pytest.raises(tm.InputError, match="training set and the test set"):
        tm.fit(cohort(), "pcr", test=cohort(), **QUICK)


def test_a_results_folder_gives_its_imaging_features_and_other_settings_are_refused(tmp_path, browser):
    save(tmp_path / "mask.nii.gz", hot_mask())
    for n in range(12):
        save(tmp_path / f"{n}.nii.gz", phantom(4 + n / 2 + 4 * (n % 2)).values)
    (tmp_path / "m.csv").write_text(
        "patient_id,pet,mask,units,pcr\n" + "".join(f"{n:03},{n}.nii.gz,mask.nii.gz,suv,{n % 2}\n" for n in range(12))
    )
    (tmp_path / "clinic.csv").write_text(
        "case,<b>alive,months\n" + "".join(f"{n},{n % 2},{n + 3}\n" for n in range(12))
    )
    results = tm.run(tmp_path / "m.csv", tmp_path / "out")
    model = tm.fit(
        [results.folder, tmp_path / "clinic.csv"], "pcr", tmp_path / "model", survival=("months", "<b>alive"), **QUICK
    )
    assert all(column.name.startswith("baseline_") for column in model.record.columns)
    assert tm.fit(results.features(), target="pcr", **QUICK).record.columns == model.record.columns
    assert tm.predict(tmp_path / "model", results.folder).patient_id[7] == "007"
    tm.run(tmp_path / "0.nii.gz", tmp_path / "other", units="suv", mask=tmp_path / "mask.nii.gz", method="suv4")
    with pytest.raises(tm.InputError, match="method suv4, not mask"):
        tm.predict(tmp_path / "model", tmp_path / "other")
    page = browser.new_page()
    page.goto((tmp_path / "model/report.html").as_uri())
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 3
