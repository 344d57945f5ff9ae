"""Many studies: in parallel, on a cluster, and when things go wrong."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from phantoms import phantom, write_pet
from test_review import Reader

import tumetry as tm
from tumetry.workflows.execute import executor
from tumetry.workflows.store import TABLES

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")


def tables(out):
    return {name: (out / f"{name}.csv").read_text(encoding="utf-8") for name in TABLES}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    root = tmp_path_factory.mktemp("cohort")
    for number in range(10):
        write_pet(root / f"in/{number}", phantom(5 + number), patient=f"p{number % 9}", day=f"202401{number + 10}")
    tm.run(root / "in", root / "serial", jobs=1)
    return root / "in", tables(root / "serial")


def start(scans, out):
    return subprocess.Popen(
        [sys.executable, "-m", "tumetry", "run", scans, "-o", out, "--jobs", "2"], stderr=subprocess.DEVNULL
    )


def wait_for_a_new_result(process, out):
    before = len(list(out.glob("*/*/result.json")))
    while len(list(out.glob("*/*/result.json"))) == before and process.poll() is None:
        time.sleep(0.005)


def test_a_script_without_a_main_guard_gives_the_serial_tables(cohort, tmp_path):
    scans, expected = cohort
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, "
        f"tumetry\nmultiprocessing.set_start_method('spawn')\ntumetry.run({str(scans)!r}, 'out', jobs=2)"
    )
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    assert tables(tmp_path / "out") == expected


def test_a_dask_cluster_gives_the_serial_tables(cohort, tmp_path):
    distributed = pytest.importorskip("distributed")
    scans, expected = cohort
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert tm.run(scans, tmp_path, scheduler=cluster.scheduler_address).summary.analysed == 10
    assert tables(tmp_path) == expected


def test_killed_at_random_moments_then_rerun(cohort, tmp_path):
    scans, expected = cohort
    for delay_s in [random.Random(seed).uniform(0, 0.15) for seed in range(3)]:
        process = start(scans, tmp_path)
        wait_for_a_new_result(process, tmp_path)
        time.sleep(delay_s)
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        time.sleep(0.5)
        assert all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers)
    assert tm.run(scans, tmp_path).summary.reused >= 3
    assert tables(tmp_path) == expected
    assert not list(tmp_path.rglob("*.partial"))


def test_no_signed_mask_is_lost_when_a_rerun_is_killed(cohort, tmp_path):
    scans = cohort[0]
    folders = tm.run(scans, tmp_path, method="50pct").studies().folder
    for folder in folders:
        read = Reader(tmp_path, folder)
        read("paint", None, ((0, 0, 120),), 9), read("sign")
    read.row()
    signed = tables(tmp_path), [(tmp_path / folder / "lesions.nii.gz").read_bytes() for folder in folders]
    for seed in range(3):
        process = start(scans, tmp_path)
        while (tmp_path / "run.log").read_text().count("done") < 12 + 3 * seed and process.poll() is None:
            time.sleep(0.005)
        time.sleep(random.Random(seed).uniform(0, 0.1))
        process.kill(), process.wait(), time.sleep(0.5)
    tm.run(scans, tmp_path)
    assert tables(tmp_path)["lesions"] == signed[0]["lesions"]
    assert [(tmp_path / folder / "lesions.nii.gz").read_bytes() for folder in folders] == signed[1]


def test_ctrl_c_leaves_a_usable_folder(cohort, tmp_path):
    process = start(cohort[0], tmp_path)
    wait_for_a_new_result(process, tmp_path)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert 1 <= len(tables(tmp_path)["studies"].splitlines()) - 1 <= 10
    assert (tmp_path / "index.html").exists()


def test_a_killed_worker_costs_one_row_and_a_rerun_mends_it(cohort, tmp_path):
    scans, expected = cohort
    process = start(scans, tmp_path)
    wait_for_a_new_result(process, tmp_path)
    next(child for child in psutil.Process(process.pid).children() if "popen_loky" in " ".join(child.cmdline())).kill()
    assert process.wait(120) == 3
    assert tables(tmp_path)["studies"].count("worker was killed") == 1
    tm.run(scans, tmp_path)
    assert tables(tmp_path) == expected


def test_a_hang_and_a_fault_become_failures_and_the_rest_go_on():
    tasks = [partial(time.sleep, 60), partial(int, "x"), partial(time.sleep, 0)]
    with executor(jobs=2, timeout_min=0.06) as pool:
        outcomes = dict(pool.run(tasks))
    assert [outcomes[task] and outcomes[task].code for task in tasks] == ["timed_out", "internal_error", None]


@pytest.mark.parametrize("files_that_fit", [1, 3, 6, 9])
def test_a_full_disk_spoils_nothing(cohort, tmp_path, monkeypatch, files_that_fit):
    scan, out = cohort[0] / "1", tmp_path / "out"
    tm.run(scan, out)
    expected, room = tables(out), iter(range(files_that_fit))

    def fsync(file):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            tm.run(scan, out, method="50pct")
    assert not list(out.rglob("*.partial"))
    tm.run(scan, out)
    assert tables(out) == expected
