"""From a Python function and its decorator's arguments to an OpDef."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, TypeAlias, get_args, get_origin, get_type_hints

from .._arguments import alternatives, entry_point
from .._dtypes import DType, as_dtype
from .._errors import BadType, BadValue
from .attributes import REQUIRED, Attribute, describe, is_sequence
from .opdef import OpDef
from .samples import Sample
from .slots import Domain, Slot, checked_domain

Slots: TypeAlias = str | Slot | Sequence[str | Slot]


@entry_point
def parse(
    body: Callable[..., Any],
    *,
    type: str,
    inputs: Slots,
    outputs: Slots,
    dtypes: Iterable[DType | str],
    grad: bool,
    domain: Domain | None,
    samples: Sequence[Sample],
    special: Mapping[str, Sequence[Any]],
) -> OpDef:
    hints = get_type_hints(body)
    parameters = inspect.signature(body).parameters.values()
    tensors = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
    declared_inputs, declared_outputs = _listed(inputs), _listed(outputs)
    if len(tensors) != len(declared_inputs):
        raise BadValue(
            f"it declares {len(declared_inputs)} inputs, but its function takes {len(tensors)} "
            "positional parameters; name each in inputs=[...]; attributes go after a *"
        )
    if not declared_outputs:
        raise BadValue("it declares no output")
    returned = hints.get("return")
    results = get_args(returned) if get_origin(returned) is tuple else (returned,)
    results += (None,) * len(declared_outputs)
    opdef = OpDef(
        type=type,
        body=body,
        inputs=tuple(
            _shaped(slot, hints.get(p.name), optional=p.default is None)
            for slot, p in zip(declared_inputs, tensors)
        ),
        outputs=tuple(
            replace(_shaped(slot, hint), differentiable=bool(grad) and slot.differentiable)
            for slot, hint in zip(declared_outputs, results)
        ),
        attributes=tuple(_attribute(p, hints) for p in parameters if p.kind is p.KEYWORD_ONLY),
        dtypes=tuple(map(as_dtype, [dtypes] if isinstance(dtypes, str) else dtypes)),
        domain=checked_domain(domain),
        samples=tuple(samples),
        special={name: tuple(values) for name, values in special.items()},
    )
    for sample in samples:
        if len(sample.inputs) > len(opdef.inputs):
            raise BadValue(f"a sample has {len(sample.inputs)} inputs, more than the op")
        opdef.parse_attrs(sample.attrs)
    if not opdef.dtypes:
        raise BadValue("it declares no dtype")
    return opdef


def _listed(slots: Slots) -> list[Slot]:
    items = [slots] if isinstance(slots, str | Slot) else slots
    result = [Slot(item) if isinstance(item, str) else item for item in items]
    names = [slot.name for slot in result]
    if len(set(names)) != len(names):
        raise BadValue(f"its slots {names} repeat a name")
    return result


def _shaped(slot: Slot, hint: Any, *, optional: bool = False) -> Slot:
    """`list[Tensor]` makes a list slot, and `| None` an optional one."""
    options = alternatives(hint)
    is_list = any(is_sequence(option) or option is list for option in options)
    return replace(slot, is_list=is_list, is_optional=optional or NoneType in options)


def _attribute(parameter: inspect.Parameter, hints: dict[str, Any]) -> Attribute:
    default = parameter.default
    if parameter.name in hints:
        annotation = hints[parameter.name]
    elif isinstance(default, bool | int | float | str):
        annotation = type(default)
    else:
        raise BadType(f"attribute {parameter.name} needs a type annotation")
    describe(annotation)
    attribute = Attribute(parameter.name, annotation)
    if default is REQUIRED:
        return attribute
    return replace(attribute, default=None if default is None else attribute.parse(default))
