"""Ops for training at scale: LAMB, one step for many parameters, and loss scaling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from graphops import draw, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, DType, Scalar, Tensor

from ._averages import complement
from .optimizer import (
    GRAD,
    MASTER,
    ONE,
    RATE,
    Maybe,
    Step,
    adam,
    adam_reference,
    momentum,
    momentum_reference,
    only_element,
    optimizer,
    squares,
    state,
)

Tensors: TypeAlias = list[Tensor]

M, N, K = map(size, "MNK", (5, 7, 3))
SHAPE, SHAPES, ONES = (M, N), [(M, N), (K,)], [ONE, ONE]
ADAM_INPUTS = (
    *("Param", GRAD, RATE, state("Moment1"), squares("Moment2")),
    *(state("Beta1Pow", domain=(0, 0.999)), state("Beta2Pow", domain=(0, 0.999))),
)
ADAM_OUTPUTS = "ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"
LAMB = SHAPE, SHAPE, ONE, SHAPE, SHAPE, ONE, ONE


@optimizer(
    inputs=[*ADAM_INPUTS, MASTER, slot("SkipUpdate", [f.bool_])],
    outputs=[*ADAM_OUTPUTS, "MasterParamOut"],
    samples=[
        sample(*LAMB, weight_decay=0.25),
        sample(*LAMB, SHAPE, np.array([False]), weight_decay=0, multi_precision=True),
        sample(*LAMB, weight_decay=0, beta1=0.5, beta2=0.75, epsilon=0.25, always_adapt=True),
        sample(*LAMB, None, np.array([True]), weight_decay=0.25),
    ],
)
def lamb(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Maybe = None,
    skip_update: Maybe = None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    multi_precision: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Maybe]:
    """A step along u = `adam`'s direction + `weight_decay` * Param, scaled by |Param| / |u|.

    The scale is 1 if either L2 norm is 0, and without decay unless `always_adapt`. If SkipUpdate
    is True, nothing changes.
    """
    step = Step(param, master_param, multi_precision)
    g, weights = step.tensor("Grad", grad), step.weights
    m = beta1 * step.tensor("Moment1", moment1) + complement(beta1, g) * g
    v = beta2 * step.tensor("Moment2", moment2) + complement(beta2, g) * g * g
    bias1, bias2 = step.number("Beta1Pow", 1 - beta1_pow), step.number("Beta2Pow", 1 - beta2_pow)
    u = m / bias1 / (f.sqrt(v / bias2) + epsilon) + weight_decay * weights
    rate = step.number("LearningRate", learning_rate)
    if weight_decay > 0 or always_adapt:
        length, stride = (f.sqrt(f.sum(x * x, keepdims=True)) for x in (weights, u))
        rate = rate * f.where((length > 0) & (stride > 0), length / stride, 1)
    news = [weights - rate * u, m, v, beta1_pow * beta1, beta2_pow * beta2]
    olds = [weights, moment1, moment2, beta1_pow, beta2_pow]
    if skip_update is not None:
        skip = only_element("SkipUpdate", skip_update)
        news = [f.where(skip, old, new) for new, old in zip(news, olds)]
    return step.results(news[0], *zip(news[1:], olds[1:]))


@lamb.reference
def _(*inputs: Any, weight_decay: float, beta1: float, beta2: float, **a: Any) -> Any:
    param, g, rate, m, v, power1, power2, master, skip = inputs
    p = master if a["multi_precision"] else param
    if skip is None or not skip.item():
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
        spread = np.sqrt(v / (1 - power2.reshape(()))) + a["epsilon"]
        u = m / (1 - power1.reshape(())) / spread + weight_decay * p
        length, stride = np.linalg.norm(p.ravel()), np.linalg.norm(u.ravel())
        adapts = (weight_decay > 0 or a["always_adapt"]) and length > 0 and stride > 0
        p = p - rate.item() * (length / stride if adapts else 1) * u
        power1, power2 = power1 * beta1, power2 * beta2
    return p, m, v, power1, power2, p if a["multi_precision"] else None


def _for_each(count: int, **lists: Sequence[Any] | None) -> list[tuple[Any, ...]]:
    """A row for each of `count` parameters, from lists by name. An absent list gives None."""
    for name, items in lists.items():
        f.require(
            items is None or len(items) == count,
            f"{name} must have an entry for each of {count} parameters, got {len(items or ())}",
        )
    return list(zip(*(items or [None] * count for items in lists.values())))


def _by_slot(results: Sequence[tuple[Any, ...]]) -> Any:
    return tuple(None if group[0] is None else list(group) for group in zip(*results))


@optimizer(
    inputs=["Param", GRAD, state("Velocity"), RATE, MASTER],
    outputs=["ParamOut", "VelocityOut", "MasterParamOut"],
    samples=[
        sample(SHAPES, SHAPES, SHAPES, [ONE], mu=0.9),
        sample(
            *(SHAPES, SHAPES, SHAPES, ONES, SHAPES),
            mu=0.5,
            use_nesterov=True,
            regularization_method=["l2_decay", ""],
            regularization_coeff=[0.3, 0.2],
            rescale_grad=0.5,
            multi_precision=True,
        ),
    ],
)
def merged_momentum(
    param: Tensors,
    grad: Tensors,
    velocity: Tensors,
    learning_rate: Tensors,
    master_param: Tensors | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Sequence[Literal["", "l2_decay"]] = (),
    regularization_coeff: Sequence[float] = (),
    rescale_grad: float = 1.0,
    multi_precision: bool = False,
) -> tuple[Tensors, Tensors, Tensors | None]:
    """`momentum` for each of Param, with its own regularisation. One LearningRate may serve all."""
    count = len(param)
    rows = _for_each(
        count,
        Param=param,
        Grad=grad,
        Velocity=velocity,
        LearningRate=learning_rate * count if len(learning_rate) == 1 else learning_rate,
        MasterParam=master_param,
        regularization_method=regularization_method or [""] * count,
        regularization_coeff=regularization_coeff if regularization_method else [0.0] * count,
    )
    return _by_slot(
        [
            momentum(
                *inputs,
                mu=mu,
                use_nesterov=use_nesterov,
                regularization_method=method,
                regularization_coeff=coeff,
                rescale_grad=rescale_grad,
                multi_precision=multi_precision,
            )
            for *inputs, method, coeff in rows
        ]
    )


@merged_momentum.reference
def _(*lists: Any, regularization_method: Any, regularization_coeff: Any, **attrs: Any) -> Any:
    results = []
    for i in range(len(lists[0])):
        attrs["regularization_method"] = regularization_method and regularization_method[i]
        attrs["regularization_coeff"] = regularization_method and regularization_coeff[i]
        results.append(momentum_reference(*(xs and xs[i % len(xs)] for xs in lists), **attrs))
    return _by_slot(results)


MERGED_ADAM = SHAPES, SHAPES, ONES, SHAPES, SHAPES, ONES, ONES


@optimizer(
    inputs=[*ADAM_INPUTS, squares("Moment2Max"), MASTER],
    outputs=[*ADAM_OUTPUTS, "Moment2MaxOut", "MasterParamOut"],
    samples=[
        sample(*MERGED_ADAM),
        sample(
            *MERGED_ADAM,
            SHAPES,
            SHAPES,
            beta1=0.5,
            epsilon=0.25,
            amsgrad=True,
            multi_precision=True,
        ),
    ],
)
def merged_adam(
    param: Tensors,
    grad: Tensors,
    learning_rate: Tensors,
    moment1: Tensors,
    moment2: Tensors,
    beta1_pow: Tensors,
    beta2_pow: Tensors,
    moment2_max: Tensors | None = None,
    master_param: Tensors | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    amsgrad: bool = False,
    use_global_beta_pow: bool = False,
    multi_precision: bool = False,
) -> tuple[Tensors, Tensors, Tensors, Tensors, Tensors, Tensors | None, Tensors | None]:
    """`adam` for each of Param."""
    rows = _for_each(
        len(param),
        Param=param,
        Grad=grad,
        LearningRate=learning_rate,
        Moment1=moment1,
        Moment2=moment2,
        Beta1Pow=beta1_pow,
        Beta2Pow=beta2_pow,
        Moment2Max=moment2_max,
        MasterParam=master_param,
    )
    return _by_slot(
        [
            adam(
                *inputs,
                beta1=beta1,
                beta2=beta2,
                epsilon=epsilon,
                amsgrad=amsgrad,
                use_global_beta_pow=use_global_beta_pow,
                multi_precision=multi_precision,
            )
            for inputs in rows
        ]
    )


@merged_adam.reference
def _(*lists: Any, **attrs: Any) -> Any:
    rows = ([xs and xs[i] for xs in lists] for i in range(len(lists[0])))
    return _by_slot([adam_reference(*inputs, None, **attrs) for inputs in rows])


def _scaling(found: bool, scale: tuple[int, int], steps: int, period: int) -> Any:
    """A run of `steps` so far, which ends at `period` good ones, or at one less of bad ones."""
    return sample(
        *(SHAPES, np.array([found]), draw(ONE, *scale), *[draw(ONE, steps, steps + 1)] * 2),
        incr_every_n_steps=period,
        decr_every_n_nan_or_inf=period - 1,
        incr_ratio=2.0,
        decr_ratio=0.25,
    )


@optimizer(
    inputs=[
        *("X", slot("FoundInfinite", [f.bool_])),
        slot("PrevLossScaling", [f.float32, f.float64], domain=(0, math.inf)),
        *(slot("InGoodSteps", [f.int32]), slot("InBadSteps", [f.int32])),
    ],
    outputs=["Out", "LossScaling", "OutGoodSteps", "OutBadSteps"],
    samples=[
        _scaling(False, (1, 9), 2, period=3),
        _scaling(False, (1, 9), 2, period=4),
        _scaling(True, (5, 9), 1, period=3),
        _scaling(True, (1, 3), 1, period=3),
        _scaling(True, (5, 9), 1, period=4),
    ],
)
def update_loss_scaling(
    x: Tensors,
    found_infinite: Tensor,
    prev_loss_scaling: Tensor,
    in_good_steps: Tensor,
    in_bad_steps: Tensor,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool = False,
) -> tuple[Tensors, Tensor, Tensor, Tensor]:
    """Zero each X if FoundInfinite, and count the run of good or of bad steps.

    A run that reaches its `every_n` starts again, and multiplies the scale by its ratio: down to
    no less than 1, or up unless that overflows. With `stop_update` the scale and counts stay.
    """
    found = only_element("FoundInfinite", found_infinite)
    out, scale = [f.where(found, 0, each) for each in x], prev_loss_scaling
    if stop_update:
        return out, scale, in_good_steps, in_bad_steps
    good, bad = f.where(found, 0, in_good_steps + 1), f.where(found, in_bad_steps + 1, 0)
    grows = ~found & (only_element("InGoodSteps", good) == incr_every_n_steps)
    shrinks = found & (only_element("InBadSteps", bad) == decr_every_n_nan_or_inf)
    f.require(scale.size == 1, f"PrevLossScaling must have one element, got {list(scale.shape)}")
    larger = f.cast(scale * incr_ratio, scale.dtype)
    scale = f.where(grows & (abs(larger) < math.inf), larger, scale)
    scale = f.where(shrinks, f.maximum(scale * decr_ratio, 1), scale)
    return out, scale, f.where(grows, 0, good), f.where(shrinks, 0, bad)


@update_loss_scaling.reference
def _(x: list[Array], found: Array, scale: Array, good: Array, bad: Array, **a: Any) -> Any:
    out = [np.zeros_like(each) for each in x] if found.item() else x
    if a["stop_update"]:
        return out, scale, good, bad
    good, bad = (good * 0, bad + 1) if found.item() else (good + 1, bad * 0)
    if found.item() and bad.item() == a["decr_every_n_nan_or_inf"]:
        scale, bad = np.maximum(scale * a["decr_ratio"], 1), bad * 0
    if not found.item() and good.item() == a["incr_every_n_steps"]:
        larger = scale * a["incr_ratio"]
        scale, good = np.where(np.isfinite(larger), larger, scale), good * 0
    return out, scale, good, bad


# In bytes. Paddle's depends on the device, and this is a GPU's.
ALIGNMENT = 256


@optimizer(
    inputs=slot("Input", f.NUMBERS),
    outputs=["Output", "FusedOutput"],
    dtypes=f.NUMBERS,
    samples=[
        sample(SHAPES, copy_data=True),
        sample(SHAPES, set_constant=True, constant=3, align_size=32, user_defined_size_of_dtype=4),
    ],
)
def coalesce_tensor(
    input: Tensors,
    *,
    dtype: DType = f.float32,
    copy_data: bool = False,
    set_constant: bool = False,
    constant: Scalar = 0.0,
    use_align: bool = True,
    align_size: int = -1,
    user_defined_size_of_dtype: int = -1,
) -> tuple[Tensors, Tensor]:
    """One vector with room for each of Input, and copies of its parts in their shapes.

    It holds Input with `copy_data`, else `constant` with `set_constant`, and else zeros. With
    `use_align` each part takes a multiple of `align_size` bytes, by default 256.
    """
    f.require(all(x.dtype == dtype for x in input), f"every Input must be {dtype}")
    item = dtype.itemsize if user_defined_size_of_dtype == -1 else user_defined_size_of_dtype
    unit = (align_size if align_size > 0 else ALIGNMENT) if use_align else item
    f.require(item > 0 and unit % item == 0, f"cannot align {item}-byte items to {unit} bytes")
    value = constant if set_constant and not copy_data else 0
    parts = input if copy_data else [f.full(x.shape, value, dtype) for x in input]
    vectors = [f.pad(f.reshape(x, [x.size]), [(0, -x.size % (unit // item))], value) for x in parts]
    return parts, f.concat(vectors, 0)


@coalesce_tensor.reference
def _(input: list[Array], *, copy_data: bool, **a: Any) -> Any:
    item = a["user_defined_size_of_dtype"]
    item = a["dtype"].itemsize if item == -1 else item
    unit = (a["align_size"] if a["align_size"] > 0 else 256) // item if a["use_align"] else 1
    starts = np.cumsum([0, *(math.ceil(x.size / unit) * unit for x in input)])
    value = a["constant"] if a["set_constant"] and not copy_data else 0
    fused = np.full(starts[-1], value, input[0].dtype)
    parts = [fused[start : start + x.size].reshape(x.shape) for start, x in zip(starts, input)]
    for part, x in zip(parts, input if copy_data else ()):
        part[...] = x
    return parts, fused
