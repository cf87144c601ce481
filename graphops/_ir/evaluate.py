"""The meaning of a graph: node by node, in NumPy, with no optimisation."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from .._dtypes import Array, compute_type
from .tensor import Tensor, topological_order


def evaluate(outputs: Sequence[Tensor], inputs: Mapping[Tensor, Array]) -> list[Array]:
    """The outputs in their storage types. They may share memory with the inputs."""
    order = topological_order(outputs, inputs)
    uses = Counter([*outputs, *(arg for node in order if node not in inputs for arg in node.args)])
    values: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node in inputs:
                values[node] = inputs[node].astype(compute_type(node.dtype), copy=False)
                continue
            values[node] = node.primitive.evaluate(node, *(values[arg] for arg in node.args))
            for arg in node.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
        return [values[node].astype(node.storage, copy=False) for node in outputs]
