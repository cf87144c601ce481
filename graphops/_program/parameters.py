"""Parameters of the default Program."""

from collections.abc import Sequence
from typing import Any

from .._arguments import entry_point
from ..initializer import Constant, Initializer, XavierUniform
from .program import default_main_program
from .variable import Variable


@entry_point
def create_parameter(
    shape: Sequence[int],
    dtype: Any = "float32",
    name: str | None = None,
    *,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Variable:
    """A trainable variable. Its value lives in a Scope, where the startup program puts it.

    By default a bias starts as zeros, and any other parameter as `XavierUniform`.
    """
    if default_initializer is None:
        default_initializer = Constant() if is_bias else XavierUniform()
    block = default_main_program().global_block()
    return block.create_parameter(name, shape, dtype, initializer=default_initializer)
