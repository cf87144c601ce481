from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import graphops as go
from graphops import _dtypes
from graphops import formula as f
from graphops._declare import registry
from graphops.formula import Tensor


def declare_blend():
    @go.op(inputs=["X", "Bias"], outputs=["Out", go.intermediate("Total")])
    def blend(
        xs: list[Tensor],
        bias: Tensor | None = None,
        *,
        weights: Sequence[float],
        lambda_: float = 1.0,
        mode: Literal["plain", "tanh"] = "plain",
    ) -> tuple[list[Tensor], Tensor]:
        outs = [lambda_ * w * x + (0 if bias is None else bias) for w, x in zip(weights, xs)]
        return [go.ops.tanh(y) if mode == "tanh" else y for y in outs], f.sum(xs[0])

    return blend


def test_a_users_op_gets_list_and_optional_slots_and_a_gradient(place):
    declare_blend()
    xs, attrs = [np.array([1.0, 2]), np.array([3.0])], {"weights": [2, 10], "lambda": 0.5}
    result = go.run_op("blend", {"X": xs}, attrs, place)
    assert [y.tolist() for y in result["Out"]] + [result["Total"]] == [[1, 2], [15], 3]
    grads = go.run_op("blend_grad", {"X": xs, "Bias": np.ones(1), "Out@GRAD": xs}, attrs, place)
    assert [g.tolist() for g in (*grads["X@GRAD"], grads["Bias@GRAD"])] == [[1, 2], [15], [6]]


def test_a_users_op_is_a_builder_and_may_call_other_ops(main, place):
    declare_blend()
    [out], _ = go.ops.blend([go.data("x", [-1])], weights=2, mode="tanh")
    np.testing.assert_allclose(go.Executor(place).run(main, {"x": [1]}, out), [[np.tanh(2)]], 1e-6)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({}, "attribute weights is missing"),
        ({"weights": ["a"]}, "must be list of float"),
        ({"weights": 1, "mode": "Tanh"}, "must be 'plain' or 'tanh', got 'Tanh'"),
    ],
)
def test_attributes_are_typed(attrs, message):
    with pytest.raises(go.GraphOpsError, match=message):
        declare_blend()([go.data("x", [1])], **attrs)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, axis=0: x, "attributes go after a \\*"),
        (lambda x, *, axis: x, "axis needs a type annotation"),
        (lambda x: 1.0, "returned float for Out"),
        (lambda x: x if x > 0 else -x, "use the functions of graphops.formula"),
        (lambda x: x if x.shape[0] > 1 else -x, "-1 until run time"),
    ],
)
def test_mistakes_in_a_declaration_are_explained(body, message):
    with pytest.raises(go.GraphOpsError, match=message):
        go.op()(body)(go.data("x", [-1]))


def test_the_decorator_asks_for_its_parentheses():
    with pytest.raises(go.GraphOpsError, match=r"write @op\(\)"):
        go.op(lambda x: x)


def test_a_users_op_may_take_a_built_ins_name():
    with pytest.warns(UserWarning, match="op tanh replaces the one in"):
        go.op(type="tanh")(lambda x: x * 2)
    assert go.run_op("tanh", {"X": [3.0]}, place="reference")["Out"].tolist() == [6]


def test_builder_names_are_unique():
    names = [definition.name for definition in registry.all_ops().values()]
    assert len(set(names)) == len(names)


def test_promotion_is_pytorchs():
    torch = pytest.importorskip("torch")
    for a in _dtypes.DTYPES:
        for b in _dtypes.DTYPES:
            try:
                expected = torch.promote_types(getattr(torch, a.name), getattr(torch, b.name))
            except RuntimeError:
                with pytest.raises(go.GraphOpsError, match=f"{a} and {b} have no common dtype"):
                    _dtypes.promote(a, b)
                continue
            assert f"torch.{_dtypes.promote(a, b)}" == str(expected)
