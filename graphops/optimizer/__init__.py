"""Optimisers. `minimize` appends the gradient ops, and then an update op for each parameter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._arguments import checked_number, entry_point
from .._declare.registry import find_builtin
from .._dtypes import DType, compute_type, float32, promote
from .._errors import BadType, BadValue
from .._program.backward import append_backward
from .._program.clipping import GradientClip
from .._program.operator import Operator
from .._program.program import (
    Block,
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from .._program.variable import Variable, VarType
from .._runtime.scope import Scope, global_scope
from ..initializer import Constant
from . import lr

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer"]


class Optimizer(ABC):
    """What the optimisers share.

    `learning_rate` is a number, a schedule from `lr`, or a Variable to feed or compute.
    `parameters` defaults to all that the loss depends on. `grad_clip` acts before `weight_decay`.
    With `multi_precision`, each half parameter has a float32 copy that takes the updates.
    """

    @entry_point
    def __init__(
        self,
        learning_rate: float | Variable | lr.LRScheduler = 0.001,
        parameters: Sequence[Variable | str] | None = None,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
        *,
        multi_precision: bool = False,
    ) -> None:
        if not isinstance(grad_clip, GradientClip | None):
            raise BadType(
                f"grad_clip must be like nn.ClipGradByGlobalNorm(1), got {grad_clip!r:.40}"
            )
        self._grad_clip = grad_clip
        if not isinstance(learning_rate, Variable | lr.LRScheduler):
            learning_rate = checked_number("learning_rate", learning_rate)
        self._learning_rate = learning_rate
        self._rate_variables: list[Variable] = []
        self._parameters = parameters
        self._weight_decay = checked_number(
            "weight_decay", 0 if weight_decay is None else weight_decay
        )
        self._multi_precision = bool(multi_precision)

    @entry_point
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Sequence[Variable | str] | None = None,
        no_grad_set: Iterable[Variable | str] | None = None,
    ) -> tuple[list[Operator], list[tuple[Variable, Variable]]]:
        """Make each run of the loss's Program one training step.

        Returns the update ops, and the `(parameter, gradient)` pairs.
        """
        chosen = self._parameters if parameters is None else parameters
        pairs = append_backward(loss, chosen, no_grad_set)
        if not pairs:
            raise BadValue(f"the loss {loss.name!r} depends on no trainable parameter")
        with program_guard(default_main_program(), startup_program):
            return self.apply_gradients(pairs), pairs

    @entry_point
    def apply_gradients(self, params_grads: Sequence[tuple[Variable, Variable]]) -> list[Operator]:
        """The second half of `minimize`, for gradients that were changed first."""
        if not params_grads:
            return []
        block: Block = params_grads[0][1].block.program.current_block()
        pairs = [
            (block._own(x, "a parameter"), block._own(g, "a gradient")) for x, g in params_grads
        ]
        for parameter, _ in pairs:
            if not parameter.persistable:
                raise BadValue(f"cannot train {parameter.name!r}: make it with create_parameter()")
        rate = self._rate(block, promote(float32, *(parameter.dtype for parameter, _ in pairs)))
        pairs = self._grad_clip(pairs) if self._grad_clip else pairs
        # Every gradient is complete before the first parameter changes.
        decayed = [(x, self._decayed(x, g)) for x, g in pairs]
        return [self._append_update(block, x, g, rate) for x, g in decayed]

    def _rate(self, block: Block, dtype: DType) -> Variable:
        rate = self._learning_rate
        if isinstance(rate, Variable):
            return rate
        name = block._stored_name("learning_rate")
        if isinstance(rate, lr.LRScheduler):
            # A run uploads the rate only when it is another array.
            as_array = lru_cache(1)(lambda value: np.array(value, dtype))
            return block._create_supplied(name, VarType((), dtype), lambda: as_array(rate()))
        self._rate_variables.append(block._create_stored(name, (), dtype, Constant(rate)))
        return self._rate_variables[-1]

    @entry_point
    def set_lr(self, value: float, scope: Scope | None = None) -> None:
        """Change the learning rate of the runs that follow. Nothing is compiled again."""
        if isinstance(self._learning_rate, Variable):
            raise BadValue(f"the learning rate is the variable {self._learning_rate.name!r}")
        if isinstance(self._learning_rate, lr.LRScheduler):
            raise BadValue("the learning rate follows a schedule; call the schedule's step()")
        self._learning_rate = checked_number("learning_rate", value)
        for rate in self._rate_variables:
            (global_scope() if scope is None else scope)[rate.name] = rate.dtype.type(value)

    def _decayed(self, parameter: Variable, gradient: Variable) -> Variable:
        return gradient + self._weight_decay * parameter if self._weight_decay else gradient

    def _append_update(
        self, block: Block, parameter: Variable, gradient: Variable, rate: Variable
    ) -> Operator:
        dtype: DType = compute_type(parameter.dtype)
        updated = {"Param": parameter}

        def add_state(slot: str, value: float = 0, shape: Sequence[int] = parameter.shape) -> None:
            name = block._unused(f"{parameter.name}.{slot}")
            updated[slot] = block._create_stored(name, shape, dtype, Constant(value))

        op_type, attrs = self._update(parameter, add_state)
        if self._multi_precision and dtype != parameter.dtype:
            startup = default_startup_program().global_block()
            if not startup.has_var(parameter.name):
                raise BadValue(f"multi_precision needs {parameter.name!r} in the startup program")
            add_state("MasterParam")
            master = updated["MasterParam"].name
            startup._apply("cast", {"X": parameter.name}, {"out_dtype": dtype}, master)
            attrs["multi_precision"] = True
        inputs = {**updated, "Grad": gradient, "LearningRate": rate}
        outputs = {f"{slot}Out": x for slot, x in updated.items()}
        return block._append(find_builtin(op_type), inputs, outputs, attrs)

    @abstractmethod
    def _update(
        self, parameter: Variable, add_state: Callable[..., None]
    ) -> tuple[str, dict[str, Any]]:
        """Add the state that one parameter needs, and name its update op and attributes."""


class SGD(Optimizer):
    """Gradient descent. `weight_decay` times the parameter is added to its gradient."""

    def _update(
        self, parameter: Variable, add_state: Callable[..., None]
    ) -> tuple[str, dict[str, Any]]:
        return "sgd", {}


class Momentum(Optimizer):
    """Gradient descent along a running sum of gradients, which decays by `momentum`."""

    @entry_point
    def __init__(
        self,
        learning_rate: float | Variable | lr.LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Sequence[Variable | str] | None = None,
        use_nesterov: bool = False,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
        *,
        multi_precision: bool = False,
    ) -> None:
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, multi_precision=multi_precision
        )
        self._attrs = {"mu": checked_number("momentum", momentum), "use_nesterov": use_nesterov}

    def _update(
        self, parameter: Variable, add_state: Callable[..., None]
    ) -> tuple[str, dict[str, Any]]:
        add_state("Velocity")
        return "momentum", dict(self._attrs)


class Adam(Optimizer):
    """Adam (Kingma and Ba). `weight_decay` times the parameter is added to its gradient."""

    @entry_point
    def __init__(
        self,
        learning_rate: float | Variable | lr.LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Sequence[Variable | str] | None = None,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
        *,
        amsgrad: bool = False,
        multi_precision: bool = False,
    ) -> None:
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, multi_precision=multi_precision
        )
        self._attrs = {
            "beta1": checked_number("beta1", beta1, below=1),
            "beta2": checked_number("beta2", beta2, below=1),
            "epsilon": checked_number("epsilon", epsilon),
            "amsgrad": bool(amsgrad),
        }

    def _update(
        self, parameter: Variable, add_state: Callable[..., None]
    ) -> tuple[str, dict[str, Any]]:
        add_state("Moment1")
        add_state("Moment2")
        add_state("Beta1Pow", self._attrs["beta1"], ())
        add_state("Beta2Pow", self._attrs["beta2"], ())
        if self._attrs["amsgrad"]:
            add_state("Moment2Max")
        return "adam", dict(self._attrs)


class AdamW(Adam):
    """Adam, with `weight_decay` applied to the parameter itself (Loshchilov and Hutter).

    `apply_decay_param_fun` takes a parameter's name, and says whether it decays.
    """

    @entry_point
    def __init__(
        self,
        learning_rate: float | Variable | lr.LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Sequence[Variable | str] | None = None,
        weight_decay: float = 0.01,
        *,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: GradientClip | None = None,
        amsgrad: bool = False,
        multi_precision: bool = False,
    ) -> None:
        arguments = learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip
        super().__init__(*arguments, amsgrad=amsgrad, multi_precision=multi_precision)
        self._attrs["coeff"] = checked_number("weight_decay", weight_decay)
        if not (apply_decay_param_fun is None or callable(apply_decay_param_fun)):
            raise BadType(
                f"apply_decay_param_fun must be a function, got {apply_decay_param_fun!r}"
            )
        self._decays = apply_decay_param_fun or (lambda name: True)

    def _update(
        self, parameter: Variable, add_state: Callable[..., None]
    ) -> tuple[str, dict[str, Any]]:
        _, attrs = super()._update(parameter, add_state)
        decays = self._attrs["coeff"] > 0 and bool(self._decays(parameter.name))
        return "adamw", attrs | {"with_decay": decays}
