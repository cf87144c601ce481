"""Declare an operator once; get its kernels, gradients and tests."""

from typing import TYPE_CHECKING

from . import formula, initializer, nn, ops, optimizer
from ._declare.samples import draw, sample, size
from ._declare.slots import intermediate, slot
from ._device.custom import CustomPlace
from ._errors import GraphOpsError
from ._model import Model
from ._paddle.place import PaddlePlace
from ._program.backward import append_backward, gradients
from ._program.builder import op
from ._program.control_flow import cond, while_loop
from ._program.parameters import create_parameter
from ._program.program import (
    Block,
    Program,
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)
from ._program.variable import Variable
from ._runtime.executor import Executor
from ._runtime.place import Place
from ._runtime.places import place_factory as _place_factory
from ._runtime.reference import ReferencePlace
from ._runtime.rng import seed
from ._runtime.run_op import run_op
from ._runtime.scope import Scope, global_scope, scope_guard
from ._runtime.stepwise import StepwisePlace
from ._saving.folder import load, save

__all__ = [
    "Block",
    "CPUPlace",
    "CUDAPlace",
    "CustomPlace",
    "Executor",
    "GraphOpsError",
    "Model",
    "OpenCLPlace",
    "PaddlePlace",
    "Place",
    "Program",
    "ReferencePlace",
    "Scope",
    "StepwisePlace",
    "Variable",
    "append_backward",
    "cond",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "draw",
    "formula",
    "global_scope",
    "gradients",
    "initializer",
    "intermediate",
    "load",
    "nn",
    "op",
    "ops",
    "optimizer",
    "program_guard",
    "run_op",
    "sample",
    "save",
    "scope_guard",
    "seed",
    "size",
    "slot",
    "while_loop",
]

# These places are found through their entry points, on first use. TorchPlace and
# OnnxRuntimePlace are left out of `__all__`, so that `import *` imports no extra.
_LAZY_PLACES = {
    "CPUPlace": "cpu",
    "CUDAPlace": "cuda",
    "OnnxRuntimePlace": "onnxruntime",
    "OpenCLPlace": "opencl",
    "TorchPlace": "torch",
}

if TYPE_CHECKING:

    def CPUPlace() -> Place: ...

    def CUDAPlace(index: int = 0) -> Place: ...

    def OnnxRuntimePlace(
        provider: str = "CPUExecutionProvider", *, options: object = None, opset: int | None = None
    ) -> Place: ...

    def OpenCLPlace(index: int = 0) -> Place: ...

    def TorchPlace(device: object = "cpu") -> Place: ...

else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_PLACES:
            raise AttributeError(f"module 'graphops' has no attribute {name!r}")
        globals()[name] = _place_factory(_LAZY_PLACES[name])
        return globals()[name]
