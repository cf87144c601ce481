"""Compiled scalar functions and conversions, against NumPy and Python's own arithmetic."""

import ctypes.util
import math

import numpy as np
import pytest

import graphops as go
from graphops import _dtypes
from graphops import formula as f
from graphops._declare.registry import find_op
from graphops._ir.evaluate import evaluate
from graphops._ir.tensor import placeholder
from graphops._runtime.place import Graph

SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2, -3, 2.5, 88.7, -103, 709.7, -745, np.inf, -np.inf, np.nan]


def compiled(function, *arrays):
    inputs = [placeholder(x.shape, x.dtype) for x in arrays]
    return go.CPUPlace().compile(Graph(inputs, function(*inputs)))(arrays)


def assert_same(got, expected):
    """Equal, with NaN in the same places and zeros of the same sign."""
    assert got.dtype == expected.dtype
    if f.is_float(got.dtype):
        with np.errstate(invalid="ignore"):
            got, expected = got.astype("float64"), expected.astype("float64")
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
    np.testing.assert_array_equal(got, expected)


def floats(dtype, count=200_000):
    """Every magnitude, and densely where functions bend."""
    rng = np.random.default_rng(0)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    near = [rng.uniform(-limit, limit, count) for limit in (1.5, 20, 110, 750)]
    return np.concatenate([anything[~np.isnan(anything)], *near, SPECIAL]).astype(dtype)


FUNCTIONS = {
    f.exp: np.exp,
    f.expm1: np.expm1,
    f.log: np.log,
    f.log1p: np.log1p,
    f.sin: np.sin,
    f.cos: np.cos,
    f.tanh: np.tanh,
    f.sigmoid: lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    f.erf: lambda x: np.vectorize(math.erf)(x.astype("float64")),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_is_within_three_ulps(dtype):
    # Among the floats that lie nearest to a multiple of pi / 2.
    hardest = [2.1999385e10, 7.729179e28, 1.5458358e29]
    hardest += [6381956970095103 * 2.0**797, 6411027962775774 * 2.0**-47] * (dtype == "float64")
    near_zeros = np.array([*(np.arange(2000) * np.pi / 2), *hardest], dtype)
    x = np.concatenate([floats(dtype), near_zeros])
    results = compiled(lambda x: [function(x) for function in FUNCTIONS], x)
    with np.errstate(all="ignore"):
        for (function, reference), got in zip(FUNCTIONS.items(), results):
            exact = reference(x.astype("float64" if dtype == "float32" else np.longdouble))
            rounded = exact.astype(dtype)
            edge = ~np.isfinite(rounded) | (exact == 0)
            assert_same(got[edge], rounded[edge])
            ulps = np.abs(got - exact)[~edge] / np.spacing(np.abs(rounded[~edge]))
            assert ulps.max() <= 3, (function.name, x[~edge][ulps.argmax()])


def test_a_float32_power_is_rounded_from_far_more_digits():
    x = floats("float32", 20_000)
    with np.errstate(all="ignore"):
        y = np.random.default_rng(1).uniform(-160, 160, x.size) / np.log2(np.abs(x))
    edges = np.meshgrid(*[[*SPECIAL, 1e-45, -1e-45, 2**24 - 1, 2**24, 3e38]] * 2)
    x, y = (np.float32([*a, *b, *c.ravel()]) for a, b, c in zip([x, x], [y, y.round()], edges))
    [got] = compiled(lambda x, y: [x**y], x, y)
    with np.errstate(all="ignore"):
        exact = np.power(x, y, dtype="float64")
        rounded = exact.astype("float32")
    edge = ~np.isfinite(rounded) | (rounded == exact) | (rounded == 0)
    assert_same(got[edge], rounded[edge])
    assert (np.abs(got[~edge] - exact[~edge]) / np.spacing(np.abs(rounded[~edge]))).max() < 0.7


def test_erfinv_is_within_four_ulps_of_float64s():
    near_one = 1 - np.geomspace(2.0**-24, 1, 50_000)
    x = np.float32(
        [*near_one, *-np.geomspace(1e-37, 0.99, 5000), *np.linspace(-0.99, 0.99, 50_000)]
    )
    [got], [exact] = (compiled(lambda x: [f.erfinv(x)], y) for y in (x, x.astype("float64")))
    np.testing.assert_allclose(np.vectorize(math.erf)(exact), x.astype("float64"), rtol=1e-14)
    assert (np.abs(got - exact) / np.spacing(np.abs(got))).max() <= 4


@pytest.mark.parametrize("half", [f.float16, f.bfloat16, *f.FLOAT8], ids=str)
def test_narrow_floats_convert_exactly_at_every_value_and_every_tie(half):
    every = np.arange(256**half.itemsize, dtype=f"u{half.itemsize}").view(half)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        assert_same(compiled(lambda x: [f.cast(x, "float32")], every)[0], wide)
        ties = ((wide[:-1].astype("float64") + wide[1:]) / 2).astype("float32")
        x = np.concatenate(
            [floats("float32"), wide, ties, *np.nextafter(ties, [[0], [np.inf]], dtype="f4")]
        )
        assert_same(compiled(lambda x: [f.cast(x, half)], x)[0], x.astype(half))


@pytest.mark.parametrize(("half", "step"), [("float16", 2.0**-10), ("bfloat16", 2.0**-7)])
def test_float64_is_rounded_to_a_half_once(half, step, place):
    x = np.array([1 + step / 2 + 1e-12, 1 + step / 2, 1 + 3 * step / 2 - 1e-12])
    out = go.run_op("cast", {"X": x}, {"out_dtype": half}, place)["Out"]
    assert out.tolist() == [1 + step, 1, 1 + step]


def test_floats_saturate_into_integers(place):
    x = np.array([-1.9, 1.9, 1e30, -1e30, np.nan], "float32")
    out = go.run_op("cast", {"X": x}, {"out_dtype": "int32"}, place)["Out"]
    assert out.tolist() == [-1, 1, 2**31 - 1, -(2**31), 0]


def edges(dtype):
    if dtype == "bool" or f.is_float(dtype):
        return np.array([*SPECIAL, 1e30, -3e9]).astype(dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, -1, -2, -7, 100]).astype(dtype)
    return np.append(small, np.array([limits.min, limits.max], dtype))


@pytest.mark.parametrize("dtype", _dtypes.DTYPES, ids=str)
def test_exact_functions_agree_with_numpy_on_every_pair_of_edge_values(dtype):
    def functions(a, b):
        results = [a + b, a * b, a < b, a == b, *(f.cast(a, other) for other in _dtypes.DTYPES)]
        if dtype != "bool":
            results += [a - b, a // b, a % b, -a, abs(a), f.sign(a)]
        if not f.is_float(dtype):
            results += [a & b, a | b, a ^ b, ~a, *([a**b, a >> b] if dtype != "bool" else [])]
        # Of two zeros either is the maximum, so that sign is not compared.
        return [*results, f.maximum(a, b) + False, f.minimum(a, b) + False]

    with np.errstate(over="ignore"):
        arrays = [x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype))]
    inputs = [placeholder(x.shape, x.dtype) for x in arrays]
    expected = evaluate(functions(*inputs), dict(zip(inputs, arrays)))
    for got, want in zip(compiled(functions, *arrays), expected, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("exponent", [0.5, -0.5, 0, 1, -1, 2, 3, np.inf, np.nan])
def test_a_power_is_that_of_c_for_one_exponent_as_for_many(exponent, dtype, place):
    c_pow = ctypes.CDLL(ctypes.util.find_library("m")).pow
    c_pow.restype, c_pow.argtypes = ctypes.c_double, [ctypes.c_double] * 2
    x = np.array([-np.inf, -0.0, 0, 1, -1, np.inf, np.nan], dtype)
    expected = np.array([c_pow(base, exponent) for base in x.tolist()], dtype)
    for shape in [(), (1,), x.shape]:
        inputs = {"X": x, "Y": np.full(shape, exponent, dtype)}
        assert_same(go.run_op("elementwise_pow", inputs, place=place)["Out"], expected)
        with np.errstate(all="ignore"):
            assert_same(find_op("elementwise_pow").reference(*inputs.values(), axis=-1), expected)
    assert_same(go.run_op("pow", {"X": x}, {"factor": exponent}, place)["Out"], expected)
