"""Every kind of fault is caught in a CustomPlace kernel, and correct kernels raise no alarm."""

import itertools

import numpy as np
import pytest
from heap import Heap
from planted import CONTROLS, FAULTS

import graphops as go
from graphops._dtypes import compute_type, convert
from graphops.testing import check_op

STATEFUL = []


def fault(kind, type, message, **options):
    def add(make):
        STATEFUL.append(pytest.param(kind, type, make, message, options, id=make.__name__))

    return add


def check(device, type, **options):
    return check_op(type.removesuffix("_grad"), device, ["float32"], **options)


def dense(x):
    return np.lib.stride_tricks.as_strided(x, (x.size,), (x.itemsize,))


def addr(x, u, v, attrs):
    return attrs["alpha"] * np.outer(u, v) + (attrs["beta"] * x if attrs["beta"] else 0)


def scatter_rows(inputs, outputs, attrs, *, clear=True, keep=slice(None)):
    """The gradient of gather."""
    axis, index = attrs["axis"] % inputs["X"].ndim, inputs["Index"].ravel()
    total = np.moveaxis(outputs["X@GRAD"], axis, 0)
    g = inputs["Out@GRAD"]
    g = np.moveaxis(g if inputs["Index"].ndim else np.expand_dims(g, axis), axis, 0)
    if clear:
        total[...] = 0
    np.add.at(total, index[keep], g[keep])


@fault(5, "addr", "with Vec2 as a stepped view", strided=True)
def second_vector_read_as_dense():
    return lambda i, o, a: np.copyto(o["Out"], addr(i["Input"], i["Vec1"], dense(i["Vec2"]), a))


@fault(5, "tanh", "with Out as a transposed view", strided=True)
def output_written_as_dense():
    return lambda i, o, a: np.copyto(dense(o["Out"]), np.tanh(i["X"]).ravel())


@fault(5, "tanh_grad", "with Out@GRAD as a view of stride zero", strided=True)
def stride_zero_taken_for_dense():
    def kernel(inputs, outputs, attrs):
        g = inputs["Out@GRAD"]
        g = dense(g) if 0 in g.strides and 0 < g.size < 999 else g
        outputs["X@GRAD"][...] = g.reshape(inputs["X"].shape) * (1 - inputs["Out"] ** 2)

    return kernel


@fault(16, "gather_grad", "depends on what the outputs held before")
def gradient_buffer_not_cleared():
    return lambda i, o, a: scatter_rows(i, o, a, clear=False)


@fault(16, "reduce_any", "depends on what the outputs held before")
def false_is_never_stored():
    def kernel(inputs, outputs, attrs):
        axes = None if attrs["reduce_all"] or not attrs["dim"] else attrs["dim"]
        outputs["Out"][np.reshape(inputs["X"].any(axes), outputs["Out"].shape)] = True

    return kernel


@fault(17, "mean", "depends on memory outside the inputs")
def one_element_too_many_is_read():
    def kernel(inputs, outputs, attrs):
        x = np.lib.stride_tricks.as_strided(inputs["X"], (inputs["X"].size + 1,), (4,))
        outputs["Out"][...] = x.sum(dtype=float) / inputs["X"].size

    return kernel


@fault(18, "softmax_grad", "of the elements of its input Out@GRAD")
def answer_written_over_the_upstream_gradient():
    def kernel(inputs, outputs, attrs):
        y, g = inputs["Out"], inputs["Out@GRAD"]
        g -= (y * g).sum(attrs["axis"], keepdims=True)
        outputs["X@GRAD"][...] = y * g

    return kernel


@fault(19, "matmul_v2", "with Out in the memory of X", in_place={"Out": "X"})
def output_cleared_before_the_operand_is_read():
    def kernel(inputs, outputs, attrs):
        x, y = (
            each.swapaxes(-1, -2) if is_flipped and each.ndim > 1 else each
            for each, is_flipped in zip(inputs.values(), (attrs["trans_x"], attrs["trans_y"]))
        )
        outputs["Out"].fill(0)
        outputs["Out"] += x.astype(float) @ y

    return kernel


@fault(19, "cast", "returned Out in the memory of its input X")
def input_returned_when_types_match():
    return lambda i, o, a: {"Out": convert(i["X"], o["Out"].dtype)}


@fault(19, "tanh", "in the memory of the result of an earlier call")
def one_buffer_for_every_result():
    scratch = np.empty(1 << 18, np.float32)
    return lambda i, o, a: {"Out": np.tanh(i["X"], scratch[: i["X"].size].reshape(i["X"].shape))}


@fault(19, "tanh", "from an earlier call")
def earlier_output_reused_as_scratch():
    kept = []

    def kernel(inputs, outputs, attrs):
        for earlier in kept[-1:]:
            earlier.fill(0)
        kept.append(np.tanh(inputs["X"], outputs["Out"]))

    return kernel


@fault(19, "elementwise_sub", "with one tensor as X and Y")
def operand_negated_in_place_and_restored():
    def kernel(inputs, outputs, attrs):
        np.negative(inputs["Y"], inputs["Y"])
        np.add(inputs["X"], inputs["Y"], outputs["Out"])
        np.negative(inputs["Y"], inputs["Y"])

    return kernel


@fault(20, "gather_grad", "as in a race")
def colliding_update_lost_once_in_a_hundred_calls():
    rng = np.random.default_rng(0)

    def kernel(inputs, outputs, attrs):
        index = inputs["Index"].ravel()
        is_lost = rng.random() < 0.01 and index.size and index[0] in index[1:]
        scatter_rows(inputs, outputs, attrs, keep=slice(int(is_lost), None))

    return kernel


@fault(25, "norm", "is wrong in")
def axis_remembered_by_element_count():
    axes = {}

    def kernel(inputs, outputs, attrs):
        x = inputs["X"].astype(float)
        axis = axes.setdefault((x.size, x.ndim), attrs["axis"])
        outputs["Out"][...] = x / np.sqrt((x * x).sum(axis, keepdims=True) + attrs["epsilon"])
        outputs["Norm"][...] = np.sqrt((x * x).sum(attrs["axis"], keepdims=True) + attrs["epsilon"])

    return kernel


@fault(25, "tanh", "as with a stale cache")
def result_remembered_by_buffer():
    seen = {}

    def kernel(inputs, outputs, attrs):
        x = inputs["X"]
        outputs["Out"][...] = seen.setdefault(id(x), (x, np.tanh(x)))[1]

    return kernel


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("kind", "type", "make", "message", "options"), STATEFUL)
@pytest.mark.thorough
def test_a_fault_of_memory_or_state_is_caught_and_named(device, kind, type, make, message, options):
    device.kernel(type, ["float32"], **options)(make())
    report = check(device, type)
    assert any(message in failure.reason for failure in report.failures), report


@pytest.mark.parametrize("memory", ["host", "own"])
def test_a_store_past_the_end_in_c_is_caught(memory):
    class Addressable(Heap):
        def allocate(self, nbytes):
            block = np.zeros(nbytes, np.uint8)
            self.blocks[block.ctypes.data] = block
            return block.ctypes.data

        def free(self, address):
            del self.blocks[address]

        def bytes_at(self, address):
            return self.blocks[address]

    source = """
    #include <graphops.h>
    #include <math.h>
    const char *tanh_kernel(const go_call *call) {
      const float *x = call->inputs->data;
      float *y = call->outputs->data;
      for (int64_t i = 0; i < call->inputs->size; i += 8)
        for (int lane = 0; lane < 8; lane++) y[i + lane] = tanhf(x[i + lane]);
      return NULL;
    }"""
    device = go.CustomPlace("dev", memory=Addressable() if memory == "own" else None)
    device.c_kernel("tanh", ["float32"], source=source)
    report = check(device, "tanh")
    assert {failure.reason.partition(" bytes ")[2][:26] for failure in report.failures} == {
        "past the end of its output"
    }
    assert "pass" in {result.status for result in report.results}


def register(device, planted):
    @device.kernel(planted.type, [planted.dtype], precision=planted.bits)
    def _(inputs, outputs, attrs):
        def widened(x):
            return [*map(widened, x)] if isinstance(x, list) else x.astype(compute_type(x.dtype))

        wide = {slot: widened(x) for slot, x in inputs.items()}
        results = planted.call(wide, attrs, np.dtype(planted.dtype))
        for output, result in zip(outputs.values(), results):
            for y, value in zip(output, result) if isinstance(output, list) else [(output, result)]:
                y[...] = convert(np.asarray(value), y.dtype)


def sweep(kernels):
    """One forward and one gradient kernel by default, and the others with --full."""
    firsts = {kernel.type.endswith("_grad"): kernel for kernel in reversed(kernels)}.values()
    marks = {True: (), False: pytest.mark.full}
    return [pytest.param(k, id=str(k), marks=marks[k in firsts]) for k in kernels]


@pytest.mark.parametrize("planted", sweep(FAULTS))
def test_a_fault_in_values_is_caught(device, planted):
    register(device, planted)
    failures = check_op(planted.op, device, [planted.dtype]).failures
    assert any(r.mismatch or "rounded toward zero" in r.reason for r in failures)


def test_all_25_kinds_are_planted():
    kinds = {kernel.kind for kernel in FAULTS} | {each.values[0] for each in STATEFUL}
    assert kinds == set(range(1, 26))


@pytest.mark.parametrize("planted", sweep(CONTROLS))
@pytest.mark.thorough
def test_a_correct_variant_passes(device, planted):
    register(device, planted)
    report = check_op(planted.op, device, [planted.dtype])
    assert report.ok, report


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_correct_strided_and_in_place_kernel_passes(device):
    @device.kernel("addr", ["float32"], strided=True, in_place={"Out": "Input"})
    def _(inputs, outputs, attrs):
        outputs["Out"][...] = addr(*(x.astype(float) for x in inputs.values()), attrs)

    report = check(device, "addr")
    assert report.ok, report


def test_sums_in_another_order_on_each_call_are_no_race(device):
    orders = itertools.cycle([slice(None), slice(None, None, -1)])
    device.kernel("gather_grad")(lambda i, o, a: scatter_rows(i, o, a, keep=next(orders)))
    report = check(device, "gather")
    assert report.ok, report
    assert "repeated 512 times" in str(report)
