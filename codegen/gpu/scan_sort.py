"""Scans, sorts, scatters and suppression. None needs an atomic."""

from collections.abc import Sequence

from graphops.backend import Argsort, Scan, Scatter, Suppress, compute_type
from graphops.formula import float64, int64, is_float

from ..c_expr import TYPES, memory_type, reducer
from ..schedule.layout import Axis, Operand, ceil_div, merged, volume
from ..schedule.steps import SUPPRESS_OPERANDS, AxisStep
from .launch import (
    Launch,
    dtype_of,
    launch,
    pointwise,
    rendered,
    temporary,
    walk,
    widened,
    with_dense,
)
from .loop_source import identity
from .target import BLOCK, Target

# What is sorted or searched by looking at every element.
RUN = 32
# What a thread scans by itself: about the least that memory delivers at once.
SCAN_RUN = 8


def launch_axis_step(target: Target, step: AxisStep) -> list[Launch]:
    primitive = step.primitive
    if isinstance(primitive, Scan):
        return _scan(target, primitive.combiner, step.operands, step.kept, step.axis)
    if isinstance(primitive, Argsort):
        x, out = step.operands
        return _sort(target, x, out, step.kept, step.axis, primitive.descending)[0]
    if isinstance(primitive, Suppress):
        return [_suppress(target, step)]
    assert isinstance(primitive, Scatter)
    return _scatter(target, step, primitive.combiner)


def _in_order_of(operand: int, axes: Sequence[Axis]) -> list[Axis]:
    """Neighbouring threads then write neighbouring elements."""
    return sorted((x for x in axes if x.extent > 1), key=lambda x: -abs(x.strides[operand]))


def _scan(
    target: Target, combiner: str, operands: list[Operand], lines: list[Axis], axis: Axis
) -> list[Launch]:
    """Long lines go in runs: the runs' totals are scanned, and each run starts from the last.

    Products stay serial, because a run's product may overflow where the running one does not.
    """
    names = ["factor", "x", "out"][-len(operands) :]
    dtype = dtype_of(operands[-1])
    total = float64 if is_float(dtype) and target.has_float64 else dtype
    serial = combiner in ("prod", "linear") or axis.extent <= 4 * RUN
    serial |= volume(lines) >= target.threads // 8
    run = axis.extent if serial else SCAN_RUN
    runs = ceil_div(axis.extent, run)

    # Two more offsets: the run's total, and its first step.
    axes = [Axis(extent, (*strides, 0)) for extent, strides in with_dense(lines, runs)]
    axes.append(Axis(runs, (*(s * run for s in axis.strides), 1, run)))
    totals, carried = (temporary(volume(axes), total) for _ in range(2))

    def each_run(part: str) -> Launch:
        return pointwise(
            target,
            "scan",
            dict(zip(names, operands), out_totals=totals, carried=carried),
            [*names, "totals", "first"],
            _in_order_of(len(names) - 1, axes),
            {"steps": axis.extent, "run": run, **_steps(names, axis)},
            part=part,
            widen=tuple(map(widened, operands[:-1])),
            T=TYPES[total],
            combiner=combiner,
        )

    if serial:
        return [each_run("whole")]
    dense_lines = merged([Axis(volume(lines), (runs, runs))])
    middle = _scan(target, combiner, [totals, carried], dense_lines, Axis(runs, (1, 1)))
    return [each_run("totals"), *middle, each_run("rest")]


def _steps(names: Sequence[str], axis: Axis) -> dict[str, int]:
    return {f"{name}_step": stride for name, stride in zip(names, axis.strides)}


def _sort(
    target: Target, x: Operand, out: Operand, lines: list[Axis], axis: Axis, descending: bool
) -> tuple[list[Launch], Operand]:
    """A merge sort in which each element finds its own rank. Also gives the keys, line by line."""
    steps, dtype = axis.extent, compute_type(dtype_of(x))
    how = reducer("max", dtype)
    [key] = (each for each, name in TYPES.items() if name == how.part)
    size = volume(lines) * steps
    # Adding zero makes the two zeros equal.
    to_key = how.enter.format(f"{widened(x)} + 0") if is_float(dtype) else "{}"
    # Two more offsets: the line among the keys, and the element's step.
    axes = [Axis(extent, (*strides, 0)) for extent, strides in with_dense(lines, steps)]
    axes.append(Axis(steps, (0, 0, 0, 1)))

    launches, earlier = [], {"x": x}
    merges = (ceil_div(steps, RUN) - 1).bit_length()
    for level in range(merges + 1):
        is_last = level == merges
        keys, positions = temporary(size, key), out if is_last else temporary(size, int64)
        sizes = {
            "steps": steps,
            "run": RUN << max(level - 1, 0),
            "x_step": axis.strides[0],
            "out_step": axis.strides[1] if is_last else 1,
            "descending": -descending,
        }
        launches.append(
            pointwise(
                target,
                "sort",
                {**earlier, "out_keys": keys, "out": positions},
                ["x", "out", "line", "step"],
                [Axis(n, (a, b if is_last else c, c, d)) for n, (a, b, c, d) in axes],
                sizes,
                to_key=None if level else to_key,
                Key=how.part,
            )
        )
        earlier = {"keys": keys, "positions": positions}
    return launches, earlier["keys"]


def _scatter(target: Target, step: AxisStep, combiner: str) -> list[Launch]:
    """Each element of the result collects its values, in order. Long indices are sorted first."""
    x, index, out = step.operands
    steps, (x_step, index_step, out_step) = step.axis
    operands = {"x": x, "index": index, "out": out}
    lines, launches = step.kept, list[Launch]()
    if steps > RUN:
        distinct = [axis for axis in lines if axis.strides[1]]
        own = with_dense([Axis(extent, strides[1:2]) for extent, strides in distinct], steps)
        operands["positions"] = positions = temporary(volume(own) * steps, int64)
        along = Axis(steps, (index_step, 1))
        launches, operands["index"] = _sort(target, index, positions, own, along, False)
        dense = iter(axis.strides[1] for axis in own)
        lines = [Axis(n, (a, b and next(dense), c)) for n, (a, b, c) in lines]

    # One more offset: the index that the element stands for.
    axes = [Axis(extent, (*strides, 0)) for extent, strides in lines]
    axes.append(Axis(step.length, (0, 0, out_step, 1)))
    dtype = dtype_of(out)
    collect = pointwise(
        target,
        "scatter",
        operands,
        ["x", "index", "out", "target"],
        _in_order_of(2, axes),
        {"steps": steps, "x_step": x_step, "index_step": index_step},
        is_sorted=steps > RUN,
        widen=widened(x),
        T=memory_type(dtype),
        combiner=combiner,
        start=identity(combiner, dtype),
    )
    return [*launches, collect]


def _suppress(target: Target, step: AxisStep) -> Launch:
    names = SUPPRESS_OPERANDS
    lines, sizes = walk("p", names, step.kept)
    sizes |= {"steps": step.axis.extent, **_steps(names, step.axis)}
    body = rendered("suppress", p=lines, threads=BLOCK, T=TYPES[dtype_of(step.operands[-1])])
    operands = dict(zip(names, step.operands))
    return launch(target, body, operands, sizes, written=["out"], blocks=volume(step.kept))
