"""Outcome models: the speed of selection and of a whole fit on wide data, and the score on pure noise."""

import numpy as np
import pandas as pd
from common import TUMETRY, best_of, in_scratch, run_parts, timed_command
from scipy import stats

import tumetry as tm
from tumetry.outcome import stability

PATIENTS, FEATURES = 108, 43_264


def table(seed, features, planted=0, patients=PATIENTS):
    """Like a network's outputs: about half of the values are exactly zero."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(patients) < 30 * patients / PATIENTS
    values = rng.normal(size=(patients, features))
    values[:, :planted] += truth[:, None] * np.linspace(0.6, 1.5, planted)
    return np.maximum(values, 0).round(5), truth


def scipys_set(values, truth):
    """The same subsets through SciPy. Dropping a feature at its first failed round is what makes this bearable."""
    alive = np.arange(values.shape[1])
    for members in stability.subsets(len(truth), 0):
        failing = alive
        for subset in members[:-1, : stability.SUBSETS].T > 0:
            if len(failing):
                p = stats.mannwhitneyu(
                    values[subset & truth][:, failing], values[subset & ~truth][:, failing], method="asymptotic"
                ).pvalue
                failing = failing[~(p < 0.001)]
        alive = np.setdiff1d(alive, failing)
    return alive


def speed(work):
    values, truth = table(0, FEATURES, planted=30)
    everyone = np.arange(PATIENTS)

    def select():
        stability.subsets.cache_clear()
        return np.flatnonzero(stability.SortedFeatures(values).stable(everyone, truth, 0)[0])

    def nested():
        features = stability.SortedFeatures(values)
        return [features.stable(np.delete(everyone, n), truth, 0) for n in everyone]

    seconds, chosen = best_of(select)
    peer_s = (
        best_of(lambda: stats.mannwhitneyu(values[truth][3:], values[~truth][8:], method="asymptotic"))[0]
        * PATIENTS
        * 200
    )
    print(
        f"selection {seconds:.2f} s, {len(chosen)} features, SciPy's set: "
        f"{np.array_equal(chosen, scipys_set(values, truth))}"
    )
    print(f"vectorised SciPy, extrapolated from one subset: {peer_s:.0f} s ({peer_s / seconds:,.0f}x)")
    print(f"nested in leave-one-out {best_of(nested, 1)[0]:.1f} s")
    frame = pd.DataFrame(values).add_prefix("f").assign(patient_id=everyone, pcr=truth.astype(int))
    frame.to_csv(path := work / "wide.csv", index=False)
    for preset in ("stable-svm", "logistic"):
        seconds, gb = timed_command([*TUMETRY, "fit", path, "--target", "pcr", "--preset", preset, "-o", work / preset])
        print(f"whole fit from CSV, {preset}: {seconds:.1f} s, {gb:.2f} GB")


def noise(work):
    for preset, features, seeds, options in (
        ("logistic", 56, 20, {}),
        ("stable-svm", 2000, 100, {}),
        ("habitat-boost", 56, 20, {"repeats": 1}),
    ):
        areas = []
        for seed in range(seeds):
            values, truth = table(seed, features)
            frame = pd.DataFrame(values).assign(pcr=truth)
            areas.append(tm.fit(frame, "pcr", preset=preset, permutations=0, **options).validation["auc"])
        for count in sorted({20, seeds}):
            print(f"{count} tables, {preset}: mean AUC {np.mean(areas[:count]):.3f}, SD {np.std(areas[:count]):.3f}")


if __name__ == "__main__":
    run_parts(in_scratch(speed), noise)
