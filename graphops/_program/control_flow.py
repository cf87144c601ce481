"""`cond` and `while_loop`: Python functions become the sub-blocks of one op."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .._declare.slots import members
from .._errors import BadType, BadValue
from .nested import argument_types, either, require_alike, result_types
from .operator import Operator
from .origin import error_context, user_line
from .program import Block, block_of, program_guard
from .variable import Variable, VarType


def cond(
    pred: Variable,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
) -> Any:
    """What `true_fn()` gives in a run where `pred` is True, and `false_fn()` in any other.

    Both are called now, to add their ops, and a run executes only one's. They return the same
    structure: None, a Variable, or lists, tuples and dicts of those, alike in shape and dtype.
    """
    outer, origin = block_of([pred]), user_line()
    with outer._undone_on_error():
        with error_context("cond", origin):
            _require_variable("pred", pred)
            functions = [(lambda: None) if f is None else f for f in (true_fn, false_fn)]
            for name, function in zip(("true_fn", "false_fn"), functions):
                _require_callable(name, function, 0)
            blocks = [outer._child(), outer._child()]
        true, false = (_called(block, f, []) for block, f in zip(blocks, functions))
        with error_context("cond", origin):
            if _outline(true) != _outline(false):
                raise BadValue(
                    f"true_fn returns {_outline(true)}, but false_fn returns {_outline(false)}"
                )
            written = _written(blocks)
            for block, own, other in zip(blocks, (true, false), (false, true)):
                block._results = [*_names(block, _leaves(own), _leaves(other)), *written]
        outputs = {"Out": [None] * len(_leaves(true)) + written}
        op = outer._append_control("cond", blocks, {"Cond": pred}, outputs)
    return _rebuilt(true, _outputs(outer, op))


def while_loop(
    cond: Callable[..., Variable], body: Callable[..., Any], loop_vars: Sequence[Any]
) -> list[Any]:
    """The values of `loop_vars` after `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`.

    Both functions are called now, to add their ops. If `body` changes a size, that size becomes
    -1 and they are called again. Each variable keeps its dtype and its rank.
    """
    origin = user_line()
    with error_context("while", origin):
        if not isinstance(loop_vars, list | tuple) or not _leaves(loop_vars):
            raise BadType(f"loop_vars must be a list of Variables, got {loop_vars!r:.80}")
        _require_callable("cond", cond, len(loop_vars))
        _require_callable("body", body, len(loop_vars))
    outer = block_of(_leaves(loop_vars))
    with outer._undone_on_error():
        with error_context("while", origin):
            first = [outer._variable(x, "a loop variable") for x in _leaves(loop_vars)]
        types = [x._type for x in first]
        while True:
            undo = outer._checkpoint()
            step, test = _loop_blocks(outer, cond, body, loop_vars, types, origin)
            types = [*map(either, types, result_types(step))]
            if types == argument_types(step):
                break
            undo()
        written = _written([step])
        for names in (step._arguments, step._results, test._arguments):
            names += written
        inputs, outputs = {"X": [*first, *written]}, {"Out": [None] * len(first) + written}
        op = outer._append_control("while", [step, test], inputs, outputs)
    return list(_rebuilt(loop_vars, _outputs(outer, op)))


def _loop_blocks(
    outer: Block,
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    types: Sequence[VarType],
    origin: str,
) -> tuple[Block, Block]:
    with error_context("while", origin):
        step, test = outer._child(), outer._child()
    more = _called(test, cond, _rebuilt(loop_vars, iter(test._take("loop", types))))
    state = step._take("loop", types)
    after = _called(step, body, _rebuilt(loop_vars, iter(state)))
    after = after if isinstance(after, list | tuple) else [after]
    with error_context("while", origin):
        _require_variable("the result of cond", more)
        if written := _written([test]):
            raise BadValue(f"cond writes to {written[0]!r}; only body may change a variable")
        if _outline(after) != _outline(loop_vars):
            raise BadValue(
                f"loop_vars is {_outline(loop_vars)}, but body returns {_outline(after)}"
            )
        test._results = [test._own(more, "the result of cond").name]
        step._results = _names(step, _leaves(after), state)
        results = result_types(step)
        require_alike("the loop variables", types, "the results of body", results, sizes=False)
    return step, test


def _require_variable(name: str, x: object) -> None:
    if not isinstance(x, Variable):
        hint = "; == and != between Variables compare identity, so use x.equal(y)"
        raise BadType(f"{name} must be a Variable, got {x!r:.40}{hint * isinstance(x, bool)}")


def _require_callable(name: str, function: Any, count: int) -> None:
    try:
        # Some built-in functions have no signature.
        with suppress(ValueError):
            inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise BadType(f"{name} must be a function of {count} arguments: {error}") from None


def _called(block: Block, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    with program_guard(block.program), block._entered():
        return function(*arguments)


def _names(block: Block, values: Sequence[Any], peers: Sequence[Any]) -> list[str]:
    """A number among the values takes its dtype from its peer."""
    dtypes = (x.dtype if isinstance(x, Variable) else None for x in peers)
    return [block._variable(x, "a result", dtype).name for x, dtype in zip(values, dtypes)]


def _written(blocks: Sequence[Block]) -> list[Any]:
    """The outer variables that the blocks overwrite. They become outputs of the op."""
    names = (x for b in blocks for op in b.ops for x in members(op.outputs) if x not in b.vars)
    return list(dict.fromkeys(names))


def _outputs(block: Block, op: Operator) -> Iterator[Variable]:
    return map(block.var, op.output("Out"))


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=repr)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [value]


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{key!r}: {_outline(value[key])}" for key in sorted(value, key=repr))
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_outline, value))}]"
    return "None" if value is None else "Variable"


def _rebuilt(like: Any, leaves: Iterator[Variable]) -> Any:
    if isinstance(like, dict):
        return like | {key: _rebuilt(like[key], leaves) for key in sorted(like, key=repr)}
    if isinstance(like, list | tuple):
        return getattr(like, "_make", type(like))([_rebuilt(item, leaves) for item in like])
    return None if like is None else next(leaves)
