"""What PaddlePlace asks of Paddle, and makes of its answers. Paddle itself is not needed."""

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._declare.registry import find_op
from graphops._errors import NoKernel, Unsupported
from graphops._paddle.request import Signature
from graphops._paddle.worker import Crashed, WorkerFailed
from graphops.testing import check_op


class FakeWorker:
    """Its ops have the slots and attributes of ours, but for `changes`."""

    def __init__(self):
        self.changes, self.requests, self.answer = {}, [], self.decline

    def decline(self, request):
        raise Unsupported("recorded")

    def ask(self, method, *arguments):
        return getattr(self, method)(*arguments)

    def version(self):
        return "0"

    def signature(self, op_type):
        op = find_op(op_type)
        fields = {
            "inputs": {slot.name for slot in op.inputs},
            "outputs": {slot.name for slot in op.outputs},
            "attributes": {x.name: "FLOAT" if x.annotation is float else "" for x in op.attributes},
            "required": set(),
            "dtypes": {"float32", "float64", "complex64"},
            "gradient_dtypes": {"float32"},
            "without_gradient": set(),
        }
        return Signature(**fields | self.changes)

    def run(self, request):
        self.requests.append(request)
        return self.answer(request)


@pytest.fixture
def paddle(monkeypatch):
    worker = FakeWorker()
    monkeypatch.setattr("graphops._paddle.place.Worker", lambda *_, **__: worker)
    return worker


def ones(*shape):
    return np.ones(shape, "float32")


def test_dtypes_are_those_of_paddles_kernels(paddle):
    place = go.PaddlePlace("npu")
    found = {
        op: [x.name for x in place.supported_dtypes(op)]
        for op in ("tanh", "tanh_grad", "tanh_grad_grad", "no_such_op")
    }
    assert [*found.values()] == [["float32", "float64"], ["float32"], [], []]


def test_another_op_of_the_same_name_is_not_run(paddle):
    @go.op(samples=[go.sample((3,))])
    def mine(x: f.Tensor) -> f.Tensor:
        return x

    assert not go.PaddlePlace().supported_dtypes("mine")
    paddle.changes = {"inputs": {"x"}}
    assert not go.PaddlePlace().supported_dtypes("tanh")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "sent"),
    [
        ("pool2d", {"X": ones(1, 1, 4, 4)}, {"pooling_type": "max", "ksize": 2}, {"ksize": [2, 2]}),
        ("cast", {"X": ones(2)}, {"out_dtype": "bfloat16"}, {"out_dtype": 22}),
        ("split", {"X": ones(2, 4)}, {"num": 2, "axis": -1}, {"axis": 1}),
        ("softmax", {"X": ones(2, 4)}, {}, {"axis": -1}),
        (
            "slice",
            {"Input": ones(2, 4)},
            {"axes": [0, 1], "starts": [1, -(2**62)], "ends": [2**62, -1]},
            {"starts": [1, 1 - 2**31], "ends": [2**31 - 1, -1]},
        ),
        (
            "nearest_interp_v2",
            {"X": ones(1, 1, 2, 2, 2)},
            {"scale": 2.0, "data_layout": "NCDHW"},
            {"data_layout": "NCHW"},
        ),
        ("unstack", {"X": ones(3, 2)}, {}, {"num": 3}),
        (
            "einsum",
            {"Operands": [ones(2, 1, 3, 5), ones(4, 2, 5)]},
            {"equation": "...ka,...ia"},
            {"equation": "bcka,cia->bcik"},
        ),
    ],
)
def test_attributes_are_spelt_as_paddles_kernels_take_them(paddle, op, inputs, attrs, sent):
    with pytest.raises(Unsupported, match="recorded"):
        go.run_op(op, inputs, attrs, go.PaddlePlace())
    assert sent.items() <= paddle.requests[0].attrs.items()


def test_a_binary_kernel_gets_one_dtype_and_each_gradient_has_its_operands(paddle):
    paddle.changes = {"gradient_dtypes": {"float64"}}
    sources = {"Out": "X", "X@GRAD": "Y", "Y@GRAD": "X"}
    paddle.answer = lambda asked: {slot: asked.inputs[sources[slot]] for slot in asked.wanted}
    inputs = {"X": 2 * ones(1), "Y": np.array([0.1]), "Out@GRAD": np.ones(1)}
    got = go.run_op("elementwise_mul_grad", inputs, place=go.PaddlePlace())
    assert {x.dtype.name for [x] in paddle.requests[-1].inputs.values()} == {"float64"}
    assert (got["X@GRAD"].dtype, got["Y@GRAD"].dtype) == ("float32", "float64")
    assert (got["X@GRAD"][0], got["Y@GRAD"][0]) == (np.float32(0.1), 2)


@pytest.mark.parametrize(("op", "sent"), [("less_than", "f8"), ("fill_diagonal_tensor", "f4")])
def test_operands_are_cast_only_for_an_op_that_promotes_them(paddle, op, sent):
    with pytest.raises(Unsupported, match="recorded"):
        go.run_op(op, {"X": ones(2, 2), "Y": np.ones(2)}, place=go.PaddlePlace())
    assert paddle.requests[0].inputs["X"][0].dtype == sent


def test_an_attribute_that_paddle_lacks_is_dropped_only_at_its_default(paddle):
    paddle.changes = {"attributes": {}}
    for attrs, message in [({}, "recorded"), ({"axis": 0}, "has no attribute axis")]:
        with pytest.raises(Unsupported, match=message):
            go.run_op("softmax", {"X": ones(2, 2)}, attrs, go.PaddlePlace())


def test_only_a_float_attribute_loosens_float64(paddle):
    place, float64 = go.PaddlePlace(), np.dtype("float64")
    assert place.precision("elu_grad", float64) == 24
    assert place.precision("softmax", float64) is place.precision("elu", np.dtype("f4")) is None


def test_a_fallback_is_not_implemented(paddle):
    def fall_back(request):
        raise NoKernel("Paddle ran tanh on the CPU instead")

    paddle.answer = fall_back
    report = check_op("tanh", go.PaddlePlace("npu"), "float32", cases="sample0", backward=False)
    assert [r.status for r in report.results] == ["not implemented"] and not report.ok


def test_a_crash_fails_even_if_it_does_not_recur(paddle):
    def crash_once(request):
        if len(paddle.requests) == 1:
            raise Crashed("Paddle's process crashed")
        return {"Out": [np.tanh(request.inputs["X"][0])]}

    paddle.answer = crash_once
    with pytest.raises(go.GraphOpsError, match="crashed, but not on a second try"):
        go.run_op("tanh", {"X": ones(2)}, place=go.PaddlePlace())


def test_a_process_that_an_earlier_kernel_spoilt_hides_no_op(paddle):
    def crash_once(op_type):
        del paddle.signature
        raise Crashed("Paddle's process crashed")

    paddle.signature = crash_once
    assert go.PaddlePlace().supported_dtypes("tanh")


def test_a_result_is_never_reshaped(paddle):
    paddle.answer = lambda request: {"Out": [ones(1)]}
    with pytest.raises(go.GraphOpsError, match=r"Out is float32\[1\], expected float32\[\]"):
        go.run_op("mean", {"X": ones(2)}, place=go.PaddlePlace())


def test_paddles_random_numbers_are_not_held_to_ours(paddle):
    report = check_op("randperm", go.PaddlePlace(), "float32", cases="sample0")
    assert "cannot be judged" in str(report) and not paddle.requests


@pytest.mark.parametrize(("op", "case", "runs"), [("dropout", "sample0", 1), ("rnn", "sample2", 0)])
def test_a_random_ops_gradient_is_judged_only_if_it_is_told_the_draw(paddle, op, case, runs):
    check_op(op, go.PaddlePlace(), "float32", cases=case)
    assert len(paddle.requests) == runs


@pytest.mark.parametrize("op", ["empty", "coalesce_tensor"])
def test_values_that_paddle_leaves_open_are_neither_right_nor_wrong(paddle, op):
    [result] = check_op(op, go.PaddlePlace(), "float32", cases="sample0").results
    assert result.status == "skip" and "unwritten" in result.reason


def test_the_checker_sends_no_gradient_that_paddle_does_not_take(paddle):
    paddle.changes = {"without_gradient": {"Softmax"}}
    check_op("softmax_with_cross_entropy", go.PaddlePlace(), "float32", cases="sample0")
    assert [*paddle.requests[-1].upstream] == ["Loss"]


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_the_gradients_that_paddle_has_are_checked_without_the_others(paddle, factor, status):
    def answer(request):
        if request.wanted != ["X@GRAD"]:
            raise Unsupported("only X has a gradient")
        return {"X@GRAD": [factor * request.upstream["Out"][0]]}

    paddle.changes, paddle.answer = {"without_gradient": {"Y"}}, answer
    report = check_op("elementwise_add", go.PaddlePlace(), "float32", cases="sample0")
    [result] = (r for r in report.results if r.check == "gradient")
    assert result.status == status and "has no Y@GRAD" in result.note


def test_a_number_is_text_where_paddle_keeps_it_so(paddle):
    paddle.changes = {"attributes": {"rtol": "STRING"}}
    with pytest.raises(Unsupported, match="recorded"):
        go.run_op("isclose", {"Input": ones(1), "Other": ones(1)}, {"rtol": 0.1}, go.PaddlePlace())
    assert paddle.requests[0].attrs == {"rtol": "0.1"}


def test_bad_devices_and_a_missing_paddle_are_named(paddle):
    def version():
        raise WorkerFailed("ModuleNotFoundError: No module named 'paddle'")

    paddle.version = version
    with pytest.raises(go.GraphOpsError, match=r"install graphops\[paddle\]"):
        go.PaddlePlace()
    with pytest.raises(TypeError, match="such as 'cpu'"):
        go.PaddlePlace(0)
