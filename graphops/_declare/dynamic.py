"""The -1 of a Variable's shape, which remembers what it is when it is computed with."""

from typing import Any, NoReturn

from .._errors import BadValue


def _refuse() -> NoReturn:
    raise BadValue(
        "this number comes from a size that is -1 until the Program runs; take the sizes as a "
        "tensor with ops.shape(x) or ops.size(x), or average with ops.mean(x)"
    )


class _Dynamic:
    """Arithmetic gives the usual number, still marked."""

    def __float__(self) -> NoReturn:
        _refuse()


class _DynamicInt(_Dynamic, int):
    pass


class _DynamicFloat(_Dynamic, float):
    pass


def _marking(name: str) -> Any:
    def method(self: _Dynamic, *others: Any) -> Any:
        is_float = any(isinstance(x, float) for x in (self, *others))
        plain = float.__float__(self) if isinstance(self, float) else int(self)  # type: ignore[call-overload]
        result = getattr(float(plain) if is_float else plain, name)(*others)
        if isinstance(result, complex):
            _refuse()
        return {int: _DynamicInt, float: _DynamicFloat}.get(type(result), lambda x: x)(result)

    return method


_BINARY = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
for _name in (*_BINARY, *(f"r{x}" for x in _BINARY), "neg", "abs"):
    setattr(_Dynamic, f"__{_name}__", _marking(f"__{_name}__"))

ANY_SIZE: int = _DynamicInt(-1)


def require_kept(given: object, result: tuple[int, ...]) -> None:
    """In some shapes, as `expand`'s, -1 means the input's own size and not another tensor's."""
    if isinstance(given, list | tuple) and len(given) == len(result):
        require_known([x for x, size in zip(given, result) if size == 1])


def require_known(value: object, *, in_shape: bool = False) -> None:
    """Refuse such a number, or a list with one. In a shape, -1 itself keeps its meaning."""
    for x in value if isinstance(value, list | tuple) else [value]:
        if isinstance(x, _DynamicInt | _DynamicFloat) and not (in_shape and x == -1):
            _refuse()
