"""From an op as Paddle's tests spell it to the op as it is declared."""

import warnings
from typing import Any

import numpy as np

from .._arguments import alternatives
from .._declare.attributes import Attribute, is_sequence
from .._declare.registry import find_op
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
    "StridesTensorList": "strides",
    "StridesTensor": "strides",
    "ValuesTensor": "values",
    "ValueTensor": "value",
}
# These give the `out_h` and `out_w` of a resampling op.
SIZE_TENSORS = ("OutSize", "SizeTensor")
BOOKKEEPING_OUTPUTS = {"InnerCache", "ReserveSpace", "XShape"}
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


def translate(
    op_type: str, inputs: Named, attrs: dict[str, Any], outputs: Named
) -> tuple[str, Named, dict[str, Any], Named]:
    try:
        op = find_op(op_type)
    except BadValue:
        raise Unsupported(f"graphops does not support the op {op_type}") from None
    slots = {slot.name for slot in op.inputs}
    attributes = {attribute.name: attribute for attribute in op.attributes}
    inputs, attrs = dict(inputs), _merge_values(attrs)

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

    extra = BOOKKEEPING_OUTPUTS - {slot.name for slot in op.outputs}
    outputs = {slot: pairs for slot, pairs in outputs.items() if slot not in extra}
    return op.type, inputs, attrs, outputs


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
    arrays = [as_array(np.asarray(value)) for _, value in pairs]
    wide = [x.astype(float64) if is_float(x.dtype) else x for x in arrays]
    return [number for x in wide for number in x.ravel().tolist()]


def _attribute_value(attribute: Attribute, numbers: list[Any]) -> Any:
    takes_list = any(map(is_sequence, alternatives(attribute.annotation)))
    return numbers if takes_list or len(numbers) != 1 else numbers[0]
