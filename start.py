"""Install tumetry into .venv, then run its tests or any of its commands. Needs nothing but Python 3.11 or later.

python start.py test      the tests
python start.py demo      `tumetry demo`
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

if __name__ == "__main__":
    testing = sys.argv[1:] == ["test"]
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    install = [PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", f"{ROOT}{'[test]' * testing}"]
    job = ["pytest", ROOT / "tests"] if testing else ["tumetry", *sys.argv[1:]]
    sys.exit(subprocess.call(install) or subprocess.call([PYTHON, "-m", *job]))
