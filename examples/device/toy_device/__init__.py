"""A device with C kernels for a few ops. Once installed, it is `--place toy`."""

from pathlib import Path

import graphops as go

SOURCE = Path(__file__).with_name("kernels.c")
DTYPES = ["bfloat16", "float32", "float64"]

place = go.CustomPlace("toy")

for op in ("relu", "tanh", "sigmoid", "exp"):
    place.c_kernel(op, DTYPES, source=SOURCE, in_place={"Out": "X"})
    place.c_kernel(f"{op}_grad", DTYPES, source=SOURCE)

# `gradients` starts each backward pass with fill_any_like.
for op in ("softmax", "softmax_grad", "mean", "mean_grad", "fill_any_like"):
    place.c_kernel(op, DTYPES, source=SOURCE)
