"""An interrupted run stops soon, and its updates are applied whole or not at all."""

import random
import signal
from contextlib import suppress

import numpy as np
import pytest

import graphops as go
from graphops import ops as o
from graphops._runtime.commit import StagedRunner


@pytest.fixture
def interrupt_in():
    """An alarm that raises as Ctrl-C does."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def training(width, layers, optimizer):
    h = go.data("x", [-1, width])
    for _ in range(layers):
        w, b = go.create_parameter([width, width]), go.create_parameter([width], is_bias=True)
        h = o.tanh(h @ w + b)
    block = go.default_main_program().global_block()
    loss = o.assign(o.mean(h * h), out=block.create_var("loss", [], "float32", persistable=True))
    optimizer.minimize(loss)
    go.Executor().run(go.default_startup_program())


def state():
    return {name: x.tobytes() for name, x in go.global_scope().items()}


@pytest.mark.parametrize(
    ("name", "count"),
    [("cpu", 200), ("reference", 20), pytest.param("opencl", 200, marks=pytest.mark.full)],
)
def test_interruptions_leave_a_whole_step(name, count, interrupt_in):
    training(64, 3, go.optimizer.Adam(0.01))
    executor, scope, rng = go.Executor(name), go.global_scope(), random.Random(0)
    feed = {"x": np.random.default_rng(0).standard_normal((16, 64), "float32")}
    executor.run(feed=feed)
    start, steps = dict(scope), [state()]
    for _ in range(count):
        scope.update(start)
        begun = 0
        with suppress(KeyboardInterrupt):
            interrupt_in(rng.uniform(1e-5, 2e-3))
            while True:
                begun += 1
                executor.run(feed=feed)
        found = state()
        if begun >= len(steps):
            scope.update(start)
            steps[1:] = [(executor.run(feed=feed), state())[1] for _ in range(begun)]
        assert found in steps[max(begun - 1, 0) : begun + 1]


def test_a_long_step_stops_before_any_update(interrupt_in, monkeypatch):
    monkeypatch.setattr("graphops_codegen.cpu.table._PATIENCE", 1e-3)
    training(256, 4, go.optimizer.SGD(0.1))
    executor, feed = go.Executor("cpu"), {"x": np.ones((8192, 256), "float32")}
    executor.run(feed=feed)
    before = state()
    with pytest.raises(KeyboardInterrupt):
        interrupt_in(0.005)
        executor.run(feed=feed)
    assert state() == before


def test_a_signal_during_a_devices_updates_waits_for_them():
    class Device(StagedRunner):
        def stage(self, inputs):
            raise NotImplementedError

    def finish():
        signal.raise_signal(signal.SIGALRM)
        events.append("finished")

    events = []
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Device().commit(finish, lambda: events.append("published"))
        assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGALRM, before)
    assert events == ["finished", "published"]
