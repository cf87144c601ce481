"""The primitive IR: an immutable DAG of tensors that op bodies are traced into.

Read `tensor`, then `primitives`, then the passes over a graph, which ask each primitive for its
rules: `autodiff`, `evaluate`, `chunks` and `rewrite`.
"""

# These modules fill in Tensor's operators.
from .primitives import movement as movement
from .primitives import scalars as scalars
