"""The `op` decorator, and the builder function that it returns."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from .._declare.opdef import OpDef
from .._declare.parse import Slots, parse
from .._declare.registry import register
from .._declare.samples import Sample
from .._declare.slots import Domain, as_given
from .._dtypes import FLOATS, DType
from .._errors import BadType, unknown_name
from .._ir.effects import tracing
from .origin import error_context
from .program import block_of
from .variable import Variable

Function = TypeVar("Function", bound=Callable[..., Any])


class Builder:
    """Adds its op to a Program. Inside another op's body it is the plain formula."""

    def __init__(self, definition: OpDef) -> None:
        self._definition = definition
        functools.update_wrapper(self, definition.body)

    def reference(self, function: Function) -> Function:
        """Register the op's independent reference: plain NumPy, with the body's signature.

        Floats reach it as float64, and its results are judged in the dtypes that the body infers.
        """
        self._definition.reference = function
        return function

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        definition = self._definition
        if tracing():
            return definition.body(*args, **kwargs)
        with error_context(definition.type):
            inputs, attrs = self._bind(args, kwargs)
        # One variable, or one for each output.
        outs = out if isinstance(out, tuple) and len(definition.outputs) > 1 else (out,)
        outputs = {slot.name: target for slot, target in zip(definition.outputs, outs)}

        block = block_of([*inputs.values(), *attrs.values()])
        op = block._add(definition, inputs, outputs, attrs)
        variables = {slot: [*map(block.var, names)] for slot, names in op.outputs.items()}
        results = as_given(definition.outputs, variables)
        results |= {slot: target for slot, target in outputs.items() if _variables([target])}
        ordered = tuple(results.get(slot.name) for slot in definition.outputs)
        return ordered if len(ordered) > 1 else ordered[0]

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        definition = self._definition
        if len(args) > len(definition.inputs):
            raise BadType(
                f"expected at most {len(definition.inputs)} inputs, got {len(args)}; "
                "attributes are passed by keyword"
            )
        slots = dict(zip(self._parameters, (slot.name for slot in definition.inputs)))
        inputs, attrs = dict(zip(slots.values(), args)), {}
        for name, value in kwargs.items():
            if name not in self._parameters:
                raise unknown_name("attribute", name, self._parameters)
            if name not in slots:
                attrs[name.removesuffix("_")] = value
            elif slots[name] in inputs:
                raise BadType(f"input {slots[name]} is given twice")
            else:
                inputs[slots[name]] = value
        return inputs, attrs

    @functools.cached_property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self._definition.body).parameters)

    def __repr__(self) -> str:
        return f"<op {self._definition.type}>"


def _variables(values: Iterable[Any]) -> list[Variable]:
    groups = (x if isinstance(x, list | tuple) else [x] for x in values)
    return [x for group in groups for x in group if isinstance(x, Variable)]


def op(
    _function: None = None,
    /,
    *,
    inputs: Slots = "X",
    outputs: Slots = "Out",
    dtypes: Iterable[DType | str] = FLOATS,
    type: str | None = None,
    grad: bool = True,
    domain: Domain | None = None,
    samples: Sequence[Sample] = (),
    special: Mapping[str, Sequence[Any]] | None = None,
) -> Callable[[Callable[..., Any]], Builder]:
    """Declare an op. The function's positional parameters are its inputs, the rest attributes.

    `type` is its name in Programs, by default the function's. `domain` is the range of valid input
    values. Tests are generated from `samples`, and also try the attribute values in `special`.
    """
    if _function is not None:
        raise BadType('op takes keywords only: write @op(), or @op(type="name", ...)')
    if not isinstance(type, str | None):
        raise BadType(f"an op's type must be a string, got {type!r:.40}")

    def declare(body: Callable[..., Any]) -> Builder:
        if not (callable(body) and hasattr(body, "__name__")):
            raise BadType(f"op decorates a function, got {body!r:.40}")
        op_type = type or body.__name__
        with error_context(op_type):
            definition = parse(
                body,
                type=op_type,
                inputs=inputs,
                outputs=outputs,
                dtypes=dtypes,
                grad=grad,
                domain=domain,
                samples=samples,
                special={} if special is None else special,
            )
        register(definition)
        return Builder(definition)

    return declare
