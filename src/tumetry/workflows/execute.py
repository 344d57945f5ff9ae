"""Running tasks so that one that fails, hangs or is killed costs nothing but itself."""

import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tumetry.core.errors import InputError, needs_extra

Task = Callable[[], None]
T = TypeVar("T", bound=Task)

_MEMORY_PER_JOB_BYTES = 3 * 2**30
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


@dataclass(frozen=True)
class Failure:
    """`error` is for the user. `trace` locates a fault of ours, and quotes no data."""

    code: str
    error: InputError
    trace: str = ""


def attempt(task: Task) -> Failure | None:
    try:
        task()
    except InputError as error:
        return Failure("input_refused", InputError(error.cause, error.remedy, error.path and str(error.path)))
    except MemoryError:
        return Failure("out_of_memory", InputError("there was not enough memory.", "Run again with fewer --jobs."))
    except OSError as error:
        cause = f"a file could not be read or written ({error.strerror or type(error).__name__})."
        return Failure(
            "file_error", InputError(cause, "Check the free space and permissions, then run again.", error.filename)
        )
    except Exception as error:
        frames = [f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
        cause = f"tumetry met an unexpected {type(error).__name__}."
        return Failure("internal_error", InputError(cause, "Please report it, with run.log."), " > ".join(frames))
    return None


class Executor:
    """Tasks in worker processes of this machine, or on a Dask cluster. Workers start when first needed."""

    def __init__(self, jobs: int | None, scheduler: str | None, timeout_min: float) -> None:
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs is {jobs}.", "Give 1 or more.")
        self._jobs, self._timeout_s = jobs, 60 * timeout_min
        self._client = _connect(scheduler) if scheduler else None
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self._workers: list[Any] = []
        self._closed = False

    def run(self, tasks: Sequence[T]) -> Iterator[tuple[T, Failure | None]]:
        """Each task with its failure, if any, as it ends."""
        if len(tasks) <= 1 and not self._client and not self._workers:
            # A lone task has no others to protect, and a worker's start-up would double its time.
            yield from ((task, attempt(task)) for task in tasks)
            return
        slots = self._slots(len(tasks))
        threads = ThreadPoolExecutor(slots)
        try:
            running = {
                threads.submit(self._on_cluster if self._client else self._in_worker, task, slots): task
                for task in tasks
            }
            for future in as_completed(running):
                yield running.pop(future), future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.shutdown(kill_workers=True)
        if self._client:
            self._client.close()

    def _slots(self, task_count: int) -> int:
        if self._client:
            self._client.wait_for_workers(1)
            return max(1, min(task_count, self._jobs or sum(self._client.nthreads().values())))
        import psutil

        return max(
            1, min(task_count, self._jobs or min(_cores(), psutil.virtual_memory().available // _MEMORY_PER_JOB_BYTES))
        )

    def _in_worker(self, task: Task, slots: int) -> Failure | None:
        """Each worker has a pool to itself, so that a death points at one task and breaks no other."""
        from joblib.externals import loky

        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            if self._closed:
                return None
            limits = dict.fromkeys(_THREAD_VARIABLES, str(max(1, _cores() // slots)))
            worker = loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=limits)
            self._workers.append(worker)
        try:
            failure = worker.submit(attempt, task).result(self._timeout_s)
        except (TimeoutError, loky.BrokenProcessPool) as error:
            worker.shutdown(kill_workers=True)
            return self._timed_out() if isinstance(error, TimeoutError) else _killed()
        self._idle.put(worker)
        return failure

    def _on_cluster(self, task: Task, slots: int) -> Failure | None:
        from distributed import KilledWorker

        assert self._client
        future = self._client.submit(attempt, task, pure=False)
        try:
            return future.result(self._timeout_s)
        except KilledWorker:
            return _killed()
        except TimeoutError:
            stuck = [address for address, keys in self._client.processing().items() if future.key in keys]
            future.cancel()
            with suppress(Exception):  # only a worker with a nanny can be restarted
                self._client.restart_workers(stuck, raise_for_error=False)
            return self._timed_out()
        except Exception as error:
            raise InputError(
                f"the cluster failed ({type(error).__name__}).", "Check its workers, then run again."
            ) from error

    def _timed_out(self) -> Failure:
        return Failure(
            "timed_out",
            InputError(
                f"it did not finish in {self._timeout_s / 60:g} min.", "Check its files, or raise --timeout-min."
            ),
        )


@contextmanager
def executor(jobs: int | None = None, scheduler: str | None = None, timeout_min: float = 30) -> Iterator[Executor]:
    running = Executor(jobs, scheduler, timeout_min)
    try:
        yield running
    finally:
        running.close()


def _killed() -> Failure:
    return Failure(
        "worker_killed", InputError("its worker was killed, most likely for memory.", "Run again with fewer --jobs.")
    )


def _cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def _connect(address: str) -> Any:
    with needs_extra("cluster", "--scheduler"):
        from distributed import Client
    try:
        return Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}.", "Start one with `dask scheduler`.") from error


def _start_worker(parent: int) -> None:
    """A worker must not go on writing after its run was killed and the folder's lock is free."""
    import psutil
    from joblib.externals.loky import process_executor

    def watch() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    # loky takes growth of 300 MB for a leak and restarts the worker, which would cost every run a second start-up.
    process_executor._MAX_MEMORY_LEAK_SIZE = _MEMORY_PER_JOB_BYTES
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run decides what Ctrl-C means
    threading.Thread(target=watch, daemon=True).start()
