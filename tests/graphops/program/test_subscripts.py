"""Indexing, methods and constants, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops as o

X = np.random.default_rng(0).normal(size=(3, 4, 2))


def run(fetches, place="reference", **feed):
    return go.Executor(place).run(None, feed, fetches)


def random_key(rng, shape):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-6, 7))

    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        kind = rng.choice(["one", "slice", "slice", "array", "mask", "new", "rest"])
        size, width = shape[axis], 1
        if kind == "new":
            part, width = None, 0
        elif kind == "rest" and not any(part is ... for part in key):
            part, width = ..., rng.integers(len(shape) - axis + 1)
        elif kind == "one" and size:
            part = int(rng.integers(-size, size))
        elif kind == "array" and size:
            part = rng.integers(-size, size, [(2,), (1,), (3, 1), (0,), ()][rng.integers(5)])
        elif kind == "mask":
            width = rng.integers(1, len(shape) - axis + 1)
            part = rng.random(shape[axis : axis + width]) < 0.5
        else:
            part = slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3]))
        key.append(part)
        axis += width
    return tuple(key)


def fed(rng, key, feed):
    """The key, with some of its numbers and arrays as Variables."""

    def part(value):
        if isinstance(value, slice):
            return slice(part(value.start), part(value.stop), value.step)
        if not isinstance(value, int | np.ndarray) or rng.random() < 0.6:
            return value
        name, array = f"k{len(feed)}", np.asarray(value)
        feed[name] = array
        return go.data(name, [rng.choice([n, -1]) for n in array.shape], array.dtype)

    return tuple(map(part, key))


def require_numpys(seed, place):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=rng.choice([0, 1, 2, 3, 3, 4, 4, 5], rng.integers(5)))
    key = random_key(rng, array.shape)
    x, feed = go.data("x", [rng.choice([n, -1]) for n in array.shape], "float64"), {"x": array}
    own = fed(rng, key, feed)
    try:
        right = np.asarray(array[key])
    except IndexError:
        with pytest.raises(go.GraphOpsError):
            run(x[own], place, **feed)
        return
    weights, slope = rng.normal(size=right.shape), np.zeros(array.shape)
    np.add.at(slope.reshape(-1), np.arange(array.size).reshape(array.shape)[key], weights)
    value = rng.normal(size=right.shape[rng.integers(right.ndim + 1) :])
    written = array.copy()
    written[key] = value

    y, z = x[own], x * 1
    z[own] = value
    got = run([y, go.gradients(y, x, o.assign(weights))[0], z], place, **feed)
    for ours, theirs in zip(got, (right, slope, written)):
        assert_allclose(ours, theirs, rtol=1e-12, strict=True, err_msg=f"{array.shape} {key}")
    assert all(built in (-1, size) for built, size in zip(y.shape, right.shape))


@pytest.mark.parametrize(
    ("place", "seeds"),
    [
        ("reference", range(60)),
        ("cpu", range(3)),
        pytest.param("reference", range(60, 1000), marks=pytest.mark.full),
        pytest.param("cpu", range(3, 60), marks=pytest.mark.full),
    ],
)
def test_random_keys_read_differentiate_and_write(place, seeds):
    for seed in seeds:
        with go.program_guard(go.Program()):
            require_numpys(seed, place)


def test_the_gradient_of_a_write():
    x, v = go.data("x", [3]), go.data("v", [])
    y = x * x
    y[1:] = v
    dx, dv = run(go.gradients(y * np.float32([1, 2, 3]), [x, v]), x=[5, 6, 7], v=0)
    assert dx.tolist() == [10, 0, 0] and dv == 5


@pytest.mark.parametrize(
    ("key", "builtin", "message"),
    [
        (3, IndexError, "index 3 is out of range for axis 0"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((..., ...), IndexError, "only one ellipsis"),
        (np.ones(2, bool), IndexError, "does not match"),
        (slice(None, None, 0), ValueError, "0"),
        (1.5, TypeError, "an index must be"),
        (True, TypeError, r"x\.equal"),
    ],
)
def test_a_bad_key_is_refused_and_adds_nothing(main, key, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        go.data("x", [3, 4])[key]
    assert isinstance(caught.value, go.GraphOpsError) and not main.global_block().ops


@pytest.mark.parametrize("key", [3, -4, [0, 3], np.ones(2, bool), np.ones(1, bool)])
def test_a_key_beyond_a_fed_size_is_refused_by_the_run(key):
    y = go.data("x", [-1, 4, 2], "float64")[key]
    with pytest.raises(go.GraphOpsError):
        run(y, x=X)


def test_methods():
    x = go.data("x", [-1, 4, 2], "float64")
    pairs = [
        (x.reshape([-1, 8]), X.reshape(-1, 8)),
        (x.transpose([1, 0, 2]), X.transpose(1, 0, 2)),
        (x.T, X.T),
        (x.flatten(1), X.reshape(3, 8)),
        (x.unsqueeze([0, 2]).squeeze(0), X[:, None]),
        (x.split(2, 1)[1], X[:, 2:]),
        (x.sum(), X.sum()),
        (x.mean([0, 2], keepdim=True), X.mean((0, 2), keepdims=True)),
        (x.prod(1) + x.max(1) * x.min(1), X.prod(1) + X.max(1) * X.min(1)),
        ((x > 0).all(2) ^ (x > 1).any(2), (X > 0).all(2) ^ (X > 1).any(2)),
        (x.argmax(), X.argmax()),
        (x.argmin(1, keepdim=True), X.argmin(1, keepdims=True)),
        (x.cumsum(), X.cumsum()),
        (x.cumsum(1), X.cumsum(1)),
        (x.clip(max=0.5), X.clip(max=0.5)),
        (x.matmul(X, transpose_y=True), X @ X.swapaxes(1, 2)),
        (x.abs().sqrt().log() + x.exp(), np.log(abs(X)) / 2 + np.exp(X)),
        (x.tanh().square() + x.sigmoid().pow(3), np.tanh(X) ** 2 + (1 + np.exp(-X)) ** -3),
        (x.equal(x.abs()), X >= 0),
        (o.stack([*x[0]], axis=1), X[0].T),
    ]
    for got, (_, right) in zip(run([y for y, _ in pairs], x=X), pairs):
        assert_allclose(got, right, rtol=1e-12, strict=True)


def test_an_array_is_a_constant(main, place, tmp_path):
    x, array = go.data("x", [2]), np.float32([1, 2])
    y = o.where(np.array([True, False]), array - x, 0) + array
    array[:] = 9
    go.save(tmp_path, main)
    for program in (main, go.load(tmp_path)):
        [got] = go.Executor(place).run(program, {"x": [5, 5]}, [y.name])
        assert_array_equal(got, np.float32([-3, 2]), strict=True)
    assert not main.all_parameters()
