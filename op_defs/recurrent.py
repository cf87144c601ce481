"""Ops that step through time. Each step is part of the graph, so a new length is traced anew."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from .activation import relu
from .normalization import log_softmax
from .random import dropout, splitmix_uniform

States: TypeAlias = list[Tensor]

# The steps, the batch, the sizes of an input and of a state, the classes, and the labels.
T, B, E, H, C, L = map(size, "TBEHCL", (2, 2, 3, 2, 5, 2))
MOST_STEPS = 4096
GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _steps(x: Tensor) -> range:
    """There are none while the length is unknown, when only shapes are wanted."""
    f.require(x.shape[0] <= MOST_STEPS, f"expected up to {MOST_STEPS} steps, got {x.shape[0]}")
    return range(x.shape[0] if f.surely(x.shape[0] > 0) else 0)


def _lengths(name: str, lengths: Tensor | None, batch: int, most: int) -> Tensor:
    """As an int64 column. Without `lengths`, every sequence has the `most`."""
    if lengths is None:
        return f.full((batch, 1), 0, f.int64) + most
    f.require(
        f.shapes_agree(lengths.shape, [batch]),
        f"{name} must have shape {[batch]}, got {list(lengths.shape)}",
    )
    f.require((lengths >= 0) & (lengths <= most), f"{name} must be from 0 to {most}")
    return f.cast(lengths, f.int64)[:, None]


def _cell(mode: str, fed: Tensor, recurred: Tensor, states: States) -> States:
    """The next states, from the gates' terms in the input and in the last hidden state."""

    def gates(x: Tensor) -> list[Tensor]:
        width = states[0].shape[-1]
        return [f.narrow(x, 1, n * width, width) for n in range(GATES[mode])]

    if mode == "LSTM":
        admit, keep, news, show = (x + h for x, h in zip(gates(fed), gates(recurred)))
        memory = f.sigmoid(keep) * states[1] + f.sigmoid(admit) * f.tanh(news)
        return [f.sigmoid(show) * f.tanh(memory), memory]
    if mode == "GRU":
        (x_reset, x_keep, x_news), (h_reset, h_keep, h_news) = gates(fed), gates(recurred)
        keep, news = x_keep + h_keep, f.tanh(x_news + f.sigmoid(x_reset + h_reset) * h_news)
        return [f.sigmoid(keep) * states[0] + f.sigmoid(-keep) * news]
    return [(f.tanh if mode == "RNN_TANH" else relu)(fed + recurred)]


def _sweep(
    mode: str, x: Tensor, states: States, weights: list[Tensor], lengths: Tensor, backward: bool
) -> tuple[Tensor, States]:
    """One layer in one direction: the hidden state at each step, and the last states."""
    w_input, w_hidden, b_input, b_hidden = weights
    fed, outputs = f.matmul(x, f.transpose(w_input, (1, 0))) + b_input, []
    w_hidden, order = f.transpose(w_hidden, (1, 0)), -1 if backward else 1
    for t in _steps(x)[::order]:
        recurred = f.matmul(states[0], w_hidden) + b_hidden
        news, is_live = _cell(mode, fed[t], recurred, states), t < lengths
        states = [f.where(is_live, new, old) for new, old in zip(news, states)]
        outputs.append(f.where(is_live, news[0], 0)[None])
    if not outputs:
        return f.full((*x.shape[:2], states[0].shape[-1]), 0, x.dtype), states
    return f.concat(outputs[::order], 0), states


def _weight_shapes(
    mode: str, inputs: int, hidden: int, layers: int, ways: int
) -> list[tuple[int, ...]]:
    rows = GATES[mode] * hidden
    widths = [hidden * ways if cell >= ways else inputs for cell in range(layers * ways)]
    matrices = [(rows, columns) for width in widths for columns in (width, hidden)]
    return [*matrices, *[(rows,)] * len(matrices)]


def _rnn_sample(mode: str, layers: int, ways: int, lengths: Any = None, **attrs: Any) -> Any:
    weights = [draw(shape, -0.5, 0.5) for shape in _weight_shapes(mode, E, H, layers, ways)]
    states = [(layers * ways, B, H)] * (2 if mode == "LSTM" else 1)
    sizes = {"input_size": E, "hidden_size": H, "num_layers": layers, "is_bidirec": ways == 2}
    return sample((T, B, E), states, weights, lengths, mode=mode, **sizes, **attrs)


@op(
    inputs=["Input", "PreState", "WeightList", slot("SequenceLength", f.INDICES)],
    outputs=["Out", "State"],
    samples=[
        _rnn_sample("LSTM", 1, 1),
        _rnn_sample("GRU", 1, 2, draw((B,), 1, T + 1)),
        _rnn_sample("RNN_TANH", 2, 1, dropout_prob=0.25, seed=1),
    ],
)
def rnn(
    input: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Recurrent layers over Input [up to 4096 steps, batch, `input_size`], a cell a direction.

    PreState and State are the hidden state, and an LSTM's memory, as [cells, batch, `hidden_size`].
    WeightList has each cell's input and hidden matrices, and then each cell's two biases. An LSTM's
    gates are input, forget, candidate and output; a GRU's are reset, update and candidate. Past its
    SequenceLength a sequence keeps its state and gives zeros. Dropout acts between layers.
    """
    ways, count = 1 + is_bidirec, 2 if mode == "LSTM" else 1
    cells = num_layers * ways
    f.require(input.ndim == 3, f"Input must have three axes, got shape {list(input.shape)}")
    f.require(0 <= dropout_prob <= 1, f"dropout_prob must be from 0 to 1, got {dropout_prob}")
    f.require(
        len(weight_list) == 4 * cells,
        f"{cells} cells need {4 * cells} tensors in WeightList, got {len(weight_list)}",
    )
    for name, tensors, shapes in (
        ("Input", [input], [(*input.shape[:2], input_size)]),
        ("PreState", pre_state, [(cells, input.shape[1], hidden_size)] * count),
        (
            "WeightList",
            weight_list,
            _weight_shapes(mode, input_size, hidden_size, num_layers, ways),
        ),
    ):
        given = [x.shape for x in tensors]
        f.require(
            len(given) == len(shapes) and all(map(f.shapes_agree, given, shapes)),
            f"with these attributes {name} must be {[*map(list, shapes)]}, "
            f"got {[*map(list, given)]}",
        )
    lengths = _lengths("SequenceLength", sequence_length, input.shape[1], input.shape[0])
    x, lasts = input, []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            x, _ = dropout(
                x,
                dropout_prob=dropout_prob,
                dropout_implementation="upscale_in_train",
                fix_seed=seed != 0,
                seed=seed,
            )
        outputs = []
        for cell in range(layer * ways, (layer + 1) * ways):
            weights = [weight_list[2 * cell + n] for n in (0, 1, 2 * cells, 2 * cells + 1)]
            firsts = [state[cell] for state in pre_state]
            y, last = _sweep(mode, x, firsts, weights, lengths, backward=cell % ways == 1)
            outputs.append(f.astype(y, input.dtype))
            lasts.append([f.astype(state, input.dtype)[None] for state in last])
        x = f.concat(outputs, 2)
    return x, [f.concat(group, 0) for group in zip(*lasts)]


def _numpy_cell(mode: str, x: Array, h: Array, before: Array) -> Any:
    """`before` has a row for each state of one sequence, and so has the result."""

    def sigmoid(z: Array) -> Any:
        return 1 / (1 + np.exp(-z))

    if mode == "LSTM":
        i, forget, candidate, o = np.split(x + h, 4)
        memory = sigmoid(forget) * before[1] + sigmoid(i) * np.tanh(candidate)
        return sigmoid(o) * np.tanh(memory), memory
    if mode == "GRU":
        reset, update, _ = np.split(sigmoid(x + h), 3)
        candidate = np.tanh(np.split(x, 3)[2] + reset * np.split(h, 3)[2])
        return update * before[0] + (1 - update) * candidate
    return np.tanh(x + h) if mode == "RNN_TANH" else np.maximum(x + h, 0)


@rnn.reference
def _(x: Array, pre_state: list[Array], weights: list[Array], lengths: Any, **a: Any) -> Any:
    ways, rate, states = 1 + a["is_bidirec"], a["dropout_prob"], np.stack(pre_state)
    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    for layer in range(a["num_layers"]):
        if layer and rate and not a["is_test"]:
            kept = splitmix_uniform(x.shape, f.float32, a["seed"], layer) >= rate
            x = np.where(kept, x / (1 - rate), 0)
        y = np.zeros((*x.shape[:2], ways, a["hidden_size"]))
        for way, b in np.ndindex(ways, x.shape[1]):
            cell, times = layer * ways + way, range(len(x) if lengths is None else lengths[b])
            for t in reversed(times) if way else times:
                fed = matrices[2 * cell] @ x[t, b] + biases[2 * cell]
                recurred = matrices[2 * cell + 1] @ states[0, cell, b] + biases[2 * cell + 1]
                states[:, cell, b] = _numpy_cell(a["mode"], fed, recurred, states[:, cell, b])
                y[t, b, way] = states[0, cell, b]
        x = y.reshape(*x.shape[:2], ways * a["hidden_size"])
    return x, list(states)


def _log_of_sum(*logs: Tensor) -> Tensor:
    """log(sum(exp)), with a zero gradient where every term is -inf."""
    peak = logs[0]
    for each in logs[1:]:
        peak = f.maximum(peak, each)
    is_zero = peak == -math.inf
    # A round offset is exact, so the checker's bound does not triple at every step of a recursion.
    offset = f.where(is_zero, 0, 16 * f.rint(f.stop_gradient(peak) / 16))
    first, *rest = (f.exp(each - offset) for each in logs)
    return f.where(is_zero, -math.inf, f.log(f.where(is_zero, 1, sum(rest, first))) + offset)


@op(
    inputs=[
        *("Logits", slot("Label", f.INDICES)),
        *(slot("LogitsLength", f.INDICES), slot("LabelLength", f.INDICES)),
    ],
    outputs="Loss",
    samples=[
        sample(
            (2 * L - 1, B, C),
            draw((B, L), 1, C),
            draw((B,), 2 * L - 1, 2 * L),
            draw((B,), 1, L + 1),
        ),
        sample((4, 5, C), draw((5, 3), 1, 3), draw((5,), 2, 5), draw((5,), 0, 4)),
        sample((3, 2, C), draw((2, 1), 0, C - 1), blank=C - 1),
    ],
)
def warpctc(
    logits: Tensor,
    label: Tensor,
    logits_length: Tensor | None = None,
    label_length: Tensor | None = None,
    *,
    blank: int = 0,
) -> Tensor:
    """The CTC loss [batch, 1] of Logits [time, batch, classes], for Label [batch, most labels].

    It is -log of the probability, under softmax(Logits), of all paths that give the labels once
    repeats are merged and each `blank` is removed. If no path can give them, it is 0. There may be
    up to 4096 steps of time.
    """
    f.require(
        logits.ndim == 3 and label.ndim == 2 and logits.shape[1] == label.shape[0],
        "expected Logits [time, batch, classes] and Label [batch, most labels], "
        f"got {list(logits.shape)} and {list(label.shape)}",
    )
    (time, batch, classes), most = logits.shape, label.shape[1]
    f.require(
        (blank >= 0) & (blank < classes), f"blank must be one of {classes} classes, got {blank}"
    )
    times = _lengths("LogitsLength", logits_length, batch, time)
    labels = _lengths("LabelLength", label_length, batch, most)

    # A path moves along the labels, with a blank before, between and after them.
    is_label = f.arange(most) < labels
    f.require(~is_label | (label != blank), f"a label cannot be the blank, {blank}")
    label = f.where(is_label, f.cast(label, f.int64), blank)
    paired = f.reshape(f.pad(label[..., None], [(1, 0)], blank), (batch, 2 * most))
    symbols = f.pad(paired, [(0, 1)], blank)

    def shifted(x: Tensor, by: int, fill: float) -> Tensor:
        return f.pad(x, [(by, 0)], fill)[:, :-by]

    may_skip = (symbols != blank) & (symbols != shifted(symbols, 2, blank))
    is_live = f.iota(logits.shape, 0) < times
    emitted = f.take_along_axis(log_softmax(f.where(is_live, logits, 0)), symbols[None], 2)
    place = f.iota(symbols.shape, 1)
    reached = f.where(place == 0, f.full(symbols.shape, 0, logits.dtype), -math.inf)
    for t in _steps(logits):
        skipping = f.where(may_skip, shifted(reached, 2, -math.inf), -math.inf)
        moved = _log_of_sum(reached, shifted(reached, 1, -math.inf), skipping) + emitted[t]
        reached = f.where(t < times, moved, reached)
    last = f.minimum(f.maximum(2 * labels, 0), 2 * most)
    ends = (f.take_along_axis(x, last, 1) for x in (reached, shifted(reached, 1, -math.inf)))
    repeats = f.cast(is_label & (label == shifted(label, 1, blank)), f.int64)
    return f.where(labels + f.sum(repeats, 1, keepdims=True) > times, 0, -_log_of_sum(*ends))


@warpctc.reference
def _(logits: Array, label: Array, times: Any, counts: Any, *, blank: int) -> Array:
    losses = np.zeros((len(label), 1))
    for b, row in enumerate(label.tolist()):
        wanted = row if counts is None else row[: counts[b]]
        # By how many labels a path has given and by its last symbol, the log of their probability.
        paths = {(0, blank): 0.0}
        for scores in logits[: None if times is None else times[b], b]:
            shifted = scores - scores.max()
            logs, before, paths = shifted - np.log(np.exp(shifted).sum()), paths, {}
            for (done, last), so_far in before.items():
                for symbol in {blank, last, *wanted[done : done + 1]}:
                    key = done + (symbol not in (blank, last)), symbol
                    paths[key] = np.logaddexp(paths.get(key, -np.inf), so_far + logs[symbol])
        if complete := [log for (done, _), log in paths.items() if done == len(wanted)]:
            losses[b] = -np.logaddexp.reduce(complete)
    return losses
