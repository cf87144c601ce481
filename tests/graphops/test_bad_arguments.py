"""Whatever a public call is given, it works or raises a GraphOpsError."""

import inspect
import random
import warnings
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import pytest

import graphops as go
from graphops import initializer, nn, optimizer, testing
from graphops._arguments import entry_point
from graphops._declare.registry import all_ops, is_installed
from graphops._declare.slots import members
from graphops.testing._cases.arrays import arrays_of
from graphops.testing._cases.derive import cases_of

BAD = [
    None, True, 3, -1, 0, 1.5, 10**400, float("nan"), float("inf"), "a", "", "a\0b", b"a", 1j,
    object(), print, [], [None], [3], ["a"], [[1, 2], [3]], [(1, None)], (1, 2, 3), {}, {"a": None},
    {3: 4}, {1, 2}, np.ones(2), np.float32(2),
]  # fmt: skip
GOOD = {"PiecewiseDecay": {"boundaries": [2], "values": [2, 1]}, "ExponentialDecay": {"gamma": 0.5}}
ONES = np.ones(2, "float32")


class Case(testing.OpTestWrapper):
    class TestNothing(testing.OpTest):
        pass


def declared(**options):
    """Its builder and its checks may be where a bad declaration first shows."""
    go.op(**options)(lambda x: x)(go.data("given", [2]))
    go.ops.abs(go.data("other", [2]))
    testing.check_op(options["type"] or "<lambda>", "reference", cases="sample0", backward=False)


def initialised(kind, **options):
    go.create_parameter([2, 2], default_initializer=kind(**options))


def trained(kind, loss, **options):
    kind(**options).minimize(loss)


def with_defaults(function):
    return {name: x.default for name, x in inspect.signature(function).parameters.items()}


def calls():
    """By name: a function, and good values for those of its arguments that have no default."""
    program, executor = go.default_main_program(), go.Executor("reference")
    block, x, w = program.global_block(), go.data("x", [2]), go.create_parameter([2], name="w")
    y, sgd, device = x * w, optimizer.SGD(), go.CustomPlace("dev")
    go.global_scope()["w"] = ONES
    run = {"program": program, "feed": {"x": ONES}, "fetch_list": [y]}
    model = go.Model(program, go.global_scope(), [x], [y])
    op = {"op_type": "abs", "place": "reference"}
    table = [
        (go.data, {"name": "z", "shape": [2]}),
        (go.create_parameter, {"shape": [2]}),
        (go.program_guard, {"main_program": program}),
        (go.scope_guard, {"scope": go.Scope()}),
        (go.gradients, {"targets": y, "inputs": x}),
        (go.append_backward, {"loss": y}),
        (go.cond, {"pred": x.sum() > 0, "true_fn": lambda: x, "false_fn": lambda: y}),
        # These take any structure, since an error of theirs would rightly pass through.
        (go.while_loop, {"cond": lambda _: x.sum() < 9, "body": lambda v: [v], "loop_vars": [x]}),
        (lambda result: go.cond(x.sum() > 0, lambda: x, lambda: result), {"result": y}),
        (lambda result: go.while_loop(lambda x: x.sum() < 9, lambda x: result, [x]), {"result": y}),
        (x.__getitem__, {"key": 0}),
        (lambda start, step: x[start::step], {"start": 0, "step": 1}),
        (x.__setitem__, {"key": 0, "value": 1}),
        (x.reshape, {"shape": [2]}),
        (x.split, {"num_or_sections": 2}),
        (x.sum, {}),
        (go.seed, {"value": 1}),
        (go.run_op, {**op, "inputs": {"X": ONES}}),
        (go.save, {"path": "model", "program": program}),
        (go.load, {"path": "model"}),
        (go.size, {"name": "n", "value": 1}),
        (go.draw, {"shape": [2]}),
        (go.slot, {"name": "X"}),
        (go.intermediate, {"name": "X"}),
        (go.Executor, {"place": "reference"}),
        (go.CPUPlace, {}),
        (go.CustomPlace, {"name": "other"}),
        (device.kernel, {"op_type": "abs"}),
        (device.c_kernel, {"op_type": "abs", "source": "int x;"}),
        (executor.run, run),
        (executor.profile, run),
        (executor.profile(**run).save_chrome_trace, {"path": "trace.json"}),
        (block.var, {"name": "x"}),
        (block.has_var, {"name": "x"}),
        (block.create_var, {}),
        (block.create_parameter, {}),
        (block.append_op, {"type": "abs", "inputs": {"X": x}}),
        (block.ops[0].attr, {"name": "axis"}),
        (block.ops[0].input, {"slot": "X"}),
        (program.clone, {}),
        (x.astype, {"dtype": "int8"}),
        (x.__add__, {"other": 1}),
        (x.__rpow__, {"other": 1}),
        (go.global_scope().__setitem__, {"name": "v", "value": ONES}),
        (go.global_scope().__getitem__, {"name": "w"}),
        (go.global_scope().find_var, {"name": "w"}),
        (sgd.minimize, {"loss": y}),
        (sgd.apply_gradients, {"params_grads": [(w, y)]}),
        (lambda gradient: sgd.apply_gradients([(w, gradient)]), {"gradient": y}),
        (lambda value, scope=None: (sgd.minimize(y), sgd.set_lr(value, scope)), {"value": 1}),
        (testing.check_op, {**op, "dtypes": "float32", "cases": "sample0", "backward": False}),
        (testing.generate_tests, {"namespace": {}, "ops": "abs", "place": "reference"}),
        (testing.supported_dtypes, op),
        (testing.create_test_class, {"func_globals": {}, "test_class": Case, "test_type": "int8"}),
        (testing.convert_float_to_uint16, {"values": ONES}),
        (testing.convert_uint16_to_float, {"bits": [1]}),
        (testing.gradcheck, {"fn": np.negative, "vjp": lambda g, x: -g}),
        (lambda array: testing.gradcheck(np.negative, lambda g, x: -g, array), {"array": ONES}),
        (testing.check_model, {"model": model, "place": "reference"}),
        (testing.compare_places, {**run, "place": "reference", "reference": "reference"}),
        (
            testing.check_grad,
            {"program": program, "feed": {"x": ONES}, "targets": y, "place": "reference"},
        ),
        (
            testing.numeric_gradient,
            {**op, "inputs": {"X": ONES}, "attrs": {}, "wrt": "X", "output_grads": {"Out": ONES}},
        ),
        (testing.bench_op, {"op_type": "abs", "place": device, "shapes": [(2, 3)]}),
    ]
    found = {f"{i} {f.__name__}": (f, with_defaults(f) | good) for i, (f, good) in enumerate(table)}
    found["op"] = declared, with_defaults(go.op) | {"type": "trial"}
    del found["op"][1]["_function"]
    for module, use in ((initializer, initialised), (optimizer, partial(trained, loss=y))):
        for kind in (vars(module)[name] for name in module.__all__):
            if not inspect.isabstract(kind):
                found[kind.__name__] = partial(use, kind), with_defaults(kind)
    for kind in (vars(module)[name] for module in (nn, optimizer.lr) for name in module.__all__):
        if not inspect.isabstract(kind):
            found[kind.__name__] = kind, with_defaults(kind) | GOOD.get(kind.__name__, {})
            found[kind.__name__][1].update(
                (name, 2)
                for name, x in found[kind.__name__][1].items()
                if x is inspect.Parameter.empty
            )
    return found


def raw_error(function, *args, **kwargs):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args, **kwargs)
            if isinstance(result, AbstractContextManager):
                with result:
                    go.data("inside", [2]), len(go.global_scope())
    except go.GraphOpsError:
        return None
    except Exception as error:
        return error


def fresh():
    return go.program_guard(go.Program(), go.Program())


with fresh(), go.scope_guard(go.Scope()):
    NAMES = [*calls()]


@pytest.mark.parametrize("count", [6, pytest.param(len(BAD), marks=pytest.mark.full)])
@pytest.mark.parametrize("name", NAMES)
def test_a_bad_argument_of_a_public_call(name, count, folder):
    rng, escaped = random.Random(name), {}
    with fresh():
        parameters = [x for x in calls()[name][1] if x not in ("options", "switches", "arrays")]
    for parameter in parameters:
        for bad in rng.sample(BAD, count):
            with fresh():
                function, good = calls()[name]
                good = {k: x for k, x in good.items() if x is not inspect.Parameter.empty}
                if error := raw_error(function, **good | {parameter: bad}):
                    escaped.setdefault(parameter, f"{bad!r:.20}: {error!r:.90}")
    assert not escaped, "\n".join(f"{key}={text}" for key, text in escaped.items())


def test_the_table_has_every_public_function():
    public = {x for m in (go, testing) for x in m.__all__ if inspect.isfunction(vars(m).get(x))}
    no_arguments = {"default_main_program", "default_startup_program", "global_scope"}
    assert public - {name.split()[-1] for name in NAMES} == {*no_arguments, "sample"}


def test_the_argument_at_fault_is_named(main):
    w = go.create_parameter([2])
    for call, message in [
        (lambda: go.seed("a"), "value must be an integer, got 'a'"),
        (lambda: go.Executor().run(main, None, w, scope={}), "scope must be a Scope or None"),
        (lambda: optimizer.SGD().apply_gradients([(w, None)]), r"params_grads must be a list"),
        (lambda: initializer.XavierUniform(gain="a"), "gain must be a number"),
        (lambda: go.op(type=3), "type must be"),
    ]:
        with pytest.raises(go.GraphOpsError, match=message):
            call()


def test_a_harmless_misfit_does_not_hide_the_cause():
    @entry_point
    def repeat(items: list[str], count: int, text: str = "1"):
        return [*items] * count * int(text)

    assert repeat(iter("a"), 2) == ["a", "a"]
    with pytest.raises(go.GraphOpsError, match="count must be an integer, got None"):
        repeat(iter("a"), None)
    with pytest.raises(go.GraphOpsError, match=r"ValueError: invalid literal for int.*'one'"):
        repeat(iter("a"), 2, "one")


ODD = [[-1], [0], [0, 0], [-5, 7], [2**40], [1] * 9, [2**63 - 1], 2**62, -(2**63), 99, -7, 1e308]
SHAPES = [[], [0], [1], [3], [-1], [2, 0], [-1, -1], [1, 1, 1], [2, 3, 4, 5], [1] * 6]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 9))]
)
def test_a_bad_input_or_attribute_of_any_op(seed):
    rng, escaped = random.Random(seed), {}
    for op in filter(is_installed, all_ops().values()):
        sample = cases_of(op)[0].candidates[0]
        arrays = arrays_of(op, sample, op.dtypes[-1], np.random.default_rng(0))
        for _ in range(12):
            with fresh():
                inputs = {
                    slot: [go.data(f"{slot}{i}", x.shape, x.dtype) for i, x in enumerate(xs)]
                    for slot, xs in arrays.items()
                }
                attrs = dict(sample.attrs)
                if op.attributes and (rng.random() < 0.6 or not members(inputs)):
                    attrs[rng.choice(op.attributes).name] = rng.choice(BAD + ODD * 3)
                else:
                    dtype = rng.choice([*op.dtypes, "bool", "int64"])
                    odd = [go.data("odd", rng.choice(SHAPES), dtype)] * 3
                    inputs[rng.choice(op.inputs).name] = rng.choice([*odd, rng.choice(BAD)])
                given = [inputs.get(slot.name) for slot in op.inputs]
                named = {x.parameter: attrs[x.name] for x in op.attributes if x.name in attrs}
                if error := raw_error(getattr(go.ops, op.type), *given, **named):
                    escaped[op.type] = f"{given!r:.150} {attrs!r:.150}: {error!r:.90}"
    assert not escaped, "\n".join(f"{key}: {text}" for key, text in escaped.items())
