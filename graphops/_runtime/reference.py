"""The place that needs no compiler."""

from collections.abc import Sequence

import numpy as np

from .._dtypes import Array
from .._ir.evaluate import evaluate
from .place import Graph, Place, Runner, verify


class ReferencePlace(Place):
    """Evaluates each primitive with NumPy, as written."""

    name = "reference"

    def compile(self, graph: Graph) -> Runner:
        results, checks, count = graph.results, graph.checks, len(graph.outputs)

        def run(inputs: Sequence[Array]) -> list[Array]:
            values = evaluate(results, dict(zip(graph.inputs, inputs)))
            verify(checks, values[count:])
            return [np.array(value, order="C") for value in values[:count]]

        return run
