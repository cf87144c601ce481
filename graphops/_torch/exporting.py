"""Tracing a function or a module with `torch.export`."""

import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

import torch
from torch.fx.traceback import annotate, preserve_node_meta
from torch.overrides import TorchFunctionMode

from .._errors import Unsupported
from .._program.origin import user_line
from .from_aten.graph import LINE, without_aliased_writes


class _NotingLines(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's own record keeps only the lines of methods that are named `forward`."""

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with annotate({LINE: str(user_line())}):
            return call(*args, **kwargs or {})


def export(function: Callable[..., Any], args: tuple[Any, ...], **options: Any) -> Any:
    class Function(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *args: Any) -> Any:
            with preserve_node_meta(), _NotingLines():
                return function(*args)

    module = function if isinstance(function, torch.nn.Module) else Function()
    try:
        # On a failure it prints the graph so far.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            return without_aliased_writes(torch.export.export(module, args, **options))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unsupported(f"torch.export raised {type(error).__name__}: {cause:.200}") from error


def stored_inputs(exported: Any) -> dict[str, torch.Tensor]:
    """The parameters, buffers and constants, which the graph takes before the user's inputs."""
    values = {**exported.state_dict, **exported.constants}
    targets = (spec.target for spec in exported.graph_signature.input_specs)
    return {name: values[name] for name in targets if name}
