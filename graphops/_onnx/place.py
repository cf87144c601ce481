"""OnnxRuntimePlace."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from onnx import helper, printer

from .._declare.registry import find_op
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType, int64
from .._errors import BadResult, BadType, NoKernel, PlaceError, Unsupported, unknown_name
from .._runtime.place import Call, Graph, Step
from .._runtime.stepwise import StepwisePlace
from ..testing._calls.instance import sample_invocations
from .to_onnx.builder import NEWEST_OPSET, OLDEST_OPSET, Builder, Declined, Value, described
from .to_onnx.convert import convert, lower_call
from .to_onnx.export import checked_opset

CPU = "CPUExecutionProvider"
SESSIONS_KEPT = 256
# The level of ONNX Runtime's log. It would print each error that it also raises.
_FATAL_ONLY = 4


class OnnxRuntimePlace(StepwisePlace):
    """Runs each op as a small ONNX model on one execution provider, and on no other.

    `options` are the provider's own. A model declares `opset`, by default the oldest that has its
    nodes, because a provider's kernels follow a new opset late.
    """

    def __init__(
        self,
        provider: str = CPU,
        *,
        options: Mapping[str, Any] | None = None,
        opset: int | None = None,
    ) -> None:
        if not (isinstance(provider, str) and isinstance(options, Mapping | None)):
            raise BadType(f"expected a name such as {CPU!r} and a dict, got {provider!r:.60}")
        self._runtime = _runtime()
        available = self._runtime.get_available_providers()
        spellings = {x.lower().removesuffix("executionprovider"): x for x in available}
        self.provider = provider if provider in available else spellings.get(provider.lower(), "")
        if not self.provider:
            raise PlaceError(str(unknown_name("execution provider", provider, available)))
        self.name = "onnxruntime" + f":{self.provider}" * (self.provider != CPU)
        self._libraries = (f"onnxruntime {self._runtime.__version__}",)
        self._options, self._opset = dict(options or {}), opset
        self._newest = _newest_opset()
        if opset is not None and checked_opset(opset) > self._newest:
            raise PlaceError(f"this ONNX Runtime takes opsets up to {self._newest}, got {opset}")
        self._session = lru_cache(SESSIONS_KEPT)(self._open)
        self._claims = cache(self._has_kernel)

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return tuple(
            x for x in super().supported_dtypes(op_type) if self._claims(find_op(op_type), x)
        )

    def _has_kernel(self, op: Any, dtype: DType) -> bool:
        """Only opening a session tells which nodes a provider takes, so the samples are tried."""
        for invocation in sample_invocations(op, dtype):
            try:
                self._open(self._model(invocation.call).SerializeToString())
            except Unsupported:
                continue
            except PlaceError:
                # Any other trouble is for a run or a check to report.
                pass
            return True
        return False

    def _model(self, call: Call) -> Any:
        g = Builder(self._opset or self._newest)
        inputs = {
            slot: [Value(g, f"{slot}.{i}", x.dtype, x.shape) for i, x in enumerate(xs)]
            for slot, xs in call.inputs.items()
        }
        key = Value(g, "key", int64)
        lowered = partial(lower_call, g, call, inputs, key)
        try:
            results = convert(g, call.definition, inputs, call.attrs, call.outputs, lowered)
            outputs = [g.named(y, f"output{i}") for i, y in enumerate(members(results))]
        except Declined as error:
            raise NoKernel(str(error)) from None
        fed = [*members(inputs), *[key] * bool(call.effects.draws)]
        return g.model([*map(described, fed)], [*map(described, outputs)], self._opset)

    def _open(self, model: bytes) -> Any:
        settings = self._runtime.SessionOptions()
        # An optimiser would put other kernels in the place of those that are asked for.
        settings.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Every op has a session, and each would keep its own threads and its largest buffers.
        settings.intra_op_num_threads, settings.enable_cpu_mem_arena = 1, False
        settings.log_severity_level = _FATAL_ONLY
        if self.provider != CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(self.provider, self._options)]
        try:
            session = self._runtime.InferenceSession(model, settings, providers, enable_fallback=0)
        except Exception as error:
            if "fallback to CPU EP has been explicitly disabled" in str(error):
                raise NoKernel(f"{self.provider} leaves a node to the CPU provider") from None
            if _is_a_lack(error):
                raise NoKernel(_message(error)) from None
            raise BadResult(f"ONNX Runtime refused the model: {_message(error)}") from None
        if self.provider not in session.get_providers():
            raise PlaceError(f"{self.provider} did not start; are its libraries installed?")
        return session

    def step(self, call: Call) -> Step:
        model = cache(lambda: self._model(call).SerializeToString())

        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            feed = {f"{slot}.{i}": x for slot, xs in inputs.items() for i, x in enumerate(xs)}
            feed |= {} if key is None else {"key": key}
            try:
                results = iter(self._run(self._session(model()), feed) if call.outputs else ())
            except BadResult as error:
                if all(x.size for x in (*members(call.inputs), *members(call.outputs))):
                    raise
                raise Unsupported(f"it takes no empty tensor here: {error}") from None
            return {slot: [next(results) for _ in ys] for slot, ys in call.outputs.items()}

        return step

    def _run(self, session: Any, feed: Mapping[str, Array]) -> list[Array]:
        arrays = {name: np.require(x, requirements="C") for name, x in feed.items()}
        values = {name: self._value(x) for name, x in arrays.items()}
        settings = self._runtime.RunOptions()
        settings.log_severity_level = _FATAL_ONLY
        try:
            return [*map(_array, session.run_with_ort_values(None, values, settings))]
        except Exception as error:
            if _is_a_lack(error):
                raise NoKernel(_message(error)) from None
            # The error of another provider may have stopped its device.
            kind = BadResult if self.provider == CPU else PlaceError
            raise kind(f"ONNX Runtime raised: {_message(error)}") from None

    def _value(self, x: Array) -> Any:
        """By its bits, since ONNX Runtime does not know NumPy's bfloat16 or float8."""
        bits, type = x.view(f"u{x.itemsize}"), helper.np_dtype_to_tensor_dtype(x.dtype)
        return self._runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, type)

    def source(self, graph: Graph) -> str:
        return "\n".join(printer.to_text(self._model(call)) for call in graph.calls)

    def __repr__(self) -> str:
        return f"OnnxRuntimePlace({self.provider!r})"


def _runtime() -> Any:
    # Its official builds report each session to Microsoft, unless this is set when they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise PlaceError(
            f"{error}; run: pip install onnxruntime, or your provider's build"
        ) from None
    return onnxruntime


@cache
def _newest_opset() -> int:
    """The newest that both `onnx` and ONNX Runtime know."""
    for opset in range(NEWEST_OPSET, OLDEST_OPSET, -1):
        g = Builder(opset)
        x = Value(g, "x", int64)
        model = g.model([described(x)], [described(g.named(x, "y"))], opset)
        with suppress(Exception):
            _runtime().InferenceSession(model.SerializeToString(), None, [CPU], enable_fallback=0)
            return opset
    return OLDEST_OPSET


def _array(value: Any) -> Array:
    y = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if y.size:
        ctypes.memmove(y.ctypes.data, value.data_ptr(), y.nbytes)
    return y


def _is_a_lack(error: Exception) -> bool:
    """Some kernels are registered for a dtype, and refuse it only when they run."""
    return type(error).__name__ == "NotImplemented" or "not support" in str(error)


def _message(error: Exception) -> str:
    """Without the prefix `[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : `."""
    return str(error).split(" : ", 3)[-1].strip()
