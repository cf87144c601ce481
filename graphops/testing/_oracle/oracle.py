"""The right values of a graph, with their bounds, a chunk at a time so that memory stays flat."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..._dtypes import Array, DType, convert, float64, is_float
from ..._ir.autodiff import CustomGradient
from ..._ir.chunks import Chunks, along
from ..._ir.dims import with_size
from ..._ir.evaluate import evaluate
from ..._ir.primitives.bases import applied, is_exact, lengthwise, sum_error
from ..._ir.primitives.movement import Reshape, View
from ..._ir.primitives.reductions import UFUNCS, Reduce
from ..._ir.primitives.scalars import Cast, Const, Map, sub
from ..._ir.rewrite import is_narrowing, is_rounding, wide_type
from ..._ir.rounding import Format, ValueWithError, format_of
from ..._ir.tensor import Input, Primitive, Tensor, topological_order
from .flushing import computes, inner_format, operands, or_zero
from .precision import Precision
from .steps import SLACK, is_step, rounds, with_rounded_steps

# Elements in a chunk: a few float64 arrays of this size stay in the cache.
CHUNK = 1 << 15
# Several outputs, or the parts of a long formula, share steps that each one's chunks would repeat.
SHARED_WHOLE, MANY_STEPS = 1 << 19, 64
# Chunks are worked out by recursion, for which a deeper graph would exhaust the stack.
MAX_DEPTH = 150

Index: TypeAlias = tuple[slice, ...]
# An input in its own dtype, or something computed.
Known: TypeAlias = Array | ValueWithError


class Oracle:
    """Evaluates in float64 on the inputs as they are. With no `precision`, it skips the bounds.

    A kernel may read the `saved` tensors rounded to their dtypes, and may round the `stored`
    steps to theirs.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        feeds: Mapping[Tensor, Array],
        precision: Precision | None = None,
        saved: Iterable[Tensor] = (),
        stored: Collection[Tensor] = (),
    ) -> None:
        self.outputs, self.feeds, self.precision = outputs, feeds, precision
        self._saved_outputs, self._stored = [*saved], stored
        self.flushes = precision.flushes if precision else frozenset()
        self.fixed_choices = _fixed_choices(outputs, feeds)
        self._known: dict[Tensor, Known] = {**feeds, **self.fixed_choices}
        self._given = {*self._known}
        # Whether it has met a comparison, index or floor that rounding could turn either way.
        self.has_doubts = False
        self._twins: dict[Tensor, Tensor] = {}
        self._formats: dict[Tensor, Format] = {}
        if precision and (precision.bits or stored):
            steps = filter(rounds, topological_order(outputs, self._given))
            formats = {x: precision.step(x.dtype, in_storage=x in stored) for x in steps}
            self._formats = {x: format for x, format in formats.items() if format}
            self._twins = with_rounded_steps(outputs, self._formats, self._given)
        self._saved = {self._twin(x): y.dtype for y in self._saved_outputs for x in _sources(y)}
        roots = [*map(self._twin, outputs)]
        if self._is_taken_whole(roots):
            self._known |= zip(roots, self._evaluate(roots, self._known, self._saved))

    def storing(self, steps: Collection[Tensor]) -> "Oracle":
        """The oracle for a kernel that rounds these steps to their dtypes."""
        return Oracle(self.outputs, self.feeds, self.precision, self._saved_outputs, steps)

    def imitation(self, output: Tensor, rng: np.random.Generator) -> Array:
        """The output as a kernel might give it that makes every rounding it is allowed."""
        twin = with_rounded_steps(self.outputs, self._formats, self._given, rng)[output]
        return Oracle([twin], self.feeds).whole(twin).value

    def choosing(self, choices: Mapping[Tensor, Array]) -> "Oracle":
        """The oracle for a kernel that gives these values to some nodes."""
        feeds = {**self.feeds, **choices}
        return Oracle(self.outputs, feeds, self.precision, self._saved_outputs, self._stored)

    def whole(self, node: Tensor) -> ValueWithError:
        return self._load(node, self._whole(self._twin(node)))

    def chunks(self, *roots: Tensor) -> Iterator[tuple[Index, list[ValueWithError]]]:
        """The parts of tensors that have one shape, each with its index."""
        roots = tuple(map(self._twin, roots))
        shape = roots[0].shape
        axes = (
            [] if self._is_taken_whole(roots) else [a for a, size in enumerate(shape) if size > 1]
        )
        plans = {axis: Chunks([(root, axis) for root in roots], self._known) for axis in axes}
        if not plans:
            yield (), [*map(self.whole, roots)]
            return
        axis = min(plans, key=lambda axis: self._expense(plans[axis], roots))
        plan, graphs = plans[axis], {}
        leaves = {cut: self._whole(cut[0]) for cut in plan.leaves}
        thickness = max(CHUNK // max(plan.slice_size, 1), 1)
        for start in range(0, shape[axis], thickness):
            part = slice(start, min(start + thickness, shape[axis]))
            if part.stop - start not in graphs:
                graphs[part.stop - start] = plan.graph(part.stop - start)
            twins = graphs[part.stop - start]
            known = {twins[cut]: _part(x, along(cut[1], part)) for cut, x in leaves.items()}
            saved = {twin: self._saved[x] for (x, _), twin in twins.items() if x in self._saved}
            yield along(axis, part), self._evaluate([twins[x, axis] for x in roots], known, saved)

    def _twin(self, node: Tensor) -> Tensor:
        return self._twins.get(node, node)

    def _is_taken_whole(self, roots: Sequence[Tensor]) -> bool:
        nodes = topological_order(roots, self._known)
        shares_steps = len(self.outputs) > 1 or len(nodes) > MANY_STEPS
        if max([x.size for x in nodes], default=0) <= (SHARED_WHOLE if shares_steps else 2 * CHUNK):
            return True
        depths: dict[Tensor, int] = {}
        for node in nodes:
            depths[node] = 1 + max((depths.get(arg, 0) for arg in node.args), default=0)
        return max(depths.values()) > MAX_DEPTH

    def _expense(self, plan: Chunks, roots: Sequence[Tensor]) -> tuple[bool, int]:
        """Whether a root itself cannot be cut this way, then the elements held at once."""
        hoisted = {node for node, _ in plan.leaves if node not in self._known}
        held = max(plan.slice_size, 8 * CHUNK) + sum(x.size for x in hoisted) // CHUNK * CHUNK
        return not hoisted.isdisjoint(roots), held

    def _whole(self, node: Tensor) -> Known:
        if node not in self._known:
            self._known[node] = self._compute(node)
        return self._known[node]

    def _compute(self, node: Tensor) -> Known:
        if self._is_taken_whole([node]):
            return self._evaluate([node], self._known, self._saved)[0]
        if isinstance(node.primitive, CustomGradient | Reshape | View):
            source = self._whole(node.args[0])
            if not isinstance(source, ValueWithError):
                return node.primitive.evaluate(node, source)
        if isinstance(node.primitive, Reduce) and node.primitive.combiner != "prod":
            return self._rounded(self._reduce(node, node.primitive), self._saved.get(node))
        cuts = (Chunks([(node, a)], self._known) for a, size in enumerate(node.shape) if size > 1)
        if any(all(leaf is not node for leaf, _ in plan.leaves) for plan in cuts):
            return self._assemble(node)
        known = {arg: self._whole(arg) for arg in node.args}
        return self._evaluate([node], known, self._saved)[0]

    def _assemble(self, node: Tensor) -> ValueWithError:
        value, error = np.empty(node.shape, wide_type(node.dtype)), None
        for index, [part] in self.chunks(node):
            value[index] = part.value
            if part.error is not None:
                error = np.zeros(node.shape) if error is None else error
                error[index] = part.error
        return ValueWithError(value, error)

    @np.errstate(all="ignore")
    def _reduce(self, node: Tensor, primitive: Reduce) -> ValueWithError:
        """Combine the chunks of the argument as they come, so that it is never held whole."""
        (x,) = node.args
        combine = UFUNCS[primitive.combiner]
        value, error = np.empty(node.shape, wide_type(node.dtype)), np.zeros(node.shape)
        for index, [part] in self.chunks(x):
            axis, shape = len(index) - 1, node.shape
            across = axis in primitive.axes
            if index and not across:
                shape = with_size(shape, axis, part.value.shape[axis])
            piece = Tensor(primitive, (x,), shape, node.dtype)
            result = self._step(piece, [part])
            if self.precision and combine is np.add and is_float(node.dtype) and node.size:
                arithmetic = self.precision.arithmetic(node.dtype)
                terms = operands(piece, [part], self.flushes)
                own = sum_error(piece, terms, arithmetic, x.size // node.size, is_reduction=True)
                sure = np.isfinite(result.value + result.radius)
                result = ValueWithError(
                    result.value, np.where(sure, 0 if own is None else own, result.radius)
                )
            if across and index[axis].start:
                value = combine(value, result.value)
                error = (np.add if combine is np.add else np.maximum)(error, result.radius)
            else:
                target = () if across else index
                value[target], error[target] = result.value, result.radius
        whole = ValueWithError(value, error if error.any() else None)
        return or_zero(whole, node.dtype, self.flushes)

    def _evaluate(
        self, roots: Sequence[Tensor], known: Mapping[Tensor, Known], saved: Mapping[Tensor, DType]
    ) -> list[ValueWithError]:
        order = topological_order(roots, known)
        uses = Counter([*roots, *(arg for node in order if node not in known for arg in node.args)])
        repeats = _repeats(node for node in order if node not in known and node not in saved)
        uses.update(repeats.values())
        values: dict[Tensor, ValueWithError] = {}
        with np.errstate(all="ignore"):
            for node in order:
                if node in known:
                    values[node] = self._load(node, known[node])
                    continue
                if node in repeats:
                    values[node], read = values[repeats[node]], (*node.args, repeats[node])
                else:
                    result = self._step(node, [values[arg] for arg in node.args])
                    values[node], read = self._rounded(result, saved.get(node)), node.args
                for arg in read:
                    uses[arg] -= 1
                    if not uses[arg]:
                        del values[arg]
        return [values[root] for root in roots]

    def _step(self, node: Tensor, args: list[ValueWithError]) -> ValueWithError:
        if not (self.flushes and computes(node)):
            return self._rounded_step(node, args)
        result = self._rounded_step(node, operands(node, args, self.flushes))
        return or_zero(result, node.dtype, self.flushes)

    def _rounded_step(self, node: Tensor, args: list[ValueWithError]) -> ValueWithError:
        if is_narrowing(node) and not (self.precision and self.precision.may_skip_casts):
            return _narrowed(args[0], node.dtype)
        values, is_real = [arg.value for arg in args], is_float(node.dtype)
        wide = applied(node, wide_type(node.dtype))
        value = values[0] if is_rounding(node) else np.asarray(wide(*values))
        if not (self.precision and value.size) or (not is_real and is_exact(args)):
            return ValueWithError(value)
        format = self.precision.arithmetic(node.dtype if is_real else float64)
        format = inner_format(node, format, self.flushes)
        error = as_declared(node, self.precision).error_bound(node, value, args, format)
        if error is None:
            return ValueWithError(value)
        if args and args[0].error is not None and (axes := _peak_axes(node)):
            # A backward kernel may subtract a saved log-sum-exp, which is as large as the peak.
            left = format.rounding(np.abs(args[1].value), 1) if self._saved_outputs else 0
            error = np.where(_wins_clearly(args[0], args[1], axes), left, error)
        if args and is_step(node) and error.any():
            self.has_doubts = True
        if error.shape != node.shape:
            error = np.broadcast_to(error, node.shape)
        return ValueWithError(value, error)

    def _load(self, node: Tensor, known: Known) -> ValueWithError:
        if isinstance(known, ValueWithError):
            return known
        if not is_float(node.dtype):
            return ValueWithError(known)
        value = lengthwise(known, float64)
        error = self.precision.input_error(value, node.dtype) if self.precision else None
        return ValueWithError(value, error)

    @staticmethod
    def _rounded(x: ValueWithError, dtype: DType | None) -> ValueWithError:
        if dtype is None or x.error is None:
            return x
        own, size = format_of(dtype), np.abs(x.value)
        extra = np.where(size > own.largest, np.inf, own.rounding(size))
        return ValueWithError(
            x.value, x.error + np.where(np.isfinite(size) & (x.error > 0), extra, 0)
        )


def as_declared(node: Tensor, precision: Precision) -> Primitive:
    """The node's primitive, or a less accurate one if the place has declared that.

    A declared error is the whole limit, so the slack of a comparison must not double it.
    """
    own = node.primitive
    if not (precision.ulps and isinstance(own, Map) and is_float(node.dtype)):
        return own
    ulps = max((limit for name, limit in precision.ulps if name == own.name), default=0) / SLACK
    return replace(own, ulps=ulps) if ulps > own.ulps else own


def _repeats(nodes: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each map that repeats an earlier one, as the two gradients of `x * x` do, that one."""
    firsts: dict[object, Tensor] = {}
    repeats = {}
    for node in nodes:
        if isinstance(node.primitive, Map):
            key = id(node.primitive), node.shape, node.dtype, *map(id, node.args)
            if (first := firsts.setdefault(key, node)) is not node:
                repeats[node] = first
    return repeats


def _peak_axes(node: Tensor) -> tuple[int, ...]:
    """The axes of the maximum, if the node is `x - max(x)`."""
    if node.primitive is sub:
        x, peak = map(_unmarked, node.args)
        match peak.primitive:
            case Reduce(axes, "max") if _unmarked(peak.args[0]) is x:
                return axes
    return ()


def _unmarked(x: Tensor) -> Tensor:
    return _unmarked(x.args[0]) if isinstance(x.primitive, CustomGradient) else x


def _wins_clearly(x: ValueWithError, peak: ValueWithError, axes: tuple[int, ...]) -> Array:
    """Where an element is the maximum in any sound kernel, so that the two errors cancel."""
    is_rival = ~(x.value + SLACK * (x.radius + peak.radius) < peak.value)
    is_alone = np.count_nonzero(is_rival, axes, keepdims=True) == 1
    return np.asarray(is_rival & is_alone & np.isfinite(peak.value + peak.radius))


def _narrowed(x: ValueWithError, dtype: DType) -> ValueWithError:
    """A cast in a body is a value. It is in doubt only where an error may cross a midpoint."""

    def rounded(value: Array) -> Array:
        return convert(np.asarray(value), dtype).astype(float64)

    value = rounded(x.value)
    if x.error is None:
        return ValueWithError(value)
    with np.errstate(all="ignore"):
        ends = (rounded(x.value + side * SLACK * x.error) for side in (-1, 1))
        low, high = (np.where(end == value, 0, np.abs(end - value)) for end in ends)
        error = np.nan_to_num(np.maximum(low, high), nan=np.inf, posinf=np.inf) / SLACK
    error = np.where(np.isfinite(x.value), error, x.error)
    return ValueWithError(value, error if error.any() else None)


def _part(known: Known, index: Index) -> Known:
    if not index:
        return known
    if isinstance(known, ValueWithError):
        return ValueWithError(
            known.value[index], None if known.error is None else known.error[index]
        )
    return known[index]


def _sources(y: Tensor) -> Iterator[Tensor]:
    """The computed values that a saved output merely moves, selects or scales."""
    if not is_float(y.dtype):
        return
    variables = [arg for arg in y.args if not isinstance(arg.primitive, Const)]
    match y.primitive:
        case CustomGradient() | Reshape() | View() | Cast():
            yield from _sources(y.args[0])
        case Map("where"):
            yield from (source for arg in y.args[1:] for source in _sources(arg))
        case Map("mul" | "neg" | "copy") if len(variables) == 1:
            yield from _sources(variables[0])
        case Const():
            pass
        case _:
            yield y


def _fixed_choices(
    outputs: Sequence[Tensor], feeds: Mapping[Tensor, Array]
) -> dict[Tensor, ValueWithError]:
    """Floors and comparisons of floats that come from no float input, computed as written.

    They are part of the op's definition, like the source pixel that a resize picks.
    """
    from_data: set[Tensor] = set()
    choices = []
    for node in topological_order(outputs):
        is_data = isinstance(node.primitive, Input) and is_float(node.dtype)
        if is_data or not from_data.isdisjoint(node.args):
            from_data.add(node)
        elif node.args and is_float(node.args[0].dtype) and is_step(node):
            choices.append(node)
    values = evaluate(choices, feeds) if choices else []
    return {x: ValueWithError(np.asarray(v, wide_type(x.dtype))) for x, v in zip(choices, values)}
