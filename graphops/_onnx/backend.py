"""The interface through which ONNX's own test suite runs models."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from .._errors import BadType, BadValue, Unsupported, unknown_name
from .._model import Model
from .._runtime.feeds import as_array
from .._runtime.place import Place
from .._runtime.places import as_place
from .from_onnx.model import build, declared_shapes, leaves
from .from_onnx.sizes import NotFixed
from .from_onnx.source import Source, importing, read


class Prepared(base.BackendRep):  # type: ignore[misc]
    """A model at a place.

    ONNX lets an input decide an axis or a rank, and be a sequence. Such a model is imported when
    it runs, for the shapes of that feed and for the values of those inputs.
    """

    def __init__(self, source: Source, place: Place) -> None:
        self._source, self._place = source, place
        self._general: tuple[Model, list[Any]] | None = None
        self._last: tuple[Any, tuple[Model, list[Any]]] | None = None
        self._fixed: set[str] = set()
        with importing(source.label), suppress(NotFixed):
            self._general = build(source, declared_shapes(source, {}), {})

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs in order or by name."""
        feed = self._by_name(inputs)
        model, outputs = self._general or self._specialised(feed)
        values = [x for name, x in feed.items() if name not in self._fixed]
        results = iter(model.run(values if self._general else leaves(values), self._place))
        names = [name for name, _ in self._source.outputs]
        return base.namedtupledict("Outputs", names)(*_nested(outputs, results))  # type: ignore[no-any-return]

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = list(self._source.inputs)
        if isinstance(inputs, Mapping):
            for name in inputs.keys() - set(names):
                raise unknown_name("input", name, names)
            inputs = [inputs[name] for name in names if name in inputs]
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(inputs) != len(names):
            raise BadValue(f"the model's inputs are {names}, but got {len(inputs)} values")
        return dict(zip(names, inputs))

    def _specialised(self, feed: dict[str, Any]) -> tuple[Model, list[Any]]:
        for name, type in self._source.inputs.items():
            feed[name] = _arrays(feed[name], type)
        shapes = {name: _shapes(x) for name, x in feed.items()}
        while True:
            constants = {name: feed[name] for name in sorted(self._fixed)}
            key = shapes, {name: x.tobytes() for name, x in constants.items()}
            if self._last and self._last[0] == key:
                return self._last[1]
            try:
                with importing(self._source.label):
                    self._last = key, build(self._source, shapes, constants)
            except NotFixed as error:
                if not (needed := feed.keys() & error.sources):
                    raise
                self._fixed |= needed


def _arrays(value: Any, type: Any) -> Any:
    match kind := type.WhichOneof("value"):
        case "optional_type":
            return None if value is None else _arrays(value, type.optional_type.elem_type)
        case "sequence_type" if isinstance(value, list | tuple):
            return [_arrays(item, type.sequence_type.elem_type) for item in value]
        case "sequence_type":
            raise BadType(f"the feed for a {kind} must be a list, got {value!r:.40}")
    return as_array(value, np.dtype(helper.tensor_dtype_to_np_dtype(type.tensor_type.elem_type)))


def _shapes(value: Any) -> Any:
    return [*map(_shapes, value)] if isinstance(value, list) else getattr(value, "shape", None)


def _nested(like: Any, arrays: Iterator[Any]) -> Any:
    if isinstance(like, list):
        return [_nested(item, arrays) for item in like]
    return None if like is None else next(arrays)


class Backend(base.Backend):  # type: ignore[misc]
    """Runs models at one place, by default the CPU. ONNX's suite knows any as the device "CPU"."""

    _place: Place | str | None = None

    @classmethod
    def on(cls, place: Place | str) -> type["Backend"]:
        """The backend for another place."""
        return type("Backend", (cls,), {"_place": as_place(place)})

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether each of its ops and dtypes can be imported."""
        try:
            read(model)
        except Unsupported:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", place: Place | str | None = None, **kwargs: Any
    ) -> Prepared:
        """Import a ModelProto or a file, to run it at `place` or else at the backend's own."""
        if not (isinstance(device, str) and cls.supports_device(device)):
            raise BadValue(
                f'the device must be "CPU", got {device!r:.40}; for another, pass place='
            )
        return Prepared(read(model), as_place(cls._place if place is None else place))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, of the newest opset unless `opset_version` is given."""
        names = [name for name in node.input if name]
        feed = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        feed = {name: as_array(x) for name, x in feed.items()}
        types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feed)
