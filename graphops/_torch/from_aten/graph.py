"""Adding a graph from `torch.export` to the current Program."""

import operator
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace as changed
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

from ... import ops
from ..._errors import GraphOpsError, Unsupported
from ..._program.variable import Variable
from . import CONVERTERS, GRAPH_CONVERTERS
from .convert import SYMBOLIC, convert, leaves, replace
from .schema import Op, decomposition, functional_form, is_in_place, name_of, parameters
from .sizes import Sizes, fixed
from .table import Converter, Like, detached, own_dtype

# The key under which a node may have the line that made it.
LINE = "graphops_line"
_LIBRARIES = Path(torch.__file__).parent, Path(ops.__file__).parent
# Of decompositions within decompositions. Those of two ops may call each other for ever.
MAX_DEPTH = 24
# They run a part of the graph with gradients or autocast switched. The arguments are the
# switch's, that part, and its inputs.
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def without_aliased_writes(exported: Any) -> Any:
    """A Program has no views, so a write that another tensor would see must become a value."""
    nodes = exported.graph.nodes
    writes = [x for x in nodes if _is_op(x.target) and is_in_place(x.target)]
    if any(_is_aliased(x.args[0], x.target) for x in writes):
        return exported.run_decompositions({})
    return exported


def _is_op(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def _is_aliased(written: Any, op: Op) -> bool:
    if name_of(op) == "detach_":
        return False
    if not isinstance(written, torch.fx.Node) or torch.Tag.inplace_view in op.tags:
        return True
    if any(p.is_out for p in parameters(op)) or written.target is operator.getitem:
        return True
    if any(_is_op(x.target) and x.target.is_view for x in (written, *written.users)):
        return True
    is_rewritten = _is_op(written.target) and is_in_place(written.target)
    return is_rewritten and _is_aliased(written.args[0], written.target)


def add_graph(exported: Any, inputs: Sequence[Any]) -> list[Any]:
    """The user's outputs, given a Variable for each input of the graph that is a tensor."""
    importer = _Importer()
    for node, x in zip(exported.graph.find_nodes(op="placeholder"), inputs, strict=True):
        if isinstance(x, Variable):
            importer.sizes.learn(x, node.meta["val"])
    outputs = zip(
        importer.run(exported.graph_module, inputs), exported.graph_signature.output_specs
    )
    return [y for y, spec in outputs if spec.kind.name == "USER_OUTPUT"]


class _Importer(TorchDispatchMode):  # type: ignore[misc]
    """An op with no converter is decomposed. As a mode, this sees the calls that it then makes."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = Sizes()
        # The Variable of each fake tensor, which is kept so that its id stays its own.
        self._variables: dict[int, tuple[torch.Tensor, Variable]] = {}
        self._depth = 0

    def run(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                try:
                    values[node] = self._node(node, values)
                except GraphOpsError as error:
                    raise Unsupported(f"{node.target}{_where(node)}: {error}") from None
        return [*torch.fx.map_arg(module.graph.output_node().args[0], values.get)]

    def _node(self, node: Any, values: dict[Any, Any]) -> Any:
        op, likes = node.target, node.meta.get("val")
        if not leaves(likes, torch.Tensor):
            # An assertion, or a number, which is worked out from its expression where it is used.
            return None
        if op is operator.getitem:
            return values[node.args[0]][node.args[1]]
        if op.__name__ in _WRAPPERS:
            given = [*torch.fx.map_arg(node.args, values.get)]
            at = next(i for i, x in enumerate(given) if isinstance(x, torch.fx.GraphModule))
            results = self.run(given[at], given[at + 1 :])
            is_frozen = op.__name__ == _WRAPPERS[0] and not given[0]
            return [detached(y) if is_frozen and y is not None else y for y in results]
        if not _is_op(op):
            raise Unsupported("graphops has no such op")
        for source in node.all_input_nodes:
            self._bind(source.meta.get("val"), values[source])
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))
        # Many of PyTorch's C++ kernels refuse a symbolic size, or fix it at the example's.
        with leaves(likes, torch.Tensor)[0].fake_mode or nullcontext(), enable_python_dispatcher():
            given = self._call(op, args, dict(kwargs), likes)
        self.sizes.require_free()
        results = replace(given, torch.Tensor, map(self._variable, leaves(given, torch.Tensor)))
        if is_in_place(op):
            values[node.args[0]] = results
        return results

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "prim" or name_of(op).startswith("sym_"):
            # A question about a tensor's device or sizes.
            return op(*args, **kwargs or {})
        return self._call(op, args, kwargs or {})

    def _call(self, op: Op, args: Any, kwargs: dict[str, Any], likes: Any = None) -> Any:
        """PyTorch's results, each of which now has a Variable."""
        if is_in_place(op) and (pure := functional_form(op)) is not op:
            result = self._variable(self._call(pure, args, kwargs))
            self._bind(args[0], result._as(own_dtype(args[0].dtype)))
            return args[0]
        name = name_of(op)
        if converter := GRAPH_CONVERTERS.get(name) or CONVERTERS.get(name):
            likes = op(*args, **kwargs) if likes is None else likes
            rest = (kwargs.get(p.name, p.default) for p in parameters(op)[len(args) :])
            self._bind(likes, self._converted(converter, (*args, *rest), likes))
            return likes
        result = NotImplemented
        if (function := decomposition(op)) and self._depth < MAX_DEPTH:
            self._depth += 1
            try:
                with self:
                    result = function(*args, **kwargs)
            finally:
                self._depth -= 1
        if result is NotImplemented:
            raise Unsupported(f"graphops has no counterpart of {op}")
        return result

    def _converted(self, converter: Converter, args: tuple[Any, ...], likes: Any) -> list[Variable]:
        tensors = leaves(likes, torch.Tensor)
        if converter.typed:
            types = replace(likes, torch.Tensor, map(self._like, tensors))
            converter = changed(converter, build=partial(converter.build, types))
        inputs = [
            self._variable(x) if isinstance(x, torch.Tensor) else self.sizes(x)
            for x in leaves(args, SYMBOLIC)
        ]
        results, _ = convert(converter, args, inputs, likes=tensors)
        return [
            y if _has_shape(y, like) else ops.reshape(y, shape=self._like(like).shape)
            for y, like in zip(leaves(results, Variable), tensors)
        ]

    def _like(self, x: torch.Tensor) -> Like:
        return Like([*map(self.sizes, x.shape)], own_dtype(x.dtype))

    def _bind(self, likes: Any, values: Any) -> None:
        for like, x in zip(leaves(likes, torch.Tensor), leaves(values, Variable)):
            self._variables[id(like)] = like, x

    def _variable(self, x: torch.Tensor) -> Variable:
        if id(x) in self._variables:
            return self._variables[id(x)][1]
        # One that a decomposition made from Python's numbers.
        known = getattr(x, "constant", x)
        if known is None:
            raise Unsupported("a tensor that comes from outside the graph")
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            values = known.flatten().tolist()
        return ops.assign_value(shape=[*x.shape], values=values, dtype=own_dtype(x.dtype))


def _has_shape(y: Variable, like: torch.Tensor) -> bool:
    """A size that PyTorch knows is worth knowing here too, as later ops may need it."""
    due = [*map(fixed, like.shape)]
    return y.ndim == len(due) and all(size in (-1, own) for size, own in zip(due, y.shape))


def _where(node: Any) -> str:
    """The innermost line outside the libraries."""
    if line := node.meta.get("custom", {}).get(LINE):
        return f" at {line}"
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [x for x in frames if not any(Path(x[0]).is_relative_to(y) for y in _LIBRARIES)]
    return f" at {':'.join(own[-1])}" if own else ""
