"""Check every op on a CUDA device, run its kernels under compute-sanitizer, and time them.

python tools/check_cuda.py [checks] [sanitizer] [benchmark]
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import graphops as go
from graphops._declare.registry import all_ops
from graphops._runtime.place import usable_cores
from graphops.testing import check_op

TESTS = Path(__file__).parents[1] / "tests/codegen/gpu/test_kernels.py"
CALLS, REPEATS = 10, 7


def check_one(place: str, op_type: str) -> tuple[Counter[str], str]:
    report = check_op(op_type, place)
    return Counter(result.status for result in report.results), "" if report.ok else str(report)


def checks(options: argparse.Namespace) -> bool:
    types, total, failed = options.op or list(all_ops()), Counter[str](), 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for done in as_completed(pool.submit(check_one, options.place, x) for x in types):
            counts, failure = done.result()
            total += counts
            print("F" if failure else ".", end="", flush=True)
            if failure:
                failed += 1
                print(f"\n{failure}\n", flush=True)
    print(f"\n{len(types) - failed} of {len(types)} ops pass on {options.place}: {dict(total)}")
    return not failed


def sanitizer(options: argparse.Namespace) -> bool:
    """Without a pool each array is its own allocation, and so has its bounds checked."""
    tests = [str(TESTS), "-q", "--full", "-k", "cuda and not nvrtc", "-p", "no:cacheprovider"]
    script = f"import cupy, pytest; cupy.cuda.set_allocator(None); exit(pytest.main({tests}))"

    def is_clean(tool: str) -> bool:
        command = ["compute-sanitizer", "--error-exitcode=1", f"--tool={tool}", sys.executable]
        result = subprocess.run([*command, "-c", script], capture_output=True, text=True)
        lines = (result.stdout + result.stderr).splitlines()
        print(tool, *(lines[-40:] if result.returncode else lines[-2:]), sep="\n  ", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor() as threads:
        return all(list(threads.map(is_clean, ["memcheck", "racecheck", "synccheck", "initcheck"])))


class Case(NamedTuple):
    """In `shapes`, m is the rows and n the columns. `passes` are the fewest over an m x n array."""

    op: str
    shapes: list[str]
    attrs: dict[str, Any]
    in_torch: Callable[..., Any]
    passes: tuple[int, int] = (2, 3)


def cases(torch: Any) -> list[Case]:
    def norm(x: Any) -> Any:
        return x / ((x * x).sum(-1, keepdim=True) + 1e-10).sqrt()

    def layer_norm(x: Any, scale: Any, bias: Any) -> Any:
        return torch.nn.functional.layer_norm(x, scale.shape, scale, bias)

    scaled = {"beta": 0.5, "alpha": 2.0}
    return [
        Case("norm", ["mn"], {}, norm),
        Case("tanh", ["mn"], {}, lambda x: x.tanh()),
        Case("addr", ["mn", "m", "n"], scaled, lambda *xs: torch.addr(*xs, **scaled), (2, 2)),
        Case("softmax", ["mn"], {}, lambda x: x.softmax(-1)),
        Case("layer_norm", ["mn", "n", "n"], {}, layer_norm),
    ]


def microseconds(torch: Any, call: Callable[[], object]) -> float:
    """Device time: the calls are queued behind a pause, so the host's time is hidden."""
    call()
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(10_000_000)
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / CALLS)
    return float(statistics.median(times))


def in_graphops(case: Case, inputs: list[Any], g: Any) -> list[Callable[[], Any]]:
    """The forward op, and its gradient op alone. Both work on PyTorch's memory."""
    import cupy

    def run(op_type: str, arrays: dict[str, Any], outputs: list[str]) -> Callable[[], Any]:
        program = go.Program()
        block = program.global_block()
        for name, x in arrays.items():
            block.create_var(name, x.shape, x.dtype)
        slots = ({name: name for name in names} for names in (arrays, outputs))
        for name in outputs:
            block.create_var(name)
        block.append_op(op_type, *slots, case.attrs)
        return partial(go.Executor("cuda").run, program, arrays, outputs, return_numpy=False)

    op = all_ops()[case.op]
    arrays = {slot.name: cupy.from_dlpack(x.detach()) for slot, x in zip(op.inputs, inputs)}
    outputs = [slot.name for slot in op.outputs]
    forward = run(case.op, arrays, outputs)
    given = arrays | dict(zip(outputs, forward())) | {f"{outputs[0]}@GRAD": cupy.from_dlpack(g)}
    return [forward, run(f"{case.op}_grad", given, [f"{name}@GRAD" for name in arrays])]


def in_torch(torch: Any, function: Any, inputs: list[Any], g: Any) -> list[Callable[[], Any]]:
    y = function(*inputs)
    return [lambda: [function(*inputs)], partial(torch.autograd.grad, y, inputs, g, True)]


def benchmark(options: argparse.Namespace) -> bool:
    import torch
    import torch._functorch.config

    # A backward pass that reuses the forward's buffers cannot be repeated.
    torch._functorch.config.donated_buffer = False
    sizes, agree = dict(zip("mn", options.shape)), True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, shape {options.shape}")
    print("| op | dtype | graphops µs | of copy | torch.compile µs |\n|---|---|--:|--:|--:|")
    for dtype in options.dtype or ["float32", "bfloat16"]:
        draw = partial(torch.randn, device="cuda", dtype=getattr(torch, dtype))
        g = draw(options.shape)
        copy = microseconds(torch, partial(torch.empty_like(g).copy_, g))
        print(f"| copy, {2 * g.nbytes / copy / 1e3:.0f} GB/s | {dtype} | {copy:.0f} | | |")
        for case in cases(torch):
            if options.op and case.op not in options.op:
                continue
            inputs = [draw([sizes[x] for x in shape], requires_grad=True) for shape in case.shapes]
            exact = in_torch(torch, case.in_torch, [x.double() for x in inputs], g.double())
            theirs = in_torch(torch, torch.compile(case.in_torch, dynamic=False), inputs, g)
            calls = zip(in_graphops(case, inputs, g), theirs, exact, case.passes)
            for name, (ours, compiled, expected, passes) in zip(["", " backward"], calls):
                for got, want in zip(ours(), expected()):
                    error = (torch.from_dlpack(got) - want).norm() / want.norm()
                    agree &= bool(error < 8 * torch.finfo(g.dtype).eps)
                own, other = microseconds(torch, ours), microseconds(torch, compiled)
                share = copy * passes / 2 / own
                print(f"| {case.op}{name} | {dtype} | {own:.0f} | {share:.0%} | {other:.0f} |")
    print("The results agree with float64." if agree else "Some results are WRONG.")
    return agree


def main() -> int:
    parts = {part.__name__: part for part in (checks, sanitizer, benchmark)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--op", action="append", help="only this op; may be repeated")
    parser.add_argument("--place", default="cuda", help="where the checks run")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="processes for the checks")
    parser.add_argument("--dtype", action="append", help="for the benchmark; may be repeated")
    parser.add_argument("--shape", type=int, nargs=2, default=[16384, 4096], help="likewise")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part named {unknown.pop()!r}")
    try:
        go.Executor(options.place)
    except go.GraphOpsError as error:
        parser.error(str(error))
    passed = [parts[name](options) for name in options.parts or parts]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
