"""The checker's verdict on one call of a kernel."""

import numpy as np

from graphops._declare.registry import find_op
from graphops.testing._calls.invocation import Invocation, run
from graphops.testing._calls.judge import judge_results

HALVES = ["float16", "bfloat16"]


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def verdict_on(kernel, attrs=None, **inputs):
    """For a `planted.Kernel`. Float64 inputs are rounded to its dtype."""
    arrays = {s: [x.astype(kernel.dtype) if x.dtype == float else x] for s, x in inputs.items()}
    invocation = Invocation(find_op(kernel.op), arrays, attrs or {})
    if kernel.type != kernel.op:
        invocation = invocation.backward(invocation.cotangents(np.random.default_rng(7)))
    return judge_results(kernel, invocation, run(kernel, invocation))
