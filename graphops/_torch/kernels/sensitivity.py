"""A reference with no formula: its float64 results, and how far rounding is seen to move them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from ..._dtypes import Array, DType, float64, is_float
from ..._errors import BadValue
from ..._ir.effects import current_effects
from ..._ir.rounding import Format
from ..._ir.tensor import Args, Primitive, SlicedAxes, Tensor, no_rule
from ..arrays import TORCH_DTYPES, dtype_of, to_array, to_tensor
from ..from_aten.convert import leaves
from .wide import Wide, WideReference, widened

# The runs with rounding, and the bound as a multiple of the largest move among them. Six runs
# all stay within a sixteenth of the usual move for one element in a hundred million.
RUNS, MARGIN = 6, 8
# These only move or select values.
_EXACT = {"_to_copy", "clone", "cat", "stack", "index", "gather", "where", "sort", "topk", "flip"}
_EXACT |= {"max", "min", "amax", "amin", "maximum", "minimum", "clamp", "relu", "abs", "neg"}
_EXACT |= {"floor", "ceil", "round", "trunc", "sign", "embedding", "index_select", "masked_fill"}

Run: TypeAlias = Callable[[Sequence[Array], Wide], list[Array]]


class _Rounding(Wide):
    """Moves each result as rounding could, and more where it is a sum of many terms."""

    def __init__(self, eps: float, seed: int) -> None:
        super().__init__()
        self._eps, self._rng = eps, np.random.default_rng(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = [x for x in leaves(args, torch.Tensor) if x.is_floating_point()]
        if op.is_view or op.overloadpacket.__name__.rstrip("_") in _EXACT or not operands:
            return super().__torch_dispatch__(op, types, args, kwargs)
        terms = 1
        if torch.Tag.pointwise not in op.tags:
            terms = max(max(x.shape, default=1) for x in operands)
        # What cancels inside an op is seen only if its operands move.
        kept = int(op._schema.is_mutable)
        args = (*args[:kept], *map(self._moved, args[kept:]))
        result = super().__torch_dispatch__(op, types, args, kwargs)
        for y in leaves(result, torch.Tensor):
            y.copy_(self._moved(y, terms**0.5))
        return result

    def _moved(self, x: Any, times: float = 1) -> Any:
        if not (isinstance(x, torch.Tensor) and x.dtype == torch.float64):
            return x
        noise = np.asarray(self._rng.uniform(-1, 1, x.shape) * (times * self._eps) + 1)
        return torch.empty_like(x).copy_(x * to_tensor(noise))


class _Function:
    """Remembers its last arguments, as each of its results is asked for by itself."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._key: list[bytes] = []
        self._values: list[Array] = []
        self._spreads: dict[float, list[Array]] = {}

    def values(self, args: Sequence[Array]) -> list[Array]:
        key = [x.astype(float64).tobytes() for x in args]
        if key != self._key:
            self._values, self._key, self._spreads = self._run(args, Wide()), key, {}
        return self._values

    def spreads(self, args: Sequence[Array], eps: float) -> list[Array]:
        values = [x.astype(float64) for x in self.values(args)]
        if eps not in self._spreads:
            spreads = [np.zeros(x.shape) for x in values]
            for seed in range(RUNS):
                for spread, exact, got in zip(spreads, values, self._rounded(args, eps, seed)):
                    is_same = (got == exact) | (np.isnan(got) & np.isnan(exact))
                    move = np.nan_to_num(np.abs(got - exact), nan=math.inf, posinf=math.inf)
                    np.maximum(spread, np.where(is_same, 0, move), out=spread)
            self._spreads[eps] = spreads
        return self._spreads[eps]

    def _rounded(self, args: Sequence[Array], eps: float, seed: int) -> list[Array]:
        """A run that fails or changes its shapes leaves nothing to judge."""
        try:
            results = self._run(args, _Rounding(eps, seed))
        except Exception:
            results = []
        if [x.shape for x in results] != [x.shape for x in self._values]:
            return [np.full(x.shape, math.inf) for x in self._values]
        return [x.astype(float64) for x in results]


@dataclass(frozen=True)
class _Measured(Primitive):
    """One result of a function. `backward` gives the gradients of its arguments."""

    function: _Function
    position: int
    backward: _Function | None = None

    batch_rule = no_rule

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return self.function.values(args)[self.position]

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor | None:
        assert self.backward
        x = node.args[position]
        return Tensor(_Measured(self.backward, position), (*node.args, g), x.shape, x.dtype)

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        return None

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        spread = self.function.spreads([x.value for x in args], format.eps)[self.position]
        if not is_float(node.dtype):
            return np.where(spread > 0, math.inf, 0)
        size = np.where(np.isfinite(value), np.abs(value), 0)
        error = MARGIN * spread + format.rounding(size, 1) + format.normal * (size > 0)
        return format.unless_overflow(error, size)

    def cost(self, node: Tensor) -> float:
        return node.size


class Sensitivity:
    """Stands in for the formula of a reference that cannot be traced."""

    def __init__(self, reference: WideReference, arrays: dict[str, Array]) -> None:
        self._reference, self._arrays, self._names = reference, arrays, [*arrays]
        self._dtypes: dict[tuple[DType, ...], list[DType]] = {}
        others = (
            {k: x * c if is_float(x.dtype) else x for k, x in arrays.items()} for c in (0, -1)
        )
        self._shapes_vary = reference.reads_data and any(
            self._shapes(x) not in (None, self._shapes(arrays)) for x in others
        )

    def __call__(self, inputs: Sequence[Tensor], tested: DType) -> list[Tensor]:
        effects, shapes = current_effects(), {k: x.shape for k, x in zip(self._names, inputs)}
        if self._shapes_vary and effects.reader:
            effects.reads_values = True
            found = self._shapes(dict(zip(self._names, map(effects.reader, inputs))))
        else:
            found = sketch.outputs if (sketch := self._reference.sketch(shapes)) else None
        if not found:
            raise BadValue("the reference does not take these inputs")
        forward, args = _Function(self._forward), tuple(inputs)
        return [
            Tensor(_Measured(forward, i, _Function(partial(self._backward, i))), args, shape, dtype)
            for i, (shape, dtype) in enumerate(zip(found, self._result_dtypes(inputs)))
        ]

    def _shapes(self, arrays: dict[str, Array]) -> list[tuple[int, ...]] | None:
        try:
            return [tuple(y.shape) for y in self._reference(widened(arrays))]
        except Exception:
            return None

    def _result_dtypes(self, inputs: Sequence[Tensor]) -> list[DType]:
        key, device = tuple(x.dtype for x in inputs), self._reference.signature.device
        if key not in self._dtypes:
            pairs = zip(widened(self._arrays).items(), key)
            tensors = {name: x.to(device, TORCH_DTYPES[dtype]) for (name, x), dtype in pairs}
            self._dtypes[key] = [*map(dtype_of, self._reference.call(tensors))]
        return self._dtypes[key]

    def _forward(self, args: Sequence[Array], mode: Wide) -> list[Array]:
        return [*map(to_array, self._reference(widened(dict(zip(self._names, args))), mode))]

    def _backward(self, position: int, args: Sequence[Array], mode: Wide) -> list[Array]:
        *own, g = args
        cotangent = to_tensor(np.array(g, float64))
        return self._reference.gradients(dict(zip(self._names, own)), {position: cotangent}, mode)
