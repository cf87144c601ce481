"""The primitive IR: an immutable DAG of tensors that op bodies are traced into.

Read `tensor`, then the primitives (`scalars`, `movement`, `reductions`, `indexing`), then what is
done with a graph (`autodiff`, `evaluate`).
"""

# These modules fill in Tensor's operators.
from .primitives import movement as movement
from .primitives import scalars as scalars
