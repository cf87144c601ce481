"""From a path or a ModelProto to a checked graph, of opset 11 or later, with no local function."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from ..._errors import BadType, BadValue, GraphOpsError, OutOfMemory, Unsupported
from ..._saving.folder import FileProblem, MissingFile
from .structure import graphs_in, require_bounded, sort_nodes
from .support import keep_supported, opsets_of, require_supported
from .weights import Weights
from .wire import without_weights

FIRST_OPSET = 11


@dataclass(frozen=True)
class Source:
    """`inputs` and `outputs` have the declared types. An input with a default is a weight."""

    label: str
    model: Any
    weights: Weights
    inputs: dict[str, Any]
    outputs: list[tuple[str, Any]]


@contextmanager
def importing(label: str) -> Iterator[None]:
    try:
        try:
            yield
        except GraphOpsError:
            raise
        except FileNotFoundError as error:
            raise MissingFile(f"{error.filename} does not exist") from None
        except OSError as error:
            raise FileProblem(str(error)) from error
        except MemoryError as error:
            raise OutOfMemory(f"there is not enough memory: {error}") from None
    except GraphOpsError as error:
        error.args = (f"cannot import {label}: {error}",)
        raise


def read(given: object, *, only_supported: bool = False) -> Source:
    if not isinstance(given, str | os.PathLike | onnx.ModelProto):
        raise BadType(f"expected the path of an ONNX file, or a ModelProto, got {given!r:.60}")
    path = None if isinstance(given, onnx.ModelProto) else Path(os.fsdecode(given))
    label = "the model" if path is None else str(path)
    with importing(label):
        model, weights = onnx.ModelProto(), Weights(path and path.absolute())
        with _refused_as("it is not a valid ONNX model"):
            weights.copy(given if path is None else _parsed(path), model)
            _normalise(model)
            if only_supported:
                keep_supported(model)
            require_supported(model)
            graph = model.graph
            stored = {x.name for x in graph.initializer}
            stored.update(x.values.name for x in graph.sparse_initializer)
            inputs = {x.name: _copied(x.type) for x in graph.input if x.name not in stored}
            outputs = [(x.name, _copied(x.type)) for x in graph.output]
            _check(model)
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
        if (opset := opsets_of(model).get("", FIRST_OPSET)) < FIRST_OPSET:
            with _refused_as(f"its opset {opset} cannot be converted", Unsupported):
                model = onnx.version_converter.convert_version(model, FIRST_OPSET)
    return Source(label, model, weights, inputs, outputs)


@contextmanager
def _refused_as(problem: str, kind: type[GraphOpsError] = BadValue) -> Iterator[None]:
    theirs = onnx.checker.ValidationError, onnx.shape_inference.InferenceError
    try:
        yield
    except GraphOpsError:
        raise
    except (*theirs, DecodeError, RuntimeError, ValueError, TypeError) as error:
        raise kind(f"{problem}: {error!s:.600}") from None


def _parsed(path: Path) -> Any:
    if path.exists() and not path.is_file():
        raise BadValue("it is not a file")
    with path.open("rb") as file:
        return onnx.load_model_from_string(without_weights(file))


def _normalise(model: Any) -> None:
    if not (model.HasField("graph") and model.opset_import):
        raise BadValue("it has no graph or no opset, so it is truncated or is not an ONNX model")
    model.ClearField("training_info")
    require_bounded(model)
    for body in (model, *model.functions):
        graphs = list(graphs_in(model.graph if body is model else body))
        for x in (*body.opset_import, *(node for graph in graphs for node in graph.node)):
            if x.domain == "ai.onnx":
                x.domain = ""
        for graph in reversed(graphs):
            sort_nodes(graph)


def _check(model: Any) -> None:
    """The checker wants a type and a rank for each input and output, which runtimes do not."""
    declared = [(x.type, _copied(x.type)) for x in (*model.graph.input, *model.graph.output)]
    for type, _ in declared:
        if type.WhichOneof("value") in (None, "tensor_type"):
            type.tensor_type.elem_type = type.tensor_type.elem_type or onnx.TensorProto.FLOAT
            type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(model)
    for type, original in declared:
        type.CopyFrom(original)


def _copied(type: Any) -> Any:
    return onnx.TypeProto.FromString(type.SerializeToString())
