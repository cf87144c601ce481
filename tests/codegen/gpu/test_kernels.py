"""Every template and every geometry, against the NumPy evaluation of the same graph."""

import math
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graphops as go
from graphops import _dtypes
from graphops import formula as f
from graphops._ir.effects import Effects, recording
from graphops._ir.evaluate import evaluate
from graphops._ir.tensor import placeholder
from graphops._runtime.place import Graph
from graphops.testing import check_op
from graphops_codegen.gpu.cuda import compile_cubin
from graphops_codegen.gpu.place import _sources, schedule
from graphops_codegen.gpu.target import BLOCK

FOR_CPU = {
    name: runpy.run_path(str(Path(__file__).parents[1] / f"test_{name}.py"))
    for name in ("random_graphs", "scalars")
}
RandomGraph = FOR_CPU["random_graphs"]["RandomGraph"]
assert_same, edges, floats = map(FOR_CPU["scalars"].get, ["assert_same", "edges", "floats"])


def whole(*shape, dtype="float32", low=-4, high=5):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([*shape, high]).integers(low, high, shape).astype(dtype)


def indices(*shape, below):
    return whole(*shape, dtype="int64", low=0, high=below)


def traced(function, arrays):
    inputs = [placeholder(x.shape, x.dtype) for x in arrays]
    with recording(Effects()):
        outputs = function(*inputs)
    return Graph(inputs, outputs if isinstance(outputs, list) else [outputs])


def run(place, graph, arrays):
    return [*map(place.download, place.compile(graph)([*map(place.upload, arrays)]))]


def assert_exact(place, function, *arrays):
    graph = traced(function, arrays)
    expected = evaluate(graph.outputs, dict(zip(graph.inputs, arrays)))
    for got, want in zip(run(place, graph, arrays), expected, strict=True):
        assert_same(got, want)


def passes(axis):
    """Three passes, with a costly value between two of them, and a result for each row."""

    def function(x):
        shifted = f.rint(f.exp(x - f.max(x, axis, keepdims=True) + 2))
        total = f.sum(shifted, axis, keepdims=True)
        return [f.cast(shifted * 8 - total, x.dtype), total]

    return function


def rows_and_columns(x, y):
    centred = x - f.max(x, 1, keepdims=True)
    return [centred, f.sum(centred * y * 2.0, 0), f.min(centred + x, 0)]


def product(a, b):
    return f.matmul(a, b)


def flipped(x):
    return f.moveaxis(x, -1, -2)


def convolution(x, weights):
    windows = f.windows(x, [3], [2], [1])
    return f.contract(windows[:, None], weights[None, :, :, :, None], [2, 3])


def suppression(corners, eligible):
    boxes = f.concat([corners[..., :2], corners[..., :2] + corners[..., 2:] + 3], -1)
    return f.non_max_suppression(boxes, 0.5 - f.arange(boxes.shape[-2]) / 1024, eligible)


def exactly_factored(count, n):
    """Shuffled rows of L @ U, where no step of the elimination rounds."""
    lower = np.tril(whole(count, n, n, low=-1, high=2), -1) / 2 + np.eye(n, dtype="float32")
    upper = np.triu(whole(count, n, n), 1) + 2 * np.eye(n, dtype="float32")
    return np.random.default_rng(0).permutation(lower @ upper, axis=1)


def eliminations(a, x):
    order, factors = f.lu(a)
    upper = f.where(f.iota(a.shape, -2) <= f.iota(a.shape, -1), factors, 0)
    return [order, abs(factors), abs(f.solve_triangular(factors, f.matmul(upper, x), lower=False))]


QUICK = {
    "packed map": (lambda x, y: f.cast(x * y, x.dtype), whole(9, 264, dtype="float16"), whole(264)),
    "transpose": (lambda x: flipped(x) + f.iota((96, 40), 0), whole(40, 96, dtype="int64")),
    "held rows": (passes(-1), whole(5, 1000, dtype=_dtypes.bfloat16)),
    "held columns": (passes(0), whole(50, 22)),
    "long rows": (lambda x: f.sum(x, -1), whole(20, 4099, dtype="int8")),
    "split row": (lambda x: x - f.max(x, -1, keepdims=True), whole(2, 40_002)),
    "split columns": (lambda x: f.sum(x, 0), whole(3000, 6)),
    "rows and columns": (rows_and_columns, whole(301, 72), whole(301, 1)),
    "scan": (lambda x: f.cumsum(x, 1, reverse=True), whole(2, 1000, 3)),
    "sort": (lambda x: f.argsort(x, 1, descending=True), whole(3, 150, 2)),
    "scatter": (lambda x, i: f.scatter_add(x, i, 0, 11), whole(70, 5), indices(70, 1, below=9)),
    "suppression": (suppression, whole(2, 300, 4), whole(300) > -3),
    "elimination": (eliminations, exactly_factored(2, 19), whole(19, 3)),
    "product": (product, whole(2, 70, 300, dtype="int32"), whole(300, 65, dtype="int32")),
}  # fmt: skip
THOROUGH = {
    "odd map": (lambda x: -x[1:], whole(2051)),
    "unaligned map": (lambda x: x[:, 1:9] + x[:, :8], whole(70, 12)),
    "gather": (lambda x, i: f.take(x, i, 0), whole(9, 16), indices(300, below=9)),
    "bools": (lambda x: [x > 0, f.max(x > 3, -1), f.min(x > -4, 0)], whole(40, 64)),
    "several axes": (passes((0, 2)), whole(7, 5, 24)),
    "several axes across": (passes((0, 2)), whole(30, 3, 9, 16)),
    **{f"rows of {n}": (passes(-1), whole(3, n)) for n in (1, 3, 33, 256, 4100, 20_000, 70_001)},
    "many long rows": (passes(-1), whole(20, 33_000, dtype="float16")),
    **{f"columns of {n}": (passes(0), whole(n, 40)) for n in (2, 700, 5000)},
    "half columns": (passes(1), whole(3, 100, 24, dtype="float16")),
    "long rows and columns": (rows_and_columns, *[whole(9, 2000, dtype="float16")] * 2),
    "odd rows and columns": (rows_and_columns, whole(700, 3), whole(3)),
    "columns of another row": (lambda x: f.sum(x * f.sum(x, 1), 0), whole(64, 64)),
    "very long scan": (lambda x: f.cumsum(x, 0), whole(70_001, dtype="int64")),
    "running extremes": (lambda x: [f.cummax(x, 0), f.cummin(x, 0)], whole(5000, high=9999)),
    "running product": (lambda x: f.cumprod(x, 0), np.array([0] + [1e30] * 999, "float32")),
    "sort of edges": (lambda x: f.argsort(x, 0), np.tile(edges(f.float32), 40)),
    "suppression of edges": (suppression, np.resize(edges(f.float32), (99, 4)), np.array(True)),
    "sort of bools": (lambda x: f.argsort(x, 0, descending=True), whole(100) > 0),
    "short scatter": (lambda x, i: f.scatter_add(x, i, 1, 4), whole(3, 9), indices(3, 9, below=4)),
    "last write wins": (
        lambda x, i, v: f.put_along_axis(x, i, v, 1),
        *(whole(3, 20, 2), indices(3, 90, 2, below=20), whole(3, 90, 2)),
    ),
    **{
        f"{dtype} product": (product, whole(3, 33, 70, dtype=dtype), whole(3, 70, 18, dtype=dtype))
        for dtype in _dtypes.NUMBERS
    },
    "transposed product": (lambda a, b: product(flipped(a), flipped(b)), whole(9, 5), whole(7, 9)),
    "mixed product": (product, whole(200, 200, dtype="float16"), whole(200, 130)),
    "matrix and vector": (product, whole(70, 300, dtype="float16"), whole(300, dtype="float16")),
    "small convolution": (convolution, whole(2, 3, 11), whole(4, 3, 3)),
    "large convolution": (convolution, whole(8, 32, 401), whole(48, 32, 3)),
}  # fmt: skip
CASES = [
    *(pytest.param(*case[:1], case[1:], id=name) for name, case in QUICK.items()),
    *(
        pytest.param(*case[:1], case[1:], id=name, marks=pytest.mark.full)
        for name, case in THOROUGH.items()
    ),
]
WIDE = "split row|rows of (4100|20000|70001)|many long rows|columns of (700|5000)"
WIDE_CASES = [case for case in CASES if re.fullmatch(WIDE, case.id)]


@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_kernels_for_large_tensors(eager_place, function, arrays):
    assert_exact(eager_place, function, *arrays)


@pytest.mark.full
@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_kernels_with_64_bit_offsets(eager_place, function, arrays):
    eager_place.target = replace(eager_place.target, wide=0)
    assert_exact(eager_place, function, *arrays)


@pytest.mark.parametrize("place", ["opencl"], indirect=True)
@pytest.mark.parametrize(("function", "arrays"), WIDE_CASES)
def test_large_tensors_in_the_wider_blocks_of_cuda(eager_place, function, arrays):
    widest = go.CUDAPlace.target.largest_block
    if eager_place.queue.device.max_work_group_size < widest:
        pytest.skip(f"the device has no groups of {widest} threads")
    eager_place.target = replace(eager_place.target, largest_block=widest)
    _, steps = schedule(eager_place.target, traced(function, arrays))
    assert max(launch.threads for step in steps for launch in step) > BLOCK
    assert_exact(eager_place, function, *arrays)


@pytest.mark.parametrize(("op_type", "case"), [("batch_norm", "sample0"), ("addr", "large")])
def test_each_thread_keeps_its_own_float16_result_around_a_barrier(place, op_type, case):
    report = check_op(op_type, place, "float16", cases=case)
    assert report.ok, report


def test_row_and_column_reductions_read_their_matrix_once():
    arrays = [np.empty((4096, 1024), "float32")] * 2
    plan, steps = schedule(go.CUDAPlace.target, traced(rows_and_columns, arrays))
    read = [operand.buffer for step in steps for launch in step for operand in launch.operands]
    assert [read.count(x) for x in plan.inputs] == [1, 1]


def test_kernel_for_small_rows(place):
    for length in (2, 33, 700):
        assert_exact(place, passes(-1), whole(7, length))


@pytest.mark.parametrize("architecture", [80, 90])
def test_nvrtc_compiles_every_template(architecture):
    try:
        pytest.importorskip("cupy").cuda.nvrtc.getVersion()
    except RuntimeError as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    target = replace(go.CUDAPlace.target, small=0, threads=4096)
    graphs = [traced(function, arrays) for function, *arrays in QUICK.values()]
    sources = _sources(step for graph in graphs for step in schedule(target, graph)[1])
    names = [f"kernel_{i}_" for i in range(len(sources))]
    unit = target.with_prelude([x.replace("NAME", name) for x, name in zip(sources, names)])
    cubin = compile_cubin(unit, architecture)
    assert all(name.encode() in cubin for name in names)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(place, seed):
    shapes = [None, None, None, [3, 70_000], [70_001, 4], [14, 1200, 16], [500, 700]]
    graph = RandomGraph(seed, 6, shapes[seed % len(shapes)])
    if seed % 2:
        place.target = replace(place.target, small=0, threads=4096)
    runs = [
        run(place, Graph(list(graph.inputs), graph.outputs), graph.inputs.values())
        for _ in range(2)
    ]
    FOR_CPU["random_graphs"]["assert_close"](runs[0], evaluate(graph.outputs, graph.inputs))
    assert [x.tobytes() for x in runs[0]] == [x.tobytes() for x in runs[1]]


def test_arithmetic_is_ieee(place):
    """Nothing is contracted, flushed to zero or approximated."""
    a, b, c = (np.random.default_rng(i).permutation(floats("float32", 2000)) for i in range(3))
    assert_exact(place, lambda a, b, c: [a * b + c, a / b, f.sqrt(a), a * 1e-40], a, b, c)


def test_division_by_a_shared_divisor_is_exact(eager_place):
    rng = np.random.default_rng(0)
    # Sorted, so that many packs have no extreme value, and take the quick way.
    x = np.sort(floats("float32", 2000))[-8192:]
    x = np.concatenate([x, -x, np.zeros(512, "float32"), -np.zeros(512, "float32")]).reshape(1, -1)
    all_ones = np.nextafter(np.float32([1, 2, 1e-12]), 0)
    divisors = [*edges(f.float32), *all_ones, 1e-45, *np.exp(rng.uniform(-30, 30, 100))]
    x = np.tile(x, (len(divisors), 1)).reshape(-1, 1024)
    d = np.repeat(np.float32(divisors), len(x) // len(divisors))[:, None]
    assert_exact(eager_place, lambda x, d: [x / d, f.max(abs(x / d), 1)], x, d)


@pytest.mark.full
@pytest.mark.parametrize("dtype", _dtypes.DTYPES, ids=str)
def test_exact_functions_on_every_pair_of_edge_values(place, dtype):
    dtypes = [x for x in _dtypes.DTYPES if x not in f.FLOAT8 or x in place.supported_dtypes("cast")]
    if dtype not in dtypes:
        pytest.skip(f"{place} has no {dtype}")

    def functions(a, b):
        results = [a + b, a * b, a < b, a == b, *(f.cast(a, other) for other in dtypes)]
        if dtype != "bool":
            results += [a - b, a // b, a % b, -a, abs(a), f.sign(a), a + b > a]
        if not f.is_float(dtype):
            results += [a & b, a | b, a ^ b, ~a, *([a**b, a >> b] if dtype != "bool" else [])]
        # Of two zeros either is the maximum, so that sign is not compared.
        pairs = f.concat([a[None], b[None]], 0)
        return [*results, *(x + False for x in (f.maximum(a, b), f.max(pairs, 0), f.min(pairs, 0)))]

    with np.errstate(over="ignore"):
        arrays = [x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype))]
    assert_exact(place, functions, *arrays)


@pytest.mark.full
@pytest.mark.parametrize("half", [f.float16, f.bfloat16], ids=str)
def test_halves_convert_exactly_at_every_value_and_every_tie(place, half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = ((wide[:-1].astype("float64") + wide[1:]) / 2).astype("float32")
        assert_exact(place, lambda x: f.cast(x, "float32"), every)
        assert_exact(place, lambda x: f.cast(x, half), np.concatenate([floats("float32"), ties]))


@pytest.mark.full
@pytest.mark.parametrize("shape", [(1 << 22, 1), (1 << 20, 4), (40_000, 100)])
def test_long_sums_stay_accurate(place, shape):
    x = np.full(shape, 0.1, "float32")
    [total] = run(place, traced(lambda x: f.sum(x, 0), [x]), [x])
    np.testing.assert_allclose(total, math.fsum(x[:, 0]), rtol=1e-6)
