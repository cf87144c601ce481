"""Tests in Paddle's form. `expect` says how each must end, and with which words."""

import unittest

import numpy as np
import paddle
import paddle.nn.functional as F
from get_test_cover_info import XPUOpTestWrapper, create_test_class, get_xpu_op_support_types
from npu_utils import check_run_big_shape_test
from op_test import convert_float_to_uint16, convert_uint16_to_float
from op_test_xpu import XPUOpTest
from paddle.base import core
from paddle.base.layer_helper import LayerHelper
from paddle.base.no_such_module import anything
from test_absent_op import TestAbsent as Absent
from tests.op_test import OpTest

paddle.enable_static()
X = np.arange(1, 7, dtype="float32").reshape(2, 3) / 4
FLAG = paddle.utils.Flag("made on import")
NPU = paddle.CustomPlace("npu", 0)


def expect(outcome, words=""):
    def mark(test):
        test.expected = outcome, words
        return test

    return mark


class TestSpelling(OpTest):
    def check(self, op_type, inputs, attrs, outputs, **options):
        self.op_type, self.inputs, self.attrs, self.outputs = op_type, inputs, attrs, outputs
        self.check_output_with_place(NPU, **options)

    def test_a_list_of_tensors_overrides_the_attribute(self):
        sizes = [("rows", np.array([3], "int32")), ("columns", np.array([2], "int32"))]
        inputs = {"X": X, "ShapeTensor": sizes, "Shape": np.array([1, 6], "int32")}
        outputs = {"Out": X.reshape(3, 2), "XShape": np.zeros(1)}
        self.check("reshape2", inputs, {"shape": [6], "use_xpu": True}, outputs)
        self.check_grad(["X"], "Out", no_grad_set={"Shape"})

    def test_list_slots(self):
        inputs = {"X": [("a", X), ("b", -X)], "AxisTensor": np.array([1], "int32")}
        self.check("concat", inputs, {"axis": 0}, {"Out": np.hstack([X, -X])})
        [gradient] = self._get_gradient(["b"], NPU, "Out", None)
        self._assert_is_close([np.full((2, 3), 1 / 12, "float32")], [gradient], ["b"], 1e-6, "")

    def test_dtype_codes(self):
        attrs = {"in_dtype": 5, "out_dtype": core.VarDesc.VarType.BF16}
        self.check("cast", {"X": X}, attrs, {"Out": convert_float_to_uint16(X)})
        attrs = {"shape": [2], "dtype": 3, "value": 1.0, "str_value": str(2**53 + 1)}
        self.check("fill_constant", {}, attrs, {"Out": np.full(2, 2**53 + 1)})

    def test_the_encoder_truncates(self):
        assert convert_float_to_uint16(np.array([1.005859375, -1.007])).tolist() == [16256, 49024]

    def test_adaptive_global_pooling_keeps_the_image(self):
        attrs = {"pooling_type": "avg", "ksize": [1, 1], "adaptive": True, "global_pooling": True}
        self.check("pool2d", {"X": X[None, None]}, attrs, {"Out": X[None, None]})

    def test_a_misspelt_attribute_warns(self):
        with self.assertWarnsRegex(UserWarning, "did you mean 'keep_dim'"):
            self.check("reduce_sum", {"X": X}, {"keep_dims": True}, {"Out": X.sum(0)})

    def test_a_misspelt_attribute_warns_whatever_its_value(self):
        for value in (0, False, None, np.zeros(2)):
            with self.assertWarnsRegex(UserWarning, "'axsi'; did you mean 'axis'"):
                self.check("concat", {"X": [("a", X)]}, {"axsi": value}, {"Out": X})

    def test_customized(self):
        self.op_type, self.inputs, self.attrs = "randperm", {}, {"n": 5, "dtype": 2}
        self.outputs, seen = {"Out": np.zeros(5)}, []
        self.check_output_customized(seen.extend)
        assert seen[0].dtype == "int32" and sorted(seen[0]) == [0, 1, 2, 3, 4]

    @expect("failed", "in self.outputs")
    def test_wrong_float16_outputs(self):
        self.check("square", {"X": X.astype("float16")}, {}, {"Out": X.astype("float16")})

    @expect("failed", "in user_defined_grads")
    def test_wrong_gradients(self):
        self.check("square", {"X": X}, {}, {"Out": X * X})
        self.check_grad(["X"], "Out", user_defined_grads=[X / 6])

    @expect("failed", "Out is int32")
    def test_fractions_are_not_cut_to_fit(self):
        self.check("assign", {"X": np.ones(2, "int32")}, {}, {"Out": np.full(2, 1.5)})

    @expect("skipped", "the op beam_search")
    def test_unknown_op(self):
        self.check("beam_search", {"X": X}, {}, {"Out": X})

    @expect("skipped", "complex64")
    def test_complex_dtype_code(self):
        self.check("cast", {"X": X}, {"out_dtype": 23}, {"Out": X})

    @expect("skipped", "LoD")
    def test_lod(self):
        self.check("assign", {"X": (X, [[1, 1]])}, {}, {"Out": X})

    @expect("skipped", "LoD tensors, which sequence_conv is for")
    def test_an_op_on_sequences(self):
        self.check("sequence_conv", {"X": X}, {}, {"Out": X})

    def test_lengths_that_an_input_repeats_and_those_of_an_output(self):
        inputs = {"X": (X, [[2, 0]]), "RepeatsTensor": np.array([2, 0])}
        self.check("repeat_interleave", inputs, {}, {"Out": (X[[0, 0]], [[2]])})

    def test_an_output_among_the_inputs(self):
        self.check("square", {"X": X, "Out": -X}, {}, {"Out": X * X})

    def test_a_gradient_op(self):
        g = X @ X.T
        outputs = {"DX": g @ X, "DY": X.T @ g, "DBias": g.sum(0)}
        self.check("fused_gemm_epilogue_grad", {"DOut": g, "X": X, "Y": X.T}, {}, outputs)


class Square(XPUOpTestWrapper):
    def __init__(self):
        self.use_dynamic_create_class = True

    def dynamic_create_class(self):
        return self.TestSquare, [["TestSquare [flat]", {"shape": (6,)}]]

    class TestSquare(XPUOpTest):
        shape = (2, 3)

        def setUp(self):
            x = X.reshape(self.shape)
            encode = convert_float_to_uint16 if self.in_type == np.uint16 else self.in_type
            self.op_type, self.inputs = "square", {"X": encode(x)}
            self.outputs = {"Out": encode(x * x)}

        def test_output_and_gradient(self):
            self.check_output()
            self.check_grad_with_place(paddle.XPUPlace(0), {"X"}, "Out")


class Careless(XPUOpTestWrapper):
    class TestCast(XPUOpTest):
        @expect("skipped", "casts its numbers to uint16")
        def test(self):
            x = np.arange(2, 5).astype(self.in_type)
            self.op_type, self.inputs, self.outputs = "exp", {"X": x}, {"Out": np.exp(x)}
            self.check_output()

    class TestArithmeticOnBits(XPUOpTest):
        @expect("failed", "in self.outputs")
        def test(self):
            x = convert_float_to_uint16(X)
            self.op_type, self.inputs, self.outputs = "sin", {"X": x}, {"Out": np.sin(x)}
            self.check_output()


class IntegersOnly(XPUOpTestWrapper):
    class TestIntegers(XPUOpTest):
        def setUp(self):
            self.x = np.random.randint(5, size=3, dtype=self.in_type)

        def test(self):
            self.op_type, self.inputs, self.outputs = "abs", {"X": self.x}, {"Out": self.x}
            self.check_output()

    class TestBroken(XPUOpTest):
        def setUp(self):
            raise RuntimeError("in every dtype")

        @expect("failed", "in every dtype")
        def test(self):
            pass


for name in ("float16", "bfloat16", "float64"):
    create_test_class(globals(), Square, name)
create_test_class(globals(), Careless, "bfloat16")
for name in ("float32", "float64", "int32"):
    create_test_class(globals(), IntegersOnly, name)
globals()["TestIntegers_float32"].expected = "failed", "Unsupported dtype"
globals()["TestIntegers_float64"].expected = "skipped", "setUp does not work in float64"


class Net(paddle.nn.Layer):
    pass


def test_helper(an_argument):
    raise AssertionError


class TestApi(unittest.TestCase):
    def test_offered_dtypes(self):
        floats = {"float16", "bfloat16", "float32", "float64"}
        assert set(get_xpu_op_support_types("exp")) == floats
        assert set(get_xpu_op_support_types("abs")) == floats | {"int32", "int64"}
        assert "uint8" in get_xpu_op_support_types("bitwise_not")
        assert get_xpu_op_support_types("beam_search") == ["float32"]

    def test_static_graph(self):
        x = paddle.static.data("x", [None, 3])
        y = paddle.add(paddle.nn.LeakyReLU()(-x), x, name="total")
        fetches = [y, paddle.cast(x, paddle.bfloat16)]
        total, bits = paddle.base.Executor(NPU).run(feed={"x": X}, fetch_list=fetches)
        assert "total" in y.name
        np.testing.assert_allclose(total, 0.99 * X, rtol=1e-6)
        assert bits.dtype == "uint16" and (convert_uint16_to_float(bits) == X).all()

    def test_seeded_training(self):
        def losses():
            main, startup = paddle.static.Program(), paddle.static.Program()
            startup.random_seed = 7
            with paddle.static.program_guard(main, startup):
                logits = paddle.static.nn.fc(paddle.static.data("x", [2, 3]), size=2)
                loss = F.cross_entropy(logits, paddle.static.data("y", [2], "int64"))
                paddle.optimizer.SGD(learning_rate=0.1).minimize(loss)
            exe = paddle.static.Executor(NPU)
            exe.run(startup)
            return [exe.run(main, {"x": X, "y": [0, 1]}, [loss])[0] for _ in range(2)]

        first = losses()
        assert first == losses() and first[1] < first[0]

    @expect("skipped", "dygraph")
    def test_dygraph(self):
        paddle.disable_static()
        paddle.ones([2])

    def test_mode_is_restored_after_a_skip(self):
        assert not paddle.in_dynamic_mode()

    @expect("skipped", "paddle.base.no_such_module.anything")
    def test_a_skip_is_not_an_expected_error(self):
        self.assertRaises(Exception, anything)  # noqa: B017

    @expect("skipped", "paddle.nn.Layer")
    def test_subclass(self):
        Net()

    @expect("skipped", "Variable.numpy")
    def test_missing_member(self):
        paddle.ones([2]).numpy()

    @expect("skipped", "lod_level in Block.create_var")
    def test_missing_keyword(self):
        paddle.static.Program().global_block().create_var("x", lod_level=1)

    @expect("skipped", "Executor.close")
    def test_missing_member_of_the_executor(self):
        paddle.static.Executor(NPU).close()

    @expect("skipped", "out in paddle.add")
    def test_missing_keyword_of_a_function(self):
        paddle.add(paddle.ones([2]), paddle.ones([2]), out=None)

    @expect("skipped", "complex64")
    def test_complex_data(self):
        paddle.static.data("x", [2], "complex64")

    @expect("failed", "no attribute 'clonee'")
    def test_misspelt_member(self):
        paddle.static.Program().clonee()

    @expect("failed", "no attribute 'numpy'")
    def test_member_of_another_class(self):
        paddle.static.Program().numpy()

    @expect("failed", "argument 'for_tset'")
    def test_misspelt_keyword(self):
        paddle.static.Program().clone(for_tset=True)

    @expect("failed", "'axsi'; did you mean 'axis'")
    def test_misspelt_keyword_of_a_function(self):
        paddle.sum(paddle.ones([2]), axsi=0)

    @expect("skipped", "FLAGS_npu_big_shape_test")
    @check_run_big_shape_test()
    def test_big(self):
        raise AssertionError


class TestByHand(unittest.TestCase):
    def run_it(self, y, **feed):
        return paddle.static.Executor(NPU).run(feed=feed, fetch_list=[y])[0].tolist()

    def test_append_op_takes_paddles_spelling(self):
        with paddle.pir_utils.OldIrGuard():
            x, helper = paddle.static.data("x", [2]), LayerHelper("cast")
            y = helper.create_variable_for_type_inference("int32")
            attrs = {"in_dtype": 5, "out_dtype": 2, "use_mkldnn": False}
            with self.assertWarnsRegex(UserWarning, "unknown slot 'Extra'"):
                op = helper.append_op("cast", {"X": x, "Extra": x}, {"Out": y}, attrs)
            op.desc.infer_shape(x.block.desc)
        assert self.run_it(y, x=np.float32([1.5, -2.5])) == [1, -2]

    @expect("skipped", "a variable as an attribute")
    def test_append_op_with_a_variable_as_an_attribute(self):
        x = paddle.ones([1], "int32")
        x.block.append_op("reshape2", {"X": x, "ShapeTensor": x})

    def test_feeds_that_paddle_lets_pass(self):
        x = paddle.static.data("x", [-1, 1])
        with self.assertWarnsRegex(UserWarning, "no variable 'other'"):
            assert self.run_it(x + x, x=np.float32([1, 2]), other=X) == [[2], [4]]
        with self.assertRaisesRegex(ValueError, "does not match"):
            self.run_it(x + x, x=X)

    def test_functions_take_paddles_dtypes(self):
        x = paddle.ones([1], "int8")
        self.assertRaisesRegex(TypeError, "must be one of", paddle.add_n, [x, x])
        self.assertRaisesRegex(TypeError, "must be one of", paddle.clip, x, 0, 1)

    @expect("skipped", "complex")
    def test_complex_values(self):
        paddle.assign(np.array([1j]))

    def test_setitem_leaves_its_argument(self):
        x = paddle.ones([3])
        assert self.run_it(paddle.static.setitem(x, 1, 5.0) + x) == [2, 6, 2]

    @expect("skipped", "the step of a slice")
    def test_setitem_with_a_variable_step(self):
        paddle.static.setitem(paddle.ones([3]), slice(0, 3, paddle.ones([], "int64")), 5.0)

    def test_layers_as_functions(self):
        x, ones = paddle.assign(np.float32([[1, 3]])), paddle.ones([2])
        assert self.run_it(F.batch_norm(x, ones, ones * 4, epsilon=0.0)) == [[0, 1]]
        assert self.run_it(F.layer_norm(x, 2, bias=ones, epsilon=0.0)) == [[0, 2]]
        kept = F.dropout(x, 0.5, training=False, mode="downscale_in_infer")
        assert self.run_it(paddle.clip(paddle.flatten(x=kept), max=1.0)) == [0.5, 1]

    def test_the_default_dtype_is_a_tests_own(self):
        assert paddle.get_default_dtype() == "float32"
        paddle.set_default_dtype("float64")
        assert paddle.ones([1]).dtype == np.float64

    test_the_default_dtype_again = test_the_default_dtype_is_a_tests_own

    @expect("skipped", "Paddle's wording of errors")
    def test_other_words(self):
        with self.assertRaisesRegex(ValueError, "Broadcast dimension mismatch"):
            paddle.ones([2]) + paddle.ones([3])

    @expect("failed", "not raised")
    def test_no_error_at_all(self):
        with self.assertRaisesRegex(ValueError, "Broadcast dimension mismatch"):
            paddle.ones([2]) + paddle.ones([2])

    @expect("skipped", "paddle.utils.Flag().get")
    def test_an_object_made_on_import(self):
        FLAG.get()


@expect("skipped", "test_absent_op.TestAbsent")
class TestInherited(Absent):
    pass


del Absent


class Collective(XPUOpTestWrapper):
    op_name = "c_concat"

    @expect("skipped", "collective ops")
    class TestCollective(unittest.TestCase):
        def test(self):
            self.fail("it would start processes")


class Logical(XPUOpTestWrapper):
    op_name = "logical_not"

    class TestLogical(unittest.TestCase):
        def setUp(self):
            type(self).expected = (
                ("passed", "") if self.in_type is np.int32 else ("skipped", "setUp")
            )
            self.x = np.random.randint(1, 2, 3, self.in_type)

        def test(self):
            assert self.x.all()


class Fed(XPUOpTestWrapper):
    @expect("skipped", "casts its numbers to uint16")
    class TestFed(unittest.TestCase):
        def test(self):
            x = paddle.static.data("x", [2, 3], self.in_type)
            paddle.static.Executor(NPU).run(feed={"x": X.astype(self.in_type)}, fetch_list=[x])


class Doubled(XPUOpTestWrapper):
    @expect("skipped", "not written for bool")
    class TestDoubled(XPUOpTest):
        def test(self):
            x = X.astype(self.in_type)
            self.op_type, self.inputs, self.outputs = "assign", {"X": x}, {"Out": 2.0 * x}
            self.check_output()


create_test_class(globals(), Doubled, "bool")
create_test_class(globals(), Collective, "float32")
create_test_class(globals(), Logical, "int32")
create_test_class(globals(), Logical, "float32")
create_test_class(globals(), Fed, "bfloat16")
