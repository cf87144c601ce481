"""From an op as Paddle's tests spell it to the op as it is declared."""

import warnings
from typing import Any

import numpy as np

from .._arguments import alternatives
from .._declare.attributes import Attribute, is_sequence
from .._declare.gradient import GradientDef
from .._declare.registry import find_op
from .._declare.slots import GRAD, members
from .._dtypes import float64, is_float
from .._errors import BadValue, Unsupported, unknown_name
from .._runtime.feeds import as_array
from .dtypes import dtype_of

# By slot, the name and the value of each variable.
Named = dict[str, list[tuple[str, Any]]]

# Inputs that override attributes. Where several give the same one, the later wins.
TENSOR_ATTRIBUTES = {
    "Atol": "atol",
    "AxesTensorList": "axes",
    "AxesTensor": "axes",
    "Axis": "axis",
    "AxisTensorList": "axis dim",
    "AxisTensor": "axis dim",
    "Beta1Tensor": "beta1",
    "Beta2Tensor": "beta2",
    "BiasTensor": "bias",
    "depth_tensor": "depth",
    "EndsTensorList": "ends",
    "EndsTensor": "ends",
    "EpsilonTensor": "epsilon",
    "expand_shapes_tensor": "shape",
    "FactorTensor": "factor",
    "K": "k",
    "Max": "max",
    "Min": "min",
    "MomentumTensor": "momentum",
    "OutputShape": "output_shape",
    "Paddings": "paddings",
    "repeat_times_tensor": "repeat_times",
    "RepeatTimes": "repeat_times",
    "Rtol": "rtol",
    "Scale": "scale",
    "ScaleTensor": "scale",
    "SectionsTensorList": "sections",
    "Seed": "seed",
    "Shape": "shape",
    "ShapeTensorList": "shape",
    "ShapeTensor": "shape",
    "ShiftsTensor": "shifts",
    "StartsTensorList": "starts",
    "StartsTensor": "starts",
    "StepsTensorList": "steps",
    "StopUpdate": "stop_update",
    "StridesTensorList": "strides",
    "StridesTensor": "strides",
    "ValuesTensor": "values",
    "ValueTensor": "value",
}
# These give the `out_h` and `out_w` of a resampling op.
SIZE_TENSORS = ("OutSize", "SizeTensor")
# Outputs that only Paddle's own gradient kernels read, in a form of the device's choosing.
BOOKKEEPING_OUTPUTS = {
    "DropoutState",
    "InnerCache",
    "Reserve",
    "ReserveSpace",
    "WarpCTCGrad",
    "XShape",
}
# Attributes that choose a backend or a strategy, and never change a result.
SWITCHES = {
    "exhaustive_search",
    "force_cpu",
    "im2col_step",
    "in_dtype",
    "infer_flags",
    "is_distributed",
    "is_sparse",
    "is_test",
    "lazy_mode",
    "min_row_size_to_use_multithread",
    "mkldnn_data_type",
    "place_type",
    "remote_prefetch",
    "use_cudnn",
    "use_mkldnn",
    "use_onednn",
    "use_quantizer",
    "use_xpu",
}


class IgnoredAttribute(UserWarning):
    """A test sets an attribute that its op does not have."""


def is_collective(op_type: str) -> bool:
    return op_type.startswith(("c_", "mp_", "all_gather", "all_reduce", "all_to_all"))


def why_missing(op_type: str) -> str:
    if is_collective(op_type):
        return f"graphops does not support collective ops, such as {op_type}"
    if op_type.startswith(("lod_", "sequence_")) and op_type != "sequence_mask":
        return f"graphops does not support LoD tensors, which {op_type} is for"
    return f"graphops does not support the op {op_type}"


def translate(
    op_type: str, inputs: Named, attrs: dict[str, Any], outputs: Named
) -> tuple[str, Named, dict[str, Any], Named]:
    try:
        op = find_op(op_type)
    except BadValue:
        raise Unsupported(why_missing(op_type)) from None
    slots, results = ({slot.name for slot in side} for side in (op.inputs, op.outputs))
    attributes = {attribute.name: attribute for attribute in op.attributes}
    # A test may also list an output among the inputs, to give it memory.
    inputs = {slot: pairs for slot, pairs in inputs.items() if slot not in results - slots}
    attrs = _merge_values(attrs)
    if isinstance(op, GradientDef):
        inputs, outputs = _gradient_slots(op, inputs, outputs)

    for slot, names in TENSOR_ATTRIBUTES.items():
        for name in attributes.keys() & names.split():
            if slot in inputs and slot not in slots:
                attrs[name] = _attribute_value(attributes[name], _numbers(inputs.pop(slot)))
                if name == "scale" and "out_h" in attributes:
                    attrs["out_h"] = attrs["out_w"] = 0
    for slot in SIZE_TENSORS:
        if slot in inputs and "out_h" in attributes:
            attrs |= zip(("out_w", "out_h", "out_d"), reversed(_numbers(inputs.pop(slot))))
            attrs["scale"] = []

    if attrs.get("global_pooling") and attrs.get("adaptive"):
        # Paddle makes `ksize` the image's size, and then reads it as the output's.
        layout, shape = attrs.get("data_format", "NCHW"), np.shape(inputs["X"][0][1])
        attrs |= {"global_pooling": False, "ksize": shape[1:-1] if layout == "NHWC" else shape[2:]}

    for name in sorted(attrs.keys() - attributes.keys()):
        del attrs[name]
        if name not in SWITCHES:
            problem = unknown_name("attribute", name, attributes)
            warnings.warn(f"op {op.type} ignores an {problem}", IgnoredAttribute, stacklevel=1)
    for name in attrs:
        if attributes[name].is_dtype:
            attrs[name] = dtype_of(attrs[name])
        elif isinstance(attrs[name], str) and attrs[name] == "AnyLayout":
            attrs[name] = None

    extra = BOOKKEEPING_OUTPUTS - results
    outputs = {slot: pairs for slot, pairs in outputs.items() if slot not in extra}
    return op.type, inputs, attrs, outputs


def _gradient_slots(op: GradientDef, inputs: Named, outputs: Named) -> tuple[Named, Named]:
    """`DX` is `X@GRAD`. Paddle leaves out an input that no gradient depends on, so it is zeros."""
    names = {slot.name for slot in (*op.inputs, *op.outputs)}
    spelt = {"D" + name.removesuffix(GRAD): name for name in names if name.endswith(GRAD)}
    inputs, outputs = (
        {slot if slot in names else spelt.get(slot, slot): pairs for slot, pairs in side.items()}
        for side in (inputs, outputs)
    )
    for slot in op.forward.inputs:
        if slot.name not in inputs and (pairs := outputs.get(slot.name + GRAD)):
            dtype = np.asarray(members(inputs)[0][1]).dtype
            inputs[slot.name] = [(name, np.zeros(np.shape(dx), dtype)) for name, dx in pairs]
    return inputs, outputs


def _merge_values(given: dict[str, Any]) -> dict[str, Any]:
    """Paddle has an attribute for each type that a value can have."""
    attrs = dict(given)
    if text := attrs.pop("str_value", ""):
        attrs["value"] = int(text) if text.lstrip("-").isdecimal() else float(text)
    for kind in ("bool", "int32", "int64", "fp32", "fp64"):
        if f"{kind}_values" in attrs:
            attrs["values"] = attrs.pop(f"{kind}_values")
    return attrs


def _numbers(pairs: list[tuple[str, Any]]) -> list[Any]:
    if any(value is None for _, value in pairs):
        raise Unsupported("graphops does not support a variable as an attribute")
    arrays = [as_array(np.asarray(value)) for _, value in pairs]
    wide = [x.astype(float64) if is_float(x.dtype) else x for x in arrays]
    return [number for x in wide for number in x.ravel().tolist()]


def _attribute_value(attribute: Attribute, numbers: list[Any]) -> Any:
    takes_list = any(map(is_sequence, alternatives(attribute.annotation)))
    return numbers if takes_list or len(numbers) != 1 else numbers[0]
