"""A named tensor of a Program, with Python's operators."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from .._declare.dynamic import ANY_SIZE, require_known
from .._declare.opdef import check_shape
from .._dtypes import (
    Array,
    DType,
    Scalar,
    bfloat16,
    compute_type,
    float32,
    is_float,
    promote_with_scalar,
)
from .._errors import BadType, BadValue
from .._ir.dims import UNKNOWN, Shape
from .._ir.tensor import Tensor, placeholder
from .origin import error_context


class VarType(NamedTuple):
    """A shape, with -1 for a size that the feed decides, and a dtype."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @classmethod
    def of(cls, x: Tensor) -> VarType:
        return cls(tuple(-1 if size is UNKNOWN else size for size in x.shape), x.dtype)

    def tensor(self) -> Tensor:
        return placeholder(tuple(UNKNOWN if size < 0 else size for size in self.shape), self.dtype)


def parse_shape(name: str, sizes: Sequence[int | None]) -> Shape:
    problem = f"the shape of {name!r} must be a list of sizes, or -1 for any size, got {sizes!r}"
    require_known(sizes, in_shape=True)
    try:
        shape = tuple(-1 if size is None else operator.index(size) for size in sizes)
    except TypeError:
        raise BadType(problem) from None
    if any(size < -1 for size in shape):
        raise BadValue(problem)
    check_shape(shape)
    return shape


class _Block(Protocol):
    vars: dict[str, Variable]
    _edits: int

    @property
    def program(self) -> Any: ...

    def _apply(
        self,
        type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        out: Variable | str | None = None,
    ) -> Variable: ...

    def _variable(self, x: object, role: str, like: DType | None = None) -> Variable: ...

    def _read_at(self, x: Variable, key: Any) -> Variable: ...

    def _write_at(self, x: Variable, key: Any, value: Any) -> None: ...


Axes: TypeAlias = int | Sequence[int] | None
Sizes: TypeAlias = "Sequence[int | Variable] | Variable"


def _unary(op_type: str) -> Callable[[Variable], Variable]:
    return lambda self: self._op(op_type)


def _reduction(op_type: str) -> Callable[..., Variable]:
    def method(self: Variable, axis: Axes = None, keepdim: bool = False) -> Variable:
        return self._op(op_type, dim=() if axis is None else axis, keep_dim=keepdim)

    return method


def _search(op_type: str) -> Callable[..., Variable]:
    def method(self: Variable, axis: int | None = None, keepdim: bool = False) -> Variable:
        return self._op(op_type, axis=axis, keepdims=keepdim, flatten=axis is None)

    return method


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Variable, Any], Variable]:
    def method(self: Variable, other: Any) -> Variable:
        if isinstance(other, np.uint16) and self.dtype == bfloat16:
            other = other.view(bfloat16)
        if isinstance(other, np.generic):
            other = other.item()
        if isinstance(other, np.ndarray):
            other = self._builder._variable(other, "an operand")
        if not isinstance(other, Variable | int | float):
            raise BadType(
                f"cannot combine variable {self.name!r} with {type(other).__name__}; "
                "make it a NumPy array, or feed it"
            )
        if isinstance(other, bool):
            message = (
                f"variable {self.name!r} is combined with the constant {other}; if that came from "
                "== or != between Variables, which compare identity, use ops.equal or ops.not_equal"
            )
            warnings.warn(message, stacklevel=2)
        if type(other) not in (Variable, int, float):
            with error_context(op_type):
                require_known(other)
        return self._combine(op_type, other, reflected)

    return method


def _equality(op_type: str) -> Callable[[Variable, Any], Any]:
    """Elementwise against numbers and arrays. Against anything else Python compares identity."""
    elementwise = _binary(op_type)

    def method(self: Variable, other: Any) -> Any:
        first = other[0] if isinstance(other, list | tuple) and other else other
        if not isinstance(first, int | float | np.number | np.bool_ | np.ndarray):
            return NotImplemented
        return elementwise(self, int(other) if isinstance(other, bool | np.bool_) else other)

    return method


class Variable:
    """Made by `data`, `create_var`, `create_parameter` or an op."""

    __array_ufunc__ = None

    def __init__(
        self,
        block: _Block,
        name: str,
        shape: Shape | None,
        dtype: DType | None,
        *,
        persistable: bool,
        stop_gradient: bool,
        origin: str,
    ) -> None:
        self.block = block
        self.name = name
        self._persistable = persistable
        # None until it is set, because only a False that the user chose asks for a gradient.
        self._stop_gradient: bool | None = stop_gradient or None
        self.is_parameter = False
        self._origin = origin
        # Writing to a variable may resize it, so what a feed must match is kept apart.
        self._declared = None if shape is None or dtype is None else VarType(shape, dtype)
        self._shape = shape
        self._dtype = dtype
        # Gives each run the value of a constant or of a schedule, which no Scope holds.
        self._supply: Callable[[], Array] | None = None
        # For the Tape of a branch or a loop, that op's definition.
        self._recorded: Any = None

    @property
    def _type(self) -> VarType:
        if self._shape is None or self._dtype is None:
            raise BadValue(f"variable {self.name!r} has no shape and dtype: no op has written it")
        return VarType(self._shape, self._dtype)

    @property
    def persistable(self) -> bool:
        return self._persistable

    @persistable.setter
    def persistable(self, value: bool) -> None:
        if value and self.block is not self.block.program.global_block():
            raise BadValue(f"{self.name!r} is inside a branch or loop, so it cannot be persistable")
        self.block._edits += value != self._persistable
        self._persistable = value

    @property
    def stop_gradient(self) -> bool:
        return bool(self._stop_gradient)

    @stop_gradient.setter
    def stop_gradient(self, value: bool) -> None:
        self._stop_gradient = bool(value)

    @property
    def _asks_for_gradient(self) -> bool:
        return self._stop_gradient is False and self._declared is not None and not self.is_parameter

    @property
    def shape(self) -> Shape:
        return tuple(ANY_SIZE if size < 0 else size for size in self._type.shape)

    @property
    def dtype(self) -> DType:
        return self._type.dtype if self._dtype is None else self._dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {'?' if self._shape is None or self._dtype is None else self._type}"

    def __bool__(self) -> NoReturn:
        raise BadType(
            f"variable {self.name!r} has no value until an Executor runs its Program; to choose by "
            "its elements use ops.where, and to test whether there is one write `is not None`"
        )

    __float__ = __int__ = __bool__

    @property
    def _builder(self) -> _Block:
        """The block that takes the ops which are applied to it."""
        return self.block.program.current_block()  # type: ignore[no-any-return]

    def _op(self, type: str, **attrs: Any) -> Variable:
        return self._builder._apply(type, {"X": self}, attrs)

    def __getitem__(self, key: Any) -> Variable:
        return self._builder._read_at(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._builder._write_at(self, key, value)

    def __iter__(self) -> Iterator[Variable]:
        if not self.ndim or self.shape[0] < 0:
            raise BadType(f"cannot list the rows of {self!r}: its first size must be known")
        return (self[i] for i in range(self.shape[0]))

    def astype(self, dtype: Any) -> Variable:
        return self._op("cast", out_dtype=dtype)

    cast = astype

    def detach(self) -> Variable:
        """A copy that no gradient passes."""
        copy = self._op("assign")
        copy.stop_gradient = True
        return copy

    def reshape(self, shape: Sizes) -> Variable:
        return self._op("reshape2", shape=shape)

    def expand(self, shape: Sizes) -> Variable:
        return self._op("expand_v2", shape=shape)

    def tile(self, repeat_times: Sizes) -> Variable:
        return self._op("tile", repeat_times=repeat_times)

    def transpose(self, perm: Sequence[int]) -> Variable:
        return self._op("transpose2", axis=perm)

    @property
    def T(self) -> Variable:
        return self.transpose(range(self.ndim)[::-1])

    def flatten(self, start_axis: int = 0, stop_axis: int = -1) -> Variable:
        return self._op("flatten_contiguous_range", start_axis=start_axis, stop_axis=stop_axis)

    def squeeze(self, axis: Axes = None) -> Variable:
        return self._op("squeeze2", axes=axis)

    def unsqueeze(self, axis: int | Sequence[int]) -> Variable:
        return self._op("unsqueeze2", axes=axis)

    def split(self, num_or_sections: int | Sequence[int], axis: int = 0) -> list[Variable]:
        kind = "num" if isinstance(num_or_sections, int | np.integer) else "sections"
        self._op("split", **{kind: num_or_sections}, axis=axis)
        block = self.block.program.current_block()
        return [*map(block.var, block.ops[-1].output("Out"))]

    def sum(self, axis: Axes = None, dtype: Any = None, keepdim: bool = False) -> Variable:
        dim = () if axis is None else axis
        return self._op("reduce_sum", dim=dim, keep_dim=keepdim, out_dtype=dtype)

    mean, prod = _reduction("reduce_mean"), _reduction("reduce_prod")
    max, min = _reduction("reduce_max"), _reduction("reduce_min")
    all, any = _reduction("reduce_all"), _reduction("reduce_any")
    argmax, argmin = _search("arg_max"), _search("arg_min")

    def cumsum(self, axis: int | None = None) -> Variable:
        return self._op("cumsum", axis=axis, flatten=axis is None)

    def clip(self, min: float | None = None, max: float | None = None) -> Variable:
        return self._op("clip", min=min, max=max)

    def matmul(
        self, y: Variable | Array, transpose_x: bool = False, transpose_y: bool = False
    ) -> Variable:
        attrs = {"trans_x": transpose_x, "trans_y": transpose_y}
        return self._builder._apply("matmul_v2", {"X": self, "Y": y}, attrs)

    exp, log, sqrt, square = map(_unary, ("exp", "log", "sqrt", "square"))
    abs, tanh, sigmoid = map(_unary, ("abs", "tanh", "sigmoid"))
    equal, not_equal, pow = map(_binary, ("equal", "not_equal", "elementwise_pow"))

    def _as(self, dtype: DType) -> Variable:
        return self if self.dtype == dtype else self.astype(dtype)

    def _combine(self, op_type: str, other: Variable | Scalar, reflected: bool) -> Variable:
        if not isinstance(other, Variable):
            if op_type == "elementwise_pow" and not reflected and is_float(self.dtype):
                return self._op("pow", factor=float(other))
            # The scalar is not rounded to a half type: float16 x / 1e5 must not be x / inf.
            dtype = promote_with_scalar(self.dtype, 1.0 if op_type == "elementwise_div" else other)
            attrs = {"shape": (), "value": other, "dtype": compute_type(dtype)}
            result = self._combine(
                op_type, self._builder._apply("fill_constant", {}, attrs), reflected
            )
            return result._as(dtype) if is_float(dtype) and is_float(result.dtype) else result
        x, y = (other, self) if reflected else (self, other)
        if op_type == "elementwise_div" and not (is_float(x.dtype) or is_float(y.dtype)):
            x = x._as(float32)
        return self._builder._apply(op_type, {"X": x, "Y": y})

    __add__ = __radd__ = _binary("elementwise_add")
    __mul__ = __rmul__ = _binary("elementwise_mul")
    __sub__, __rsub__ = _binary("elementwise_sub"), _binary("elementwise_sub", reflected=True)
    __truediv__ = _binary("elementwise_div")
    __rtruediv__ = _binary("elementwise_div", reflected=True)
    __floordiv__ = _binary("elementwise_floordiv")
    __rfloordiv__ = _binary("elementwise_floordiv", reflected=True)
    __mod__, __rmod__ = _binary("elementwise_mod"), _binary("elementwise_mod", reflected=True)
    __pow__, __rpow__ = _binary("elementwise_pow"), _binary("elementwise_pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul_v2"), _binary("matmul_v2", reflected=True)
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __eq__, __ne__, __hash__ = _equality("equal"), _equality("not_equal"), object.__hash__
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")

    def __neg__(self) -> Variable:
        # -1 does not fit an unsigned type, and 0 - x would lose the sign of a float zero.
        return self * -1 if is_float(self.dtype) else 0 - self

    __abs__, __invert__ = _unary("abs"), _unary("bitwise_not")
