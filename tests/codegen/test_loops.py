"""The forms of map and reduction kernels. Small whole numbers make every sum exact."""

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._ir.effects import Effects, recording
from graphops._ir.tensor import placeholder
from graphops._runtime.place import Graph
from graphops_codegen.cpu import loop

RNG = np.random.default_rng(0)
o = go.ops


def whole(*shape, dtype="float32"):
    return RNG.integers(-4, 5, shape).astype(dtype)


def compiled(function, *arrays, threads=2):
    inputs = [placeholder(x.shape, x.dtype) for x in arrays]
    with recording(Effects()):
        outputs = function(*inputs)
    return go.CPUPlace(threads).compile(Graph(inputs, outputs))(arrays)


def assert_equal(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("length", [32, 39, 97, 2049])
def test_each_row_of_a_tile_has_its_own_totals_and_conditions(length):
    def rows(x, library):
        top = library.max(x, 2, keepdims=True)
        is_high = library.any(x > 3, 2, keepdims=True)
        kept = library.where(is_high, x - top, x)
        return [library.sum(kept, 2), kept, library.prod(library.where(x > 3, x - 5, 1), 2)]

    x = whole(2, 19, length)
    x[:, ::3] = np.minimum(x[:, ::3], 2)
    assert_equal(compiled(lambda x: rows(x, f), x), rows(x, np))


def test_short_pieces_of_a_row_are_each_counted_once():
    x = whole(70, 5, 43)
    assert_equal(compiled(lambda x: [f.sum(x, [0, 2])], x), [x.sum((0, 2))])


@pytest.mark.parametrize(
    ("shape", "stride", "layout"),
    [
        ((2, 3, 15, 21), 1, "NCHW"),
        ((2, 3, 9, 21), 2, "NCHW"),
        ((2, 5, 9, 19), 1, "NHWC"),
        ((2, 32, 7, 6), 1, "NCHW"),
    ],
)
def test_depthwise_convolution_and_its_gradients_are_exact(shape, stride, layout, small_planes):
    channels = shape[layout.index("C")]
    feed = {"x": whole(*shape), "w": whole(channels, 1, 3, 2)}
    x, w = (go.data(name, value.shape) for name, value in feed.items())
    window = {"strides": [stride] * 2, "paddings": [1, 0, 2, 1], "dilations": [1, 2]}
    y = o.conv2d(x, w, groups=channels, data_format=layout, **window)
    feed["g"] = whole(*y.shape)
    fetches = [y, *go.gradients(y, [x, w], go.data("g", y.shape))]
    got, want = (go.Executor(x).run(feed=feed, fetch_list=fetches) for x in ("cpu", "reference"))
    assert_equal(got, want)
    # A convolution is linear in its input, so this tells a wrong gradient rule.
    assert (got[1] * feed["x"]).sum() == (got[0] * feed["g"]).sum() == (got[2] * feed["w"]).sum()


@pytest.mark.parametrize("extra", [0, 1])
def test_a_transposed_depthwise_convolution_adds_each_phase_in_its_place(extra, small_planes):
    x, w = whole(2, 3, 5, 9), whole(3, 2, 6, 4)
    attrs = {"strides": [3, 2], "paddings": [1, 2], "output_padding": [extra] * 2, "groups": 3}
    want = np.zeros((2, 3, 2, 19, 21), "float32")
    for i, j in np.ndindex(6, 4):
        want[..., i : i + 15 : 3, j : j + 18 : 2] += x[:, :, None] * w[:, :, i, j, None, None]
    got = go.run_op("conv2d_transpose", {"Input": x, "Filter": w}, attrs, "cpu")["Output"]
    assert_equal([got], [want.reshape(2, 6, 19, 21)[..., 1 : 17 + extra, 2 : 18 + extra]])


def test_borders_of_different_values_keep_them(small_planes):
    def padded(x, pad):
        return pad(pad(x, [(0, 0), (0, 0), (1, 2)], 7), [(0, 0), (2, 1), (0, 0)], -3)[:, ::-1] * 2

    x = whole(12, 5, 6)
    want = padded(x, lambda x, widths, value: np.pad(x, widths, constant_values=value))
    assert_equal(compiled(lambda x: [padded(x, f.pad)], x), [want])


def test_a_padded_image_is_never_stored_whole():
    x = placeholder((4, 64, 56, 56), f.float32)
    y = f.max(f.windows(f.pad(x, [(1, 1), (1, 1)]), [3, 3], [2, 2], [1, 1]), [2, 3])
    places = go.CPUPlace(2), go.CPUPlace(2, without=["planes"])
    nested, plain = (place.footprint(Graph([x], [y])) - 4 * y.size for place in places)
    assert nested < 4 * x.size / 16 < 4 * x.size < plain


@pytest.mark.parametrize("shape", [(2, 5, 9), (1, 133, 18), (3, 259, 37)])
def test_a_transpose_is_exact_at_its_edges(shape, monkeypatch):
    monkeypatch.setattr("graphops_codegen.cpu.launch.SLICE_WORK", 300)
    x, y = RNG.normal(size=shape).astype("float32"), whole(shape[0], shape[2], shape[1])
    assert_equal(compiled(lambda x, y: [f.transpose(x, [0, 2, 1]) + y], x, y), [x.mT + y])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_a_result_may_go_past_the_caches(dtype, monkeypatch):
    monkeypatch.setattr(loop, "STREAMED_BYTES", 0)
    x = whole(70_003, dtype=dtype)
    assert_equal(compiled(lambda x: [x + x], x), [x + x])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_scatter_adds_in_order_on_any_number_of_threads(axis, threads):
    x, index = RNG.normal(size=(701, 301)).astype("float32"), RNG.integers(0, 50, 701)
    want = np.zeros((50, 301), "float32")
    np.add.at(want, index, x)
    x, index, want = (np.moveaxis(y, 0, axis).copy() for y in (x, index[:, None], want))
    got = compiled(lambda x, i: [f.scatter_add(x, i, axis, 50)], x, index, threads=threads)
    assert_equal(got, [want])


@pytest.mark.parametrize("shape", [(2, 17, 9, 7), (1, 16, 5, 31)])
@pytest.mark.parametrize("filters", [5, 133])
def test_a_wide_convolution_and_its_gradients_are_exact(shape, filters):
    """The results are stored across the rows of a tile, and one is added to as it is stored."""
    feed = {"x": whole(*shape), "w": whole(filters, shape[1], 3, 2)}
    x, w = (go.data(name, value.shape) for name, value in feed.items())
    y = o.conv2d(x, w, paddings=[1, 2, 0, 2], dilations=[1, 2])
    feed["g"] = whole(*y.shape)
    g = go.data("g", y.shape)
    got = go.Executor("cpu").run(None, feed, [y + g, *go.gradients(y, [x, w], [g])])

    padded = np.pad(feed["x"], [(0, 0), (0, 0), (1, 2), (0, 2)])
    total, dx, dw = feed["g"].copy(), np.zeros_like(padded), np.zeros_like(feed["w"])
    for i, j in np.ndindex(3, 2):
        met = np.s_[:, :, i : i + y.shape[2], 2 * j : 2 * j + y.shape[3]]
        total += np.einsum("nchw,mc->nmhw", padded[met], feed["w"][..., i, j])
        dx[met] += np.einsum("nmhw,mc->nchw", feed["g"], feed["w"][..., i, j])
        dw[..., i, j] = np.einsum("nmhw,nchw->mc", feed["g"], padded[met])
    assert_equal(got, [total, dx[:, :, 1:-2, :-2], dw])
