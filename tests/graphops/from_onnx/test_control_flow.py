import numpy as np
import pytest
from onnx_text import floats, from_onnx_runtime, parsed, require_same

import graphops as go
from graphops.onnx import import_model

BRANCHES = """(float[N, 3] x, bool c) => (float[] y) {
    y = If(c) <then_branch = yes () => (float[] a) { a = MatMul(x, w) },
               else_branch = no () => (float[] b) { b = Neg(x) }>
}"""
# It doubles x until the sum reaches 50, within n steps. Its state grows, and it keeps two rows.
LOOP = """(float[N] x, int64 n) => (float[] last, float[] all, float[] rows, int64[] steps) {
    go = Constant<value = bool {1}>()  bound = Constant<value_float = 50.0>()
    last, all, rows, steps = Loop(n, go, x, x) <body =
        step (int64 i, bool c, float[N] v, float[M] seen)
        => (bool more, float[N] u, float[K] longer, float[N] row, int64 j) {
            u = Add(v, v)  total = ReduceSum<keepdims=0>(u)  more = Less(total, bound)
            longer = Concat<axis=0>(seen, u)  row = Mul(u, x)  j = Identity(i)
        }>
}"""
SCAN = """(float[N, T] x, float[N] h) => (float[] last, float[] y) {
    last, y = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                          scan_output_axes=[-1], body =
        step (float[N] s, float[N] column) => (float[N] t, float[N] out) {
            p = Mul(s, w)  q = Add(p, column)  t = Tanh(q)  out = Mul(t, t)
        }>
}"""
NESTED = """(float[N] x, int64 n) => (float[] y) {
    y = Loop(n, "") <body = outer (int64 i, bool c) => (bool d, float[] total) {
        d = Identity(c)
        rows = Loop(i, "") <body = inner (int64 j, bool e) => (bool f, float[] row) {
            f = Identity(e)  k = CastLike(j, x)  m = ReduceSum<keepdims=0>(x)  row = Mul(m, k)
        }>
        total = ReduceSum<keepdims=0>(rows)
    }>
}"""
SEQUENCE = """(float[3, N] x) => (float[] y) {
    parts = SplitToSequence(x)  n = SequenceLength(parts)  none = SequenceEmpty()
    turned = Loop(n, "", none) <body =
    step (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
        d = Identity(c)  part = SequenceAt(parts, i)  zero = Constant<value_int=0>()
        t = SequenceInsert(s, part, zero)
    }>
    y = ConcatFromSequence<axis=1>(turned)
}"""
ONES = np.ones(2, "float32")


@pytest.mark.parametrize(
    ("graph", "weights", "feeds"),
    [
        (BRANCHES, {"w": floats(3, 2)}, [[floats(2, 3), True], [floats(4, 3), False]]),
        (LOOP, {}, [[ONES, 100], [abs(floats(3)), 2], [ONES / 1e4, 2**63 - 1]]),
        (SCAN, {"w": floats(1)}, [[floats(2, 5), floats(2)], [floats(3, 1), floats(3)]]),
        (NESTED, {}, [[floats(3), 5]]),
        (SEQUENCE, {}, [[floats(3, 2)]]),
    ],
    ids=["if", "loop", "scan", "nested", "sequence"],
)
def test_it_agrees_with_onnx_runtime_also_once_saved(graph, weights, feeds, tmp_path):
    model = parsed(graph, **weights)
    imported, scope = import_model(model), go.Scope()
    go.save(tmp_path, imported.program, imported.scope)
    loaded = go.Model(go.load(tmp_path, scope), scope, imported.inputs, imported.outputs)
    for feed in feeds:
        for each in (imported, loaded):
            require_same(each.run(feed, "reference"), from_onnx_runtime(model, feed))


def test_a_loop_of_no_steps():
    last, _, rows, steps = import_model(parsed(LOOP)).run([ONES, 0], "reference")
    assert (last.tolist(), len(rows), steps.shape) == ([1, 1], 0, (0,))


def test_the_gradient_of_a_scan():
    text, feed = SCAN.replace("float", "double"), [floats(2, 4).astype("d"), np.zeros(2)]
    model = import_model(parsed(text, w=[0.7]))
    block = model.program.global_block()
    [slope] = go.gradients([block.var("y").sum()], [block.var("w")])
    [result] = go.Model(model.program, model.scope, model.inputs, [slope]).run(feed, "reference")

    def total(w, h=0):
        return sum(((h := np.tanh(h * w + column)) ** 2).sum() for column in feed[0].T[::-1])

    np.testing.assert_allclose(result, (total(0.7 + 1e-6) - total(0.7 - 1e-6)) / 2e-6, rtol=1e-6)


def test_branches_of_two_ranks_need_a_condition_that_can_be_folded():
    graph = """(float[N, 3] x) => (float[] y) {
        s = Shape<end=1>(x)  c = Equal(s, one)
        y = If(c) <then_branch = yes () => (float[] a) { a = Squeeze(x, zero) },
                   else_branch = no () => (float[] b) { b = Identity(x) }>
    }"""
    model = parsed(graph, one=[1], zero=[0])
    with pytest.raises(NotImplementedError, match=r"If node 'y'.*differ in rank.*depends on 'x'"):
        import_model(model)
    assert import_model(model, sizes={"N": 1}).run([floats(1, 3)], "reference")[0].shape == (3,)
