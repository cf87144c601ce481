"""Kernels that are wrong only at some sizes, attributes or values fail, at default settings."""

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._declare.registry import all_ops, find_op, is_installed
from graphops.testing import check_op
from graphops.testing._cases.explain import explain
from graphops.testing._cases.select import select_cases


class Faulty(go.StepwisePlace):
    """The op's own kernel in NumPy, which `fault(right, **inputs, **attrs)` may spoil."""

    name = "faulty"

    def __init__(self, op_type, fault):
        self.op_type, self.fault = op_type, fault

    def supported_dtypes(self, op_type):
        return find_op(op_type).dtypes if op_type == self.op_type else ()

    def step(self, call):
        def run(inputs, key):
            given = {slot.replace("@", "_"): x for slot, [x] in inputs.items()}

            def right(**changes):
                arrays = {s: [np.asarray(changes.get(s, x))] for s, [x] in inputs.items()}
                return go.ReferencePlace().step(call)(arrays, key)

            with np.errstate(all="ignore"):
                wrong = self.fault(right, **given, **call.attrs)
            if isinstance(wrong, bool | np.bool_):
                return {s: [np.zeros_like(y) if wrong else y] for s, [y] in right().items()}
            if not isinstance(wrong, dict):
                [(slot, [y])] = call.outputs.items()
                return {slot: [np.asarray(wrong).astype(y.dtype)]}
            return wrong

        return run


def out(results):
    return next(iter(results.values()))[0]


def product_sizes(X, Y, trans_x, trans_y):
    if min(X.ndim, Y.ndim) < 2:
        return 1, 1, 1
    return *X.shape[-2:][:: -1 if trans_x else 1], Y.shape[-2 if trans_y else -1]


def eight_channels(right, Input, data_format, **_):
    return right(Input=Input * (np.indices(Input.shape)[data_format.index("C")] < 8))


def first_mask(right, Mask=None, **_):
    return right(Mask=Mask[:1]) if Mask is not None and Mask.ndim > 2 else right()


def mask_stepped_by_batch(right, Q, Mask=None, **_):
    """Past the first batch it reads what follows the mask: here, zeros."""
    if Mask is None or not (Mask.ndim == Q.ndim > 2 and Mask.shape[0] == 1 < Q.shape[0]):
        return False
    return right(Mask=np.concatenate([Mask, *[np.zeros_like(Mask)] * (len(Q) - 1)]))


def nan_for_a_blind_query(dtype):
    def fault(right, Mask=None, **_):
        if Mask is None or Mask.dtype != dtype:
            return False
        blind = (~Mask if dtype is bool else Mask == -np.inf).all(-1, keepdims=True)
        return np.where(blind, np.nan, out(right()))

    return fault


def heads_in_turn(is_broadcast):
    def fault(right, Q, K, V, **_):
        shared = Q.ndim == 4 and K.shape[:-2] == V.shape[:-2] != Q.shape[:-2] and K.ndim == 4
        if not (shared and Q.size and K.size and V.size and (K.shape[1] == 1) == is_broadcast):
            return False
        heads = np.arange(Q.shape[0] * Q.shape[1]).reshape(Q.shape[:2])
        K, V = (x.reshape(-1, *x.shape[2:])[heads % (x.shape[0] * x.shape[1])] for x in (K, V))
        return right(K=K, V=V)

    return fault


def first_4096_candidates(right, X, k, axis, largest, **_):
    if not (X.ndim and axis == -1 and largest and k > 1 and X.size):
        return False
    byte = X.astype("float16").view("uint16") >> 8
    kth = np.take_along_axis(byte, np.argsort(-X, -1)[..., k - 1 : k], -1)
    return right(X=np.where((byte == kth) & ((byte == kth).cumsum(-1) > 4096), -np.inf, X))


def first_pixel(right, X, out_w, scale, data_layout, **_):
    if out_w != 1 or scale:
        return False
    return right(X=np.broadcast_to(X.take([0], data_layout.index("W")), X.shape))


def unsigned_label(right, Label, ignore_index, **_):
    return right(
        Label=np.where((Label == -100) & (ignore_index == -100), 0, Label).astype(Label.dtype)
    )


def floor_formula(right, X, Y, axis):
    x, y = X.astype(float), Y.astype(float)
    return axis == -1 and np.where(np.isfinite(y), x - np.floor(x / y) * y, out(right()))


ATTENTION, LOSS = "scaled_dot_product_attention", "softmax_with_cross_entropy"
FAULTS = {
    "channels past 8": ("conv2d", eight_channels),
    "groups": ("conv2d", lambda _, groups, **k: groups > 2),
    "window": ("conv2d", lambda _, Filter, **k: max(Filter.shape[2:]) > 4),
    "k": ("top_k_v2", lambda _, k, **rest: k > 4),
    "tiles of 8": ("matmul_v2", lambda _, **k: all(n % 8 == 0 for n in product_sizes(**k))),
    "tiles of 128": ("matmul_v2", lambda _, **k: all(n % 128 == 0 for n in product_sizes(**k))),
    "M and N": ("matmul_v2", lambda _, **k: min(product_sizes(**k)[::2]) > 8),
    "transposed": ("matmul_v2", lambda _, X, trans_x, **k: trans_x and X.shape[-1] > 8),
    "causal": (ATTENTION, lambda _, K, is_causal, **k: is_causal and K.shape[-2] > 6),
    "wide": ("softmax", lambda _, X, axis: X.ndim > 0 and X.shape[axis] > 8192),
    "many rows": (
        "softmax",
        lambda _, X, axis: X.size > 0 < X.ndim and X.size > 65535 * X.shape[axis],
    ),
    "short labels": (
        LOSS,
        lambda r, Label, **k: (
            r(Label=np.where(Label > 65535, Label & 65535, Label))
            if Label.dtype == np.int64
            else False
        ),
    ),
    "head size": (ATTENTION, lambda _, Q, **k: Q.shape[-1] == 64),
    "first mask": (ATTENTION, first_mask),
    "stepped mask": (ATTENTION, mask_stepped_by_batch),
    "blind, float": (ATTENTION, nan_for_a_blind_query(np.float32)),
    "blind, bool": (ATTENTION, nan_for_a_blind_query(bool)),
    "broadcast heads": (ATTENTION, heads_in_turn(True)),
    "grouped heads": (ATTENTION, heads_in_turn(False)),
    "deep NaN": (
        "softmax",
        lambda r, X, axis: X.ndim > 0 and X.shape[axis] > 64 and np.nan_to_num(out(r())),
    ),
    "masked logits": ("softmax_grad", lambda r, X, **k: np.where(-np.inf == X, np.nan, out(r()))),
    "ignored class": (LOSS, unsigned_label),
    "ignored class, backward": (f"{LOSS}_grad", unsigned_label),
    "ignored nll": ("nll_loss", unsigned_label),
    "ignored nll, backward": ("nll_loss_grad", unsigned_label),
    "ignored logit": ("sigmoid_cross_entropy_with_logits", unsigned_label),
    "huge quotient": ("elementwise_mod", floor_formula),
    "int32 index": ("index_select", lambda _, Index, **k: Index.dtype == np.int32),
    "close values": ("top_k_v2", first_4096_candidates),
    "one output": ("bilinear_interp_v2", first_pixel),
    "limits": (
        "elementwise_max",
        lambda _, X, Y, axis: axis == -1 and np.where(X - Y > 0, X, Y),
        "int32",
    ),
    "matrix-vector": (
        "matmul_v2",
        lambda _, **k: k["trans_y"] and (n := product_sizes(**k))[0] == 1 and n[1] > 256 > n[2] > 8,
    ),
    "grid": ("matmul_v2", lambda _, **k: (n := product_sizes(**k))[0] > 512 and n[2] > 64),
    "dilated 3 x 3": (
        "conv2d",
        lambda _, Filter, dilations, **k: Filter.shape[1:] == (16, 3, 3) and max(dilations) > 1,
    ),
    "depthwise": (
        "conv2d",
        lambda _, Filter, groups, **k: Filter.shape[1] == 1 and len(Filter) > groups > 1,
    ),
    "first block hidden": (
        ATTENTION,
        lambda _, Mask=None, **k: (
            Mask is not None
            and Mask.ndim > 0
            and Mask.shape[-1] > 64
            and np.isneginf(Mask[..., :64]).all()
            and np.isfinite(Mask).any()
        ),
    ),
    "padding at 0": ("lookup_table_v2", lambda _, padding_idx, **k: padding_idx == 0),
    "count as an input": ("linspace", lambda _, Num, **k: Num.item() > 1000),
    "late NaN": ("isfinite_v2", lambda _, X: X.shape == (2, 32768) and np.ones_like(X)),
    "long tail in a later sample": (
        "logsumexp",
        lambda _, X, keepdim, **k: keepdim and len(X) > 65536 and len(X) % 65536 > 0,
    ),
    "tiles in a later sample": (
        "trace",
        lambda _, Input, **k: Input.ndim == 3 and Input.shape[1] % 128 == Input.shape[2] % 128 == 0,
    ),
    "minimum in the tail": (
        "arg_min",
        lambda right, X, axis, **k: right(
            X=np.where(np.indices(X.shape)[-1] < (X.shape[-1] // 256 * 256 or 256), X, 1000)
            if X.ndim and axis == -1
            else X
        ),
        "int32",
    ),
    "the samples' constant built in": (
        "fill_any_like",
        lambda _, X, **k: np.full(X.shape, 3),
    ),
    "many counts": (
        "repeat_interleave",
        lambda _, RepeatsTensor=None, **k: RepeatsTensor is not None and RepeatsTensor.size > 100,
    ),
    "shape in an attribute": ("affine_grid", lambda _, Theta, **k: len(Theta) == 1023),
    "many draws": ("multinomial", lambda _, num_samples, **k: num_samples > 1000),
    "a long diagonal": ("diag_v2", lambda _, X, **k: X.shape == (1024,)),
    "late steps": ("warpctc", lambda _, Logits, **k: len(Logits) > 32),
    "rank 6": ("softmax", lambda _, X, axis: X.ndim > 5),
    "float32 scale": (
        "rms_norm",
        lambda _, X, Scale=None, **k: Scale is not None and Scale.dtype != X.dtype,
        "bfloat16",
    ),
}


@pytest.fixture(autouse=True)
def no_shrinking(monkeypatch):
    monkeypatch.setattr("graphops.testing._check.SHRINKING_STEPS", 0)


def first_failure(kernel, fault, dtype="float32", **options):
    op_type = kernel.removesuffix("_grad")
    report = check_op(op_type, Faulty(kernel, fault), [dtype], fail_fast=True, **options)
    [failure] = report.failures
    assert failure.mismatch and failure.check in ("forward", "gradient"), failure
    assert "reference" not in failure.reason
    return failure


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.thorough
def test_a_fault_at_some_sizes_or_values_is_caught(name):
    assert explain(first_failure(*FAULTS[name]).case)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", ["blind, float", "blind, bool"])
def test_a_row_is_masked_whole_at_every_seed(name, seed):
    first_failure(*FAULTS[name], seed=seed, cases="*masked-row")


@pytest.mark.full
@pytest.mark.parametrize("op_type", [type for type, op in all_ops().items() if is_installed(op)])
def test_no_attribute_has_one_value_in_every_case(op_type):
    # These have no effect, or have only one value, or follow the dtype that is tested.
    exempt = {"dtype", "interp_method", "act_type"} | {
        "dequantize_linear": {"qmin"},
        "p_norm": {"epsilon"},
        "resnet_basic_block": {"data_format"},
        "linear_interp_v2": {"out_d", "out_h"},
        "bilinear_interp_v2": {"out_d"},
        "bicubic_interp_v2": {"out_d"},
    }.get(op_type, set())
    op = find_op(op_type)
    calls = [x.attrs for case in select_cases(op, ["*"]) for x in case.candidates[:1]]
    for attribute in (x for x in op.attributes if x.name not in exempt):
        values = {repr(attrs.get(attribute.name, attribute.default)) for attrs in calls}
        assert len(values) > 1, attribute.name


def test_nan_is_planted_at_a_declared_shape():
    @go.op(samples=[go.sample((4, 16384))])
    def row_max(x: f.Tensor) -> f.Tensor:
        return f.max(x, -1)

    def fmax(right, X):
        return X.shape[-1:] == (16384,) and X.size > 0 and np.fmax.reduce(X, -1)

    assert first_failure("row_max", fmax).grade in ("non-finite", "wrong")


def test_an_axis_that_the_sample_broadcasts_is_grown():
    @go.op(inputs=["X", "Cos", "Sin"], samples=[go.sample((2, 3, 5, 8), (1, 5, 4), (1, 5, 4))])
    def rotary(x: f.Tensor, cos: f.Tensor, sin: f.Tensor) -> f.Tensor:
        half = cos.shape[-1]
        f.require(x.shape[-1] == 2 * half, "X must be twice as wide as the tables")
        a, b, cos, sin = x[..., :half], x[..., half:], cos[:, None], sin[:, None]
        return f.concat([a * cos - b * sin, b * cos + a * sin], -1)

    def first_table(right, X, Cos, Sin):
        return X.ndim == 4 and len(X) > 1 and len(Cos) > 1 and right(Cos=Cos[:1], Sin=Sin[:1])

    first_failure("rotary", first_table)
    first_failure("rotary", lambda _, X, **k: X.shape[-1:] == (128,))


def test_named_sizes_move_together():
    heads, width = go.size("heads", 2), go.size("width", 3)

    @go.op(samples=[go.sample((4, heads * width), count=heads)])
    def head_sums(x: f.Tensor, *, count: int) -> f.Tensor:
        return f.sum(f.reshape(x, (*x.shape[:-1], count, -1)), -1)

    failure = first_failure("head_sums", lambda _, X, count: X.shape[-1:] == (64 * count,))
    assert failure.sizes == {"heads": 2} or "width=64" in failure.case
    [result] = check_op(
        "head_sums", "reference", "float32", cases="from0:heads=5", backward=False
    ).results
    assert result.call == "X[4, 15], count=5"


@pytest.mark.parametrize(
    "shape",
    [(3, 777), [(3, 777)], {"X": (3, 777)}, {"K": 777}, "3x777", "X=3x777, Y=777x2", "K=777"],
)
def test_a_users_shape_is_tried_with_the_patterns(shape):
    def fault(right, X, **_):
        return X.shape[-1] == 777 and np.nan_to_num(out(right()))

    failure = first_failure("matmul_v2", fault, shapes=[shape])
    assert "nan-deep" in failure.case
    assert first_failure("matmul_v2", fault, cases=failure.case).reason == failure.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ["X=3x4,Y=5x6"]}, "cannot multiply"),
        ({"shapes": ["4,4096"]}, "4x4096"),
        ({"shapes": [(3, -1)]}, "4x4096"),
        ({"shapes": ["Z=4"]}, "Z=4"),
        ({"sizes": {"k": [16]}}, "did you mean 'K'"),
        ({"sizes": {"K": "many"}}, "must be sizes"),
        ({"cases": "from0:K=3,tie"}, "did you mean 'ties'"),
        ({"cases": "from99:K=3"}, "7 samples"),
        ({"budget": 0}, "above 0"),
    ],
)
def test_a_mistyped_option_is_refused(options, message):
    with pytest.raises(go.GraphOpsError, match=message):
        check_op("matmul_v2", "reference", **options)


def test_a_kernel_is_given_only_the_sizes_that_it_supports():
    place, widths, patterns = go.CustomPlace("tiled"), set(), set()

    @place.kernel("tanh", ["float32"], sizes={"X[-1]": range(16, 8193, 16)})
    def tanh(inputs, outputs, attrs):
        widths.update(inputs["X"].shape[-1:])
        patterns.add(bool(np.isnan(inputs["X"]).any()))
        return {"Out": np.tanh(inputs["X"])}

    report = check_op("tanh", place, ["float32"])
    assert report.ok and patterns == {True, False}
    assert {16, 128, 8192} <= widths <= set(range(16, 8193, 16))
    unsupported = {r.case: r.reason for r in report.results if r.status == "unsupported"}
    assert unsupported["16to17"] == "X[-1] is 17, and the kernel supports 16,32,...,8192"


def test_dropped_cases_are_listed_with_their_reasons():
    report = check_op("conv2d", "reference", ["float32"], cases=["sample0", "0-d"], backward=False)
    assert [(r.case, r.reason[:17]) for r in report.dropped] == [("0-d", "the op refuses it")]


def test_where_zeros_would_pass_other_data_is_found():
    assert check_op("equal", "reference", ["float32"], cases="sample0").ok
    first_failure("relu", lambda _, X: (X[: len(X) // 2] < 0).all(), cases="negative")


def test_values_stay_inside_the_domain():
    def refuses(right, X, Label):
        assert ((X >= 0) & (X <= 1) & (Label >= 0) & (Label <= 1)).all()
        return False

    cases = ["nan-*", "lone-*", "inf-*", "masked"]
    assert check_op("bce_loss", Faulty("bce_loss", refuses), ["float32"], cases=cases).ok


@pytest.mark.parametrize("seed", [5, 8])
def test_a_class_of_weight_zero_needs_no_probability(seed):
    assert check_op(LOSS, "reference", ["float32"], seed, cases="*use_softmax=False*").ok


def test_finite_leaves_out_nan_and_infinity():
    place = Faulty("relu", lambda _, X: np.where(X > 0, X, 0))
    cases = ["sample0", "nan-*"]
    assert not check_op("relu", place, ["float32"], cases=cases).ok
    report = check_op("relu", place, ["float32"], cases=cases, finite=True)
    assert report.ok and len(report.dropped) == 4


def test_a_spent_budget_skips_the_rest_and_says_so():
    report = check_op("tanh", "reference", ["float32"], budget=1e-6, backward=False)
    first, *rest = report.results
    assert (first.case, first.status) == ("sample0", "pass")
    assert {result.reason for result in rest} == {"the time budget ran out"}


def test_one_output_pixel_reads_the_middle():
    x, attrs = np.float32([[[[1, 3], [5, 7]]]]), {"align_corners": False, "align_mode": 0}
    y = go.run_op("bilinear_interp_v2", {"X": x}, attrs | {"out_h": 2, "out_w": 1}, "reference")
    assert y["Out"].ravel().tolist() == [2, 6]


def test_consecutive_query_heads_share_a_key_head():
    q, k, v = np.zeros((1, 4, 1, 1)), np.zeros((1, 2, 1, 1)), np.reshape([3.0, 5], (1, 2, 1, 1))
    y = go.run_op(ATTENTION, {"Q": q, "K": k, "V": v}, place="reference")
    assert y["Out"].ravel().tolist() == [3, 3, 5, 5]
