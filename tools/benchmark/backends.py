"""graphops and its peers. `prepare` returns a function that does one case's work once.

graphops is timed through `Executor.run`, NumPy in and out. The peers keep their native tensors.
"""

import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import published


def is_float(array):
    return array.dtype.kind == "f"


def with_gradients(grad, function, inputs, sources, upstream):
    results = function(*inputs)
    return [*results, *grad(results, sources, [upstream])]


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
        self.conv = lambda x, w, stride=1: ops.conv2d(
            x, w, strides=[stride] * 2, paddings=[w.shape[-1] // 2] * 2
        )
        self.max_pool = lambda x, size=2: ops.pool2d(
            x, pooling_type="max", ksize=[size], strides=[2], paddings=[size % 2] * 2
        )
        self.global_average = lambda x: ops.reduce_mean(x, dim=[2, 3])
        self.batch_norm = lambda x, scale, shift: ops.batch_norm(x, scale, shift, shift, scale)[0]
        self.either = lambda ours, theirs, *xs: ours(ops, *xs)

    def model(self, name):
        import graphops.onnx

        model = graphops.onnx.import_model(published.onnx_file(name))

        def run(*xs):
            self.last = model.program, dict(zip(model.inputs, xs)), model.outputs, model.scope
            return model.run(xs)

        return run

    def profile(self):
        """Of the Program that ran last."""
        executor, (*arguments, scope) = self.go.Executor(), self.last
        profiles = [executor.profile(*arguments, scope=scope) for _ in range(5)]
        return str(profiles[-1])

    def empty_pool(self):
        from graphops_codegen.cpu.pool import MAX_IDLE_BYTES, POOL

        POOL._shelve()
        POOL._release(MAX_IDLE_BYTES)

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
        go, feed = self.go, {}
        program, self.scope = go.Program(), go.Scope()

        def fed(x):
            name = f"x{len(feed)}"
            feed[name] = x.astype(case.dtype) if is_float(x) else x
            return go.data(name, x.shape, feed[name].dtype)

        with go.program_guard(program):
            inputs = [
                self._stored(x) if i < case.state or (each.weight and not case.gradient) else fed(x)
                for i, (each, x) in enumerate(zip(case.inputs, case.arrays()))
            ]
            results = case.function(self, *inputs)
            if case.gradient:
                upstream = fed(case.upstream(results[0].shape))
                results += go.gradients(results, case.sources(inputs), [upstream])
        state = inputs[: case.state]
        executor, fetch_list = go.Executor(go.CPUPlace()), [] if state else results
        self.last = program, feed, fetch_list, self.scope
        return lambda: executor.run(program, feed, fetch_list, scope=self.scope) or state

    def from_numpy(self, x):
        return x

    def to_numpy(self, x):
        return x if isinstance(x, np.ndarray) else self.scope[x.name]


class OnnxRuntime:
    """For the models alone."""

    from_numpy = to_numpy = staticmethod(np.asarray)

    def model(self, name):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(published.onnx_file(name), options)
        names = [x.name for x in session.get_inputs()]
        return lambda *xs: session.run(None, dict(zip(names, xs)))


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
        self.conv = lambda x, w, stride=1: F.conv2d(x, w, None, stride, w.shape[-1] // 2)
        self.max_pool = lambda x, size=2: F.max_pool2d(x, size, 2, size % 2)
        self.global_average = lambda x: x.mean((2, 3))
        self.batch_norm = lambda x, *p: F.batch_norm(x, None, None, *p, training=True)
        self.from_numpy = torch.from_numpy
        functions = SimpleNamespace(**vars(torch) | vars(F))
        self.either = lambda ours, theirs, *xs: theirs(functions, *xs)
        self.optimizer = self.loss = None

    def model(self, name):
        return self.torch.inference_mode()(self.compiled(published.module(name)))

    def count_flops(self, run):
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.flop_counter import FlopCounterMode

        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            run()
        return counter.get_total_flops()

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

        def tensor(x):
            y = torch.from_numpy(x).to(getattr(torch, case.dtype) if is_float(x) else None)
            # In PyTorch's own memory, which is aligned.
            return y.clone()

        inputs = [*map(tensor, case.arrays())]
        sources = case.sources(inputs) if case.gradient else inputs[: case.state]
        for x in sources:
            x.requires_grad_()

        def function(*xs):
            return case.function(self, *xs)

        function = function if case.state else self.compiled(function)
        if not case.gradient:
            return lambda: function(*inputs)
        upstream = tensor(case.upstream(function(*inputs)[0].shape))
        return lambda: with_gradients(torch.autograd.grad, function, inputs, sources, upstream)

    def to_numpy(self, x):
        return x.detach().to(self.torch.promote_types(x.dtype, self.torch.float32)).numpy()


class TorchCompile(Torch):
    count_flops = None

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
        inputs = [jnp.asarray(x, case.dtype if is_float(x) else None) for x in case.arrays()]
        if case.gradient:
            [like] = jax.eval_shape(lambda *xs: case.function(self, *xs), *inputs)
            inputs.append(jnp.asarray(case.upstream(like.shape), case.dtype))
        if case.state and case.group == "ops":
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

        def tensor(x):
            return paddle.to_tensor(x).astype(case.dtype) if is_float(x) else paddle.to_tensor(x)

        inputs = [*map(tensor, case.arrays())]
        for i, x in enumerate(inputs[: case.state]):
            inputs[i] = paddle.create_parameter(x.shape, x.dtype)
            inputs[i].set_value(x)
        function = partial(case.function, self)
        if not case.gradient:
            return lambda: function(*inputs)
        for x in inputs:
            x.stop_gradient = False
        upstream = tensor(case.upstream(function(*inputs)[0].shape))
        return lambda: with_gradients(paddle.grad, function, inputs, inputs, upstream)

    def to_numpy(self, x):
        return x.astype("float32").numpy()


BACKENDS = {
    "graphops": Graphops,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "jax": Jax,
    "paddle": Paddle,
    "onnxruntime": OnnxRuntime,
}
