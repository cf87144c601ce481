"""Exported models pass ONNX's checker, and give in ONNX Runtime what the ops' references do."""

from contextlib import suppress
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import formula as f
from graphops import ops
from graphops._declare.registry import all_ops
from graphops._declare.slots import members
from graphops._errors import Unsupported
from graphops.testing._calls.instance import sample_invocations
from graphops.testing._calls.judge import call_reference

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

from graphops._onnx.to_onnx import export  # noqa: E402
from graphops._onnx.to_onnx.convert import CONVERTERS  # noqa: E402
from graphops.onnx import export_model, import_model  # noqa: E402

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def model_of(inputs, outputs):
    return go.Model(go.default_main_program(), go.global_scope(), inputs, outputs)


def exported(model, **options):
    export_model(model, "m.onnx", **options)
    onnx.checker.check_model("m.onnx", full_check=True)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = runtime.InferenceSession("m.onnx", settings, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(model.inputs, arrays)))


def node_types():
    return [node.op_type for node in onnx.load("m.onnx").graph.node]


pytestmark = pytest.mark.usefixtures("folder")


def compare_samples(op, free, count=None):
    """How many samples were compared, with -1 for the sizes that `free` picks by axis and size."""
    compared, dtype = 0, np.dtype("float32") if np.dtype("float32") in op.dtypes else op.dtypes[-1]
    for call in islice(sample_invocations(op, dtype), count):
        if call.effects.draws or not all(x.dtype.isbuiltin == 1 for x in call.feeds):
            continue
        with go.program_guard(program := go.Program()), suppress(go.GraphOpsError):
            inputs = {
                slot: [
                    go.data(
                        f"{slot}{i}",
                        [-1 if free(*x) else x[1] for x in enumerate(a.shape)],
                        a.dtype,
                    )
                    for i, a in enumerate(arrays)
                ]
                for slot, arrays in call.arrays.items()
            }
            program.global_block().append_op(op.type, inputs, attrs=call.attrs)
        if not program.global_block().ops:
            continue
        [added], expected = program.global_block().ops, call_reference(call)
        outputs = {slot: added.outputs[slot] for slot in expected}
        ranks = (program.global_block().var(name).ndim for name in members(outputs))
        is_plain = all(y.dtype.isbuiltin == 1 for y in members(call.outputs))
        if not is_plain or [*ranks] != [y.ndim for y in members(expected)]:
            continue
        with suppress(Unsupported, runtime.capi.onnxruntime_pybind11_state.NotImplemented):
            run = exported(go.Model(program, go.Scope(), members(inputs), members(outputs)))
            for got, right in zip(run(*members(call.arrays)), members(expected), strict=True):
                assert got.shape == right.shape, f"{op.type} of {call}"
                assert_allclose(
                    got, right.astype(got.dtype), 1e-3, 1e-4, err_msg=f"{op.type} of {call}"
                )
            compared += 1
    return compared


def test_each_converter_takes_a_free_batch():
    done = {
        name for name in CONVERTERS if compare_samples(all_ops()[name], lambda axis, n: not axis, 1)
    }
    assert len(done) >= 150


@pytest.mark.full
@pytest.mark.parametrize(
    ("free", "least"),
    [(lambda axis, n: False, 260), (lambda axis, n: not axis, 220), (lambda axis, n: True, 200)],
    ids=["fixed", "batch", "every size"],
)
def test_every_sample_is_right_or_refused(free, least):
    assert sum(bool(compare_samples(op, free)) for op in all_ops().values()) >= least


def test_sizes_computed_from_shapes_stay_free_unless_they_are_fixed():
    x = go.data("x", [-1, -1, 6])
    batch, length = ops.shape(x)[0], ops.shape(x)[1]
    y = ops.reshape(x, shape=[batch * length, 2, 3]) + ops.fill_constant(
        shape=[batch * length, 1, 1], value=1
    )
    model = model_of([x], [y, x[:, : length - 1]])
    run = exported(model)
    for a in (normal(2, 5, 6), normal(1, 3, 6)):
        got, cut = run(a)
        assert_array_equal(got, a.reshape(-1, 2, 3) + 1)
        assert_array_equal(cut, a[:, :-1])
    assert_array_equal(exported(model, shapes={"x": a.shape})(a)[0], got)
    assert "Shape" not in node_types()


@pytest.mark.parametrize("length", [5, -1])
def test_slices_that_go_backwards_end_as_pythons_do(length):
    x, a = go.data("x", [length]), normal(5)
    ranges = [(start, end) for start in (-9, -5, 3, 9) for end in (-9, 1, 2**63 - 1)]
    cuts = [ops.strided_slice(x, axes=[0], starts=[s], ends=[e], strides=[-2]) for s, e in ranges]
    got = exported(model_of([x], cuts))(a)
    assert [y.tolist() for y in got] == [a[start:end:-2].tolist() for start, end in ranges]


def test_weights_keep_their_names_and_come_back_on_import():
    x = go.data("x", [-1, 4])
    w = go.create_parameter([4, 70], name="w")
    go.global_scope()["w"] = weights = normal(4, 70)
    model = model_of([x], [ops.softmax(x @ w), w, x])
    a = normal(3, 4)
    got = exported(model)(a)
    assert node_types() == ["MatMul", "Softmax", "Identity", "Identity"]
    assert_allclose(got[0], np.exp(a @ weights) / np.exp(a @ weights).sum(1, keepdims=True), 1e-4)
    assert_array_equal(got[1], weights)
    assert_array_equal(got[2], a)
    export_model(model_of([x], model.outputs[:1]), "m.onnx")
    assert_array_equal(import_model("m.onnx").scope["w"], weights)


def test_large_weights_go_into_a_second_file(monkeypatch, folder):
    monkeypatch.setattr(export, "MOST_BYTES_INSIDE", 1000)
    x = go.data("x", [4])
    model = model_of([x], [x @ (weights := normal(4, 500))])
    export_model(model, "m.onnx")
    assert_allclose(exported(model)(np.ones(4, "float32"))[0], weights.sum(0), atol=1e-5)
    assert (folder / "m.onnx.data").stat().st_size == weights.nbytes


def test_a_branch_within_a_loop_that_grows_a_tensor():
    x, count = go.data("x", [1, 2]), go.data("count", [], "int64")

    def body(i, rows):
        row = go.cond(i % 2 < 1, lambda: x * 2, lambda: -rows[-1:])
        return i + 1, ops.concat([rows, row])

    _, rows = go.while_loop(lambda i, rows: i < count, body, [0, x])
    run, a = exported(model_of([x, count], [rows])), normal(1, 2)
    assert_array_equal(run(a, np.array(3))[0], np.concatenate([a, 2 * a, -2 * a, 2 * a]))
    assert_array_equal(run(a, np.array(0))[0], a)


def test_a_users_op_is_lowered_and_says_when_it_needs_sizes():
    @go.op()
    def centred(x: f.Tensor, *, axis: int) -> f.Tensor:
        return x - f.mean(x, axis, keepdims=True)

    x, a = go.data("x", [-1, 5]), normal(3, 5)
    assert_allclose(
        exported(model_of([x], [centred(x, axis=1)]))(a)[0], a - a.mean(1)[:, None], atol=1e-6
    )
    model = model_of([x], [centred(x, axis=0)])
    with pytest.raises(NotImplementedError, match=r"op centred.*X\[-1, 5\].*shapes="):
        export_model(model, "m.onnx")
    assert_allclose(exported(model, shapes={"x": [3, 5]})(a)[0], a - a.mean(0), atol=1e-6)


def test_a_gradient_sees_the_random_numbers_of_its_forward_op():
    x = go.data("x", [1000])
    y, _ = ops.dropout(x, dropout_prob=0.3)
    run = exported(model_of([x], [y, *go.gradients([y], [x])]))
    (kept, slope), (again, _) = (run(np.ones(1000, "float32")) for _ in range(2))
    assert_array_equal(kept, slope)
    assert 600 < kept.sum() < 800 and (kept != again).any()


def test_random_ops_take_free_sizes():
    x = go.data("x", [-1])
    shape = [ops.shape(x)[0]]
    dropped, _ = ops.dropout(x, dropout_prob=0.2, dropout_implementation="upscale_in_train")
    outputs = [ops.gaussian_random(shape=shape, mean=3, std=2), ops.uniform_random(shape=shape)]
    bell, flat, kept = exported(model_of([x], [*outputs, dropped]))(np.ones(40_000, "float32"))
    moments = [(y.mean(), y.std()) for y in (bell, flat, kept)]
    assert_allclose(moments, [(3, 2), (0, 3**-0.5), (1, 0.5)], atol=0.1)


def test_an_older_opset_lowers_what_it_lacks():
    x, a = go.data("x", [-1, 8]), normal(2, 8)
    model = model_of([x], [ops.rms_norm(x)])
    for opset in (18, 23):
        [got] = exported(model, opset=opset)(a)
        assert_allclose(got, a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-5), 1e-5)
        assert ("RMSNormalization" in node_types()) == (opset == 23)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "m"}, "expected a Model"),
        ({"path": "missing/m.onnx"}, "cannot write missing/m.onnx"),
        ({"opset": 11}, "opset must be from 18"),
        ({"shapes": {"z": [1]}}, "unknown input 'z'"),
        ({"shapes": {"x": [2, 4]}}, "cannot have the shape"),
    ],
)
def test_bad_arguments(arguments, message):
    x = go.data("x", [-1, 3])
    with pytest.raises(go.GraphOpsError, match=message):
        export_model(**{"model": model_of([x], [-x]), "path": "m.onnx", **arguments})


def test_a_weight_with_no_value_is_named():
    x = go.data("x", [3])
    with pytest.raises(ValueError, match=r"w.*neither an input of the model nor in its scope"):
        export_model(model_of([x], [x * go.create_parameter([3], name="w")]), "m.onnx")
