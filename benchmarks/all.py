"""Every benchmark in turn: python benchmarks/all.py WORK_FOLDER [speed|accuracy]

On two cores, `speed` takes about 20 minutes and `accuracy` nearly three hours. Trained models are kept in WORK_FOLDER
and used again. One part runs alone as, for example, `python benchmarks/speed.py WORK_FOLDER cohort`.
"""

import subprocess
import sys
from pathlib import Path

GROUPS = {
    "speed": {
        "speed": "study steps inspect total_body cohort",
        "features": "pet response results mri ultrasound outcome",
        "nnunet": "speed",
        "training": "speed memory",
        "review": "page drawing",
        "mri": "speed",
        "ultrasound": "frame patient",
        "outcome": "speed",
    },
    "accuracy": {
        "detection": "robustness pasted simulated",
        "response": "real repeat_visits",
        "nnunet": "exact accuracy",
        "training": "quick peer folds arms",
        "review": "learning",
        "mri": "slices",
        "ultrasound": "accuracy",
        "outcome": "noise",
    },
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(GROUPS):
        sys.exit(__doc__)
    failed = []
    for group in sys.argv[2:] or GROUPS:
        for script, parts in GROUPS[group].items():
            print(f"\n== {script}: {parts}", flush=True)
            if subprocess.call([sys.executable, "-u", Path(__file__).with_stem(script), sys.argv[1], *parts.split()]):
                failed.append(f"{script} ({group})")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
