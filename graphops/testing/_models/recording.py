"""One run of a model in NumPy, as the list of its calls with the values that each received.

Each call is then judged by itself, so no kernel is blamed for the errors of those before it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._declare.gradient import GradientDef
from ..._declare.opdef import OpDef
from ..._declare.slots import BySlot, members
from ..._dtypes import Array, DType
from ..._errors import BadIndex, BadValue
from ..._ir.tensor import topological_order
from ..._model import Model
from ..._runtime.executor import Executor
from ..._runtime.place import Call, Step
from ..._runtime.reference import ReferencePlace
from ..._runtime.scope import Scope
from ..._runtime.stepwise import StepwisePlace, dtype_of
from .inputs import completed

# Of an op in a loop, for each set of shapes.
STEPS_KEPT = 8


@dataclass
class ModelCall:
    """Of a gradient op, `op` and `inputs` are the forward ones. `work` is a share of the run's."""

    op: OpDef
    is_gradient: bool
    dtype: DType
    inputs: BySlot[Array]
    attrs: dict[str, Any]
    origin: str
    work: float = 0


class _Recorder(StepwisePlace):
    name = ReferencePlace.name

    def __init__(self) -> None:
        self.calls: list[ModelCall] = []

    def step(self, call: Call) -> Step:
        compute, op = ReferencePlace().step(call), call.definition
        own: list[ModelCall] = []
        given = set(members(call.inputs))
        nodes = topological_order(members(call.outputs), given)
        work = sum(x.primitive.cost(x) for x in nodes if x not in given)

        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            if len(own) < STEPS_KEPT:
                kept = ModelCall(op, False, dtype_of(call), inputs, call.attrs, call.origin)
                if isinstance(op, GradientDef):
                    kept.op, kept.is_gradient = op.forward, True
                    kept.inputs = op.forward_inputs(inputs)
                own.append(kept)
                self.calls.append(kept)
            own[-1].work += work
            return compute(inputs, key)

        return step


def record(
    model: Model,
    feed: Mapping[str, Any],
    sizes: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    seed: int,
) -> dict[str, ModelCall]:
    """The calls in order, by case id. What the feed lacks is generated."""
    whole, recorder, scope = completed(model, feed, sizes, shapes, seed), _Recorder(), Scope()
    # The weights are shared, and what the run updates is not.
    scope._values.update(model.scope._values)
    try:
        Executor(recorder).run(model._to_run(), whole, model.outputs, scope=scope)
    except (BadValue, BadIndex) as error:
        if guessed := ", ".join(f"{x!r} {list(whole[x].shape)}" for x in whole if x not in feed):
            error.args = (f"{error}. These inputs were generated: {guessed}; give your own",)
        raise
    if not recorder.calls:
        raise BadValue("the model's outputs need no op, so there is nothing to check")
    total = sum(call.work for call in recorder.calls) or 1
    for call in recorder.calls:
        call.work /= total
    return {f"call{number}": call for number, call in enumerate(recorder.calls, 1)}
