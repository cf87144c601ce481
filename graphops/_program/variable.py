"""A named tensor of a Program, with Python's operators."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from .._declare.dynamic import ANY_SIZE, require_known
from .._declare.opdef import check_shape
from .._dtypes import DType, Scalar, bfloat16, compute_type, float32, is_float, promote_with_scalar
from .._errors import BadType, BadValue
from .._ir.dims import UNKNOWN, Shape
from .._ir.tensor import Tensor, placeholder
from .origin import error_context, user_line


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
    _edits: int

    @property
    def program(self) -> Any: ...

    def _apply(
        self, type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None = None
    ) -> Variable: ...


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Variable, Any], Variable]:
    def method(self: Variable, other: Any) -> Variable:
        if isinstance(other, np.uint16) and self.dtype == bfloat16:
            other = other.view(bfloat16)
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, Variable | int | float):
            raise BadType(
                f"cannot combine variable {self.name!r} with {type(other).__name__}; "
                "make it a variable with data(), and feed it"
            )
        if isinstance(other, bool):
            message = (
                f"variable {self.name!r} is combined with the constant {other}; if that came from "
                "== or != between Variables, which compare identity, use ops.equal or ops.not_equal"
            )
            warnings.warn(message, stacklevel=2)
        if type(other) not in (Variable, int, float):
            with error_context(op_type, user_line()):
                require_known(other)
        return self._combine(op_type, other, reflected)

    return method


def _equality(op_type: str) -> Callable[[Variable, Any], Any]:
    """Elementwise against numbers. Against anything else Python compares identity."""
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

    def __getitem__(self, index: object) -> NoReturn:
        raise BadType(f"variable {self.name!r} cannot be indexed; use ops.slice or ops.gather")

    def astype(self, dtype: Any) -> Variable:
        return self.block._apply("cast", {"X": self}, {"out_dtype": dtype})

    def _as(self, dtype: DType) -> Variable:
        return self if self.dtype == dtype else self.astype(dtype)

    def _combine(self, op_type: str, other: Variable | Scalar, reflected: bool) -> Variable:
        if not isinstance(other, Variable):
            if op_type == "elementwise_pow" and not reflected and is_float(self.dtype):
                return self.block._apply("pow", {"X": self}, {"factor": float(other)})
            # The scalar is not rounded to a half type: float16 x / 1e5 must not be x / inf.
            dtype = promote_with_scalar(self.dtype, 1.0 if op_type == "elementwise_div" else other)
            attrs = {"shape": (), "value": other, "dtype": compute_type(dtype)}
            result = self._combine(
                op_type, self.block._apply("fill_constant", {}, attrs), reflected
            )
            return result._as(dtype) if is_float(dtype) and is_float(result.dtype) else result
        x, y = (other, self) if reflected else (self, other)
        if op_type == "elementwise_div" and not (is_float(x.dtype) or is_float(y.dtype)):
            x = x._as(float32)
        return self.block._apply(op_type, {"X": x, "Y": y})

    __add__ = __radd__ = _binary("elementwise_add")
    __mul__ = __rmul__ = _binary("elementwise_mul")
    __sub__, __rsub__ = _binary("elementwise_sub"), _binary("elementwise_sub", reflected=True)
    __truediv__ = _binary("elementwise_div")
    __rtruediv__ = _binary("elementwise_div", reflected=True)
    __floordiv__ = _binary("elementwise_floordiv")
    __rfloordiv__ = _binary("elementwise_floordiv", reflected=True)
    __mod__, __rmod__ = _binary("elementwise_mod"), _binary("elementwise_mod", reflected=True)
    __pow__, __rpow__ = _binary("elementwise_pow"), _binary("elementwise_pow", reflected=True)
    __matmul__ = _binary("matmul_v2")
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __eq__, __ne__, __hash__ = _equality("equal"), _equality("not_equal"), object.__hash__
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")

    def __neg__(self) -> Variable:
        # -1 does not fit an unsigned type, and 0 - x would lose the sign of a float zero.
        return self * -1 if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Variable:
        return self.block._apply("abs", {"X": self})

    def __invert__(self) -> Variable:
        return self.block._apply("bitwise_not", {"X": self})
