"""What a plan allocates stays in proportion to the job."""

import numpy as np
import pytest

import graphops as go
from graphops import ops as o
from graphops._runtime.partition import Partition
from graphops._runtime.routine import prune
from graphops.testing import check_op
from graphops_codegen.schedule.plan import make_plan

MIB = 1 << 20


def graph_of(program, fetches):
    block, names = program.global_block(), [x.name for x in fetches]
    partition = Partition(go.CPUPlace(), prune(block.ops, names, set())[0], names)
    return partition.trace([block.var(x)._type for x in partition.inputs], [])[0]


def recurrence(steps, width, dtype="float32"):
    h, w = go.data("h", [8, width], dtype), go.data("w", [width, width], dtype)
    for _ in range(steps):
        h = o.tanh(h @ w)
    return go.gradients(o.mean(h), w)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_terms_of_a_gradient_are_not_all_kept(main, dtype):
    assert go.CPUPlace().footprint(graph_of(main, recurrence(100, 1024, dtype))) < 48 * MIB


@pytest.mark.parametrize("uses", [4, 5, 16, 17, 300])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_gradient_with_many_terms_loses_none(uses, dtype):
    x = go.data("x", [1], dtype)
    [g] = go.gradients([o.assign(x) for _ in range(uses)], x)
    # Added one by one in bfloat16, ones would stop at 256.
    assert g.name == "x@GRAD" and go.Executor("reference").run(None, {"x": [1]}, g)[0] == uses


@pytest.mark.parametrize(
    "build",
    [
        lambda x: o.conv2d(x, go.data("w", [32, 32, 7, 7]), paddings=[3, 3]),
        lambda x: o.conv2d(x, go.data("w", [32, 1, 7, 7]), paddings=[3, 3], groups=32),
        lambda x: o.conv2d_transpose(x, go.data("w", [32, 16, 7, 7]), paddings=[3, 3], groups=2),
        lambda x: o.pool2d(x, ksize=[7, 7], paddings=[3, 3], strides=[1, 1], pooling_type="max"),
    ],
)
def test_windows_are_never_stored_whole(main, build):
    y = build(go.data("x", [8, 32, 128, 128]))
    inputs = [x for x in main.list_vars() if x.name in ("x", "w")]
    gradients = go.gradients(y, inputs, go.data("g", y.shape))
    assert go.CPUPlace().footprint(graph_of(main, [y, *gradients])) < 8 * 16 * MIB


@pytest.mark.parametrize("op_type", ["conv2d", "depthwise_conv2d", "conv2d_transpose", "pool2d"])
def test_taps_added_as_they_are_computed_are_right(op_type, monkeypatch):
    monkeypatch.setattr("graphops_codegen.schedule.lower.LARGEST_STORED_WINDOWS", 0)
    report = check_op(op_type, "cpu", ["float32"], cases="sample[01]")
    assert report.ok, report


def test_a_padded_image_takes_memory_only_from_its_own_layer_on(main):
    y, w = go.data("x", [4, 16, 126, 126]), go.data("w", [16, 16, 3, 3])
    for _ in range(12):
        y = o.conv2d(y, w, paddings=[1, 1])
    assert go.CPUPlace(2).footprint(graph_of(main, [y])) < 4 * 4 * MIB


def test_training_keeps_an_activations_input_and_output_alone(main):
    y, w = go.data("x", [1024, 1024]), go.data("w", [1024, 1024])
    for _ in range(10):
        y = o.gelu(y @ w)
    assert go.CPUPlace(1).footprint(graph_of(main, go.gradients(o.mean(y), w))) < 25 * 4 * MIB


def test_many_constants_are_written_by_a_few_small_kernels(main):
    zeros = [o.fill_constant(shape=[8, 8]) for _ in range(200)]
    bodies = {step.body for step in make_plan(graph_of(main, zeros)).steps}
    assert len(bodies) <= 3 and max(len(body.stores) for body in bodies) <= 12
    assert not np.any(go.Executor("cpu").run(fetch_list=zeros))
