"""Every benchmark in turn, in about three hours on two cores: python benchmarks/all.py WORK_FOLDER [names...]"""

import subprocess
import sys
from pathlib import Path

KEEP_WORK = ("nnunet", "training", "review")

if __name__ == "__main__":
    work, names = Path(sys.argv[1]), sys.argv[2:]
    work.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names or ("speed", "mri", "ultrasound", "outcome", "response", "detection", *KEEP_WORK):
        print(f"\n== {name}", flush=True)
        arguments = [work / "imported" if name == "nnunet" else work] * (name in KEEP_WORK)
        failed += [name] * bool(subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
