import numpy as np
import pytest

import graphops as go
from graphops._runtime.feeds import as_array

torch = pytest.importorskip("torch", reason="needs the torch extra")


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__()


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "float64"])
def test_a_cpu_tensor_is_read_in_place(wrap, dtype):
    tensor = torch.tensor([[1, 0], [0, 1]], dtype=getattr(torch, dtype))
    array = as_array(wrap(tensor))
    assert (array.dtype.name, array.tolist()) == (dtype, [[1, 0], [0, 1]])
    assert array.ctypes.data == tensor.data_ptr()


def test_tensors_that_are_strided_negated_or_need_gradients_can_be_fed(place):
    y = go.ops.relu(go.data("x", [-1, -1], "float32"))
    base = torch.tensor([[1.0, -2], [3, 4]])
    for tensor in (base.T, base.clone().requires_grad_(), (base * 1j).conj().imag):
        [result] = go.Executor(place).run(feed={"x": tensor}, fetch_list=[y])
        np.testing.assert_array_equal(result, tensor.relu().tolist())
    [result] = go.Executor(place).run(feed={"x": OldDLPack(base)}, fetch_list=[y])
    assert result.tolist() == [[1, 0], [3, 4]]


@pytest.mark.parametrize("options", [{"device": "meta"}, {"dtype": torch.float8_e5m2fnuz}])
def test_a_tensor_that_cannot_be_read_is_refused(options):
    y = go.ops.relu(go.data("x", [2], "float32"))
    with pytest.raises(go.GraphOpsError, match=r"the feed for 'x'.*cannot make an array"):
        go.Executor().run(feed={"x": torch.empty(2, **options)}, fetch_list=[y])
