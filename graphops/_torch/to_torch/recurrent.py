"""Ops that step through time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .common import Rows, Tensor, in_steps, only_if


def _rnn(
    x: Tensor, states: list[Tensor], weights: list[Tensor], lengths: Tensor | None, **a: Any
) -> Any:
    only_if(a["is_test"] or not a["dropout_prob"] or a["num_layers"] == 1, "the same dropout")
    only_if(x.numel() and (lengths is None or lengths.all()), "an empty sequence")
    kind, _, activation = a["mode"].partition("_")
    layers = getattr(torch.nn, kind)(
        *(a["input_size"], a["hidden_size"], a["num_layers"]),
        *([activation.lower()] if activation else []),
        bidirectional=a["is_bidirec"],
        device="meta",
    )
    # PyTorch keeps each cell's biases beside its matrices.
    half = len(weights) // 2
    ordered = [weights[i + n] for i in range(0, half, 2) for n in (0, 1, half, half + 1)]
    parameters = {name: w.to(x.dtype) for name, w in zip(layers.state_dict(), ordered)}
    fed = x if lengths is None else pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
    firsts = tuple(state.to(x.dtype) for state in states)
    y, lasts = torch.func.functional_call(
        layers, parameters, (fed, firsts if kind == "LSTM" else firsts[0])
    )
    y = y if lengths is None else pad_packed_sequence(y, total_length=len(x))[0]
    return y, [*lasts] if kind == "LSTM" else [lasts]


def _ctc(logits: Tensor, label: Tensor, times: Any, counts: Any, *, blank: int) -> Tensor:
    only_if(logits.numel(), "an empty sequence")
    times = [len(logits)] * len(label) if times is None else times.tolist()
    counts = [label.shape[1]] * len(label) if counts is None else counts.tolist()
    return F.ctc_loss(logits.log_softmax(2), label, times, counts, blank, "none", True)[:, None]


ROWS: Rows = {"rnn": _rnn, "warpctc": in_steps(_ctc)}
