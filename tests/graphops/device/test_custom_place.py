import gc
import warnings

import numpy as np
import pytest
from heap import Heap
from ml_dtypes import bfloat16

import graphops as go
from graphops.testing import OpTest, check_grad, check_op, compare_places, supported_dtypes

X = np.float32([[0.5, -1, 2], [3, 0, -0.25]])


def tanh(inputs, outputs, attrs):
    outputs["Out"][...] = np.tanh(inputs["X"].astype(np.float64))


def tanh_grad(inputs, outputs, attrs):
    return {"X@GRAD": inputs["Out@GRAD"] * (1 - inputs["Out"] ** 2)}


def test_the_kernel_table_is_what_the_place_supports(device):
    assert supported_dtypes("tanh", device) == []
    device.kernel("tanh", dtypes=["float32", np.uint16])(tanh)
    assert supported_dtypes("tanh", "dev") == ["bfloat16", "float32"]
    assert supported_dtypes("tanh_grad", go.CustomPlace("dev")) == []
    y = go.run_op("tanh", {"X": X.astype(bfloat16)}, place=device)["Out"]
    np.testing.assert_array_equal(y, np.tanh(X).astype(bfloat16), strict=True)


def test_a_gradient_kernel_gets_the_forward_outputs_and_default_attributes(device):
    seen = {}

    @device.kernel("norm_grad", ["float32"])
    def _(inputs, outputs, attrs):
        seen.update(inputs=list(inputs), outputs=list(outputs), attrs=attrs)

    with pytest.warns(UserWarning, match="no float32 norm kernel"):
        go.run_op("norm_grad", {"X": X, "Out@GRAD": X}, {"axis": 0}, device.with_fallback())
    assert seen == {
        "inputs": ["X", "Out", "Norm", "Out@GRAD"],
        "outputs": ["X@GRAD"],
        "attrs": {"axis": 0, "epsilon": 1e-10},
    }


@pytest.mark.parametrize("forward", ["not implemented", "fail"])
def test_a_gradient_kernel_is_judged_apart_from_its_forward_kernel(device, forward):
    device.kernel("tanh_grad", ["float32"])(tanh_grad)
    if forward == "fail":
        device.kernel("tanh", ["float32"])(lambda i, o, a: o["Out"].fill(7))
    results = check_op("tanh", device, ["float32"], cases="sample0").results
    assert [r.status for r in results[:2]] == [forward, "pass"]


def test_outputs_that_are_equal_by_formula_are_still_the_kernels_own(device):
    @device.kernel("elementwise_add_grad", ["float32"])
    def _(inputs, outputs, attrs):
        return {"X@GRAD": inputs["Out@GRAD"] * 2, "Y@GRAD": inputs["Out@GRAD"].copy()}

    given = {"X": X, "Y": X, "Out": X, "Out@GRAD": X}
    results = go.run_op("elementwise_add_grad", given, place=device)
    np.testing.assert_array_equal([results["X@GRAD"], results["Y@GRAD"]], [2 * X, X])
    report = check_op("elementwise_add", device, ["float32"], cases="sample0")
    assert "X@GRAD" in report.failures[0].reason


@pytest.mark.parametrize("factor", [1, 2])
def test_the_gradients_of_a_program_are_checked_on_a_device(device, main, factor):
    device.kernel("elementwise_add")(lambda i, o, a: {"Out": i["X"] + i["Y"]})
    device.kernel("elementwise_add_grad")(
        lambda i, o, a: {"X@GRAD": i["Out@GRAD"] * factor, "Y@GRAD": i["Out@GRAD"].copy()}
    )
    x, y = (go.data(name, [2, 3], "float32") for name in "xy")
    assert check_grad(main, {"x": X, "y": X}, x + y, [x, y], device).ok == (factor == 1)


def test_a_fed_array_is_safe_from_a_kernel(device):
    device.kernel("tanh")(lambda i, o, a: i["X"].fill(0))
    fed = X.copy()
    go.run_op("tanh", {"X": fed}, place=device)
    np.testing.assert_array_equal(fed, X)


def test_a_kernel_never_sees_data_that_the_op_refuses(device):
    calls = []
    for op in ("gather", "elementwise_floordiv"):
        device.kernel(op)(lambda *arguments: calls.append(arguments))
    with pytest.raises(IndexError, match="index 9 is out of range"):
        go.run_op("gather", {"X": X, "Index": [0, 9]}, place=device)
    with pytest.raises(ZeroDivisionError):
        go.run_op("elementwise_floordiv", {"X": [1], "Y": [0]}, place=device)
    assert not calls


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["tnah"], {}, "the tnah kernel of place dev at .*did you mean 'tanh'"),
        (["equal_grad"], {}, "op equal has no gradient"),
        (["tanh", ["float8"]], {}, "the tanh kernel .* unsupported dtype 'float8'"),
        (["softmax", ["int32"]], {}, r"the softmax kernel .* got \[int32\]"),
        (["tanh"], {"in_place": {"Out": "Y"}}, "unknown input slot 'Y'"),
        (["tanh"], {"precision": 0}, "count of bits"),
    ],
)
def test_a_bad_registration_names_the_kernel_and_the_cause(device, arguments, options, message):
    with pytest.raises(go.GraphOpsError, match=message):
        device.kernel(*arguments, **options)


@pytest.mark.parametrize("name", ["cpu", "reference", "a:b", "", None])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="name"):
        go.CustomPlace(name)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i, o, a: {"Out": o["Out"]}, "returned no Norm"),
        (lambda i, o, a: {**o, "Nrom": X}, "returned an unknown output slot 'Nrom'"),
        (lambda i, o, a: {**o, "Out": X.T}, r"float32\[3, 2\] for Out, expected float32\[2, 3\]"),
        (lambda i, o, a: o.update(Out=X.astype(float)), r"returned float64\[2, 3\] for Out"),
        (lambda i, o, a: X, "returned a ndarray; it must fill"),
        (lambda i, o, a: i["x"], r"raised KeyError: 'x' \(at .*test_custom_place.py:\d+\)"),
    ],
)
def test_a_bad_result_names_the_kernel_and_the_cause(device, function, message):
    device.kernel("norm", ["float32"])(function)
    with pytest.raises(go.GraphOpsError, match=f"the float32 norm kernel of place dev.*{message}"):
        go.run_op("norm", {"X": X}, place=device)


def test_what_cannot_be_judged_is_a_skip_with_its_reason(device):
    device.kernel("gaussian_random", ["float32"])(lambda i, o, a: o["Out"].fill(0.5))

    @device.kernel("softmax", ["float32"])
    def _(inputs, outputs, attrs):
        raise NotImplementedError("only the last axis")

    for op, reason in {"gaussian_random": "its own random", "softmax": "the last axis"}.items():
        result = check_op(op, device, ["float32"], cases="sample0").results[0]
        assert result.status == "skip" and reason in result.reason


def mean_of_tanh():
    x = go.data("x", [-1, 3], "float32")
    loss = go.ops.mean(go.ops.tanh(x * x))
    return x, loss


def test_a_missing_kernel_is_an_error_before_anything_runs(device):
    calls = []
    device.kernel("elementwise_mul")(lambda *arguments: calls.append(arguments))
    device.kernel("tanh", ["float64"])(tanh)
    with pytest.raises(go.GraphOpsError, match="dev has no float32 tanh kernel, only float64"):
        go.Executor(device).run(feed={"x": X}, fetch_list=mean_of_tanh()[1])
    assert not calls


def test_a_fallback_is_reported_and_never_passes(device, main):
    device.kernel("tanh", ["float32"])(tanh)
    device.kernel("tanh_grad", ["float32"])(tanh_grad)
    x, loss = mean_of_tanh()
    place = device.with_fallback()
    report = check_grad(main, {"x": X}, loss, x, place)
    assert report.ok and "1 of 3 gradient ops gave evidence" in str(report)
    assert not check_op("mean", place).ok
    with pytest.warns(UserWarning) as warned:
        [dx] = go.Executor(place).run(feed={"x": X}, fetch_list=go.gradients([loss], [x]))
    np.testing.assert_allclose(dx, 2 * X * (1 - np.tanh(X * X) ** 2) / 6, atol=1e-6)
    on_cpu = [
        "elementwise_mul",
        "mean",
        "fill_any_like",
        "mean_grad",
        "elementwise_mul_grad",
        "sum",
    ]
    assert place.fallbacks == {(op, "float32"): 1 for op in on_cpu}
    assert [str(each.message).partition(":")[0] for each in warned] == [f"op {x}" for x in on_cpu]


def test_fallback_handles_random_ops_and_shapes_that_depend_on_data(device):
    x = go.data("x", [-1, 3], "float32")
    fetches = [go.ops.masked_select(x, x > 0), go.ops.dropout(x)[0]]
    results = []
    for place in (device.with_fallback(), go.ReferencePlace()):
        go.seed(3)
        executor = go.Executor(place)
        with warnings.catch_warnings(action="ignore"):
            results.append([executor.run(feed={"x": v}, fetch_list=fetches) for v in (X, -X)])
    np.testing.assert_equal(*results)


def test_a_gradient_that_would_redraw_the_devices_numbers_cannot_fall_back(device):
    device.kernel("dropout")(lambda *arguments: None)
    with pytest.raises(go.GraphOpsError, match="dropout_grad cannot fall back"):
        go.run_op("dropout_grad", {"X": X, "Out@GRAD": X}, place=device.with_fallback())


def test_values_stay_in_a_devices_own_memory_and_are_freed():
    heap = Heap()
    place = go.CustomPlace("dev", memory=heap)
    place.kernel("tanh")(lambda i, o, a: np.copyto(heap.view(o["Out"]), np.tanh(heap.view(i["X"]))))
    y = go.ops.tanh(go.ops.tanh(go.data("x", [2, 3], "float32")))
    executor = go.Executor(place)
    [held] = executor.run(feed={"x": X}, fetch_list=y, return_numpy=False)
    [result] = executor.run(feed={"x": held}, fetch_list=y)
    np.testing.assert_array_equal(result, np.tanh(np.tanh(np.tanh(np.tanh(X)))))
    assert heap.copies == 2
    del held
    gc.collect()
    assert not heap.blocks
    assert check_op("tanh", place, ["float32"]).ok


def test_a_hand_written_op_test_gets_the_memory_checks(device):
    device.kernel("tanh")(lambda i, o, a: {"Out": np.tanh(i["X"], out=i["X"]).copy()})
    test = OpTest()
    test.op_type, test.inputs, test.outputs = "tanh", {"X": X}, {"Out": np.tanh(X)}
    with pytest.raises(go.GraphOpsError, match="changed 5 of the elements of its input X"):
        test.check_output_with_place(device)


def test_comparing_two_places_names_the_first_op_out_of_bounds(device, main):
    device.kernel("tanh", ["float32"])(tanh)
    device.kernel("mean", ["float32"])(lambda i, o, a: o["Out"].fill(i["X"].mean()))
    _, loss = mean_of_tanh()
    outcome = compare_places(main, {"x": X}, loss, device)
    assert outcome.ok and outcome.compared == 2
    assert "not compared: float32 elementwise_mul, as dev has no such kernel" in str(outcome)

    device.kernel("tanh", ["float32"])(lambda i, o, a: {"Out": np.tanh(i["X"] * 1.001)})
    device.kernel("mean", ["float32"])(lambda i, o, a: o["Out"].fill(0))
    for places in ([device], ["reference", device.with_fallback()]):
        with warnings.catch_warnings(action="ignore"):
            outcome = compare_places(main, {"x": X}, loss, *places)
        assert (outcome.ok, outcome.op) == (False, "tanh")
        assert "test_custom_place.py" in str(outcome) and "wrong, on dev" in str(outcome)


def test_comparing_a_training_step_changes_no_parameter(main):
    w = go.create_parameter([3], "float32", name="w")
    loss = go.ops.mean(go.ops.dropout(go.data("x", [2, 3], "float32") * w)[0])
    go.optimizer.SGD(0.1).minimize(loss)
    go.Executor().run(go.default_startup_program())
    go.global_scope()["w"] = X[0]
    assert compare_places(main, {"x": X}, loss, "cpu", "reference").ok
    np.testing.assert_array_equal(go.global_scope()["w"], X[0])


def test_a_run_can_stop_at_the_first_nan(place):
    x = go.data("x", [2, 3], "float32")
    y = go.ops.tanh(go.ops.sqrt(x + 0.5))
    executor = go.Executor(place, stop_at_nan=True)
    [fine] = executor.run(feed={"x": abs(X)}, fetch_list=y)
    np.testing.assert_allclose(fine, np.tanh(np.sqrt(abs(X) + 0.5)), rtol=1e-6)
    message = r"op sqrt: output Out\[2, 3\] is NaN in 1 of 6 .* at \[0, 1\]; its inputs have none"
    with pytest.raises(FloatingPointError, match=message):
        executor.run(feed={"x": X}, fetch_list=y)


def install(folder, monkeypatch, module, source):
    (folder / f"{module}.py").write_text(source)
    (folder / "plug-1.dist-info").mkdir()
    (folder / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    entry = f"[graphops.places]\nplug = {module}:place\n"
    (folder / "plug-1.dist-info/entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize("first", ["by_import", "by_name", "by_class"])
def test_an_installed_device_is_one_device_however_it_is_reached(folder, monkeypatch, first):
    source = "import graphops as go\nplace = go.CustomPlace('plug')\nplace.kernel('mean')(print)"
    install(folder, monkeypatch, first, source)
    ways = {
        "by_import": lambda: __import__(first).place,
        "by_name": lambda: go.Executor("plug").place,
        "by_class": lambda: go.CustomPlace("plug"),
    }
    place = ways[first]()
    assert place.supported_dtypes("mean") and all(way() is place for way in ways.values())


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("broken_module", "place = go.CustomPlace('plug'); import no_driver"),
        ("broken_function", "def place(): import no_driver"),
    ],
)
def test_a_broken_plugin_says_why_each_time(folder, monkeypatch, module, source):
    install(folder, monkeypatch, module, f"import graphops as go\n{source}")
    for reach in (go.CustomPlace, go.Executor, go.Executor, go.CustomPlace):
        with pytest.raises(go.GraphOpsError, match=r"'plug' did not .*no_driver"):
            reach("plug")
