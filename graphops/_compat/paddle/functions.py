"""The part of Paddle's Python API that op tests use most, for static graphs.

Each entry has Paddle's parameters and defaults, without the trailing `name`.
"""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import ops, optimizer
from ..._dtypes import FLOATS, INDICES, DType, names
from ..._errors import BadDType, BadType, BadValue, unknown_name
from ..._paddle.names import KEYWORDS
from ..._program.parameters import create_parameter
from ..._program.variable import Variable
from ..stubs import unsupported
from .static import dtype_or_default, dygraph, mode

Function = Callable[..., Any]
# The parameters that take tensors. Paddle also takes one for most others, as graphops does not.
_TENSORS = re.compile(
    r"condition|index|inputs?|label|logits|mask|output|running_\w+|x|y|\w*(bias|weight)|ln._scale"
)
# Elsewhere Paddle refuses an array or a number for a tensor, where graphops takes it.
_TAKE_CONSTANTS = {"paddle.assign", "paddle.pow"}
# Paddle's functions of these names take fewer dtypes than their ops.
_DTYPES = {
    **dict.fromkeys(["add_n", "clip"], (*FLOATS, *INDICES)),
    **dict.fromkeys(["nn.functional.relu", "nn.functional.tanh"], FLOATS),
}


def _exposed(prefix: str, functions: Mapping[str, Function]) -> dict[str, Function]:
    return {name: _api(f"{prefix}.{name}", function) for name, function in functions.items()}


def _api(path: str, function: Function) -> Function:
    def call(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not (mode.is_static or _has_variable([*args, *kwargs.values()])):
            dygraph()
        signature = inspect.signature(function)
        unknown = kwargs.keys() - signature.parameters.keys()
        if typos := unknown - KEYWORDS:
            raise BadType(f"{path}: {unknown_name('keyword', min(typos), signature.parameters)}")
        if unknown:
            unsupported(f"{min(unknown)} in {path}")
        if len(args) > len(signature.parameters):
            unsupported(f"{len(args)} arguments in {path}")
        for parameter, value in signature.bind(*args, **kwargs).arguments.items():
            is_tensor = _TENSORS.fullmatch(parameter)
            if not is_tensor and _has_variable(value):
                unsupported(f"a tensor as {parameter} in {path}")
            if is_tensor and path not in _TAKE_CONSTANTS and _has_constant(value):
                raise BadDType(f"{path}: {parameter} must be a Variable, got {value!r:.40}")
            if is_tensor and (dtypes := _DTYPES.get(path.removeprefix("paddle."))):
                _require_dtypes(f"{path}: {parameter}", value, dtypes)
        try:
            result = function(*args, **kwargs)
        except (BadType, BadValue) as error:
            # This is both built-ins. Paddle's choice between the two follows no rule.
            raise BadDType(*error.args) from None
        if name is None or not isinstance(result, Variable):
            return result
        return ops.assign(result, out=result.block.program.global_block()._unique_name(name))

    return call


def _require_dtypes(role: str, value: Any, dtypes: Sequence[DType]) -> None:
    for x in value if isinstance(value, list | tuple) else [value]:
        if isinstance(x, Variable) and x.dtype not in dtypes:
            raise BadDType(f"{role} must be one of {names(dtypes)}, got {x.dtype}")


def _has_variable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_variable, value))
    return isinstance(value, Variable)


def _has_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_constant, value))
    return isinstance(value, np.ndarray | np.generic | int | float)


def _unary(name: str) -> Function:
    return lambda x: getattr(ops, name)(x)


def _binary(name: str) -> Function:
    return lambda x, y: getattr(ops, name)(x, y)


def _method(name: str) -> Function:
    """A function whose parameters are those of the Variable's method of that name."""
    method = getattr(Variable, name)
    own, *others = inspect.signature(method).parameters.values()

    def function(x: Variable, *args: Any, **kwargs: Any) -> Any:
        return method(x, *args, **kwargs)

    vars(function)["__signature__"] = inspect.Signature([own.replace(name="x"), *others])
    return function


def _reduction(name: str) -> Function:
    return lambda x, axis=None, keepdim=False: getattr(ops, name)(
        x, dim=[] if axis is None else axis, keep_dim=keepdim
    )


def _cast(x: Any, dtype: Any) -> Any:
    return x if dtype is None else ops.cast(x, out_dtype=dtype_or_default(dtype))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return ops.fill_constant(shape=shape, value=fill_value, dtype=dtype_or_default(dtype))


def _assign(x: Any, output: Variable | None = None) -> Any:
    if isinstance(x, Variable):
        return ops.assign(x, out=output)
    array = np.asarray(x)
    if np.iscomplexobj(array):
        unsupported("complex tensors")
    values = array.ravel().tolist()
    return ops.assign_value(shape=array.shape, values=values, dtype=array.dtype, out=output)


def _fc(x: Any, size: int, num_flatten_dims: int = 1, activation: str | None = None) -> Any:
    weight = create_parameter([math.prod(x.shape[num_flatten_dims:]), size], x.dtype)
    bias = create_parameter([size], x.dtype, is_bias=True)
    y = ops.mul(x, weight, x_num_col_dims=num_flatten_dims) + bias
    return y if activation is None else FUNCTIONAL[activation](y)


def _cross_entropy(input: Any, label: Any, *, reduction: str = "mean") -> Any:
    if label.ndim < input.ndim:
        label = ops.unsqueeze(label, axes=[-1])
    _, loss = ops.softmax_with_cross_entropy(input, label)
    if reduction == "none":
        return loss
    total = ops.sum(loss, dim=[])
    counted = ops.sum(((label > -100) + (label < -100)).astype(loss.dtype), dim=[])
    return total / counted if reduction == "mean" else total


def _batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Any:
    y, mean, variance, *_ = ops.batch_norm(
        *(x, weight, bias, running_mean, running_var),
        momentum=momentum,
        epsilon=epsilon,
        data_layout="NCHW" if data_format[1] == "C" else "NHWC",
        use_global_stats=not training if use_global_stats is None else use_global_stats,
    )
    ops.assign(mean, out=running_mean)
    ops.assign(variance, out=running_var)
    return y


def _layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Any:
    shape = tuple(np.ravel(normalized_shape).tolist())
    if x.shape[-len(shape) :] != shape:
        raise BadValue(f"normalized_shape {list(shape)} is not the end of {list(x.shape)}")
    return ops.layer_norm(x, weight, bias, epsilon=epsilon, begin_norm_axis=-len(shape))[0]


def _dropping(mode: str) -> Any:
    return mode.replace("downscale", "downgrade")


def _dropout(
    x: Any, p: float = 0.5, *, training: bool = True, mode: str = "upscale_in_train"
) -> Any:
    way = _dropping(mode)
    return ops.dropout(x, dropout_prob=p, is_test=not training, dropout_implementation=way)[0]


def _fused_feedforward(
    x: Any,
    linear1_weight: Any,
    linear2_weight: Any,
    linear1_bias: Any = None,
    linear2_bias: Any = None,
    ln1_scale: Any = None,
    ln1_bias: Any = None,
    ln2_scale: Any = None,
    ln2_bias: Any = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: Any = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Any:
    return ops.fused_feedforward(
        *(x, linear1_weight, linear2_weight, linear1_bias, linear2_bias),
        *(ln1_scale, ln1_bias, ln2_scale, ln2_bias),
        dropout1_rate=dropout1_rate,
        dropout2_rate=dropout2_rate,
        act_method=activation,
        ln1_epsilon=ln1_epsilon,
        ln2_epsilon=ln2_epsilon,
        pre_layer_norm=pre_layer_norm,
        is_test=not training,
        dropout1_implementation=_dropping(mode),
        dropout2_implementation=_dropping(mode),
    )


_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp
    expm1 floor isfinite isinf isnan lgamma log log10 log1p log2 logical_not reciprocal round rsqrt
    sign sin sinh sqrt square tan tanh trunc"""
_BINARY = """add atan2 bitwise_and bitwise_or bitwise_xor bmm divide equal floor_divide fmax fmin
    greater_equal greater_than heaviside less_equal less_than logical_and logical_or logical_xor
    maximum minimum multiply not_equal remainder subtract"""
_METHODS = "clip expand flatten split squeeze tile unsqueeze"
_TENSOR: dict[str, Function] = {
    **{name: _unary(name) for name in _UNARY.split()},
    **{name: _binary(name) for name in _BINARY.split()},
    **{name: _method(name) for name in _METHODS.split()},
    **{name: _reduction(name) for name in ("all", "amax", "amin", "any", "max", "min", "prod")},
    "add_n": lambda inputs: ops.add_n(inputs),
    "assign": _assign,
    "cast": _cast,
    "concat": lambda x, axis=0: ops.concat(x, axis=axis),
    "fill_constant": lambda shape, dtype, value, force_cpu=False: _full(shape, value, dtype),
    "flip": lambda x, axis: ops.flip(x, axis=axis),
    "full": _full,
    "gather": lambda x, index, axis=None: ops.gather(x, index, axis=axis),
    "matmul": lambda x, y, transpose_x=False, transpose_y=False: ops.matmul(
        x, y, trans_x=transpose_x, trans_y=transpose_y
    ),
    "mean": _reduction("reduce_mean"),
    "ones": lambda shape, dtype=None: _full(shape, 1, dtype),
    "pow": lambda x, y: x**y,
    "rand": lambda shape, dtype=None: ops.uniform_random(
        shape=shape, min=0, dtype=dtype_or_default(dtype)
    ),
    "randn": lambda shape, dtype=None: ops.gaussian_random(
        shape=shape, dtype=dtype_or_default(dtype)
    ),
    "reshape": lambda x, shape: ops.reshape(x, shape=shape),
    "stack": lambda x, axis=0: ops.stack(x, axis=axis),
    "sum": lambda x, axis=None, dtype=None, keepdim=False: _reduction("sum")(
        _cast(x, dtype), axis, keepdim
    ),
    "transpose": lambda x, perm: ops.transpose(x, axis=perm),
    "zeros": lambda shape, dtype=None: _full(shape, 0, dtype),
}
_ACTIVATIONS: dict[str, Any] = {
    **{
        name: _unary(name)
        for name in ("hardswish", "log_sigmoid", "mish", "relu6", "sigmoid", "silu", "swish")
    },
    "celu": lambda x, alpha=1.0: ops.celu(x, alpha=alpha),
    "elu": lambda x, alpha=1.0: ops.elu(x, alpha=alpha),
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate=approximate),
    "hardsigmoid": lambda x, slope=1 / 6, offset=0.5: ops.hardsigmoid(
        x, slope=slope, offset=offset
    ),
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, alpha=negative_slope),
    "log_softmax": lambda x, axis=-1, dtype=None: ops.log_softmax(_cast(x, dtype), axis=axis),
    "relu": _unary("relu"),
    "softmax": lambda x, axis=-1, dtype=None: ops.softmax(_cast(x, dtype), axis=axis),
    "softplus": lambda x, beta=1, threshold=20: ops.softplus(x, beta=beta, threshold=threshold),
    "softshrink": lambda x, threshold=0.5: ops.softshrink(x, lambda_=threshold),
    "tanh": _unary("tanh"),
}
_LAYERS = """CELU ELU GELU Hardsigmoid Hardswish LeakyReLU LogSigmoid LogSoftmax Mish ReLU ReLU6
    Sigmoid Silu Softmax Softplus Softshrink Swish Tanh"""


def _layer(name: str) -> Function:
    """A layer takes the parameters of the function that it is named after."""
    [function] = [f for key, f in FUNCTIONAL.items() if key.replace("_", "") == name.lower()]
    return lambda *args, **kwargs: lambda x: function(x, *args, **kwargs)


TENSOR = _exposed("paddle", _TENSOR)
FUNCTIONAL = _exposed(
    "paddle.nn.functional",
    {
        **_ACTIVATIONS,
        "batch_norm": _batch_norm,
        "cross_entropy": _cross_entropy,
        "dropout": _dropout,
        "layer_norm": _layer_norm,
        "linear": lambda x, weight, bias=None: x @ weight if bias is None else x @ weight + bias,
        "one_hot": lambda x, num_classes: ops.one_hot(x, depth=num_classes),
        "square_error_cost": lambda input, label: ops.square(input - label),
    },
)
FUSED = _exposed("paddle.incubate.nn.functional", {"fused_feedforward": _fused_feedforward})
LAYERS = {name: _layer(name) for name in _LAYERS.split()}
STATIC_NN = _exposed("paddle.static.nn", {"fc": _fc})
OPTIMIZERS = _exposed(
    "paddle.optimizer",
    {name: getattr(optimizer, name) for name in ("Adam", "AdamW", "Momentum", "SGD")},
)
