"""The tensors that a reference takes, by name, and calling it or a candidate on others."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_unflatten

from ..._dtypes import FLOATS, DType, is_integer
from ..._errors import BadType, BadValue
from ..._ir.dims import Shape
from ..arrays import TORCH_DTYPES, dtype_of

Tensors: TypeAlias = Mapping[str, torch.Tensor]
Shapes: TypeAlias = Mapping[str, Shape]
# In front of the name of a module's parameter or buffer.
SELF = "self."


@dataclass(frozen=True)
class Input:
    """An argument, or a part of a module's state. Without a `dtype` it takes the tested one."""

    name: str
    example: torch.Tensor
    dtype: DType | None
    has_gradient: bool
    # Whether the candidate gets it. Otherwise it keeps the example's values.
    is_shared: bool = True

    @property
    def is_state(self) -> bool:
        return self.name.startswith(SELF)

    @property
    def is_integer(self) -> bool:
        return is_integer(dtype_of(self.example))


def name_of(function: Any) -> str:
    if getattr(function, "__name__", "") == "apply":
        function = getattr(function, "__self__", function)
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def state_of(function: Any) -> dict[str, torch.Tensor]:
    if not isinstance(function, torch.nn.Module):
        return {}
    return dict(function.named_parameters()) | dict(function.named_buffers())


class Signature:
    """`dtype` is the examples' own: that of the first float among them."""

    def __init__(self, reference: Any, examples: Sequence[Any], candidate: Any) -> None:
        for role, function in {"reference": reference, "candidate": candidate}.items():
            if not callable(function):
                raise BadType(f"the {role} must be a function or a module, got {function!r:.60}")
            if isinstance(function, type) and issubclass(function, torch.nn.Module):
                raise BadType(f"the {role} is a class; pass a module, as in {function.__name__}()")
        self.reference = reference
        leaves, self._tree = tree_flatten_with_path(tuple(examples))
        names = _argument_names(reference, len(examples))
        self._leaves = {names[path[0].idx] + _spelt(path[1:]): x for path, x in leaves}
        given = {k: x for k, x in self._leaves.items() if isinstance(x, torch.Tensor)}
        if not given:
            raise BadValue("there is no tensor among the example inputs")
        state = {SELF + name: x for name, x in state_of(reference).items()}
        dtypes = {name: dtype_of(x) for name, x in (given | state).items()}
        self.dtype = next((x for x in dtypes.values() if x in FLOATS), next(iter(dtypes.values())))
        self.device = next((x.device for x in given.values() if x.ndim), torch.device("cpu"))
        marks_gradients = any(x.requires_grad for x in given.values())
        self.inputs = [
            Input(
                name,
                x.detach(),
                None if dtypes[name] == self.dtype and self.dtype in FLOATS else dtypes[name],
                x.requires_grad or (name in given and not marks_gradients),
            )
            for name, x in (given | state).items()
        ]
        shared = {SELF + x for x in matches(reference, candidate).values()}
        self.inputs = [
            replace(x, is_shared=False, has_gradient=False)
            if x.name in state.keys() - shared
            else x
            for x in self.inputs
        ]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {x.name: tuple(x.example.shape) for x in self.inputs}

    def arguments(self, tensors: Tensors) -> Any:
        """The examples, with these tensors in place of theirs."""
        return tree_unflatten([tensors.get(k, x) for k, x in self._leaves.items()], self._tree)

    def bound(self, function: Any) -> Callable[[Tensors], list[torch.Tensor]]:
        """The reference or a candidate, as a function from the inputs to a flat list."""
        state, sources = state_of(function), matches(self.reference, function)
        is_custom = isinstance(function, type) and issubclass(function, torch.autograd.Function)
        first = next((x.name for x in self.inputs if x.dtype is None), self.inputs[0].name)

        def own(name: str, tensors: Tensors) -> torch.Tensor:
            x, like = state[name], tensors[first]
            if name in sources:
                given = tensors[SELF + sources[name]]
            else:
                follows = x.dtype == TORCH_DTYPES[self.dtype]
                given = x.detach().to(like.device, like.dtype if follows else x.dtype)
            # A module may update its buffers, as batch norm does.
            return given if isinstance(x, torch.nn.Parameter) else given.clone()

        def call(tensors: Tensors) -> list[torch.Tensor]:
            arguments = self.arguments(tensors)
            if state:
                values = {name: own(name, tensors) for name in state}
                result = torch.func.functional_call(function, values, arguments)
            else:
                result = (function.apply if is_custom else function)(*arguments)
            return [x for x in tree_leaves(result) if x is not None]

        return call


def matches(reference: Any, candidate: Any) -> dict[str, str]:
    """For the candidate's parameters and buffers, the reference's: by identity, name or order."""
    theirs, own = state_of(reference), state_of(candidate)
    found: dict[str, str] = {}

    def pair(is_same: Callable[[str, str], bool]) -> None:
        for name in (x for x in own if x not in found):
            free = (x for x in theirs if x not in found.values())
            alike = (x for x in free if theirs[x].shape == own[name].shape and is_same(name, x))
            if other := next(alike, None):
                found[name] = other

    pair(lambda a, b: own[a] is theirs[b])
    pair(lambda a, b: a == b)
    rest = [x for x in own if x not in found], [x for x in theirs if x not in found.values()]
    if [own[x].shape for x in rest[0]] == [theirs[x].shape for x in rest[1]]:
        found.update(zip(*rest))
    return found


def _argument_names(function: Any, count: int) -> list[str]:
    is_class = isinstance(function, type)
    try:
        # A function of autograd takes its context first.
        found = [*inspect.signature(getattr(function, "forward", function)).parameters.values()]
    except ValueError:
        found = []
    named = [x.name for x in found[is_class:] if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return [*named, *(f"input{i}" for i in range(len(named), count))]


def _spelt(path: Sequence[Any]) -> str:
    """Brackets are kept for axes."""
    return str(keystr(path)).replace("[", ".").replace("]", "").replace("'", "")
