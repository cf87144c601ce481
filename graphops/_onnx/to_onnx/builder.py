"""Writing ONNX nodes as expressions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any, NoReturn, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._dtypes import Array, DType, Scalar, convert, float32, float64, int64
from ..._errors import Unsupported
from ..._ir.dims import Shape

# The first with bitwise ops, and in which every reduction takes its axes as an input.
OLDEST_OPSET = 18
NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


class Declined(Unsupported):
    """These nodes cannot stand for the call."""


def only_if(condition: object) -> None:
    if not condition:
        raise Declined("ONNX's op means something else")


def _operator(op_type: str, *, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *others: Any) -> Value:
        operands = (self, *others)
        return self.builder.node(op_type, *(operands[::-1] if reflected else operands))[0]

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. An op's inputs and outputs have a shape, with -1 for any size."""

    builder: Builder = field(repr=False)
    name: str
    dtype: DType
    shape: Shape = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __bool__(self) -> NoReturn:
        raise Declined("it depends on a value that only a run gives")

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __gt__, __ge__ = _operator("Less"), _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __neg__, __invert__ = _operator("Neg"), _operator("Not")


# A size that only a run gives is an int64 vector of length one.
Size: TypeAlias = int | Value


class Builder:
    """`g.Softmax(x, axis=1)` adds a node, or raises Declined if no opset up to `opset` allows it.

    Among the inputs, a number takes the dtype of the last Value, and a list is a vector of sizes.
    What no output needs is left out of the model, so a declined attempt leaves no trace.
    """

    def __init__(self, opset: int, reserved: Iterable[str] = ()) -> None:
        self.opset = opset
        # What the names of new values start with.
        self.prefix = ""
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self._reserved, self._numbers = set(reserved), itertools.count()
        # By the name of a node, the oldest opset that has it.
        self._since: dict[str, int] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)[0]

    def node(
        self,
        op_type: str,
        *inputs: Any,
        count: int = 1,
        since: int = OLDEST_OPSET,
        **attributes: Any,
    ) -> list[Value]:
        """A node with `count` outputs. Before opset `since`, these attributes meant less."""
        like = next((x.dtype for x in reversed(inputs) if isinstance(x, Value)), int64)
        operands = [None if x is None else self._operand(x, like) for x in inputs]
        dtypes = tuple(None if x is None else x.dtype for x in operands)
        for value in attributes.values() if float64 in dtypes else ():
            if isinstance(value, float) and not fits_float32(value):
                raise Declined("ONNX keeps attributes in float32")
        plain = {k: [*x] if isinstance(x, tuple) else x for k, x in attributes.items()}
        blank = helper.make_node(op_type, [], [], **plain).SerializeToString()
        since, results = _signature(blank, dtypes, count, max(since, OLDEST_OPSET), self.opset)
        outputs = [Value(self, self.fresh(op_type), dtype) for dtype in results]
        self.add(op_type, operands, [y.name for y in outputs], **plain)
        self._since[outputs[0].name] = since
        return outputs

    def add(
        self, op_type: str, inputs: Sequence[Value | None], outputs: list[str], **attributes: Any
    ) -> None:
        """A node as it is, unchecked."""
        names = ["" if x is None else x.name for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, outputs, outputs[0], **attributes))

    def named(self, x: Value, name: str) -> Value:
        """As an output of a graph, which needs a node of its own."""
        self.Identity(x)
        self.nodes[-1].output[0] = name
        return replace(x, name=name)

    def fresh(self, word: str) -> str:
        names = (f"{self.prefix}{word}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._reserved)

    def _operand(self, x: Value | Array | Sequence[Size] | Scalar, like: DType) -> Value:
        if isinstance(x, Value):
            return x
        if isinstance(x, np.ndarray):
            return self.constant(x)
        if not isinstance(x, Sequence):
            return self.scalar(x, like)
        if not any(isinstance(size, Value) for size in x):
            return self.constant(np.array([*map(_within_int64, x)], int64))
        return self.Concat(*(size if isinstance(size, Value) else [size] for size in x), axis=0)

    def constant(self, array: Array, name: str = "") -> Value:
        self.constants[name := name or self.fresh("constant")] = array
        return Value(self, name, array.dtype, array.shape)

    def scalar(self, number: Scalar, dtype: DType) -> Value:
        return self.constant(convert(np.array(number), dtype))

    def full(self, shape: Sequence[Size], number: Scalar, dtype: DType) -> Value:
        value = numpy_helper.from_array(convert(np.array([number]), dtype))
        return self.ConstantOfShape(shape, value=value)

    def cast(self, x: Value, dtype: DType) -> Value:
        """As ONNX does it, which leaves open what becomes of a float that no integer holds."""
        if x.dtype == dtype:
            return x
        overflow = {"saturate": 0} if dtype.name.startswith("float8") else {}
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype), **overflow)

    def sizes(self, x: Value) -> list[Any]:
        measure = partial(self.Shape, x)
        return [n if n >= 0 else measure(start=i, end=i + 1) for i, n in enumerate(x.shape)]

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.Reshape(x, sizes, allowzero=1)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if [*order] == sorted(order) else self.Transpose(x, perm=[*map(int, order)])

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.Squeeze(x, [*axes]) if axes else x

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.Unsqueeze(x, [*axes]) if axes else x

    @contextmanager
    def nested(self) -> Iterator[None]:
        """The nodes added inside are those of a branch or a loop."""
        outer, self.nodes = self.nodes, []
        try:
            yield
        finally:
            self.nodes = outer

    def graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The current nodes that the outputs need. Both lists are of ValueInfoProtos."""
        needed, kept = {y.name for y in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(name for each in _with_nested([node]) for name in each.input)
        return helper.make_graph(kept[::-1], self.fresh("graph"), inputs, outputs)

    def model(self, inputs: Sequence[Any], outputs: Sequence[Any], opset: int | None) -> Any:
        """With no `opset`, the oldest that has all of its nodes."""
        graph = self.graph(inputs, outputs)
        nodes = [*_with_nested(graph.node)]
        opset = opset or max([OLDEST_OPSET, *(self._since.get(node.name, 0) for node in nodes)])
        imports = [helper.make_opsetid("", opset)]
        model = helper.make_model(
            graph,
            opset_imports=imports,
            ir_version=helper.find_min_ir_version_for(imports),
            producer_name="graphops",
            producer_version=_own_version(),
        )
        used = {y.name for y in outputs} | {name for node in nodes for name in node.input}
        for name, array in self.constants.items():
            if name in used:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model


def described(x: Value, names: Mapping[int, str] | None = None) -> Any:
    """The ValueInfoProto. `names` are for its sizes that are -1."""
    sizes = [n if n >= 0 else (names or {}).get(axis) or None for axis, n in enumerate(x.shape)]
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), sizes)


def fits_float32(number: float) -> bool:
    return float(convert(np.array(number), float32)) == number


def _within_int64(size: Any) -> int:
    """A slice may end anywhere."""
    return int(min(max(size, -(2**63)), 2**63 - 1))


def _with_nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_nested(attribute.g.node)


@lru_cache(1)
def _own_version() -> str:
    return version("graphops")


@lru_cache(4096)
def _signature(
    blank: bytes, dtypes: tuple[DType | None, ...], count: int, oldest: int, newest: int
) -> tuple[int, list[DType]]:
    """The oldest opset whose schema takes the node, and the dtypes that it gives the outputs."""
    node = onnx.NodeProto.FromString(blank)
    node.input[:] = ["" if dtype is None else f"x{i}" for i, dtype in enumerate(dtypes)]
    node.output[:] = [f"y{i}" for i in range(count)]
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(node.input, dtypes)
        if dtype is not None
    }
    for opset in range(oldest, newest + 1):
        if not onnx.defs.has(node.op_type, opset):
            continue
        if (schema := onnx.defs.get_schema(node.op_type, opset)).deprecated:
            continue
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, types)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            continue
        codes = (found[name].tensor_type.elem_type for name in node.output)
        return opset, [np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in codes]
    given = ", ".join(dict.fromkeys(dtype.name for dtype in dtypes if dtype is not None))
    raise Declined(f"opset {newest} of ONNX has no such {node.op_type} of {given}")
