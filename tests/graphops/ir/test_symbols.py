"""A record made with symbols gives what plain numbers give, wherever its guards let it be used."""

import itertools
import math
import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest

from graphops._declare.gradient import gradient_of
from graphops._declare.registry import installed_ops
from graphops._ir.primitives.movement import _select
from graphops._ir.symbols import dict_by_size, symbol
from graphops._ir.tape import Unrepeatable, taping
from graphops._runtime.outline import _outline
from graphops.formula import is_float
from graphops.testing._cases.outline import typed_attrs, typed_inputs, usual_dtype


def recorded(function, sizes):
    with taping(sizes) as tape:
        return tape.replayer(function(*(symbol(tape, i) for i in range(len(sizes)))))


def served(function, sizes, others):
    """Those of `others` that the record serves. It must be right for each."""
    replay, found = recorded(function, sizes), []
    for other in others:
        try:
            result = replay(other)
        except Unrepeatable:
            continue
        assert repr(result) == repr(function(*other))
        found.append(other)
    return found


FUNCTIONS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv] * 3,
    *(operator.mod, operator.truediv, min, max, operator.lt, operator.eq),
    lambda a, b: a * b // b,
    lambda a, b: abs(-a) + math.ceil(b),
]


def test_random_arithmetic():
    count = 0
    for seed in range(150):

        def program(*values, seed=seed):
            rng, values = random.Random(seed), [*values, 0, 1, 6, -2]
            for _ in range(8):
                function, a, b = rng.choice(FUNCTIONS), *rng.choices(values, k=2)
                values.append(function(a, b) if b else a)
            return values

        found = served(program, (4, 6), itertools.product(range(-2, 8), repeat=2))
        assert (4, 6) in found
        count += len(found)
    assert count > 150 * 40


@pytest.mark.parametrize(
    "use",
    [
        lambda n: len(range(n)),
        lambda n: math.sqrt(n),
        lambda n: {5: "five"}.get(n),
        lambda n: int(np.prod([n, 2])),
        lambda n: float(np.float32(2) * n),
        lambda n: [0] * n,
    ],
)
def test_what_a_symbol_cannot_follow_pins_it(use):
    assert served(use, (4,), [(4,), (5,)]) == [(4,)]


def test_a_size_that_comes_back_is_the_same_symbol():
    with taping([3, 5]) as tape:
        a, b = symbol(tape, 0), symbol(tape, 1)
        assert (a + 1) * b * 768 // (768 * (1 + a)) is b
        assert type(a + b - a - b + 1) is int


def test_keys_that_would_meet_or_part_are_guarded():
    def merged(a, b):
        table = dict_by_size()
        for key in [("", a), ("", 7), ("", b + 1)]:
            table[key] = table.get(key) or [key]
        return table.get(("", b + 1))

    sizes = [(3, 2), (4, 3), (7, 6), (3, 3), (3, 6), (4, 4)]
    assert served(merged, (3, 2), sizes) == [(3, 2), (4, 3)]
    assert served(merged, (3, 3), sizes) == [(3, 3), (4, 4)]


def test_a_record_keeps_identities_and_refuses_what_it_cannot_look_into():
    @dataclass(eq=False)
    class Block:
        size: int

    a, b, again = recorded(lambda n: [x := Block(2 * n), Block(2 * n), x], [3])([5])
    assert a is again is not b and a.size == b.size == 10
    with pytest.raises(Unrepeatable, match="may hide a size"):
        recorded(lambda n: iter([n]), [3])


def test_slices_are_pythons():
    bounds = [None, -9, -4, -1, 0, 2, 4, 9]
    for size, *part in itertools.product([0, 1, 4], bounds, bounds, [None, -2, -1, 3]):
        start, step, length = _select(slice(*part), size)
        assert range(start, start + step * length, step) == range(size)[slice(*part)]


def outline_of(op, sample, gradient):
    """A function of the sample's sizes, and those sizes."""
    dtype = usual_dtype(op)
    specs = [(slot.name, x) for slot, x, _ in typed_inputs(op, sample, dtype)]
    sizes = sorted({int(n) for _, x in specs for n in x.shape if n > 1})
    attrs = op.parse_attrs(typed_attrs(op, sample, dtype))

    def trace(inputs, attrs, effects):
        outputs = op.trace(inputs, attrs, effects)
        upstream = gradient_of(op).upstream.items() if gradient else ()
        floats = {name for name, ys in outputs.items() if all(is_float(y.dtype) for y in ys)}
        seeds = {slot.name: outputs[name] for name, slot in upstream if name in floats}
        return gradient_of(op).trace(inputs | seeds, attrs, effects) if seeds else outputs

    def outline(*given):
        types, new = {}, dict(zip(sizes, given))
        for name, x in specs:
            types.setdefault(name, []).append((tuple(new.get(n, int(n)) for n in x.shape), x.dtype))
        return _outline(trace, types, attrs, [2] * 99)

    return outline, tuple(sizes)


@pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.full)])
def test_no_built_in_op_tells_a_symbol_from_a_number(thorough):
    general, ops = set(), installed_ops()
    for type, op in ops.items():
        for sample in op.samples if thorough else op.samples[:1]:
            outline, sizes = outline_of(op, sample, thorough and op.differentiable_inputs)
            others = [
                (*sizes[:i], 2 * n + extra, *sizes[i + 1 :])
                for i, n in enumerate(sizes)
                for extra in ([0, 1, 100] if thorough else [0])
            ]
            found = served(outline, sizes, [sizes, *others])
            assert sizes in found, type
            if len(found) > 1 or not sizes:
                general.add(type)
    assert len(general) > 0.9 * len(ops)
