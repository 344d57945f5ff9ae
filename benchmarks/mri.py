"""DCE-MRI: the core lab's exam, deep features, and pCR from 128 real slices. Downloads the resnet18 backbone."""

import numpy as np
import pandas as pd
from common import DATA, TUMETRY, best_of, in_scratch, run_parts, timed_command
from PIL import Image

import tumetry as tm
from tumetry.nets.backbone import deep_features

MRI = DATA.parent / "mri"


def speed(work):
    seconds, gb = min(timed_command([*TUMETRY, "run", MRI / "dce-exam", "-o", work / f"exam{n}"]) for n in range(3))
    print(f"the real exam: {seconds:.1f} s, {gb:.2f} GB")
    backbone, picture = (
        tm.add_model("resnet18", work / "resnet18"),
        np.random.default_rng(0).random((227, 227), np.float32),
    )
    print(f"deep features: {1000 * best_of(lambda: deep_features(backbone, picture), 20)[0]:.1f} ms an image")


def slices(work):
    backbone = tm.add_model("resnet18", work / "resnet18")
    patients = pd.read_csv(MRI / "ispy1-slices/patients.csv")
    for row in patients.itertuples():
        box = np.zeros((row.matrix, row.matrix), np.uint8)
        box[row.voi_row0 : row.voi_row1 + 1, row.voi_col0 : row.voi_col1 + 1] = 255
        Image.fromarray(box).save(work / f"{row.patient_id}.png")
    pictures = [MRI.absolute() / f"ispy1-slices/pe/{name}.png" for name in patients.patient_id]
    manifest = patients[["patient_id", "ERpos", "PgRpos", "Her2MostPos", "PCR"]].assign(
        mri=pictures, voi=patients.patient_id + ".png"
    )
    manifest.to_csv(work / "m.csv", index=False)
    print(tm.run(work / "m.csv", work / "out", backbone=backbone.folder).summary)
    for preset, features in (
        ("logistic", "ERpos,PgRpos,Her2MostPos"),
        ("stable-svm", "*_deep_*"),
        ("stable-svm", "*_deep_*,ERpos,PgRpos,Her2MostPos"),
    ):
        result = tm.fit(work / "out", "PCR", features=features, preset=preset, permutations=0).validation
        print(
            (
                f"{preset} on {features}: AUC {result['auc']:.3f} ({result['auc_ci'][0]:.3f} "
                f"to {result['auc_ci'][1]:.3f}), n {result['n']}"
            ),
            [f.code for f in result["findings"]],
        )


if __name__ == "__main__":
    run_parts(*map(in_scratch, (speed, slices)))
