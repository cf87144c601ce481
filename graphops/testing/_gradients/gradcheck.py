"""Checking the gradient of a function that has no declaration, and so no known structure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._arguments import entry_point
from ..._dtypes import Array, DType, convert, float64, is_float, is_narrow
from ..._errors import BadDType, BadValue
from ..._ir.rounding import format_of
from ..._ir.tensor import placeholder
from ..._runtime.feeds import as_array, to_numpy
from .._calls.invocation import cotangent
from .._calls.report import Report, Result, Status
from .numeric import step_for

# Multiples of the usual step: shorter for many kinks, longer for a function with fewer digits.
STEP_FACTORS = (1, 2**-6, 2**6, 2**10, 2**13)
# Inputs up to this size are checked one element at a time.
ONE_BY_ONE = 256
# Errors in one element, as shares of a typical one: what to aim at, and the most that may pass.
AIM, COARSEST = 0.01, 0.1
# The elements that the evaluations for one input's groups may read in all.
BUDGET = 1 << 24
STATUSES: dict[str, Status] = {"wrong": "fail", "too noisy": "no evidence", "pass": "pass"}


class Finding(NamedTuple):
    status: Literal["wrong", "too noisy", "pass"]
    reason: str
    input: int | None = None
    position: tuple[int, ...] | None = None


@dataclass(frozen=True, repr=False)
class GradientReport(Report):
    """For a wrong gradient, `input` and `index` name the element."""

    status: Literal["wrong", "too noisy", "pass"]
    reason: str
    input: int | None
    index: tuple[int, ...] | None

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


class Slope(NamedTuple):
    claimed: float
    measured: float
    bound: float

    @property
    def excess(self) -> float:
        """The disagreement as a share of the bound."""
        if not math.isfinite(self.measured + self.bound) or self.claimed == self.measured:
            return 0
        gap = abs(self.claimed - self.measured)
        return gap / self.bound if self.bound and math.isfinite(gap) else math.inf


@entry_point
def gradcheck(
    fn: Callable[..., Any], vjp: Callable[..., Any], *arrays: Any, seed: int = 0
) -> GradientReport:
    """Check `vjp(cotangent, *arrays)`, one gradient per array, against differences of `fn`.

    `fn` is given its floats as float64, and `vjp` as they are. If `fn` returns a tuple, the
    cotangent is a tuple too.
    """
    inputs = [as_array(to_numpy(x)) for x in arrays]
    positions = [i for i, x in enumerate(inputs) if is_float(x.dtype) and x.size]
    if not positions:
        raise BadDType("gradcheck needs a float array with at least one element")
    rng = np.random.default_rng(seed % 2**64)
    with np.errstate(all="ignore"):
        function = _Function(fn, vjp, inputs, rng)
        reports = [_Search(function, position, rng).run() for position in positions]
    faults = [r for status in ("wrong", "too noisy") for r in reports if r.status == status]
    found = faults[0] if faults else Finding("pass", "; ".join(r.reason for r in reports))
    name, dtype = getattr(fn, "__name__", "function"), inputs[positions[0]].dtype.name
    result = Result(
        name, "python", dtype, "gradient", "arrays", STATUSES[found.status], found.reason
    )
    return GradientReport((result,), *found)


class _Function:
    """The user's two functions, with all outputs joined into one float64 vector."""

    def __init__(
        self,
        fn: Callable[..., Any],
        vjp: Callable[..., Any],
        inputs: Sequence[Array],
        rng: np.random.Generator,
    ) -> None:
        self._fn, self._vjp, self.inputs = fn, vjp, inputs
        self._wide = [x.astype(float64) if is_float(x.dtype) else x for x in inputs]
        result = fn(*(x.copy() for x in inputs))
        self._is_tuple = isinstance(result, tuple | list)
        self._outputs = [placeholder(y.shape, y.dtype) for y in self._listed(result)]
        if not all(is_float(y.dtype) for y in self._outputs) or not any(
            y.size for y in self._outputs
        ):
            raise BadDType(f"fn must return float arrays with some elements, got {self._outputs}")
        self.cotangent = _joined([cotangent(y, rng) for y in self._outputs])
        wide = self._listed(fn(*(x.copy() for x in self._wide)))
        self.eps = max(format_of(y.dtype).eps for y in wide)
        self.value = _joined(wide)

    def moved(self, position: int, direction: Array, step: float) -> Array:
        x = direction * step
        x += self._wide[position].ravel()
        inputs = [
            x.reshape(a.shape) if i == position else a.copy() for i, a in enumerate(self._wide)
        ]
        return _joined(self._listed(self._fn(*inputs)))

    def gradient(self, position: int, weights: Array) -> Array:
        parts = np.split(weights, np.cumsum([y.size for y in self._outputs])[:-1])
        given = [convert(g.reshape(y.shape), y.dtype).copy() for g, y in zip(parts, self._outputs)]
        result = self._vjp(
            tuple(given) if self._is_tuple else given[0], *(x.copy() for x in self.inputs)
        )
        gradients = result if isinstance(result, tuple | list) else [result]
        if len(gradients) != len(self.inputs):
            raise BadValue(f"vjp must return {len(self.inputs)} gradients, got {len(gradients)}")
        x, dx = self.inputs[position], gradients[position]
        if dx is None or np.shape(dx) != x.shape:
            got = None if dx is None else list(np.shape(dx))
            raise BadValue(f"gradient {position} must have the shape {list(x.shape)}, got {got}")
        return _joined([as_array(np.asarray(dx))])

    def _listed(self, result: Any) -> list[Array]:
        return [as_array(np.asarray(y)) for y in (result if self._is_tuple else [result])]


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=float64, casting="unsafe")


def _rounding(dtype: DType) -> float:
    """The relative error that a sound gradient of this dtype may have."""
    return max(format_of(dtype).eps * (2 if is_narrow(dtype) else 64), 1e-9)


class _Search:
    """Probes one input along random directions, and halves a group that disagrees."""

    def __init__(self, function: _Function, position: int, rng: np.random.Generator) -> None:
        self.function, self.position = function, position
        self.x = function.inputs[position]
        self.direction = cotangent(placeholder((self.x.size,), float64), rng)
        self._choose_step()
        self.gradient = function.gradient(position, function.cotangent)
        finite = np.abs(self.gradient[np.isfinite(self.gradient)])
        self.typical = float(finite.mean()) if finite.size else 0.0
        self.left_out = 0

    def _choose_step(self) -> None:
        """The step at which the differences are steadiest, and their usual error there."""
        tried = []
        for step in (step_for(self.x) * factor for factor in STEP_FACTORS):
            changed, slopes, errors, _ = self._differences(self.direction, step)
            moved = np.isfinite(errors) & (errors > 0)
            if moved.any():
                y = self.function.value
                lost = np.count_nonzero(np.isnan(errors) & np.isfinite(y[changed])) / y.size
                unsteadiness = errors[moved].sum() / np.abs(slopes[moved]).sum() + lost
                tried.append((unsteadiness, step, float(np.quantile(errors[moved], 0.75))))
                if unsteadiness < 1e-7:
                    break
        _, self.step, self.usual_error = min(tried, default=(0, step_for(self.x), 0.0))

    def _differences(self, direction: Array, step: float) -> tuple[Array, ...]:
        """The outputs that move; their slopes, the errors of those, and half the jumps at kinks."""
        y = self.function.value
        moves = (step * n for n in (1, -1, 2, -2))
        moved = [self.function.moved(self.position, direction, move) for move in moves]
        changed = np.flatnonzero(reduce(np.logical_or, (each != y for each in moved)))
        y = y[changed]
        up, down, far_up, far_down = (each[changed] - y for each in moved)
        near, far = (up - down) / (2 * step), (far_up - far_down) / (4 * step)
        errors = np.abs(near - far) + self.function.eps * np.abs(y) / step
        # A curve bends four times as much over twice the distance, but a kink only twice.
        kinks = np.abs((up + down) - (far_up + far_down) / 4) / step
        return changed, (4 * near - far) / 3, errors, kinks

    def _slope(self, start: int, stop: int) -> Slope:
        """Along the direction's elements from `start` to `stop`."""
        direction = np.zeros_like(self.direction)
        direction[start:stop] = self.direction[start:stop]
        changed, slopes, errors, kinks = self._differences(direction, self.step)
        weights, gradient = self.function.cotangent, self.gradient
        unusable = ~np.isfinite(self.function.value[changed])
        if stop - start > 1:
            # One output at a kink would drown the rest, so it gets no weight.
            unusable |= ~(errors + kinks <= 1000 * self.usual_error + 1e-3 * np.abs(slopes))
        if unusable.any():
            self.left_out = max(self.left_out, int(np.count_nonzero(unusable)))
            weights = weights.copy()
            weights[changed[unusable]] = 0
            slopes, errors, kinks = (np.where(unusable, 0, a) for a in (slopes, errors, kinks))
            gradient = self.function.gradient(self.position, weights)
            gradient = np.where(
                np.isfinite(gradient), gradient, self.gradient * (stop - start == 1)
            )
        own, gradient, weights = direction[start:stop], gradient[start:stop], weights[changed]
        errors = np.where(errors > 0, np.maximum(errors, self.usual_error), 0)
        # The signs are random, so errors add in squares; a kink's jump may go either way.
        noise = max(float(np.linalg.norm(weights * errors)), self.usual_error)
        jumps = np.abs(weights) @ kinks if stop - start == 1 else np.linalg.norm(weights * kinks)
        sizes = np.nan_to_num(np.abs(gradient), posinf=0) + self.typical
        bound = 6 * noise + 1.5 * jumps + _rounding(self.x.dtype) * np.linalg.norm(sizes * own)
        return Slope(float(gradient @ own), float(weights @ slopes), float(bound))

    def run(self) -> Finding:
        size, name = self.x.size, f"input {self.position}"
        count = size if size <= ONE_BY_ONE else 1
        while True:
            edges = np.linspace(0, size, count + 1).astype(int).tolist()
            groups = {group: self._slope(*group) for group in pairwise(edges)}
            worst = max(groups, key=lambda group: groups[group].excess)
            if groups[worst].excess > 1:
                return self._locate(*worst, groups[worst])
            bound = float(np.median(np.nan_to_num([s.bound for s in groups.values()], nan=np.inf)))
            resolution = bound / self.typical if self.typical else math.inf if bound else 0
            finer: float = min(size, BUDGET // size, 1024, count * min(resolution / AIM, 1e3) ** 2)
            if count > 1 or finer < 2:
                break
            count = int(finer)
        if resolution > COARSEST or self.left_out > self.function.value.size / 2:
            limit = f"{resolution:.0%} of a typical element"
            problem = (
                f"cannot show an error below {limit}"
                if resolution > COARSEST
                else "mostly sit at kinks or are not finite"
            )
            return Finding("too noisy", f"the differences for {name} {problem}", self.position)
        how = "element by element" if count == size else f"along {count} random direction(s)"
        reason = f"{name} agrees {how}, to {resolution:.1g} of a typical element"
        if self.left_out:
            reason += f", leaving out {self.left_out:,} outputs at kinks or not finite"
        return Finding("pass", reason)

    def _locate(self, start: int, stop: int, slope: Slope) -> Finding:
        while stop - start > 1:
            middle = (start + stop) // 2
            # Slopes add up, so the first half often tells which one holds the disagreement.
            first = self._slope(start, middle)
            whole, part = (abs(s.claimed - s.measured) for s in (slope, first))
            if first.excess > 1 and not part < whole / 2:
                stop, slope = middle, first
            elif part < whole / 4 and stop - middle > 1:
                start = middle
            elif (second := self._slope(middle, stop)).excess > first.excess:
                start, slope = middle, second
            else:
                stop, slope = middle, first
        name = f"input {self.position}"
        if slope.excess <= 1:
            reason = f"{name} disagrees along a random direction, but at no one element"
            return Finding("too noisy", reason, self.position)
        index = tuple(map(int, np.unravel_index(start, self.x.shape)))
        got, expected, bound = (value / self.direction[start] for value in slope)
        reason = (
            f"the gradient of {name} at {list(index)} is {got:.9g}, "
            f"expected {expected:.9g}, bound {abs(bound):.3g}"
        )
        return Finding("wrong", reason, self.position, index)
