"""Which name of Paddle's is what."""

from functools import partial
from typing import Any

import numpy as np

from ... import testing
from ..._dtypes import ALL, bfloat16
from ..._paddle import dtypes
from ..._program import backward, parameters, program, variable
from ..._runtime import rng, scope
from ..stubs import unsupported
from . import cases, descs, functions, helpers, op_test, places, static
from .bfloat16 import convert_float_to_uint16


def _named(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


def _always(value: object) -> Any:
    return lambda *args, **kwargs: value


_PLACES = _named(places.CPUPlace, places.CUDAPlace, places.CustomPlace, places.XPUPlace)
_BUILD = {
    "is_compiled_with_cinn": _always(False),
    "is_compiled_with_cuda": _always(False),
    "is_compiled_with_custom_device": _always(True),
    "is_compiled_with_rocm": _always(False),
    "is_compiled_with_xpu": _always(True),
    "set_device": _always(None),
    "set_flags": _always(None),
}
_CORE = {
    **_PLACES,
    **_BUILD,
    **_named(scope.Scope, cases.XPUVersion, cases.get_xpu_device_version),
    "get_all_custom_device_type": lambda: [places.Device.target.name],
    "is_bfloat16_supported": _always(True),
    "is_float16_supported": _always(True),
}
_BACKWARD = _named(backward.append_backward, backward.gradients)
_STATIC = {
    **_BACKWARD,
    **_named(program.Program, program.default_main_program, program.default_startup_program),
    **_named(scope.Scope, scope.global_scope, scope.scope_guard, variable.Variable),
    **_named(static.Executor, static.data, static.program_guard, parameters.create_parameter),
}
_DEFAULT_DTYPE = _named(static.get_default_dtype, static.set_default_dtype)
_FRAMEWORK = {
    **_DEFAULT_DTYPE,
    **_STATIC,
    **_PLACES,
    **_BUILD,
    "convert_np_dtype_to_dtype_": dtypes.var_type,
    "convert_np_dtype_to_proto_type": dtypes.var_type,
    "in_dygraph_mode": static.in_dynamic_mode,
    "in_dynamic_mode": static.in_dynamic_mode,
    "in_pir_mode": _always(False),
    "use_pir_api": _always(False),
}
_DTYPES = {member.dtype.name: member for member in dtypes.VarType}
_DYGRAPH = {"guard": static.dygraph, "to_variable": static.dygraph}
_BASE = {
    "": {**_FRAMEWORK, "create_lod_tensor": lambda *args, **kwargs: unsupported("LoD tensors")},
    ".backward": _BACKWARD,
    ".core": _CORE,
    ".core.VarDesc.VarType": dict(dtypes.VarType.__members__),
    ".dygraph": _DYGRAPH,
    ".dygraph.base": _DYGRAPH,
    ".executor": _STATIC,
    ".framework": _FRAMEWORK,
    ".layer_helper": _named(descs.LayerHelper),
}
_PADDLE = {
    "paddle": {
        **_PLACES,
        **_BUILD,
        **_DTYPES,
        **_DEFAULT_DTYPE,
        **functions.TENSOR,
        **_named(static.enable_static, static.disable_static, static.in_dynamic_mode, rng.seed),
        "to_tensor": static.dygraph,
    },
    **{f"paddle.{base}{sub}": names for base in ("base", "fluid") for sub, names in _BASE.items()},
    "paddle.device": _BUILD,
    "paddle.framework": _FRAMEWORK,
    "paddle.framework.core": _CORE,
    "paddle.framework.core.VarDesc.VarType": dict(dtypes.VarType.__members__),
    "paddle.framework.dtype": _DTYPES,
    "paddle.incubate.nn.functional": functions.FUSED,
    "paddle.nn": functions.LAYERS,
    "paddle.nn.functional": functions.FUNCTIONAL,
    "paddle.optimizer": functions.OPTIMIZERS,
    "paddle.pir_utils": {"OldIrGuard": static.static_guard},
    "paddle.static": {**_STATIC, **_named(static.setitem)},
    "paddle.static.nn": functions.STATIC_NN,
    "paddle.tensor": functions.TENSOR,
    "paddle_custom_device": {},
    "paddle_custom_device.npu": {"version": _always({"cann": "8.0.0"})},
}

_OP_TEST = {
    **_named(op_test.OpTest, helpers.randomize_probability, helpers.skip_check_grad_ci),
    **_named(convert_float_to_uint16, testing.convert_uint16_to_float),
    "paddle_static_guard": static.static_guard,
    "skip_check_inplace_ci": helpers.skip_check_grad_ci,
}
_COVER_INFO = {
    **_named(cases.create_test_class, cases.get_xpu_op_support_types),
    "XPUOpTestWrapper": testing.OpTestWrapper,
    "check_run_big_shape_test": partial(helpers.big_shape_test, "xpu"),
    "type_dict_str_to_numpy": {d.name: np.uint16 if d == bfloat16 else d.type for d in ALL},
}
_UTILS = {"static_guard": static.static_guard}
_HARNESS = {
    "eager_op_test": _OP_TEST,
    "get_test_cover_info": _COVER_INFO,
    "npu_utils": {
        "check_run_big_shape_test": partial(helpers.big_shape_test, "npu"),
        "check_soc_version": helpers.unchanged,
        "check_soc_version_and_dtype": helpers.unchanged,
        "get_cann_version": _always(8),
    },
    "op": {},
    "op_test": _OP_TEST,
    "op_test_xpu": _named(op_test.OpTest, op_test.XPUOpTest),
    "tests.op": {},
    "tests.op_test": _OP_TEST,
    "xpu.get_test_cover_info": _COVER_INFO,
}
# Files of Paddle's source tree that a device's tests import, and often do not have beside them.
FALLBACKS: dict[str, dict[str, Any]] = {
    "gradient_checker": {},
    "test_*": {},
    "test_pool2d_op": _named(helpers.adaptive_start_index, helpers.adaptive_end_index),
    "test_softmax_op": _named(helpers.stable_softmax),
    "tests": {},
    "tests.utils": _UTILS,
    "utils": _UTILS,
    "white_list": {},
    "xpu": {},
}
MODULES = {**_PADDLE, **_HARNESS, **FALLBACKS}
