"""docs/paddle-differences.md agrees with itself and with graphops. Paddle is not needed."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import graphops as go
from graphops._declare.registry import find_op

TOOLS = Path(__file__).parents[2] / "tools"
REPRODUCE = runpy.run_path(str(TOOLS / "reproduce_paddle.py"))
PAGE = REPRODUCE["PAGE"].read_text()
LEGACY = [row for row in REPRODUCE["reproducers"]() if row.code.startswith("legacy(")]


def test_every_wrong_op_has_a_reproducer(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    unexplained = runpy.run_path(str(TOOLS / "audit_paddle.py"))["unexplained"]
    assert unexplained(PAGE + "| `new` | pass | 1 wrong of 9 | `sample0` |\n") == ["new"]


def test_every_reproducer_shows_a_difference():
    assert [row.op for row in REPRODUCE["reproducers"]() if row.ours in row.paddles] == []


def legacy(op_type, result, **given):
    op = find_op(op_type)
    inputs = {}
    for slot in op.inputs:
        if slot.name in given or not slot.is_optional:
            x = np.asarray(given.get(slot.name, [0.5]))
            x = x.astype("float32") if x.dtype.kind == "f" else x
            inputs[slot.name] = [x] if slot.is_list else x
    attrs = {x.name: given[x.name] for x in op.attributes if x.name in given}
    results = go.run_op(op_type, inputs, attrs, "reference")
    if result.endswith("@GRAD"):
        first = op.outputs[0].name
        inputs[f"{first}@GRAD"] = np.ones_like(results[first])
        results = go.run_op(f"{op_type}_grad", inputs, attrs, "reference")
    return results[result][0] if isinstance(results[result], list) else results[result]


@pytest.mark.parametrize("row", LEGACY, ids=lambda row: row.op)
def test_graphops_gives_what_a_reproducer_says(row):
    names = {"OP": row.op, "legacy": legacy, "ones": np.ones, "inf": np.inf, "nan": np.nan}
    assert REPRODUCE["shown"](eval(row.code, names)) == row.ours
