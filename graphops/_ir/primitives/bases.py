"""The rules that primitives of one kind share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..._dtypes import Array, DType, bool_, float64, is_float
from ..rounding import LONG, Format, long_sum_error, roundings, total
from ..tensor import Args, Input, Primitive, SlicedAxes, Tensor, topological_order

_SHORT_ROW, _WORTH_TURNING = 8, 4096


def applied(node: Tensor, dtype: DType = float64) -> Callable[..., Array]:
    """The node's primitive as a function of arrays, with a result of `dtype`."""
    return partial(node.primitive.evaluate, Tensor(node.primitive, node.args, node.shape, dtype))


def lengthwise(x: Array, dtype: DType) -> Array:
    """The same elements, laid out so that NumPy's inner loop is not a very short one."""
    if x.size < _WORTH_TURNING or x.shape[-1] > _SHORT_ROW:
        return x.astype(dtype, copy=False)
    longest = int(np.argmax(x.shape))
    return np.moveaxis(np.asarray(np.moveaxis(x, longest, -1), dtype, order="C"), -1, longest)


def is_exact(args: Args) -> bool:
    return all(arg.error is None for arg in args)


def reads_floats(x: Tensor) -> bool:
    """Whether it depends on a float input."""
    inputs = ((node, node.primitive) for node in topological_order([x]))
    return any(
        is_float(node.dtype) if leaf.source is None else reads_floats(leaf.source)
        for node, leaf in inputs
        if isinstance(leaf, Input)
    )


def is_padded(x: Tensor) -> bool:
    """Whether some of its elements stand for padding, whose terms a kernel may skip."""
    pending, seen = [x], {x}
    while pending:
        node = pending.pop()
        primitive = node.primitive
        if primitive.has_padding(node):
            return True
        sources = node.args if primitive.keeps_padding else ()
        if isinstance(primitive, Input) and primitive.source is not None:
            sources = (primitive.source,)
        pending += {*sources} - seen
        seen.update(sources)
    return False


def aligned_axes(node: Tensor, axis: int) -> SlicedAxes:
    """The slice rule for an axis along which the arguments are broadcast together."""
    pairs = ((arg, axis - node.ndim + arg.ndim) for arg in node.args)
    return [own if own >= 0 and x.shape[own] == node.shape[axis] else None for x, own in pairs]


def over_stack(primitive: Primitive, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
    """`count` of the node, computed by `primitive`."""
    return Tensor(primitive, tuple(args), (count, *node.shape), node.dtype, node.storage)


class Arithmetic(Primitive):
    """Computes new values: floats that it rounds, or integers that an error could change."""

    @abstractmethod
    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        """The arguments' errors as they reach the result, plus its own rounding."""

    @abstractmethod
    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        """Where an integer or bool result could differ, given that some argument has an error."""

    @abstractmethod
    def shaky(self, node: Tensor, args: Args) -> Array | None:
        """Where a result that is NaN or infinite might not be so in a sound kernel."""

    def is_in_range(self, value: Array, error: Array, format: Format) -> bool:
        """True only if every value and error is finite in this format."""
        return bool(error.max() < np.inf and max(value.max(), -value.min()) <= format.largest)

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if not is_float(node.dtype):
            doubt = self.doubt(node, value, args)
            if doubt is None or not doubt.any():
                return None
            return np.where(doubt, 1.0 if node.dtype == bool_ else np.inf, 0)
        error, largest = self.float_error(node, value, args, format), format.largest
        if error is None or self.is_in_range(value, error, format):
            return error
        # NaN and infinity from sure operands are exact.
        shaky = self.shaky(node, args)
        special = 0 if shaky is None else np.where(shaky, np.inf, 0)
        finite = np.where((np.abs(value) > largest) | np.isnan(error), np.inf, error)
        return np.where(np.isfinite(value), finite, special)


class Elementwise(Arithmetic):
    """A function of one element of each argument. The arguments broadcast."""

    keeps_padding = True

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes:
        return aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        spread = (
            x if x is own else x[(slice(None), *[None] * (node.ndim - own.ndim))]
            for x, own in zip(args, node.args)
        )
        return over_stack(self, node, [*spread], count)

    def cost(self, node: Tensor) -> float:
        return node.size

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        return total(arg.radius > 0 for arg in args)

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        return total((x.radius > 0) & ~(x.radius < np.abs(x.value)) for x in args)

    def carried(self, node: Tensor, value: Array, args: Args, *, is_smooth: bool = True) -> Array:
        """How far the result moves when each argument moves by its error."""
        function, carried = applied(node), np.zeros(value.shape)
        for position, (x, error) in enumerate(args):
            if error is None:
                continue
            # A smooth function is probed further out and scaled back, so that float64 sees it move.
            step = np.maximum(error, np.abs(x) * 2.0**-40) if is_smooth else error
            if not error.min() > 0:
                step = np.where(error > 0, step, 0)
            values, moves = [arg.value for arg in args], []
            for values[position] in (x - step, x + step):
                moves.append(np.abs(function(*values) - value))
            move = np.maximum(*moves) * (error / step)
            # A step of zero and an infinite error both give NaN.
            if not move.max() < np.inf:
                # Defined here but on neither side, as a whole power of a negative number is.
                isolated = np.isnan(moves[0]) & np.isnan(moves[1])
                move = np.where(np.isinf(error), np.inf, np.where(isolated | (step == 0), 0, move))
            carried += move
        return carried


def sum_error(
    node: Tensor,
    args: Args,
    format: Format,
    count: Array | int | None = None,
    *,
    is_reduction: bool = False,
) -> Array | None:
    """The error of a primitive that adds up `count` terms of its first argument.

    The result of a reduction broadcasts to its terms, so their drift can be measured.
    """
    x, *indices = args

    def add_up(terms: Array) -> Array:
        return applied(node)(terms, *(index.value for index in indices))

    count = add_up(np.ones(x.value.shape)) if count is None else count
    most = count if isinstance(count, int) else count.max()
    if is_exact(args) and most < 2:
        return None
    size = add_up(np.abs(x.value))
    if most <= LONG:
        error = roundings(count) * (format.eps / 2) * size
    else:
        net = np.abs(add_up(x.value))
        drift = _measured_drift(x.value, net, count, add_up, format) if is_reduction else None
        error = long_sum_error(count, size, net, format, drift)
    return format.unless_overflow(error if x.error is None else error + add_up(x.error), size)


# Where the sum is zero its grid has no reciprocal, and `fmax` drops the NaN.
@np.errstate(all="ignore")
def _measured_drift(
    terms: Array, net: Array, count: Array | int, add_up: Callable[[Array], Array], format: Format
) -> Array:
    """What the terms lose on one side, beyond chance, when each is cut to a running sum's grid.

    `terms` may be a part of the `count` that there are.
    """
    present = terms.size // net.size
    drift, grid = np.zeros(net.shape), format.spacing(net * (count / present))
    # A serial sum spends up to half of its steps on the last grid, and the rest on finer ones.
    for _ in range(2):
        steps = terms * (1 / grid)
        steps -= np.rint(steps)
        drift += np.fmax(np.abs(add_up(steps)) - math.sqrt(present), 0) * grid / 2
        grid = grid / 2
    return drift
