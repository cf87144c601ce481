"""Elementwise nonlinearities."""

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Tensor


@op(dtypes=f.ALL, samples=[sample((3, 7))])
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent. Bool and integer inputs give float32."""
    return f.tanh(x)


tanh.reference(lambda x: np.tanh(x.astype(np.float64)))
