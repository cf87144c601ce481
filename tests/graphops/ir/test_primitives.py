"""A third party's primitives, written with public names alone."""

from dataclasses import dataclass

import numpy as np
import pytest

import graphops as go
from graphops import backend
from graphops import formula as f
from graphops.testing import check_op


@dataclass(frozen=True)
class Roll(backend.Primitive):
    """A circular shift along an axis."""

    axis: int
    by: int

    def evaluate(self, node, x):
        return np.roll(x, self.by, self.axis)

    def gradient(self, node, g, position):
        return roll(g, self.axis, -self.by)

    def slice_rule(self, node, axis):
        return None if axis == self.axis else [axis]

    def batch_rule(self, node, args, count):
        return roll(args[0], self.axis + 1, self.by)

    def error_bound(self, node, value, args, format):
        return None if args[0].error is None else self.evaluate(node, args[0].error)

    def cost(self, node):
        return node.size


def roll(x, axis, by, primitive=Roll):
    return f.Tensor(primitive(f.axis_of(axis, x.ndim), by), (x,), x.shape, x.dtype)


def declare(primitive):
    @go.op(samples=[go.sample((3, 7))])
    def rolled(x: f.Tensor, *, axis: int = -1) -> f.Tensor:
        f.require(x.ndim > 0, "X needs an axis")
        return roll(f.tanh(x), axis, 1, primitive)

    rolled.reference(lambda x, *, axis: np.roll(np.tanh(x), 1, axis))


def test_a_new_primitive_passes_every_check():
    declare(Roll)
    report = check_op("rolled", "reference", ["bfloat16", "float32"])
    assert report.ok, report
    passed = {result.check for result in report.results if result.status == "pass"}
    assert passed == {"forward", "gradient", "rule", "second order"}


def test_its_wrong_gradient_is_caught():
    declare(type("Unshifted", (Roll,), {"gradient": lambda self, node, g, position: g}))
    report = check_op("rolled", "reference", ["float32"], cases="sample0")
    assert "rule" in {result.check for result in report.failures}


@pytest.mark.parametrize("rule", sorted(backend.Primitive.__abstractmethods__))
def test_omitting_a_rule_raises(rule):
    rules = {name: getattr(Roll, name) for name in backend.Primitive.__abstractmethods__ - {rule}}
    assert len(rules) == 5
    with pytest.raises(TypeError, match=rule):
        type("Partial", (backend.Primitive,), rules)()


def test_the_compiler_refuses_it_by_name():
    declare(Roll)
    with pytest.raises(go.GraphOpsError, match="the primitive Roll"):
        go.run_op("rolled", {"X": np.ones(3)}, place="cpu")
