"""RNN, GRU and LSTM. The usual forms become the op `rnn`, and the others a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ... import ops
from ..._errors import BadValue
from ..._program.variable import Variable
from .control_flow import scan
from .indexing import reversed_within
from .sizes import fixed_size, size
from .table import converters

Activation = Callable[[Variable], Variable]

# By name: the function of x, alpha and beta, and the defaults of those that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Variable], tuple[float, ...]]] = {
    "relu": (lambda x: ops.relu(x), ()),
    "tanh": (Variable.tanh, ()),
    "sigmoid": (Variable.sigmoid, ()),
    "softsign": (lambda x: ops.softsign(x), ()),
    "softplus": (lambda x: ops.softplus(x), ()),
    "elu": (lambda x, a: ops.elu(x, alpha=a), (1.0,)),
    "leakyrelu": (lambda x, a: ops.leaky_relu(x, alpha=a), (0.01,)),
    "thresholdedrelu": (lambda x, a: ops.thresholded_relu(x, threshold=a), (1.0,)),
    "affine": (lambda x, a, b: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: a * (b * x).tanh(), (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: ops.hardsigmoid(x, slope=a, offset=b), (0.2, 0.5)),
}
# By op: the usual activations, the mode of `rnn`, and where its gates are among ONNX's.
_KINDS: dict[str, tuple[list[str], Any, list[int]]] = {
    "RNN": (["tanh"], "RNN_TANH", [0]),
    "GRU": (["sigmoid", "tanh"], "GRU", [1, 0, 2]),
    "LSTM": (["sigmoid", "tanh", "tanh"], "LSTM", [0, 2, 3, 1]),
}


@dataclass(frozen=True)
class _Cell:
    """One direction. `weights` are the two matrices and their two biases."""

    kind: str
    weights: list[Variable]
    peepholes: Variable | None
    activations: Sequence[Activation]
    clip: float | None
    input_forget: int
    linear_before_reset: int

    def step(self, fed: Variable, h: Variable, c: Any = None) -> list[Variable]:
        _, matrix, _, bias = self.weights
        recurred, (f, *others) = h.matmul(matrix, transpose_y=True) + bias, self.activations
        if self.kind == "RNN":
            return [f(self._limited(fed + recurred))]
        if self.kind == "LSTM":
            return self._remember(*(fed + recurred).split(4, 1), c)
        (x_z, x_r, x_h), (h_z, h_r, h_h) = fed.split(3, 1), recurred.split(3, 1)
        update, reset = f(self._limited(x_z + h_z)), f(self._limited(x_r + h_r))
        if self.linear_before_reset:
            h_h = reset * h_h
        else:
            h_h = (reset * h).matmul(matrix.split(3)[2], transpose_y=True) + bias.split(3)[2]
        return [(1 - update) * others[0](self._limited(x_h + h_h)) + update * h]

    def _remember(self, *gates: Variable) -> list[Variable]:
        (admit, show, keep, news, c), (f, g, h) = gates, self.activations
        p_admit, p_show, p_keep = [0] * 3 if self.peepholes is None else self.peepholes.split(3)
        admit = f(self._limited(admit + p_admit * c))
        keep = 1 - admit if self.input_forget else f(self._limited(keep + p_keep * c))
        c = keep * c + admit * g(self._limited(news))
        return [f(self._limited(show + p_show * c)) * h(c), c]

    def _limited(self, x: Variable) -> Variable:
        return x if self.clip is None else x.clip(-self.clip, self.clip)

    def loop(self, x: Variable, states: list[Variable], lengths: Any) -> list[Variable]:
        """The hidden state at each step, and the last states."""
        fed = x.matmul(self.weights[0], transpose_y=True) + self.weights[2]

        def step(t: Variable, *before: Variable) -> list[Variable]:
            after = self.step(fed[t], *before)
            results: Any = zip([*after, after[0]], [*before, 0])
            return [
                y if lengths is None else ops.where(t < lengths[:, None], y, old)
                for y, old in results
            ]

        *last, hidden = scan(step, states, size(x, 0))
        return [hidden, *last]

    def fused(self, x: Variable, states: list[Variable], lengths: Any) -> list[Variable]:
        _, mode, order = _KINDS[self.kind]
        gates = [w.split(len(order)) for w in self.weights]
        hidden, last = ops.rnn(
            x,
            [state[None] for state in states],
            [ops.concat([parts[i] for i in order]) for parts in gates],
            lengths,
            mode=mode,
            input_size=fixed_size(self.weights[0], 1),
            hidden_size=fixed_size(self.weights[1], 1),
        )
        return [hidden, *(state[0] for state in last)]


def _activations(names: list[str], *parameters: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has them."""
    supplies = [*map(iter, parameters)]

    def bound(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name]
        values = [*map(next, supplies, defaults)]
        return lambda x: function(x, *values)

    return [*map(bound, names)]


def _recurrent(
    kind: str,
    x: Variable,
    w: Variable,
    r: Variable,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Variable, ...]:
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    usual, width = _KINDS[kind][0], fixed_size(r, 2)
    if hidden_size not in (None, width) or w.shape[0] not in (-1, len(ways)):
        raise BadValue(f"{w!r} and {r!r} do not fit hidden_size {hidden_size} and {direction!r}")
    names = [name.lower() for name in activations] or usual * len(ways)
    functions = _activations(names, activation_alpha, activation_beta)
    is_usual = names == usual * (len(names) // len(usual)) and peepholes is clip is None
    is_usual = is_usual and not input_forget and (kind != "GRU" or bool(linear_before_reset))

    x, h, c = (y.transpose([1, 0, 2]) if layout and y is not None else y for y in (x, h, c))
    if bias is None:
        bias = ops.fill_constant(shape=[len(ways), 2 * fixed_size(r, 1)], dtype=x.dtype)
    zeros = ops.fill_constant(shape=[len(ways), size(x, 1), width], dtype=x.dtype)
    states = [zeros if y is None else y for y in (h, c)][: 1 + (kind == "LSTM")]
    results = []
    for i, backwards in enumerate(ways):
        weights = [w[i], r[i], *bias[i].split(2)]
        own = None if peepholes is None else peepholes[i], functions[i * len(usual) :][: len(usual)]
        cell = _Cell(kind, weights, *own, clip, input_forget, linear_before_reset)
        turned = partial(_turned, lengths=lengths, backwards=backwards)
        sweep = cell.fused if is_usual else cell.loop
        hidden, *last = sweep(turned(x), [state[i] for state in states], lengths)
        results.append([turned(hidden), *last])
    y, *last = (ops.stack(group, axis=int(i == 0)) for i, group in enumerate(zip(*results)))
    if layout:
        return y.transpose([2, 0, 1, 3]), *(state.transpose([1, 0, 2]) for state in last)
    return y, *last


def _turned(x: Variable, lengths: Variable | None, backwards: bool) -> Variable:
    if not backwards:
        return x
    return ops.flip(x, axis=[0]) if lengths is None else reversed_within(x, lengths, 1, 0)


converters({kind: partial(_recurrent, kind) for kind in _KINDS})
