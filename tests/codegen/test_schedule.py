"""What is fused, what is shared between sizes, and the layouts that have schedules of their own."""

import ml_dtypes
import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._ir.tensor import placeholder
from graphops._runtime.place import Graph
from graphops_codegen.cpu.compiler import find_compiler
from graphops_codegen.schedule.plan import make_plan

RNG = np.random.default_rng(0)


def kernel_count(main, feed, fetches):
    return len(go.Executor(go.CPUPlace()).profile(main, feed, fetches).kernels)


@pytest.mark.parametrize("op", ["norm", "softmax", "layer_norm"])
def test_a_row_op_and_the_maps_around_it_are_one_kernel_both_ways(op, main):
    x, g = go.data("x", [4, 9]), go.data("g", [4, 9])
    result = getattr(go.ops, op)(go.ops.tanh(x) * 2)
    out = (result[0] if isinstance(result, tuple) else result) + 1
    feed = dict.fromkeys("xg", np.ones((4, 9), "float32"))
    assert kernel_count(main, feed, [out, *go.gradients(out, x, g)]) == 1


@pytest.mark.parametrize("first", ["queries", "keys"])
def test_keys_are_not_copied_to_scale_them_for_one_query(first, main):
    feed = {"q": RNG.normal(size=(3, 1, 40)), "k": RNG.normal(size=(3, 7, 40))}
    q, k = (go.data(name, x.shape, "float64") for name, x in feed.items())
    expected = feed["q"] @ feed["k"].mT / 8
    if first == "queries":
        scores = q @ (k.transpose([0, 2, 1]) / 8)
    else:
        scores, expected = (k[:, 1:] * 0.125) @ q.transpose([0, 2, 1]), expected.mT[:, 1:]
    assert kernel_count(main, feed, [scores]) == 1
    np.testing.assert_allclose(go.Executor("cpu").run(main, feed, [scores])[0], expected)


def test_a_reduction_read_at_another_row_is_not_fused(main):
    x, value = go.data("x", [5, 5], "float64"), RNG.normal(size=(5, 5))
    [got] = go.Executor(go.CPUPlace()).run(main, {"x": value}, [x - go.ops.sum(x, dim=[1])])
    np.testing.assert_allclose(got, value - value.sum(1))


def test_an_integer_mask_is_converted_once_and_not_for_each_row(main):
    x, mask = go.data("x", [4, 40, 40]), go.data("mask", [4, 1, 40], "int64")
    out = go.ops.softmax(x + (1 - go.ops.cast(mask, out_dtype="float32")) * -1e4)
    feed = {"x": np.ones(x.shape, "float32"), "mask": np.ones(mask.shape, "int64")}
    *_, last = go.Executor("cpu").profile(main, feed, [out]).kernels
    assert "softmax" in last.ops and "cast" not in last.ops


def test_halves_round_after_each_op_although_fused(main):
    x = go.data("x", [1], "bfloat16")
    out = (x + 1) - x
    assert kernel_count(main, {"x": [256]}, [out]) == 1
    assert go.Executor(go.CPUPlace()).run(main, {"x": [256]}, [out])[0].item() == 0


@pytest.mark.parametrize(("shape", "axis"), [((3, 4, 5), 1), ((40,), -1), ((8,), -1), ((40,), 0)])
def test_a_new_batch_size_or_epsilon_compiles_nothing(shape, axis):
    def run(batch, epsilon):
        x = np.ones((batch, *shape), "float32")
        for op, inputs in (("norm", {"X": x}), ("norm_grad", {"X": x, "Out@GRAD": x})):
            go.run_op(op, inputs, {"axis": axis, "epsilon": epsilon}, go.CPUPlace())
        return set(find_compiler().kernels([], 1))

    first = run(4, 1e-8)
    assert run(7, 0.5) == run(2, 1.0) == run(5000, 0.0) == first
    assert axis == 0 or run(1, 1e-3) == first


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_survives_max_at_every_length_and_position(axis, dtype, place):
    for length in (*range(1, 20), 31, 32, 33, 65, 600):
        x = np.where(np.eye(length), np.nan, 7).astype(dtype)
        for op in ("reduce_max", "reduce_min"):
            assert np.isnan(go.run_op(op, {"X": x}, {"dim": [axis]}, place)["Out"]).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_two_sums_of_a_row_count_each_element_once_at_every_length(dtype, main):
    x = go.data("x", [3, -1], dtype)
    sums = [go.ops.sum(y, dim=[1]) for y in (x, x * x)]
    executor = go.Executor(go.CPUPlace())
    for length in (127, 128, 129, 159, 160, 2047, 2048, 2048 + 127, 2048 + 161):
        value = RNG.integers(-1, 2, (3, length))
        got = executor.run(main, {"x": value.astype(dtype)}, sums)
        np.testing.assert_array_equal(got, [value.sum(1), (value**2).sum(1)])


def test_a_long_sum_does_not_stall(place):
    ones = np.ones(2**24 + 2**20, ml_dtypes.bfloat16)
    assert go.run_op("mean", {"X": ones}, place=place)["Out"] == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True), (True, True)])
def test_matrix_products_are_exact_across_block_edges(flags, dtype):
    for m, k, n in [
        (1, 5, 1),
        (7, 257, 33),
        (271, 300, 1030),
        (600, 3, 1),
        (1, 530, 216),
        (12, 64, 128),
    ]:
        x, y = RNG.integers(-1, 2, (2, m, k)), RNG.integers(-1, 2, (k, n))
        inputs = {"X": x.mT if flags[0] else x, "Y": y.T if flags[1] else y}
        inputs = {slot: value.astype(dtype) for slot, value in inputs.items()}
        attrs = dict(zip(["trans_x", "trans_y"], flags))
        out = go.run_op("matmul_v2", inputs, attrs, go.CPUPlace())["Out"]
        np.testing.assert_array_equal(out.astype("float64"), x * 1.0 @ y)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("pick", "wanted"),
    [
        (lambda order: [order[:1]], 1),
        (lambda order: [order[:3], order[4:9:2, 1:]], 9),
        (lambda order: [order[5], order[:2] + 1], 6),
        (lambda order: [order[:3], order[-1]], 200),
        (lambda order: [order[:3], order * 2], 200),
        (lambda order: [order[:3], order], 200),
        (lambda order: [order[3::-1]], None),
    ],
)
def test_a_sort_finds_only_the_ranks_that_are_read(pick, wanted, axis):
    # Many ties; always better than the last; always worse.
    lines = np.float32([RNG.integers(0, 9, 200), -np.arange(200), np.arange(200)]).T
    value = np.ascontiguousarray(np.moveaxis(lines, 0, axis))
    x = placeholder(value.shape, value.dtype)
    graph = Graph([x], pick(f.moveaxis(f.argsort(x, axis), axis, 0)))
    assert wanted in (None, make_plan(graph).steps[0].length)
    expected = pick(np.argsort(lines, 0, stable=True))
    for got, want in zip(go.CPUPlace().compile(graph)([value]), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("descending", [False, True])
def test_a_long_sort_is_stable_over_the_whole_range_of_keys(dtype, descending):
    limits = np.finfo(dtype) if dtype == "float32" else np.iinfo(dtype)
    values = np.array([limits.min, limits.max, -1, 0, 1, 255, 256, -70000], dtype)
    x = np.stack([RNG.choice(values, 600), RNG.choice(values[2:6], 600), np.full(600, 7, dtype)])
    ranks = np.searchsorted(np.sort(values), x)
    got = go.run_op("argsort", {"X": x}, {"descending": descending}, "cpu")["Indices"]
    np.testing.assert_array_equal(got, np.argsort(-ranks if descending else ranks, stable=True))


@pytest.mark.parametrize("n", [31, 33, 100])
def test_a_matrix_of_several_blocks_is_solved_alike_on_any_threads(n, monkeypatch):
    monkeypatch.setattr("graphops_codegen.cpu.launch.SLICE_WORK", 64)
    inputs = {"X": RNG.normal(size=(2, n, n)), "Y": RNG.normal(size=(2, n, 37))}
    one, three = (go.run_op("solve", inputs, place=go.CPUPlace(i))["Out"] for i in (1, 3))
    np.testing.assert_allclose(one, np.linalg.solve(*inputs.values()), rtol=1e-7, atol=1e-9)
    assert one.tobytes() == three.tobytes()


@pytest.mark.parametrize(("n", "columns"), [(1, 7), (3, 1), (7, 2), (7, 8)])
def test_each_small_matrix_of_a_stack_has_its_own_pivots(n, columns):
    a, b = RNG.normal(size=(3, 45, n, n)), RNG.normal(size=(3, 1, n, columns))
    a[:, ::2, 0, 0] *= 1e-30 if n > 1 else 1
    got = go.run_op("solve", {"X": a, "Y": b}, place="cpu")["Out"]
    np.testing.assert_allclose(got, np.linalg.solve(a, b), rtol=1e-7, atol=1e-9)


@pytest.mark.full
def test_a_tensor_of_more_than_two_billion_elements():
    x = np.zeros((2**16 + 1, 2**15), "int8")
    x[-1, -1] = 5
    doubled = go.run_op("elementwise_add", {"X": x, "Y": x}, place="cpu")["Out"]
    assert (doubled[-1, -1], np.count_nonzero(doubled)) == (10, 1)
    for axis in (0, 1):
        peaks = go.run_op("reduce_max", {"X": x}, {"dim": [axis]}, "cpu")["Out"]
        assert (peaks[-1], np.count_nonzero(peaks)) == (5, 1)


def test_the_gradient_of_many_pieces_costs_no_more_than_the_pieces(main):
    x, value = go.data("x", [200, 50], "float64"), RNG.normal(size=(200, 50))
    [dx] = go.gradients(go.ops.tanh(go.ops.stack(go.ops.unstack(x))), x)
    executor = go.Executor(go.CPUPlace())
    np.testing.assert_allclose(executor.run(main, {"x": value}, [dx])[0], np.cosh(value) ** -2)
    sizes = [int(k.work.split()[1]) for k in executor.profile(main, {"x": value}, [dx]).kernels]
    assert sum(sizes) < 5 * value.size
