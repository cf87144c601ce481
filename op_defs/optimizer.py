"""One step of an optimiser. Each output `<Slot>Out` is the new value of input `<Slot>`.

With `multi_precision` the step is applied to MasterParam, a wider copy of a half Param.
"""

import math
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from graphops import draw, op, sample, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from ._averages import complement

Maybe: TypeAlias = Tensor | None

SHAPE = (5, 7)
ONE = (1,)

optimizer = partial(op, grad=False)
state = partial(slot, dtypes=f.FLOATS)
squares = partial(state, domain=(0, math.inf))
GRAD = state("Grad")
RATE = state("LearningRate", domain=(0, math.inf))
MASTER = slot("MasterParam", [f.float32, f.float64])


class Step:
    """Brings every input to the dtype of the weights, and each result back to its own."""

    def __init__(self, param: Tensor, master: Maybe, multi_precision: bool) -> None:
        f.require(master is not None or not multi_precision, "multi_precision needs MasterParam")
        self.param = param
        self.master = master if multi_precision else None
        self.weights = param if self.master is None else self.master
        self.tensor("MasterParam", self.weights)

    def tensor(self, name: str, x: Tensor) -> Tensor:
        f.require(
            f.shapes_agree(x.shape, self.param.shape),
            f"{name} must have Param's shape, {list(self.param.shape)}, got {list(x.shape)}",
        )
        return f.astype(x, self.weights.dtype)

    def number(self, name: str, x: Tensor) -> Tensor:
        return f.astype(only_element(name, x), self.weights.dtype)

    def results(self, weights: Tensor, *states: tuple[Maybe, Maybe]) -> Any:
        """ParamOut, then an output for each (new value, input) pair, then MasterParamOut."""
        pairs = (weights, self.param), *states, (weights, self.master)
        return tuple(
            None if new is None or old is None else f.astype(new, old.dtype) for new, old in pairs
        )


def only_element(name: str, x: Tensor) -> Tensor:
    f.require(x.size == 1, f"{name} must have one element, got shape {list(x.shape)}")
    return f.reshape(x, ())


@optimizer(
    inputs=["Param", RATE, GRAD, MASTER],
    outputs=["ParamOut", "MasterParamOut"],
    samples=[sample(SHAPE, ONE, SHAPE), sample(SHAPE, (), SHAPE, SHAPE, multi_precision=True)],
)
def sgd(
    param: Tensor,
    learning_rate: Tensor,
    grad: Tensor,
    master_param: Maybe = None,
    *,
    multi_precision: bool = False,
) -> tuple[Tensor, Maybe]:
    """Param - LearningRate * Grad."""
    step = Step(param, master_param, multi_precision)
    rate, g = step.number("LearningRate", learning_rate), step.tensor("Grad", grad)
    return step.results(step.weights - rate * g)


@sgd.reference
def _(param: Array, rate: Array, g: Array, master: Array, *, multi_precision: bool) -> Any:
    p = (master if multi_precision else param) - rate.item() * g
    return p, p if multi_precision else None


@optimizer(
    inputs=["Param", GRAD, state("Velocity"), RATE, MASTER],
    outputs=["ParamOut", "VelocityOut", "MasterParamOut"],
    samples=[
        sample(SHAPE, SHAPE, SHAPE, ONE, mu=0.9),
        sample(
            *(SHAPE, SHAPE, SHAPE, ONE, SHAPE),
            mu=0.5,
            use_nesterov=True,
            regularization_method="l2_decay",
            regularization_coeff=0.3,
            rescale_grad=0.5,
            multi_precision=True,
        ),
    ],
)
def momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    learning_rate: Tensor,
    master_param: Maybe = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
    rescale_grad: float = 1.0,
    multi_precision: bool = False,
) -> tuple[Tensor, Tensor, Maybe]:
    """v = mu * Velocity + g, then a step along v, or along g + mu * v with `use_nesterov`.

    g is `rescale_grad` * Grad, plus `regularization_coeff` * Param for "l2_decay".
    """
    step = Step(param, master_param, multi_precision)
    g = rescale_grad * step.tensor("Grad", grad)
    if regularization_method:
        g += regularization_coeff * step.weights
    v = mu * step.tensor("Velocity", velocity) + g
    change = step.number("LearningRate", learning_rate) * (g + mu * v if use_nesterov else v)
    return step.results(step.weights - change, (v, velocity))


@momentum.reference
def momentum_reference(
    param: Array, g: Array, v: Array, rate: Array, master: Array, *, mu: float, **a: Any
) -> Any:
    p = master if a["multi_precision"] else param
    g = g * a["rescale_grad"] + (a["regularization_coeff"] * p if a["regularization_method"] else 0)
    v = mu * v + g
    p = p - rate.item() * (g + mu * v if a["use_nesterov"] else v)
    return p, v, p if a["multi_precision"] else None


ADAM = (SHAPE, SHAPE, ONE, SHAPE, SHAPE, ONE, ONE)
AdamResults: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Maybe, Maybe]
adam_family = partial(
    optimizer,
    inputs=[
        *("Param", GRAD, RATE, state("Moment1"), squares("Moment2")),
        *(state("Beta1Pow", domain=(0, 0.999)), state("Beta2Pow", domain=(0, 0.999))),
        *(squares("Moment2Max"), MASTER, slot("SkipUpdate", [f.bool_])),
    ],
    outputs=[
        *("ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"),
        *("Moment2MaxOut", "MasterParamOut"),
    ],
    samples=[
        sample(*ADAM),
        sample(*ADAM, SHAPE, SHAPE, np.array([False]), amsgrad=True, multi_precision=True),
        sample(*ADAM, None, None, np.array([True])),
        sample(*ADAM, beta1=0.5, beta2=0.75, epsilon=0.25, use_global_beta_pow=True),
    ],
)


@adam_family(special={"with_decay": [True], "lr_ratio": [0.5]})
def adamw(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    moment2_max: Maybe = None,
    master_param: Maybe = None,
    skip_update: Maybe = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lr_ratio: float = 1.0,
    coeff: float = 0.01,
    with_decay: bool = False,
    amsgrad: bool = False,
    use_global_beta_pow: bool = False,
    multi_precision: bool = False,
) -> AdamResults:
    """`adam` at rate = `lr_ratio` * LearningRate. `with_decay` first scales by 1 - rate * coeff."""
    step = Step(param, master_param, multi_precision)
    rate = lr_ratio * step.number("LearningRate", learning_rate)
    g = step.tensor("Grad", grad)
    m = beta1 * step.tensor("Moment1", moment1) + complement(beta1, g) * g
    v = peak = beta2 * step.tensor("Moment2", moment2) + complement(beta2, g) * g * g
    f.require(moment2_max is not None or not amsgrad, "amsgrad needs Moment2Max")
    if amsgrad and moment2_max is not None:
        peak = f.maximum(v, step.tensor("Moment2Max", moment2_max))
    bias1, bias2 = step.number("Beta1Pow", 1 - beta1_pow), step.number("Beta2Pow", 1 - beta2_pow)
    weights = step.weights * (1 - rate * coeff) if with_decay else step.weights
    weights -= rate / bias1 * m / (f.sqrt(peak / bias2) + epsilon)

    def unless_skipped(new: Tensor, old: Maybe) -> tuple[Tensor, Maybe]:
        if skip_update is None or old is None:
            return new, old
        return f.where(only_element("SkipUpdate", skip_update), old, new), old

    return step.results(
        unless_skipped(weights, step.weights)[0],
        unless_skipped(m, moment1),
        unless_skipped(v, moment2),
        unless_skipped(beta1_pow if use_global_beta_pow else beta1_pow * beta1, beta1_pow),
        unless_skipped(beta2_pow if use_global_beta_pow else beta2_pow * beta2, beta2_pow),
        unless_skipped(peak, moment2_max if amsgrad else None),
    )


@adamw.reference
def adam_reference(*inputs: Any, beta1: float, beta2: float, amsgrad: bool, **a: Any) -> Any:
    param, g, learning_rate, m, v, power1, power2, peak, master, skip = inputs
    p = master if a["multi_precision"] else param
    if skip is None or not skip.item():
        rate = learning_rate.item() * a.get("lr_ratio", 1)
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
        peak = np.maximum(peak, v) if amsgrad else v
        direction = m / (np.sqrt(peak / (1 - power2.reshape(()))) + a["epsilon"])
        p = p * (1 - rate * a["coeff"]) if a.get("with_decay") else p
        p = p - rate * direction / (1 - power1.reshape(()))
        if not a["use_global_beta_pow"]:
            power1, power2 = power1 * beta1, power2 * beta2
    return p, m, v, power1, power2, peak if amsgrad else None, p if a["multi_precision"] else None


@adam_family()
def adam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    moment2_max: Maybe = None,
    master_param: Maybe = None,
    skip_update: Maybe = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    amsgrad: bool = False,
    use_global_beta_pow: bool = False,
    multi_precision: bool = False,
) -> AdamResults:
    """Param - LearningRate / (1 - Beta1Pow) * m / (sqrt(v / (1 - Beta2Pow)) + epsilon).

    m and v are the updated running means of Grad and its square; `amsgrad` uses the largest v so
    far. The powers advance unless `use_global_beta_pow`. If SkipUpdate is True, nothing changes.
    """
    return adamw(
        *(param, grad, learning_rate, moment1, moment2, beta1_pow, beta2_pow),
        *(moment2_max, master_param, skip_update),
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        amsgrad=amsgrad,
        use_global_beta_pow=use_global_beta_pow,
        multi_precision=multi_precision,
    )


adam.reference(adam_reference)


@optimizer(
    inputs=["Param", GRAD, squares("Moment"), RATE, MASTER],
    outputs=["ParamOut", "MomentOut", "MasterParamOut"],
    samples=[
        sample(SHAPE, SHAPE, SHAPE, ONE),
        sample(SHAPE, SHAPE, SHAPE, ONE, SHAPE, epsilon=0.25, multi_precision=True),
    ],
)
def adagrad(
    param: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    master_param: Maybe = None,
    *,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> tuple[Tensor, Tensor, Maybe]:
    """Param - LearningRate * Grad / (sqrt(Moment + Grad**2) + epsilon)."""
    step = Step(param, master_param, multi_precision)
    rate, g = step.number("LearningRate", learning_rate), step.tensor("Grad", grad)
    total = step.tensor("Moment", moment) + g * g
    return step.results(step.weights - rate * g / (f.sqrt(total) + epsilon), (total, moment))


@adagrad.reference
def _(param: Array, g: Array, total: Array, rate: Array, master: Array, **a: Any) -> Any:
    total = total + g**2
    p = master if a["multi_precision"] else param
    p = p - rate.item() * g / (np.sqrt(total) + a["epsilon"])
    return p, total, p if a["multi_precision"] else None


@optimizer(
    inputs=["Param", GRAD, squares("AvgSquaredGrad"), squares("AvgSquaredUpdate"), RATE, MASTER],
    outputs=["ParamOut", "AvgSquaredGradOut", "AvgSquaredUpdateOut", "MasterParamOut"],
    samples=[
        sample(SHAPE, SHAPE, SHAPE, SHAPE, ONE),
        sample(SHAPE, SHAPE, SHAPE, SHAPE, ONE, SHAPE, rho=0.5, epsilon=0.25, multi_precision=True),
    ],
)
def adadelta(
    param: Tensor,
    grad: Tensor,
    avg_squared_grad: Tensor,
    avg_squared_update: Tensor,
    learning_rate: Tensor,
    master_param: Maybe = None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Maybe]:
    """A step along Grad, scaled by the running size of updates over that of gradients."""
    step = Step(param, master_param, multi_precision)
    rate, g = step.number("LearningRate", learning_rate), step.tensor("Grad", grad)
    grads = rho * step.tensor("AvgSquaredGrad", avg_squared_grad) + complement(rho, g) * g * g
    updates = step.tensor("AvgSquaredUpdate", avg_squared_update)
    update = f.sqrt((updates + epsilon) / (grads + epsilon)) * g
    updates = rho * updates + complement(rho, g) * update * update
    weights = step.weights - rate * update
    return step.results(weights, (grads, avg_squared_grad), (updates, avg_squared_update))


@adadelta.reference
def _(*inputs: Array, rho: float, epsilon: float, multi_precision: bool) -> Any:
    param, g, grads, updates, rate, master = inputs
    grads = rho * grads + (1 - rho) * g**2
    update = -g * np.sqrt((updates + epsilon) / (grads + epsilon))
    p = (master if multi_precision else param) + rate.item() * update
    return p, grads, rho * updates + (1 - rho) * update**2, p if multi_precision else None


@optimizer(
    inputs=[
        *("Param", squares("MeanSquare"), GRAD, state("Moment"), RATE),
        *(state("MeanGrad"), MASTER),
    ],
    outputs=["ParamOut", "MomentOut", "MeanSquareOut", "MeanGradOut", "MasterParamOut"],
    samples=[
        sample(SHAPE, SHAPE, SHAPE, SHAPE, ONE, momentum=0.5, epsilon=0.25),
        sample(
            *(SHAPE, draw(SHAPE, 1, 2), SHAPE, SHAPE, ONE, draw(SHAPE, -1, 1), SHAPE),
            centered=True,
            multi_precision=True,
        ),
        sample(SHAPE, SHAPE, SHAPE, SHAPE, ONE, SHAPE, decay=0.5),
    ],
)
def rmsprop(
    param: Tensor,
    mean_square: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    mean_grad: Maybe = None,
    master_param: Maybe = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Maybe, Maybe]:
    """A step along Grad over its running root mean square, or its deviation if `centered`."""
    step = Step(param, master_param, multi_precision)
    rate, g = step.number("LearningRate", learning_rate), step.tensor("Grad", grad)
    square = spread = decay * step.tensor("MeanSquare", mean_square) + complement(decay, g) * g * g
    f.require(mean_grad is not None or not centered, "centered needs MeanGrad")
    mean = mean_grad
    if centered and mean_grad is not None:
        mean = decay * step.tensor("MeanGrad", mean_grad) + complement(decay, g) * g
        spread = square - mean * mean
    change = momentum * step.tensor("Moment", moment) + rate * g / f.sqrt(spread + epsilon)
    states = (change, moment), (square, mean_square), (mean, mean_grad)
    return step.results(step.weights - change, *states)


@rmsprop.reference
def _(*inputs: Array, epsilon: float, decay: float, centered: bool, **a: Any) -> Any:
    param, square, g, moment, rate, mean, master = inputs
    square = decay * square + (1 - decay) * g**2
    mean = decay * mean + (1 - decay) * g if centered else mean
    size = np.sqrt(square - (mean**2 if centered else 0) + epsilon)
    moment = a["momentum"] * moment + rate.item() * g / size
    p = (master if a["multi_precision"] else param) - moment
    return p, moment, square, mean, p if a["multi_precision"] else None


@optimizer(
    inputs=["X", state("Scale", domain=(0, math.inf))],
    outputs=["Out", "FoundInfinite"],
    samples=[sample([SHAPE, (3,)], ONE), sample([(4,), np.array([1, np.inf, 2])], draw((), 1, 2))],
)
def check_finite_and_unscale(x: list[Tensor], scale: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each X / Scale, and a bool [1] that tells whether any X holds an infinity or NaN."""
    divisor, finite = only_element("Scale", scale), f.full(ONE, True, f.bool_)
    for each in x:
        finite &= f.all(abs(each) < math.inf)
    return [each / f.astype(divisor, each.dtype) for each in x], ~finite


@check_finite_and_unscale.reference
def _(x: list[Array], scale: Array) -> tuple[list[Array], Array]:
    found = not all(np.isfinite(each).all() for each in x)
    return [each / scale.reshape(()) for each in x], np.array([found])
