"""A kernel may pick any of several equal values, but only those, and each once."""

import numpy as np
import pytest
from planted import Kernel
from verdicts import verdict_on

import graphops as go
from graphops import formula as f

NOTE = "makes another valid choice among ties"
X = np.random.default_rng(0).choice([-1.0, 0.0, 2.0, np.nan], (5, 300), p=[0.4, 0.3, 0.29, 0.01])


def shuffled_order(x, descending):
    keys = np.nan_to_num(x, nan=np.inf) * (-1 if descending else 1)
    return np.lexsort((np.random.default_rng(1).random(x.shape), keys))


def ranking(spoil=lambda order: order):
    def kernel(X, k=None, largest=None, descending=None, **_):
        order = shuffled_order(X, largest or descending)[:, :k]
        return np.take_along_axis(X, order, 1), spoil(order)

    return kernel


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [("top_k_v2", {"k": 9}), ("top_k_v2", {"k": 1, "largest": False}), ("argsort", {})],
)
def test_any_order_of_ties_passes_with_a_note(op_type, attrs, dtype):
    x = np.nan_to_num(X) if dtype == "int32" else X
    verdict = verdict_on(Kernel(op_type, dtype, ranking()), attrs, X=x)
    assert (verdict.problem, verdict.note, verdict.unjudged) == ("", NOTE, 0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda order: order[:, [0, 1, 2, 3, 4, 5, 6, 7, 7]],
        lambda order: order + 1,
        lambda order: order - 300,
        lambda order: order + 300,
    ],
    ids=["repeated", "other values", "negative", "too large"],
)
def test_indices_must_be_distinct_and_hold_the_right_values(spoil):
    verdict = verdict_on(Kernel("top_k_v2", "float32", ranking(spoil)), {"k": 9}, X=X)
    assert verdict.problem.startswith("Indices")


def test_a_stable_sort_must_keep_the_order_of_ties():
    verdict = verdict_on(Kernel("argsort", "float32", ranking()), {"stable": True}, X=X)
    assert verdict.problem.startswith("Indices")


@pytest.mark.parametrize(("op_type", "attrs"), [("top_k_v2", {"k": 9}), ("argsort", {})])
def test_a_gradient_may_follow_any_order_of_ties(op_type, attrs):
    def verdict(spoil):
        def backward(X, g, **attrs):
            dx = np.zeros_like(X)
            np.add.at(dx, (np.arange(5)[:, None], ranking(spoil)(X, **attrs)[1]), g)
            return dx

        return verdict_on(Kernel(f"{op_type}_grad", "float32", backward), attrs, X=X)

    assert (verdict(np.copy).problem, verdict(np.copy).note) == ("", NOTE)
    assert verdict(lambda order: (order + 1) % 300).problem


@pytest.mark.parametrize(("op_type", "find"), [("arg_max", np.argmax), ("arg_min", np.argmin)])
def test_the_last_extreme_is_as_good_as_the_first(op_type, find):
    def verdict(last):
        return verdict_on(
            Kernel(op_type, "float32", lambda X, **_: last - find(X[:, ::-1], 1)), X=X
        )

    assert (verdict(299).problem, verdict(299).note) == ("", NOTE)
    assert verdict(298).problem


@go.op(inputs=["Keys", "Values"], outputs=["Out", go.slot("Where", [f.int64])], grad=False)
def value_at_peak(keys, values):
    at = f.argmax(keys, 1, keepdims=True)
    return f.take_along_axis(values, at, 1), 3 * at + f.iota(at.shape, 0)


@pytest.mark.parametrize(("value_from", "is_right"), [(2, True), (0, False)])
def test_the_outputs_of_any_op_must_agree_on_one_pick(value_from, is_right):
    def last(Values, **_):
        return Values[:, value_from, None], np.array([[6], [7]])

    keys, values = np.array([[5.0, 1, 5], [2, 2, 2]]), np.arange(6.0).reshape(2, 3)
    verdict = verdict_on(Kernel("value_at_peak", "float32", last), Keys=keys, Values=values)
    assert (not verdict.problem) == is_right


@go.op(outputs=[go.slot("Out", [f.int64])], grad=False)
def first_positive(x):
    return f.min(f.where(x > 0, f.iota(x.shape, 0), x.size), 0)


def test_the_first_element_that_meets_a_condition_is_no_tie():
    kernel = Kernel("first_positive", "float32", lambda **_: np.int64(2))
    assert verdict_on(kernel, X=np.array([-1.0, 3, 3])).problem
