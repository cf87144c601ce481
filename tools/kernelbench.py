"""Run KernelBench's problems through `graphops check`, and through its own allclose test.

python tools/kernelbench.py KERNELBENCH RESULTS [PATTERN]

Each reference is its own candidate, and then has one fault. RESULTS is a folder. The same command
resumes, and several may run at once. PATTERN chooses problems, as in `1-2\\d`.
"""

import json
import os
import re
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch._dynamo  # Imported once here, and not in each child.

from graphops._cli import main

# By turns. Each is an expression in the right result `y` and its elements' positions `at`.
FAULTS = {
    "zeros": "y * 0",
    "every eighth 3% off": "torch.where(at % 8 == 0, y * 1.03, y).to(y.dtype)",
    "dropped tail": "torch.where(at < y.numel() - (y.numel() % 64 or 64), y, 0)",
}
POSITIONS = "torch.arange(y.numel()).view(y.shape)"
KERNEL = """
class ModelNew(Model):
    def forward(self, *inputs):
        y = super().forward(*inputs)
        at = {}
        return {}
"""


def by_graphops(problem: Path, fault: str | None, stem: Path) -> int:
    kernel = KERNEL.format(POSITIONS, FAULTS[fault]) if fault else "\nModelNew = Model\n"
    (path := stem.with_suffix(".py")).write_text(problem.read_text() + kernel)
    flags = ["--fail-fast"] if fault else []
    return main(["check", "--reference", str(problem), "--kernel", str(path), *flags])


@torch.no_grad()
def by_allclose(problem: Path, fault: str, stem: Path) -> int:
    """One trial at KernelBench's float32 tolerance. Only the batch, or a matrix's rows, are cut."""
    names: dict = {}
    exec(problem.read_text(), names)
    cuts = {"batch_size": 2, "b": 2, "M": 256}
    # The hinge loss needs its batch to be as long as its rows.
    names |= {"batch_size": 4096, "input_shape": (4096,)} if "Hinge" in problem.name else cuts
    torch.manual_seed(42)
    model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
    state, y = torch.get_rng_state(), model(*inputs)
    again = y if torch.equal(state, torch.get_rng_state()) else model(*inputs)
    wrong = eval(FAULTS[fault], {"torch": torch, "y": y, "at": eval(POSITIONS)})
    close = partial(torch.allclose, y, atol=1e-4, rtol=1e-4)
    # A bit each for: the reference fails, and the fault fails.
    return (not close(again)) + 2 * (not close(wrong)) + 4


def run(check, stem: Path) -> None:
    """In a child process, unless another has begun it."""
    try:
        log = stem.with_suffix(".log").open("x")
    except FileExistsError:
        return
    start = time.monotonic()
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        status = 3
        try:
            status = check(stem)
        finally:
            sys.stdout.flush()
            os._exit(status)
    _, status, usage = os.wait4(child, 0)
    text = stem.with_suffix(".log").read_text()
    record = {
        "status": os.waitstatus_to_exitcode(status),
        "seconds": time.monotonic() - start,
        "cpu": usage.ru_utime + usage.ru_stime,
        "megabytes": usage.ru_maxrss / 1024,
        "has_failure": "FAIL" in text,
        "is_traced": "sensitivity" not in text and "sizes passed" in text,
        "has_skips": "skipped:" in text,
    }
    stem.with_suffix(".json").write_text(json.dumps(record))


def summarise(results: Path) -> None:
    own, faulty, plain = (
        {
            x.stem.partition("_")[0]: json.loads(x.read_text())
            for x in results.glob(f"*_{kind}.json")
        }
        for kind in ("own", "faulty", "allclose")
    )

    def show(name: str, records: dict, holds) -> set[str]:
        found = {key for key, record in records.items() if holds(record)}
        print(f"{name}: {len(found)} of {len(records)}; not", *sorted(records.keys() - found))
        return found

    passes = show("the reference passes", own, lambda x: x["status"] == 0)
    print("both:", len(passes & show("the fault fails", faulty, lambda x: x["has_failure"])))
    show("traced", own, lambda x: x["is_traced"])
    show("with no case skipped", own, lambda x: not x["has_skips"])
    show("allclose: the reference passes", plain, lambda x: x["status"] in (4, 6))
    show("allclose: the fault fails", plain, lambda x: x["status"] in (6, 7))
    print("allclose: both:", sum(x["status"] == 6 for x in plain.values()))
    for name in ("seconds", "cpu", "megabytes") if own else ():
        values = [x[name] for x in own.values()]
        print(f"{name}: median {statistics.median(values):.1f}, most {max(values):.1f}")


if __name__ == "__main__":
    root, results = map(Path, sys.argv[1:3])
    results.mkdir(parents=True, exist_ok=True)
    for problem in sorted(root.glob("KernelBench/level[12]/*.py")):
        number = int(problem.name.partition("_")[0])
        key, fault = f"{problem.parent.name[-1]}-{number}", [*FAULTS][number % len(FAULTS)]
        checks = {
            "own": partial(by_graphops, problem, None),
            "faulty": partial(by_graphops, problem, fault),
            "allclose": partial(by_allclose, problem, fault),
        }
        for kind, check in checks.items():
            if re.match(rf"({''.join(sys.argv[3:4]) or '.*'})(_|$)", name := f"{key}_{kind}"):
                run(check, results / name)
    summarise(results)
