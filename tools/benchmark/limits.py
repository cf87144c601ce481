"""Start-up time, peak memory, and how cost grows. Each figure comes from a fresh process.

python tools/benchmark/limits.py [NAME ...]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import published
from models import normal, sentences


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def timed(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def first_run():
    import graphops as go

    x = np.ones((64, 64), "float32")
    cold = timed(lambda: go.run_op("norm", {"X": x}, place=go.CPUPlace()))
    later = timed(lambda: go.run_op("softmax", {"X": x}, place=go.CPUPlace()))
    return f"{cold:.2f} s for the first op, {later:.2f} s for a second"


def first_run_of_torch_compile():
    import torch

    x = torch.ones(64, 64)
    cold = timed(lambda: torch.compile(lambda x: x / ((x * x).sum(1, True) + 1e-10).sqrt())(x))
    later = timed(lambda: torch.compile(lambda x: x.softmax(1))(x))
    return f"{cold:.2f} s for the first op, {later:.2f} s for a second"


def minilm_first_result():
    """The imports count, and starting Python does not."""
    path = published.onnx_file("minilm")

    def first_result():
        import graphops.onnx

        graphops.onnx.import_model(path).run(sentences(1, 16))

    cache = "warm" if os.listdir(os.environ["GRAPHOPS_CACHE"]) else "cold"
    return f"{timed(first_result):.2f} s from the file, with a {cache} cache"


def minilm_new_length():
    import graphops.onnx

    model, extras = graphops.onnx.import_model(published.onnx_file("minilm")), []
    model.run(sentences(1, 16))
    for length in np.random.default_rng(0).permutation(range(17, 129))[:24]:
        run = partial(model.run, sentences(1, length))
        extras.append(1e3 * (timed(run) - timed(run, 2)))
    return f"{np.median(extras):.1f} ms beyond the run itself, and {max(extras):.1f} ms at worst"


def gpt2_long_cache():
    """Medians of 40 tokens after a cache of 980, each of which is a new length."""
    import graphops.onnx

    fed = graphops.onnx.import_model(published.onnx_file("gpt2"))
    kept = fed.with_state(dict(zip(fed.inputs[1:], fed.outputs[1:])))
    past = [normal((1, 12, 980, 64), seed) for seed in range(12)]
    kept.scope.update(zip(fed.inputs[1:], past))
    times = []
    for token in np.arange(40).reshape(-1, 1, 1):
        step = partial(fed.run, [token, *past])
        times.append([timed(partial(kept.run, [token])), timed(step), timed(step)])
        past = step()[1:]
    in_scope, new, seen = 1e3 * np.median(times, 0)
    return (
        f"{in_scope:.1f} ms a token with_state; fed, {new:.1f} ms, or {seen:.1f} at a known length"
    )


def peak_memory():
    import graphops as go

    out, executor = go.ops.tanh(go.data("x", [-1, 448, 448])), go.Executor()
    executor.run(feed={"x": np.ones((1, 448, 448), "float32")}, fetch_list=[out])
    before, x = peak_megabytes(), np.ones((1024, 448, 448), "float32")
    for _ in range(3):
        executor.run(feed={"x": x}, fetch_list=[out])
    return f"{(peak_megabytes() - before) / (2 * x.nbytes / 2**20):.3f} x input plus output"


def changing_batches():
    import graphops as go

    out, executor = go.ops.softmax(go.data("x", [-1, 64])), go.Executor()
    x, peaks = np.ones((2000, 64), "float32"), []
    for batches in np.random.default_rng(0).integers(1, 2000, (10, 1000)):
        for batch in batches:
            executor.run(feed={"x": x[:batch]}, fetch_list=[out])
        peaks.append(peak_megabytes())
    return f"{peaks[0]:.1f} MB after 1,000 runs, {peaks[-1]:.1f} MB after 10,000"


def ten_times_the_elements():
    import graphops as go

    out, executor = go.ops.softmax(go.data("x", [-1, 1000])), go.Executor()
    small, large = (
        timed(lambda x=x: executor.run(feed={"x": x}, fetch_list=[out]), 7)
        for x in (np.ones((rows, 1000), "float32") for rows in (10_000, 100_000))
    )
    return f"{large / small:.1f} x the time"


def ten_times_the_ops():
    import graphops as go

    def chain(length):
        with go.program_guard(go.Program()):
            x = y = go.data("x", [16])
            for _ in range(length):
                y = go.ops.tanh(y)
            go.Executor().run(feed={"x": np.ones(16, "float32")}, fetch_list=go.gradients(y, x))

    short, long = (timed(lambda n=n: chain(n), 2) for n in (1000, 10_000))
    return f"{short:.2f} s and {long:.2f} s to build, differentiate and run 1,000 and 10,000 ops"


MEASURES = {
    measure.__name__: measure
    for measure in (
        first_run,
        first_run_of_torch_compile,
        minilm_first_result,
        minilm_new_length,
        gpt2_long_cache,
        peak_memory,
        changing_batches,
        ten_times_the_elements,
        ten_times_the_ops,
    )
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        print(f"{sys.argv[2]}: {MEASURES[sys.argv[2]]()}")
    else:
        for name in sys.argv[1:] or MEASURES:
            with tempfile.TemporaryDirectory() as folder:
                caches = dict.fromkeys(["GRAPHOPS_CACHE", "TORCHINDUCTOR_CACHE_DIR"], folder)
                command = [sys.executable, __file__, "--worker", name]
                # The second process finds the cache that the first has filled.
                for _ in range(2 if name == "minilm_first_result" else 1):
                    subprocess.run(command, env=os.environ | caches, check=True)
