"""The node of the IR, and the interface of the primitive that computes it."""

from __future__ import annotations

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn, TypeAlias

from .._dtypes import Array, DType, Scalar, compute_type
from .._errors import BadType
from .dims import Shape
from .rounding import Format, ValueWithError

# For each argument, the axis along which it is cut, or None if it is needed whole.
SlicedAxes: TypeAlias = Sequence[int | None]
Args: TypeAlias = Sequence[ValueWithError]


class _Abstract(ABCMeta):
    # Passes test kinds all the time, and ABCMeta's search for virtual subclasses is slow.
    __instancecheck__ = type.__instancecheck__


@dataclass(frozen=True)
class Primitive(metaclass=_Abstract):
    """A subclass holds one primitive's parameters, as a frozen dataclass, and all its rules."""

    # Whether the padding of an argument is still padding in the result.
    keeps_padding: ClassVar[bool] = False

    @abstractmethod
    def evaluate(self, node: Tensor, *args: Array) -> Array:
        """The value of `node`. Half types arrive and leave as float32 arrays."""

    @abstractmethod
    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor | None:
        """The cotangent of argument `position`, given the node's. None means zero.

        It may be left in any shape that the argument broadcasts to, and in any float dtype.
        """

    @abstractmethod
    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        """The axes whose slice `i` is all that slice `i` of `axis` reads, or None if slices mix."""

    @abstractmethod
    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        """`count` of the node, stacked. Each of `args` is such a stack, or the node's own."""

    @abstractmethod
    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        """How far from the float64 `value` a sound kernel that computes in `format` may be."""

    @abstractmethod
    def cost(self, node: Tensor) -> float:
        """The work, in vectorised additions."""

    def has_padding(self, node: Tensor) -> bool:
        """Whether it adds a constant border or mask, which a kernel need not read."""
        return False


def no_rule(primitive: Primitive, *args: Any, **kwargs: Any) -> NoReturn:
    """Stands for a rule that no pass can have a reason to ask for."""
    raise BadType(f"{primitive} has no such rule")


class Leaf(Primitive):
    """It has no arguments, and so no use for the rules that are about them."""

    gradient = slice_rule = batch_rule = no_rule

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        return None

    def cost(self, node: Tensor) -> float:
        return node.size


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Tensor]:
    def method(*operands: Any) -> Tensor:
        return Tensor.operators[name](*(operands[::-1] if reflected else operands))

    return method


class Tensor:
    """A symbolic tensor inside an op's body: a shape, a dtype, and how to compute it."""

    __slots__ = ("args", "dtype", "ndim", "primitive", "shape", "size", "storage")
    __array_ufunc__ = None
    operators: ClassVar[dict[str, Callable[..., Tensor]]] = {}

    def __init__(
        self,
        primitive: Primitive,
        args: tuple[Tensor, ...],
        shape: Shape,
        dtype: DType,
        storage: DType | None = None,
    ) -> None:
        self.primitive = primitive
        self.args = args
        self.shape = shape
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.dtype = dtype
        # The type that holds the value exactly: float32 for a half that is not yet rounded.
        self.storage = compute_type(dtype) if storage is None else storage

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def _refuse(self) -> NoReturn:
        raise BadType(
            "a Tensor has no values while its op is traced; "
            "use the functions of graphops.formula, such as where() and sum()"
        )

    __bool__ = __float__ = __int__ = __iter__ = _refuse

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse()

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __rshift__ = _operator("shift_right")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("not")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __getitem__ = _operator("getitem")
    __hash__ = object.__hash__

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return Tensor.operators["eq"](self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return Tensor.operators["ne"](self, other)


Operand: TypeAlias = Tensor | Scalar


@dataclass(frozen=True, eq=False)
class Input(Leaf):
    """A value supplied at run time. In a chunk of a graph, it is a part of `source`."""

    source: Tensor | None = field(default=None, repr=False)

    evaluate = no_rule
    __eq__ = object.__eq__
    __hash__ = object.__hash__


def placeholder(shape: Shape, dtype: DType, source: Tensor | None = None) -> Tensor:
    return Tensor(Input(source), (), shape, dtype, dtype)


def topological_order(outputs: Iterable[Tensor], stop: Container[Tensor] = ()) -> list[Tensor]:
    """Every node that the outputs need, arguments first, not looking behind `stop`."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    # The nodes on the way down, and for each level the arguments that are still to be visited.
    path: list[Tensor] = []
    pending = [iter([*outputs])]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                if node.args and node not in stop:
                    path.append(node)
                    pending.append(iter(node.args))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order
