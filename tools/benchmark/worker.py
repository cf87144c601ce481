"""A process that holds one backend, and answers each line of JSON with another."""

import ctypes
import gc
import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from backends import BACKENDS
from groups import CASES
from models import ModelCase

SAMPLES = 500
# glibc otherwise returns a large block when it is freed, and each result faults in fresh pages.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


class Remote:
    """Calls the methods of a `Worker` in a process of its own."""

    def __init__(self, python: str, backend: str, keeps_pages: bool) -> None:
        inherited = {key: value for key, value in os.environ.items() if key not in KEEP_PAGES}
        self._backend = backend
        self._process = subprocess.Popen(
            [python, __file__, backend],
            env=inherited | (KEEP_PAGES if keeps_pages else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, method: str, *arguments: object):
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self._backend} failed"))

    def close(self) -> None:
        self._process.communicate()


class Worker:
    def __init__(self, backend: str) -> None:
        self._is_ours, self._backend = backend == "graphops", BACKENDS[backend]()

    def prepare(self, name: str) -> dict:
        """Run a case once, and describe its results and its work."""
        self._run = None
        gc.collect()
        try:
            return self._prepare(CASES[name])
        except Exception as error:
            return {"error": repr(error)[:200]}

    def _prepare(self, case) -> dict:
        backend, record = self._backend, {}
        if isinstance(case, ModelCase):
            inputs = map(backend.from_numpy, case.arrays())
            self._run = partial(case.function, backend.model(case.model), *inputs)
        else:
            self._run = backend.prepare(case)
        results = [backend.to_numpy(x) for x in self._run()]
        record["samples"] = [*map(_samples, results)]
        if self._is_ours:
            record["traffic"] = case.traffic or _traffic(case, results)
        del results
        if case.group == "training":
            # No compiler counts. graphops must first give up the workspace of that run.
            if self._is_ours:
                backend.empty_pool()
            before = _reset_peak_memory()
            self._run(), self._run()
            record["memory"] = _status("VmHWM") - before
        if case.state:
            # A step changes the parameters too little to compare them as they are.
            starts = map(_samples, case.arrays())
            record["samples"] = [np.subtract(*x).tolist() for x in zip(record["samples"], starts)]
        if case.group in ("models", "training") and getattr(backend, "count_flops", None):
            record["flops"] = backend.count_flops(self._run)
        return record

    def time(self, seconds: float) -> tuple[list[float], bool]:
        """The times of some calls, and whether the threads had to queue for a core.

        The first call refills the caches, and counts only if it takes all of the time.
        """
        times, queued = list[float](), _seconds_queued()
        while sum(times) < seconds or not times:
            start = time.perf_counter()
            self._run()
            times.append(time.perf_counter() - start)
        return times[1:] or times, _seconds_queued() - queued > sum(times) / 3

    def profile(self) -> str:
        return self._backend.profile()


def _samples(x: np.ndarray) -> list[float]:
    chosen = np.random.default_rng(0).integers(0, x.size, min(x.size, SAMPLES))
    return x.flat[chosen].astype(np.float64).tolist()


def _traffic(case, results: list[np.ndarray]) -> int:
    width = np.dtype(case.dtype).itemsize
    read = sum(x.size * width if x.dtype.kind == "f" else x.nbytes for x in case.arrays())
    return read + sum(x.nbytes for x in results) + case.gradient * results[0].nbytes


def _status(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _seconds_queued() -> float:
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            total += int(path.read_text().split()[1])
    return total / 1e9


def _reset_peak_memory() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def _wait_until_idle() -> None:
    """A pool's threads spin for a while, and would slow the next backend."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start < 0.001:
            return


if __name__ == "__main__":
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker(sys.argv[1])
    for method, *arguments in map(json.loads, sys.stdin):
        answer = getattr(worker, method)(*arguments)
        _wait_until_idle()
        print(json.dumps(answer), file=answers, flush=True)
