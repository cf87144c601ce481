"""Running a reference in float64: on values, or on shapes alone to see what it takes."""

import math
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ..._dtypes import Array, float64, is_float
from ..._errors import BadType
from ..._ir.dims import Shape
from ..arrays import to_array, to_tensor
from ..from_aten.convert import leaves
from ..from_aten.schema import name_of, parameters
from ..place import vjp
from .signature import Shapes, Signature, Tensors

# A reference that reads its data is sketched on real values, and so on no more than these.
MAX_READ = 1 << 15
# One that loops over a size is given up on after so many ops, or twice as many as for the examples.
MAX_STEPS = 300


class Wide(TorchDispatchMode):  # type: ignore[misc]
    """Every float is float64 and on `device`, whatever the code asks for."""

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()
        self.device = torch.device(device)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self._wide(args), {k: self._wide(x) for k, x in (kwargs or {}).items()}
        return self.after(op, args, self._wide(op(*args, **kwargs)))

    def after(self, op: Any, args: Any, result: Any) -> Any:
        return result

    def _wide(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(self._wide, x))
        if isinstance(x, torch.Tensor):
            return x.to(self.device, self._wide(x.dtype))
        if isinstance(x, torch.dtype) and x.is_floating_point:
            return torch.float64
        return self.device if isinstance(x, torch.device) else x


@dataclass
class Sketch:
    """What one call does. `work` is about the elements of its largest step."""

    outputs: list[Shape] = field(default_factory=list)
    work: float = 0
    steps: int = 0
    # Of its largest tensor.
    elements: float = 0
    ops: set[str] = field(default_factory=set)
    ignored_label: int | None = None


class _TooLong(Exception):
    pass


class _Sketching(Wide):
    def __init__(self, device: str, most_steps: float) -> None:
        super().__init__(device)
        self.sketch, self._most_steps = Sketch(), most_steps

    def after(self, op: Any, args: Any, result: Any) -> Any:
        sketch, count = self.sketch, flop_registry.get(op.overloadpacket)
        if name_of(op) == "convolution" and args[6] and args[0].shape[1] != args[1].shape[0]:
            raise ValueError("the channels differ, which PyTorch does not notice on shapes alone")
        sizes = [x.numel() for x in leaves([args, result], torch.Tensor)]
        sketch.elements = max([sketch.elements, *sizes])
        # The oracle's products go to BLAS.
        sketch.work = max(sketch.work, *sizes, count(*args, out_val=result) / 32 if count else 0)
        sketch.steps += 1
        if sketch.steps > self._most_steps:
            raise _TooLong
        sketch.ops.add(name_of(op))
        for parameter, value in zip(parameters(op), args):
            if parameter.name in ("ignore_index", "padding_idx") and value != -1:
                sketch.ignored_label = value
        return result


def widened(arrays: Mapping[str, Array]) -> dict[str, torch.Tensor]:
    """Copies, as the reference may write to them."""
    return {
        name: to_tensor(np.array(x, float64 if is_float(x.dtype) else x.dtype, order="C"))
        for name, x in arrays.items()
    }


class WideReference:
    """`reads_data` says that shapes alone are not enough to run it."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.call: Callable[[Tensors], list[torch.Tensor]] = signature.bound(signature.reference)
        self._sketches: dict[tuple[Shape, ...], Sketch | None] = {}
        self.reads_data, self._most_steps = False, math.inf
        self._too_long: list[list[int]] = []
        if example := self.sketch(signature.shapes):
            self._most_steps = max(MAX_STEPS, 2 * example.steps)
        else:
            self.reads_data = True
            self._sketches.clear()

    def __call__(self, tensors: Tensors, mode: Wide | None = None) -> list[torch.Tensor]:
        with warnings.catch_warnings(action="ignore"), mode or Wide():
            return self.call(tensors)

    def gradients(
        self, arrays: Mapping[str, Array], cotangents: Mapping[int, torch.Tensor], mode: Wide
    ) -> list[Array]:
        """For each input, given the cotangents of some results by position."""
        tensors = widened(arrays)
        for x in self.signature.inputs:
            tensors[x.name].requires_grad_(x.has_gradient and x.example.is_floating_point())
        with torch.enable_grad():
            results = self({name: x.clone() for name, x in tensors.items()}, mode)
            with mode:
                seeds = [(results[i], g) for i, g in cotangents.items()]
                return [*map(to_array, vjp(seeds, [*tensors.values()], records=False))]

    def like_examples(self, shapes: Shapes) -> dict[str, Array]:
        """The examples' floats, repeated or cut. Zero is an index of any axis."""
        arrays, is_same = {}, shapes == self.signature.shapes
        for x in self.signature.inputs:
            shape = shapes[x.name]
            arrays[x.name] = np.resize(to_array(x.example.flatten()[: math.prod(shape)]), shape)
            if not (is_same or x.is_state or is_float(arrays[x.name].dtype)):
                arrays[x.name] *= x.example.dtype == torch.bool
        return arrays

    def sketch(self, shapes: Shapes) -> Sketch | None:
        """None if the reference refuses these shapes, or gives nothing for them."""
        key, sizes = tuple(shapes.values()), [*chain(*shapes.values())]
        if any(all(map(operator.ge, sizes, other)) for other in self._too_long):
            return Sketch(work=math.inf)
        if key not in self._sketches:
            try:
                self._sketches[key] = self.sketched(shapes)
            except _TooLong:
                self._too_long.append(sizes)
                return Sketch(work=math.inf)
            except Exception:
                self._sketches[key] = None
        found = self._sketches[key]
        return None if found and any(0 in shape for shape in found.outputs) else found

    def sketched(self, shapes: Shapes) -> Sketch:
        if self.reads_data:
            most = max(MAX_READ, 4 * max(map(math.prod, self.signature.shapes.values())))
            if max(map(math.prod, shapes.values())) > most:
                return Sketch(work=math.inf)
            mode, tensors = _Sketching("cpu", self._most_steps), widened(self.like_examples(shapes))
        else:
            mode = _Sketching("meta", self._most_steps)
            tensors = {
                x.name: torch.empty(
                    shapes[x.name], dtype=mode._wide(x.example.dtype), device="meta"
                )
                for x in self.signature.inputs
            }
        results = self(tensors, mode)
        for y in (y for y in results if not isinstance(y, torch.Tensor)):
            raise BadType(f"the reference gives {type(y).__name__}, not a tensor")
        mode.sketch.outputs = [tuple(y.shape) for y in results]
        mode.sketch.work = max(mode.sketch.work, *map(math.prod, shapes.values()))
        return mode.sketch
