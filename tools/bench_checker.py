"""Measure the checker: `python tools/bench_checker.py [speed | ops | big | faults | peers]`.

`peers` needs PyTorch and JAX.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import graphops as go
from graphops._declare.registry import find_op, installed_ops
from graphops._declare.slots import members
from graphops._kernel_cache import DiskCache
from graphops.testing import OpTest, check_op, gradcheck, numeric_gradient
from graphops.testing._calls.instance import instantiate
from graphops.testing._cases.derive import cases_of
from graphops.testing._cases.outline import usual_dtype

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from planted import CONTROLS, FAULTS

rng = np.random.default_rng(0)
BIG = (((128, 1024, 14, 14), 2), ((2048, 2048), 1))
FIRST_CHECK = """
import sys, time
from graphops.testing import check_op

start = time.perf_counter()
report = check_op(sys.argv[1], "cpu", [sys.argv[2]])
print(time.perf_counter() - start)
assert report.ok, report
"""


@contextmanager
def timed(label):
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    print(f"{label}: {time.perf_counter() - start:.1f} s, peak so far {peak:.2f} GB", flush=True)


def speed():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            with timed(f"graphops check norm, {state} cache"):
                command = [sys.executable, "-m", "graphops", "check", "norm"]
                environment = {**os.environ, "GRAPHOPS_CACHE": cache}
                subprocess.run(command, env=environment, check=True, capture_output=True)

    def vjp(g, x):
        dx = g * (1 - np.tanh(x) ** 2)
        dx[654_321] *= 1.05
        return dx

    with timed("gradcheck, one wrong element in a million"):
        print(gradcheck(np.tanh, vjp, rng.normal(size=1_000_000)))
    for shape, axis in BIG:
        x, g = rng.random((2, *shape), np.float32)
        with timed(f"numeric_gradient of norm {list(shape)}"):
            numeric_gradient("norm", {"X": x}, {"axis": axis}, "X", {"Out": g})


def ops():
    """The first `check_op` of a process, for each op. A call that compiled a kernel is repeated."""
    seconds = {}
    for op in installed_ops().values():
        command = [sys.executable, "-c", FIRST_CHECK, op.type, usual_dtype(op).name]
        cached = None
        while cached != (cached := len(os.listdir(DiskCache().folder))):
            seconds[op.type] = float(subprocess.check_output(command))
        print(f"{op.type}: {seconds[op.type]:.1f} s", flush=True)
    slowest, median = max(seconds, key=seconds.get), statistics.median(seconds.values())
    print(
        f"{len(seconds)} ops: median {median:.2f} s, slowest {seconds[slowest]:.1f} s ({slowest})"
    )


def big():
    for shape, axis in BIG:
        test = OpTest()
        test.op_type, test.attrs = "norm", {"axis": axis}
        test.inputs = {"X": rng.random(shape, np.float32)}
        with timed(f"OpTest.check_grad of norm {list(shape)}"):
            test.check_grad(["X"], "Out")


def graphops_rejects(kernel):
    return bool(check_op(kernel.op, kernel, [kernel.dtype]).failures)


def faults():
    for name, kernels in (("faults", FAULTS), ("correct variants", CONTROLS)):
        with timed(name):
            print(f"rejected {sum(map(graphops_rejects, kernels))} of {len(kernels)} {name}")


def problems(kernel, dtype):
    """For each declared sample: its float inputs, a right forward, and the kernel as backward."""
    op = find_op(kernel.op)
    for case in cases_of(op):
        if case.is_declared:
            yield problem(kernel, instantiate(op, case, np.dtype(dtype), 0).invocation)


def problem(kernel, invocation):
    def forward(*arrays):
        inputs = {slot: group[0] for slot, group in invocation.arrays.items()}
        inputs |= dict(zip(invocation.varying, map(np.array, arrays)))
        return inputs | go.run_op(kernel.op, inputs, invocation.attrs, "reference")

    def backward(g, *arrays):
        given = forward(*arrays) | {"Out@GRAD": np.array(g)}
        gradients = kernel.call(given, invocation.attrs, given["Out"].dtype)
        return [np.array(dx, given["Out"].dtype) for dx in gradients]

    arrays = members({slot: invocation.arrays[slot] for slot in invocation.varying})
    return arrays, lambda *arrays: forward(*arrays)["Out"], backward


def torch_gradcheck(arrays, forward, backward, fast_mode):
    import torch

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *xs):
            context.arrays = [x.detach().numpy().copy() for x in xs]
            return torch.from_numpy(forward(*context.arrays))

        @staticmethod
        def backward(context, g):
            return tuple(map(torch.from_numpy, backward(g.numpy(), *context.arrays)))

    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    options = {"fast_mode": fast_mode, "check_undefined_grad": False, "raise_exception": False}
    return torch.autograd.gradcheck(Function.apply, inputs, **options)


def jax_check_grads(arrays, forward, backward):
    import jax
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)
    function = jax.custom_vjp(forward)
    function.defvjp(lambda *xs: (forward(*xs), xs), lambda xs, g: tuple(backward(g, *xs)))
    try:
        check_grads(function, arrays, order=1, modes=["rev"])
    except AssertionError:
        return False
    return True


def peers():
    """The others have no cases of their own, so they get every declared sample of the op."""
    warnings.simplefilter("ignore")
    checkers = {
        "torch.autograd.gradcheck": lambda *p: torch_gradcheck(*p, fast_mode=False),
        "torch.autograd.gradcheck, fast_mode": lambda *p: torch_gradcheck(*p, fast_mode=True),
        "jax.test_util.check_grads": jax_check_grads,
        "graphops.testing.gradcheck": lambda xs, fn, vjp: gradcheck(fn, vjp, *xs).ok,
    }
    wrong, right = (
        [k for k in kernels if k.type.endswith("_grad") and k.dtype == "float32"]
        for kernels in (FAULTS, CONTROLS)
    )
    print(f"rejected, of {len(wrong)} faults and {len(right)} correct variants")
    with timed("check_op"):
        print("float32:", *(sum(map(graphops_rejects, kernels)) for kernels in (wrong, right)))
    for name, passes in checkers.items():
        passes(*next(problems(right[0], "float64")))  # Imports and warms up.
        for dtype in ("float64", "float32"):
            with timed(f"{name}, {dtype}"):
                counts = Counter(
                    kernel in wrong
                    for kernel in (*wrong, *right)
                    if not all(passes(*each) for each in problems(kernel, dtype))
                )
                print(f"{dtype}:", counts[True], counts[False])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, ops, big, faults, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="speed")
    parts[parser.parse_args().part]()
