"""Paddle's OpTest and XPUOpTest: their signatures, over the graphops checker."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ... import testing
from ..._declare.slots import GRAD, members
from ..._dtypes import Array, convert, float64, is_float
from ..._errors import BadValue
from ..._ir.tensor import Tensor
from ..._paddle.translate import translate
from ..._runtime.feeds import as_array
from ..._runtime.place import Place
from ...testing._calls.invocation import Invocation, run
from ...testing._op_test import Description, Names, _locate, _mean_cotangents
from ...testing._oracle.compare import Verdict
from ..stubs import skip_unsupported, unsupported
from .bfloat16 import as_fetched, require_real_bfloat16
from .places import Device, resolve

__unittest = True

# A test's dtype is the first of these that an input has.
_DTYPE_ORDER = "c16 c8 f8 f4 f2 i8 i4 u2 i2 i1 u1 ?"


class OpTest(testing.OpTest):
    # Paddle's `setUpClass` gives these, and tests read them. No check here depends on the flags.
    dtype: Any = None
    call_once = is_calc_ref = False
    check_prim = check_prim_pir = check_pir_onednn = _check_cinn = False
    input_shape_is_large = True

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        if not hasattr(cls, "outputs"):
            # A test may fill this in place, so a subclass must not inherit it.
            cls.outputs = {}
            cls.addClassCleanup(delattr, cls, "outputs")

    def check_output(self, atol: float = 1e-5, *args: Any, **kwargs: Any) -> None:
        super().check_output(atol, *args, **kwargs)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: Names,
        output_names: Names,
        no_grad_set: Collection[str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """`no_grad_set` only saves Paddle work, and is often misspelt as `set("Ids")`."""
        description, invocation = self._invocation()
        checked = _locate("input", inputs_to_check, description.inputs, {})
        for slot, i in checked:
            if not is_float(dtype := invocation.inputs[slot][i].dtype):
                unsupported(f"gradients for {dtype} inputs")
        super().check_grad_with_place(place, inputs_to_check, output_names, None, *args, **kwargs)

    def check_inplace_output_with_place(self, *args: Any, **kwargs: Any) -> NoReturn:
        unsupported("OpTest.check_inplace_output_with_place")

    def infer_dtype_from_inputs_outputs(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        self.dtype, self.output_dtype = _leading_dtype(inputs), _leading_dtype(outputs)

    def is_bfloat16_op(self) -> bool:
        return bool(np.dtype(np.uint16) == self.dtype)

    def is_float16_op(self) -> bool:
        return bool(np.dtype(np.float16) == self.dtype)

    @staticmethod
    def np_dtype_to_base_dtype(input: Any) -> Any:
        return input

    np_dtype_to_fluid_dtype = np_value_to_base_value = np_dtype_to_base_dtype

    def _get_gradient(
        self,
        input_to_check: Names,
        place: Any,
        output_names: Names,
        no_grad_set: Collection[str] | None,
        user_defined_grad_outputs: Any = None,
        **ignored: Any,
    ) -> list[Array]:
        """The gradients of Paddle's loss.

        Tests compare those of two places, which here may be one. So they are also checked in full.
        """
        if user_defined_grad_outputs is not None:
            unsupported("user_defined_grad_outputs in OpTest._get_gradient")
        self.check_grad_with_place(place, input_to_check, output_names)
        description, invocation = self._invocation()
        checked = _locate("input", input_to_check, description.inputs, {})
        chosen = _locate("output", output_names, description.outputs, invocation.outputs)
        backward = invocation.backward(_mean_cotangents(invocation, chosen, len(chosen)))
        gradients = run(resolve(place), backward, [slot + GRAD for slot, _ in checked])
        return [as_fetched(gradients[slot + GRAD][i]) for slot, i in checked]

    def _assert_is_close(
        self,
        numeric_grads: Sequence[Array],
        analytic_grads: Sequence[Array],
        names: Sequence[str],
        max_relative_error: float,
        msg_prefix: str,
        atol: float = 1e-5,
    ) -> None:
        """The error is relative, down to elements a thousandth of the largest."""
        for *pair, name in zip(numeric_grads, analytic_grads, names):
            expected, got = (as_array(x).astype(float64) for x in pair)
            floor = 1e-3 * max_relative_error * np.abs(expected).max(initial=0)
            message = f"{msg_prefix}: {name}"
            np.testing.assert_allclose(
                got, expected, max_relative_error, floor, False, message, strict=True
            )

    def _get_places(self) -> list[Place]:
        return [Device.target]

    def _supporting(self, place: Any, invocation: Invocation) -> Place:
        return super()._supporting(resolve(place), invocation)

    def _require(self, verdict: Verdict, invocation: Invocation, where: str) -> None:
        # This never excuses a kernel that the oracle faults.
        if verdict.problem and where in ("in self.outputs", "in user_defined_grads"):
            require_real_bfloat16()
        super()._require(verdict, invocation, where)

    def _translate(self, description: Description) -> Description:
        inputs, outputs = (_values(getattr(self, x, None) or {}) for x in ("inputs", "outputs"))
        if any(_needs_lod(value, inputs) for value in inputs):
            unsupported("LoD tensors")
        if any(np.iscomplexobj(x[0] if isinstance(x, tuple) else x) for x in (*inputs, *outputs)):
            unsupported("complex tensors")
        with skip_unsupported():
            return Description(*translate(*description))

    def _invocation(self) -> tuple[Description, Invocation]:
        try:
            description, invocation = super()._invocation()
        except BadValue:
            require_real_bfloat16()
            raise
        outputs = dict(description.outputs)
        for slot, ys in invocation.outputs.items():
            if len(pairs := outputs.get(slot, ())) == len(ys):
                outputs[slot] = [(name, _comparable(x, y)) for (name, x), y in zip(pairs, ys)]
                self._require_truth_values(outputs[slot], ys)
        return description._replace(outputs=outputs), invocation

    def _require_truth_values(self, pairs: Sequence[tuple[str, Any]], ys: Sequence[Tensor]) -> None:
        """A file with no bool branch does arithmetic when `in_type` is bool."""
        if getattr(self, "in_type", None) is np.bool_:
            for (name, x), y in zip(pairs, ys):
                if y.dtype == np.bool_ and not np.isin(x, (0, 1)).all():
                    self.skipTest(f"the test is not written for bool: its {name} has other numbers")


class XPUOpTest(OpTest):
    use_xpu = True
    use_mkldnn = False
    epsilon_xpu2xpu = 1e-8

    def check_output(self, atol: float = 1e-3, *args: Any, **kwargs: Any) -> None:
        super().check_output(atol, *args, **kwargs)

    def check_output_with_place(
        self, place: Any, atol: float = 1e-3, *args: Any, **kwargs: Any
    ) -> None:
        super().check_output_with_place(place, atol, *args, **kwargs)


def _values(slots: Mapping[str, Any]) -> list[Any]:
    """Each variable's array, or `(array, lod)`."""
    groups = {slot: x if isinstance(x, list) else [(slot, x)] for slot, x in slots.items()}
    pairs = [pair for pair in members(groups) if isinstance(pair, tuple)]
    return [value for _, value in pairs if value is not None]


def _needs_lod(value: Any, inputs: Sequence[Any]) -> bool:
    """Not if another input has the same lengths, as RoisNum does: the op then reads that."""
    if not (isinstance(value, tuple) and len(value) == 2 and len(value[1])):
        return False
    dense = (x for x in inputs if isinstance(x, np.ndarray) and x.dtype.kind == "i")
    return len(value[1]) > 1 or not any(np.array_equal(x, value[1][0]) for x in dense)


def _leading_dtype(slots: Mapping[str, Any]) -> Any:
    found = {np.asarray(x[0] if isinstance(x, tuple) else x).dtype for x in _values(slots)}
    return next((dtype for dtype in map(np.dtype, _DTYPE_ORDER.split()) if dtype in found), None)


def _comparable(value: Any, y: Tensor) -> Any:
    """An expected value in a dtype that the checker takes, if that changes no number.

    Paddle's tests leave this dtype to NumPy. A kernel's is held to the declaration instead.
    """
    array = np.asarray(value)
    if array.dtype.kind not in "biufV":
        return value
    array = as_array(array.astype(np.int64) if array.dtype in (np.uint32, np.uint64) else array)
    if array.dtype == y.dtype:
        return array
    converted = convert(array, float64 if is_float(y.dtype) else y.dtype)
    return converted if is_float(y.dtype) or np.array_equal(converted, array) else array
