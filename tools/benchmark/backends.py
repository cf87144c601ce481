"""graphops and its peers. `prepare` returns a function that does one case's work once.

graphops is timed through `Executor.run`, NumPy in and out. The peers keep their native tensors.
"""

import numpy as np


def with_gradients(grad, function, inputs):
    results = function(*inputs[:-1])
    return [*results, *grad(results, inputs[:-1], inputs[-1:])]


class Graphops:
    def __init__(self):
        import graphops as go

        self.go, ops = go, go.ops
        self.tanh, self.relu, self.gelu = ops.tanh, ops.relu, ops.gelu
        self.softmax, self.mean, self.addr = ops.softmax, ops.mean, ops.addr
        self.foreach_norm = ops.foreach_norm
        self.norm = lambda x, axis: ops.norm(x, axis=axis)[0]
        self.any = lambda x: ops.any(x, reduce_all=True)
        self.layer_norm = lambda x, *p: ops.layer_norm(x, *p, begin_norm_axis=x.ndim - 1)[0]
        self.reshape = lambda x, shape: ops.reshape(x, shape=shape)
        self.conv = lambda x, w: ops.conv2d(x, w, paddings=[1, 1])
        self.max_pool = lambda x: ops.pool2d(x, pooling_type="max", ksize=[2], strides=[2])

    def attention(self, *qkv):
        def swap(x):
            return self.go.ops.transpose(x, axis=[0, 2, 1, 3])

        return swap(self.go.ops.scaled_dot_product_attention(*map(swap, qkv)))

    def _stored(self, value):
        value = np.asarray(value, np.float32)
        block = self.go.default_main_program().global_block()
        variable = block.create_var(shape=value.shape, dtype="float32", persistable=True)
        self.scope[variable.name] = value
        return variable

    def sgd(self, loss, parameters, rate):
        rate, gradients = self._stored(rate), self.go.gradients(loss(*parameters), parameters)
        return [self.go.ops.sgd(p, rate, g, out=p)[0] for p, g in zip(parameters, gradients)]

    def adam(self, p, g):
        state = [*map(self._stored, [np.zeros(p.shape), np.zeros(p.shape), [0.9], [0.999]])]
        return [self.go.ops.adam(p, g, self._stored(1e-3), *state, out=(p, *state))[0]]

    def prepare(self, case):
        go, arrays = self.go, case.inputs()
        program, self.scope = go.Program(), go.Scope()
        feed = {f"x{i}": x.astype(case.dtype) for i, x in enumerate(arrays[case.state :])}
        with go.program_guard(program):
            state = [*map(self._stored, arrays[: case.state])]
            inputs = state + [go.data(name, x.shape, x.dtype) for name, x in feed.items()]
            results = case.function(self, *inputs[: len(inputs) - case.gradient])
            if case.gradient:
                results += go.gradients(results, inputs[:-1], inputs[-1:])
        executor, fetch_list = go.Executor(go.CPUPlace()), [] if state else results
        return lambda: executor.run(program, feed, fetch_list, scope=self.scope) or state

    def to_numpy(self, x):
        return x if isinstance(x, np.ndarray) else self.scope[x.name]


class Copy:
    """The floor for a streaming case: its inputs and results cross the memory bus once."""

    def prepare(self, case):
        import torch

        half = torch.ones(case.traffic // 2, dtype=torch.uint8)
        target = torch.empty_like(half)
        return lambda: (target.copy_(half), [])[1]


class Torch:
    def __init__(self):
        import torch
        import torch.nn.functional as F

        self.torch = torch
        self.tanh, self.relu, self.gelu, self.mean = torch.tanh, F.relu, F.gelu, torch.mean
        self.addr, self.any, self.reshape = torch.addr, torch.any, torch.reshape
        self.foreach_norm = lambda xs: list(torch._foreach_norm(xs))
        self.softmax = lambda x: F.softmax(x, -1)
        self.norm = lambda x, axis: x / torch.sqrt((x * x).sum(axis, keepdim=True) + 1e-10)
        self.layer_norm = lambda x, *p: F.layer_norm(x, x.shape[-1:], *p)
        self.conv = lambda x, w: F.conv2d(x, w, padding=1)
        self.max_pool = lambda x: F.max_pool2d(x, 2)
        self.optimizer = self.loss = None

    def compiled(self, function):
        return function

    def attention(self, *qkv):
        attend = self.torch.nn.functional.scaled_dot_product_attention
        return attend(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)

    def sgd(self, loss, parameters, rate):
        self.loss = self.loss or self.compiled(loss)
        gradients = self.torch.autograd.grad(self.loss(*parameters), parameters)
        with self.torch.no_grad():
            self.torch._foreach_add_(parameters, gradients, alpha=-rate)
        return parameters

    def adam(self, p, g):
        if self.optimizer is None:
            p.grad, self.optimizer = g, self.torch.optim.Adam([p], fused=True)
        self.optimizer.step()
        return [p]

    def prepare(self, case):
        torch, self.optimizer, self.loss = self.torch, None, None
        inputs = [torch.from_numpy(x).to(getattr(torch, case.dtype)) for x in case.inputs()]
        for x in inputs[:-1] if case.gradient else inputs[: case.state]:
            x.requires_grad_()

        def function(*xs):
            return case.function(self, *xs)

        function = function if case.state else self.compiled(function)
        if not case.gradient:
            return lambda: function(*inputs)
        return lambda: with_gradients(torch.autograd.grad, function, inputs)

    def to_numpy(self, x):
        return x.detach().float().numpy()


class TorchCompile(Torch):
    def compiled(self, function):
        self.torch.compiler.reset()
        return self.torch.compile(function, dynamic=False)


class Jax:
    def __init__(self):
        import jax
        import jax.numpy as jnp

        self.jax, self.jnp = jax, jnp
        self.tanh, self.relu, self.softmax = jnp.tanh, jax.nn.relu, jax.nn.softmax
        self.mean, self.any, self.reshape = jnp.mean, jnp.any, jnp.reshape
        self.attention = jax.nn.dot_product_attention
        self.gelu = lambda x: jax.nn.gelu(x, approximate=False)
        self.addr = lambda x, u, v: x + jnp.outer(u, v)
        self.foreach_norm = lambda xs: [jnp.sqrt(jnp.sum(x * x)) for x in xs]
        self.norm = lambda x, axis: x / jnp.sqrt((x * x).sum(axis, keepdims=True) + 1e-10)
        self.conv = lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME")
        self.max_pool = lambda x: jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"
        )

    def layer_norm(self, x, scale, bias):
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        return centred * self.jax.lax.rsqrt(variance + 1e-5) * scale + bias

    def sgd(self, loss, parameters, rate):
        gradients = self.jax.grad(lambda p: loss(*p))(parameters)
        return [p - rate * g for p, g in zip(parameters, gradients)]

    def adam(self, state, g):
        p, m, v, t = state
        m, v, t = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g, t + 1
        step = 1e-3 / (1 - 0.9**t) * m / (self.jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)
        return [(p - step, m, v, t)]

    def prepare(self, case):
        jax, jnp = self.jax, self.jnp
        inputs = [jnp.asarray(x, case.dtype) for x in case.inputs()]
        if case.state and case.group != "training":
            p = inputs[0]
            inputs[0] = p, jnp.zeros_like(p), jnp.zeros_like(p), jnp.zeros(())

        def function(*xs):
            if case.gradient:
                results, pull_back = jax.vjp(lambda *xs: case.function(self, *xs), *xs[:-1])
                return [*results, *pull_back([xs[-1]])]
            return case.function(self, *xs)

        jitted = jax.jit(function, donate_argnums=range(case.state))

        def run():
            results = jax.block_until_ready(jitted(*inputs))
            inputs[: case.state] = results[: case.state]
            return results

        return run

    def to_numpy(self, x):
        return np.asarray(x[0] if isinstance(x, tuple) else x, np.float32)


class Paddle:
    def __init__(self):
        import paddle
        import paddle.nn.functional as F

        self.paddle = paddle
        self.tanh, self.relu, self.gelu, self.softmax = paddle.tanh, F.relu, F.gelu, F.softmax
        self.mean, self.any, self.reshape = paddle.mean, paddle.any, paddle.reshape
        self.addr = lambda x, u, v: x + paddle.outer(u, v)
        self.foreach_norm = lambda xs: [paddle.linalg.norm(x) for x in xs]
        self.norm = lambda x, axis: paddle._C_ops.norm(x, axis, 1e-10, False)[0]
        self.layer_norm = lambda x, *p: F.layer_norm(x, x.shape[-1:], *p)
        self.conv = lambda x, w: F.conv2d(x, w, padding=1)
        self.max_pool = lambda x: F.max_pool2d(x, 2)

    def attention(self, *qkv):
        q, k, v = (x.transpose([0, 2, 1, 3]) for x in qkv)
        scores = self.paddle.matmul(q, k, transpose_y=True) * q.shape[-1] ** -0.5
        return (self.softmax(scores) @ v).transpose([0, 2, 1, 3])

    def _step(self, make, parameters, gradients):
        self.optimizer = self.optimizer or make(parameters=parameters)
        self.optimizer._apply_optimize(None, None, list(zip(parameters, gradients)))
        return parameters

    def sgd(self, loss, parameters, rate):
        gradients = self.paddle.grad(loss(*parameters), parameters)
        return self._step(lambda **p: self.paddle.optimizer.SGD(rate, **p), parameters, gradients)

    def adam(self, p, g):
        return self._step(self.paddle.optimizer.Adam, [p], [g])

    def prepare(self, case):
        paddle, self.optimizer = self.paddle, None
        inputs = [paddle.to_tensor(x).astype(case.dtype) for x in case.inputs()]
        for i, x in enumerate(inputs[: case.state]):
            inputs[i] = paddle.create_parameter(x.shape, x.dtype)
            inputs[i].set_value(x)
        if not case.gradient:
            return lambda: case.function(self, *inputs)
        for x in inputs[:-1]:
            x.stop_gradient = False
        return lambda: with_gradients(paddle.grad, lambda *xs: case.function(self, *xs), inputs)

    def to_numpy(self, x):
        return x.astype("float32").numpy()


BACKENDS = {
    "graphops": Graphops,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "jax": Jax,
    "paddle": Paddle,
    "copy": Copy,
}
