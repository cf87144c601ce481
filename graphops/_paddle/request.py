"""From a call of a declared op to the op that Paddle is asked to run.

Types, slots and attributes are Paddle's already, so these are general rules and few exceptions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_letters
from typing import Any

import numpy as np

from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.slots import GRAD, BySlot, members
from .._dtypes import Array, DType, bool_, convert
from .._errors import Unsupported
from .._runtime.place import Call
from .dtypes import var_type

# graphops repeats a single number for each axis of an image, and Paddle must be told them all.
_PER_AXIS = {"dilations": 1, "kernel_sizes": 1, "ksize": 1, "paddings": 0, "strides": 1}
# Attributes in which a kernel takes no negative axis.
_FROM_THE_FRONT = {
    "fill_diagonal_tensor": ("dim1", "dim2"),
    "put_along_axis": ("Axis",),
    "set_value": ("axes", "decrease_axes"),
    "slice": ("axes", "decrease_axis"),
    "split": ("axis",),
    "strided_slice": ("axes", "decrease_axis"),
}
_FARTHEST = 2**31 - 1
# Inputs for which a kernel takes only one integer type.
_INDEX_DTYPES = {
    "rnn": {"SequenceLength": "int32"},
    "warpctc": {"Label": "int32", "LabelLength": "int64", "LogitsLength": "int64"},
}
# What Paddle leaves unwritten when one of these flags is set.
_INFERENCE = ("is_test", "use_global_stats")
_FOR_TRAINING = {"batch_norm": ("SavedMean", "SavedVariance"), "dropout": ("Mask",)}


@dataclass(frozen=True)
class Signature:
    """One of Paddle's ops on one device. The dtypes are those of its kernels, by name."""

    inputs: frozenset[str]
    outputs: frozenset[str]
    # Each attribute's type, such as FLOAT or INTS.
    attributes: Mapping[str, str]
    # The attributes that have no default.
    required: frozenset[str]
    dtypes: frozenset[str]
    gradient_dtypes: frozenset[str]
    # The inputs that get no gradient, and the outputs whose gradients are not taken.
    without_gradient: frozenset[str]

    def fits(self, op: OpDef) -> bool:
        """Paddle has a few ops of our names that are other ops."""
        return all(
            slot.is_optional or slot.name in theirs
            for slots, theirs in ((op.inputs, self.inputs), (op.outputs, self.outputs))
            for slot in slots
        )


@dataclass(frozen=True)
class Request:
    """A forward op, or with `upstream` its gradient."""

    op_type: str
    inputs: BySlot[Array]
    attrs: dict[str, Any]
    # How many tensors each of the forward op's output slots holds.
    outputs: dict[str, int]
    # The slots to send back: outputs, or the gradients of inputs.
    wanted: list[str]
    seed: int | None
    # By output slot: its gradient, and its value if that is known.
    upstream: BySlot[Array]
    saved: BySlot[Array]


def forward_of(op: OpDef) -> OpDef:
    return op.forward if isinstance(op, GradientDef) else op


def unwritten(call: Call) -> list[str]:
    """The outputs that serve only training, if this call is for inference."""
    is_inference = any(call.attrs.get(flag) for flag in _INFERENCE)
    return [*_FOR_TRAINING.get(call.op_type, ())] if is_inference else []


def promoted(call: Call) -> dict[str, DType]:
    """The operands of a binary op that must be cast first, as its kernels take one dtype."""
    op = forward_of(call.definition)
    operands = [slot.name for slot in op.inputs if slot.dtypes is None and not slot.is_list]
    if [name.upper() for name in operands] != ["X", "Y"]:
        return {}
    dtype = op.kernel_dtype(call.inputs, call.attrs)
    out = op.outputs[0].name
    results = call.outputs.get(out) or call.inputs.get(out + GRAD, [])
    if any(y.dtype not in (dtype, bool_) for y in results):
        # The op keeps the dtype of X, so a mixed call is the kernel's own business.
        return {}
    return {name: dtype for name in operands for x in call.inputs.get(name, ()) if x.dtype != dtype}


def request_for(
    call: Call, signature: Signature, arrays: BySlot[Array], key: Array | None
) -> Request:
    op, inputs = call.definition, arrays
    outputs: BySlot[Any] = call.outputs
    upstream: BySlot[Array] = {}
    saved: BySlot[Array] = {}
    if isinstance(op, GradientDef):
        inputs = op.forward_inputs(arrays)
        saved = {slot.name: arrays[slot.name] for slot in op.saved if slot.name in arrays}
        upstream = {name: arrays[s.name] for name, s in op.upstream.items() if s.name in arrays}
        outputs = saved | upstream
    for slot in (inputs.keys() - signature.inputs) | (outputs.keys() - signature.outputs):
        raise Unsupported(f"Paddle's {forward_of(op).type} has no slot {slot}")
    for slot, dtype in _INDEX_DTYPES.get(forward_of(op).type, {}).items():
        if slot in inputs:
            inputs = inputs | {slot: [x.astype(dtype) for x in inputs[slot]]}
    inputs = inputs | {x: [convert(inputs[x][0], dtype)] for x, dtype in promoted(call).items()}
    if "ZeroPoint" in signature.inputs and "ZeroPoint" not in inputs:
        inputs = inputs | {"ZeroPoint": [*map(np.zeros_like, inputs["Scale"])]}
    return Request(
        forward_of(op).type,
        inputs,
        _attributes(call, signature, inputs, members(outputs)),
        {slot: len(group) for slot, group in outputs.items()},
        [slot for slot in call.outputs if slot not in unwritten(call)],
        None if key is None else int(key) % 2**31,
        upstream,
        saved,
    )


def _attributes(
    call: Call, signature: Signature, inputs: BySlot[Array], outputs: list[Any]
) -> dict[str, Any]:
    op, attrs = forward_of(call.definition), {}
    for attribute in op.attributes:
        name, value = attribute.name, call.attrs[attribute.name]
        if name in signature.attributes:
            attrs[name] = value
        elif value != attribute.default:
            raise Unsupported(f"Paddle's {op.type} has no attribute {name}")
    attrs |= _inferred(attrs, signature, members(inputs), outputs)
    attrs |= _as_paddles_functions_pass_them(op.type, attrs, members(inputs), outputs)
    for name in attrs.keys() & {"starts", "ends"}:
        # An open end of a slice is a huge number, and Paddle keeps these in 32 bits.
        attrs[name] = tuple(max(-_FARTHEST, min(n, _FARTHEST)) for n in attrs[name])
    return {
        name: _spelt(value, signature.attributes[name])
        for name, value in attrs.items()
        if value is not None
    }


def _inferred(
    attrs: dict[str, Any], signature: Signature, inputs: list[Any], outputs: list[Any]
) -> dict[str, Any]:
    """What graphops works out from the tensors, and Paddle must be told."""
    found: dict[str, Any] = {}
    if "paddings" in attrs and "strides" in attrs:
        for name, default in _PER_AXIS.items():
            if isinstance(value := attrs.get(name), tuple) and len(value) <= 1:
                found[name] = (value or (default,)) * (inputs[0].ndim - 2)
    if "in_dtype" in signature.required:
        found["in_dtype"] = inputs[0].dtype
    if "dtype" in signature.required and attrs.get("dtype") is None:
        found["dtype"] = outputs[0].dtype
    if "infer_flags" in signature.attributes:
        found["infer_flags"] = (1,) * len(attrs["axes"])
    if "target_shape" in attrs:
        found["target_shape"] = outputs[0].shape
    return found


def _as_paddles_functions_pass_them(
    op_type: str, attrs: dict[str, Any], inputs: list[Any], outputs: list[Any]
) -> dict[str, Any]:
    """Some kernels rely on their Python function to rewrite an attribute, or to refuse."""
    if names := _FROM_THE_FRONT.get(op_type):
        return {name: _from_the_front(attrs[name], inputs[0].ndim) for name in names}
    match op_type:
        case "unstack":
            return {"num": len(outputs)}
        case "conv3d_transpose":
            return {"data_format": attrs["data_format"].replace("D", "")}
        case "unfold" if len(attrs["paddings"]) != 4:
            return {"paddings": tuple(np.resize(attrs["paddings"], 4).tolist())}
        case "quantize_linear" | "dequantize_linear":
            x, scale, *_ = inputs
            most = 2 ** (attrs["bit_length"] - 1) - 1
            limits = {"qmin": -most - 1, "qmax": most}
            axis = -1 if scale.size == 1 else _from_the_front(attrs["quant_axis"], x.ndim)
            return {"quant_axis": axis} | {k: n for k, n in limits.items() if attrs[k] is None}
        case "empty":
            raise Unsupported("Paddle leaves Out unwritten")
        case "coalesce_tensor":
            if attrs["use_align"] if attrs["copy_data"] else not attrs["set_constant"]:
                raise Unsupported("Paddle leaves a part of FusedOutput unwritten")
            return {"align_size": attrs["align_size"] if attrs["align_size"] > 0 else 256}
        case "deformable_conv" | "deformable_conv_v1":
            return {"im2col_step": 1}
        case _ if op_type.endswith("_interp_v2"):
            return {"data_layout": "NCHW" if attrs["data_layout"].startswith("NC") else "NHWC"}
        case "einsum" if len(inputs) > 2:
            raise Unsupported("Paddle's einsum kernel takes one operand or two")
        case "einsum":
            return {"equation": _explicit(attrs["equation"], [x.ndim for x in inputs])}
    return {}


def _from_the_front(axes: Any, rank: int) -> Any:
    if isinstance(axes, tuple):
        return tuple(_from_the_front(axis, rank) for axis in axes)
    return axes + rank if axes < 0 else axes


def _explicit(equation: str, ranks: list[int]) -> str:
    """With letters for each ellipsis, and with its result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    spare = "".join(x for x in ascii_letters if x not in equation)[: max(counts)]
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts)]
    return f"{','.join(terms)}->{right.replace('...', spare)}"


def _spelt(value: Any, kind: str) -> Any:
    if isinstance(value, np.dtype):
        return int(var_type(value))
    if isinstance(value, tuple):
        return [_spelt(each, kind) for each in value]
    if kind == "STRING":
        return str(value)
    return float(value) if kind.startswith("FLOAT") else value
