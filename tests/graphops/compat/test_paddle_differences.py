"""Values at which docs/paddle-differences.md says that graphops is right, and Paddle is not."""

import numpy as np
import pytest
from numpy import inf, nan

import graphops as go

POOL = {"pooling_type": "max", "ksize": [1, 2]}
BOTH = {"X": [nan], "Y": [1]}
# The op, its inputs (X alone, and float32, unless stated), attributes, result and value.
ROWS = [
    ("p_norm", [2, -2, 1], {"porder": inf}, "X@GRAD", [0.5, -0.5, 0]),
    ("p_norm", [3e-20, 4e-20], {"porder": 2}, "X@GRAD", [0.6, 0.8]),
    ("group_norm", [[[[10000, 10001]]]], {"groups": 1}, "Y", [-0.99998, 0.99998]),
    ("elementwise_pow", {"X": np.int64([7]), "Y": np.int64([20])}, {}, "Out", [79792266297612001]),
    ("cast", [nan, 3e9], {"out_dtype": "int32"}, "Out", [0, 2**31 - 1]),
    *((op, [1, nan, 3], {"axis": 0}, "Out", [1]) for op in ("arg_max", "arg_min")),
    ("pool2d", [[[[nan, 1], [-inf, -inf]]]], POOL, "Out", [nan, -inf]),
    ("logsumexp", [[-inf, -inf], [inf, 1]], {"axis": [1]}, "Out", [-inf, inf]),
    *((op, [1, nan, 3], {}, "X@GRAD", [0, 1, 0]) for op in ("reduce_max", "reduce_min")),
    *((f"elementwise_{op}", BOTH, {}, f"{x}@GRAD", [1]) for op in ("max", "min") for x in "XY"),
    ("celu", [100], {}, "X@GRAD", [1]),
    ("gelu", [1e20], {"approximate": True}, "X@GRAD", [1]),
    ("abs", [inf], {}, "X@GRAD", [1]),
    *((op, [-inf], {}, "Out", [0]) for op in ("hard_swish", "mish", "swish", "thresholded_relu")),
    *((op, [-inf], {}, "Out", [-inf]) for op in ("logsigmoid", "softshrink")),
    ("softplus", [-20], {}, "Out", [2.0611536e-9]),
    ("elu", [-1e-8], {}, "Out", [-1e-8]),
    *((op, [nan], {}, "X@GRAD", [1]) for op in ("leaky_relu", "relu6")),
    ("clip", [nan], {"min": 0, "max": 1}, "X@GRAD", [1]),
    ("one_hot_v2", np.int64([-1, 5]), {"depth": 2, "allow_out_of_range": True}, "Out", [0] * 4),
]


@pytest.mark.parametrize("where", ["reference", pytest.param("cpu", marks=pytest.mark.full)])
@pytest.mark.parametrize(("op", "given", "attrs", "slot", "value"), ROWS, ids=[x[0] for x in ROWS])
def test_an_extreme_value_gives_what_the_docs_say(op, given, attrs, slot, value, where):
    given = given if isinstance(given, dict) else {"X": given}
    inputs = {name: np.float32(x) if isinstance(x, list) else x for name, x in given.items()}
    results = go.run_op(op, inputs, attrs, where)
    if slot.endswith("@GRAD"):
        inputs["Out@GRAD"] = np.ones_like(results["Out"])
        results = go.run_op(f"{op}_grad", inputs, attrs, where)
    got = results[slot].ravel()
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, value, rtol=1e-6)
    else:
        assert got.tolist() == value
