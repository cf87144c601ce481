"""What the generated cases do not say about the ops that rearrange, resize and warp images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops

rng = np.random.default_rng(0)


def test_each_op_and_its_inverse_for_any_batch(place):
    x = go.data("x", [-1, 6, 4, 4], "float64")
    blocks = {"kernel_sizes": 2, "strides": 2}
    identity = ops.tile(ops.eye(num_rows=2, num_columns=3, dtype="float64"), repeat_times=[2, 1, 1])
    results = [
        ops.pixel_shuffle(ops.pixel_unshuffle(x, downscale_factor=2), upscale_factor=2),
        ops.channel_shuffle(ops.channel_shuffle(x, groups=2), groups=3),
        ops.fold(ops.unfold(x, **blocks), output_sizes=4, **blocks),
        ops.grid_sample(x, ops.affine_grid(identity, output_shape=[2, 6, 4, 4])),
        ops.bicubic_interp(x, out_h=4, out_w=4),
        ops.temporal_shift(x, seg_num=2, shift_ratio=0),
    ]
    assert all(y.shape[1:] == (6, 4, 4) for y in results)
    fed = rng.normal(size=(2, 6, 4, 4))
    for y in go.Executor(place).run(feed={"x": fed}, fetch_list=results):
        assert_allclose(y, fed, atol=1e-14, strict=True)


def test_whole_offsets_move_a_convolution_down_and_to_the_right(place):
    x, w = rng.normal(size=(1, 2, 6, 7)), rng.normal(size=(3, 2, 2, 2))
    offset = np.broadcast_to(np.tile([1.0, 2.0], 4)[:, None, None], (1, 8, 5, 6))
    inputs = {"Input": x, "Offset": offset, "Filter": w}
    moved = np.pad(x[..., 1:, 2:], [(0, 0), (0, 0), (0, 1), (0, 2)])
    expected = go.run_op("conv2d", {"Input": moved, "Filter": w}, {}, "reference")["Output"]
    assert_allclose(go.run_op("deformable_conv_v1", inputs, {}, place)["Output"], expected)


def test_the_first_channels_come_from_the_image_before(place):
    x = np.arange(1.0, 9).reshape(2, 4, 1, 1)
    out = go.run_op("temporal_shift", {"X": x}, {"seg_num": 2}, place)["Out"]
    assert_array_equal(out[..., 0, 0], [[0, 6, 3, 4], [1, 0, 7, 8]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.pixel_shuffle(x, upscale_factor=3), "got 4 and 9"),
        (lambda x: ops.pixel_shuffle(x, upscale_factor=-2), "must be positive"),
        (lambda x: ops.pixel_unshuffle(x, downscale_factor=2), "got 5 and 2"),
        (lambda x: ops.channel_shuffle(x, groups=0), "positive groups"),
        (lambda x: ops.temporal_shift(x, seg_num=2, shift_ratio=0.6), "from 0 to 0.5"),
        (lambda x: ops.unfold(x, kernel_sizes=6), "does not fit"),
        (lambda x: ops.unfold(x, kernel_sizes=2, paddings=[1, 1, 1]), "paddings must be"),
        (lambda x: ops.fold(go.data("y", [-1, 8, 5]), output_sizes=3, kernel_sizes=2), "2 by 2"),
        (lambda x: ops.lrn(x, n=4), "positive and odd"),
        (lambda x: ops.affine_channel(x, x, x), r"the shape \[4\]"),
        (lambda x: ops.affine_grid(x, output_shape=[1, 1, 2, 2]), "expected Theta"),
        (lambda x: ops.linear_interp(x, out_w=3), "NCW"),
        (lambda x: ops.deformable_conv(x, x, go.data("w", [3, 4, 2, 2])), "expected Offset"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [-1, 4, 5, 5]))
