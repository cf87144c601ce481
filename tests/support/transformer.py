"""A pre-norm transformer with random weights, for checks of whole Programs."""

import numpy as np

import graphops as go
from graphops import ops

BATCH, LENGTH, HEADS = 2, 16, 6


def transformer(width, dtype, activations):
    """`check_grad`'s arguments for one layer per activation: the input, then every weight."""
    rng, feed, inputs = np.random.default_rng(0), {}, []

    def given(value):
        inputs.append(go.data(f"input{len(inputs)}", value.shape, dtype))
        feed[inputs[-1].name] = value.astype(dtype)
        return inputs[-1]

    def linear(x, size):
        weight = given(rng.normal(size=(x.shape[-1], size)) / x.shape[-1] ** 0.5)
        return x @ weight + given(np.zeros(size))

    def normalised(x):
        scale, bias = given(np.ones(width)), given(np.zeros(width))
        return ops.layer_norm(x, scale, bias, begin_norm_axis=2)[0]

    def attention(x):
        packed = ops.reshape(linear(x, 3 * width), shape=[0, LENGTH, 3, HEADS, width // HEADS])
        q, k, v = ops.unbind(ops.transpose(packed, axis=[2, 0, 3, 1, 4]))
        heads = ops.transpose(ops.scaled_dot_product_attention(q, k, v), axis=[0, 2, 1, 3])
        return linear(ops.flatten(heads, start_axis=2), width)

    program = go.Program()
    with go.program_guard(program):
        x = given(rng.normal(size=(BATCH, LENGTH, width)))
        for activation in activations:
            x += attention(normalised(x))
            x += linear(activation(linear(normalised(x), 4 * width)), width)
    return program, feed, x, inputs
