"""Layers, named as in `paddle.nn`. Making one adds its parameters, and calling it adds its ops.

`weight_attr` and `bias_attr` take an initialiser, or False to leave the parameter out. With a
`name`, the parameters are `<name>.weight` and `<name>.bias`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ._arguments import checked_count, checked_number
from ._declare.registry import find_builtin
from ._dtypes import Array, as_dtype, bool_, compute_type, is_float
from ._errors import BadDType, BadType, BadValue
from ._program.clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from ._program.program import block_of, default_main_program
from ._program.variable import Variable
from .initializer import Constant, Initializer, KaimingNormal, XavierUniform

__all__ = [
    "BatchNorm2D",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv2D",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "MultiHeadAttention",
    "RMSNorm",
]

_Attr: TypeAlias = Initializer | bool | None
_Sizes: TypeAlias = int | Sequence[int]
_Format: TypeAlias = Literal["NCHW", "NHWC"]


class _Layer:
    def __init__(self, name: str | None, dtype: Any) -> None:
        kind = type(self).__name__
        if not isinstance(name, str | None):
            raise BadType(f"{kind}: name must be a string, got {name!r:.40}")
        self._block, self._dtype = default_main_program().global_block(), as_dtype(dtype)
        if not is_float(self._dtype):
            raise BadDType(f"{kind}: dtype must be a float type, got {self._dtype}")
        self._name = name or self._block._stored_name(kind.lower())

    def parameters(self) -> list[Variable]:
        found: list[object] = []
        for x in vars(self).values():
            found += x.parameters() if isinstance(x, _Layer) else [x]
        return [x for x in found if isinstance(x, Variable) and x.is_parameter]

    def _parameter(
        self, role: str, shape: Sequence[int], attr: _Attr, default: Initializer
    ) -> Variable:
        start: Any = default if attr is None or attr is True else attr
        name = f"{self._name}.{role}"
        return self._block.create_parameter(name, shape, self._dtype, initializer=start)

    def _optional(self, role: str, size: int, attr: _Attr, value: float) -> Variable | None:
        return None if attr is False else self._parameter(role, [size], attr, Constant(value))


class _Unary(_Layer, ABC):
    def __call__(self, x: Variable) -> Variable:
        block = block_of([x])
        with block._undone_on_error():
            return self._forward(block._variable(x, f"the input of {type(self).__name__}"))

    @abstractmethod
    def _forward(self, x: Variable) -> Variable: ...


def _apply(type: str, inputs: dict[str, Any], **attrs: Any) -> Variable:
    return block_of(inputs.values())._apply(type, inputs, attrs)


def _sizes(name: str, value: _Sizes, repeats: int = 1) -> list[int]:
    sizes = value if isinstance(value, list | tuple) else [value] * repeats
    return [checked_count(name, size) for size in sizes]


def _checked_format(data_format: _Format) -> _Format:
    if not (isinstance(data_format, str) and data_format in ("NCHW", "NHWC")):
        raise BadValue(f"data_format must be 'NCHW' or 'NHWC', got {data_format!r:.40}")
    return data_format


class Linear(_Unary):
    """x @ weight + bias, with a weight of [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        name: str | None = None,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        shape = (
            checked_count("in_features", in_features),
            checked_count("out_features", out_features),
        )
        self.weight = self._parameter("weight", shape, weight_attr, XavierUniform())
        self.bias = self._optional("bias", out_features, bias_attr, 0)

    def _forward(self, x: Variable) -> Variable:
        y = _apply("matmul_v2", {"X": x, "Y": self.weight})
        return y if self.bias is None else y + self.bias


class Conv2D(_Unary):
    """A convolution of images. `padding` is sizes, as the op's `paddings`, or "SAME" or "VALID"."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        *,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        data_format: _Format = "NCHW",
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        window, groups = _sizes("kernel_size", kernel_size, 2), checked_count("groups", groups)
        for role, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if checked_count(role, channels) % groups:
                raise BadValue(f"{role}, {channels}, is not a multiple of groups, {groups}")
        self._attrs: dict[str, Any] = {
            "strides": _sizes("stride", stride, 2),
            "dilations": _sizes("dilation", dilation, 2),
            "groups": groups,
            "data_format": _checked_format(data_format),
        }
        if isinstance(padding, str):
            self._attrs["padding_algorithm"] = padding.upper()
            if padding.upper() == "SAME" and max(self._attrs["dilations"], default=1) > 1:
                raise BadValue('padding "SAME" ignores dilation, as in Paddle; give it as sizes')
        else:
            self._attrs["paddings"] = padding if isinstance(padding, Sequence) else [padding] * 2
        shape = out_channels, in_channels // groups, *window
        self.weight = self._parameter("weight", shape, weight_attr, KaimingNormal())
        self.bias = self._optional("bias", out_channels, bias_attr, 0)

    def _forward(self, x: Variable) -> Variable:
        y = _apply("conv2d", {"Input": x, "Filter": self.weight}, **self._attrs)
        if self.bias is None:
            return y
        axis = self._attrs["data_format"].index("C")
        return _apply("elementwise_add", {"X": y, "Y": self.bias}, axis=axis)


class Embedding(_Unary):
    """The row of `weight` for each id. That of `padding_idx` reads as zeros, and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        weight_attr: _Attr = None,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        rows = checked_count("num_embeddings", num_embeddings)
        if padding_idx is not None and checked_count("padding_idx", padding_idx, -rows) >= rows:
            raise BadValue(f"padding_idx must be one of the {rows} rows, got {padding_idx}")
        self._padding = -1 if padding_idx is None else padding_idx % rows
        shape = rows, checked_count("embedding_dim", embedding_dim)
        self.weight = self._parameter("weight", shape, weight_attr, XavierUniform())

    def _forward(self, x: Variable) -> Variable:
        return _apply("lookup_table_v2", {"Ids": x, "W": self.weight}, padding_idx=self._padding)


class _Norm(_Unary):
    def _start(self, size: int, epsilon: float, weight_attr: _Attr, bias_attr: _Attr) -> None:
        self._epsilon = checked_number("epsilon", epsilon)
        self.weight = self._optional("weight", size, weight_attr, 1)
        self.bias = self._optional("bias", size, bias_attr, 0)


def _first_normalised_axis(x: Variable, sizes: list[int]) -> int:
    first = x.ndim - len(sizes)
    if first < 0 or any(own not in (size, -1) for own, size in zip(x.shape[first:], sizes)):
        raise BadValue(f"the shape of {x!r} does not end in normalized_shape, {sizes}")
    return first


class LayerNorm(_Norm):
    """Standardise over the last axes, of sizes `normalized_shape`. The parameters are flat."""

    def __init__(
        self,
        normalized_shape: _Sizes,
        epsilon: float = 1e-5,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        name: str | None = None,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        self._shape = _sizes("normalized_shape", normalized_shape)
        self._start(math.prod(self._shape), epsilon, weight_attr, bias_attr)

    def _forward(self, x: Variable) -> Variable:
        inputs = {"X": x, "Scale": self.weight, "Bias": self.bias}
        first = _first_normalised_axis(x, self._shape)
        return _apply("layer_norm", inputs, epsilon=self._epsilon, begin_norm_axis=first)


class RMSNorm(_Norm):
    """Divide by the root mean square over the last axes, and scale. The weight is flat."""

    def __init__(
        self,
        normalized_shape: _Sizes,
        epsilon: float = 1e-5,
        weight_attr: _Attr = None,
        name: str | None = None,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        self._shape = _sizes("normalized_shape", normalized_shape)
        self._start(math.prod(self._shape), epsilon, weight_attr, False)

    def _forward(self, x: Variable) -> Variable:
        inputs, first = {"X": x, "Scale": self.weight}, _first_normalised_axis(x, self._shape)
        return _apply("rms_norm", inputs, epsilon=self._epsilon, begin_norm_axis=first)


class GroupNorm(_Norm):
    """Standardise each sample's groups of channels, then scale and shift by channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        data_format: _Format = "NCHW",
        name: str | None = None,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        groups = checked_count("num_groups", num_groups)
        if (channels := checked_count("num_channels", num_channels)) % groups:
            raise BadValue(f"num_channels, {channels}, is not a multiple of num_groups, {groups}")
        self._attrs = {"groups": groups, "data_layout": _checked_format(data_format)}
        self._start(channels, epsilon, weight_attr, bias_attr)

    def _forward(self, x: Variable) -> Variable:
        inputs = {"X": x, "Scale": self.weight, "Bias": self.bias}
        return _apply("group_norm", inputs, epsilon=self._epsilon, **self._attrs)


class BatchNorm2D(_Norm):
    """Standardise each channel over the batch.

    Each run updates `<name>.mean` and `<name>.variance`, which a test clone uses instead.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        data_format: _Format = "NCHW",
        *,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        momentum = checked_number("momentum", momentum)
        self._attrs = {"momentum": momentum, "data_layout": _checked_format(data_format)}
        self._start(checked_count("num_features", num_features), epsilon, weight_attr, bias_attr)
        self._running = {
            slot: self._block._create_stored(
                f"{self._name}.{slot.lower()}", [num_features], compute_type(self._dtype), start
            )
            for slot, start in (("Mean", Constant(0)), ("Variance", Constant(1)))
        }

    def _forward(self, x: Variable) -> Variable:
        block = block_of([x])
        inputs = {"X": x, "Scale": self.weight, "Bias": self.bias, **self._running}
        outputs = {f"{slot}Out": running for slot, running in self._running.items()}
        attrs = {**self._attrs, "epsilon": self._epsilon}
        op = block._append(find_builtin("batch_norm"), inputs, outputs, attrs)
        return block.var(op.output("Y")[0])


class MultiHeadAttention(_Layer):
    """Attention over [batch, length, features], with `q_proj`, `k_proj`, `v_proj` and `out_proj`.

    `dropout` applies to the attention weights.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        *,
        weight_attr: _Attr = None,
        bias_attr: _Attr = None,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name, dtype)
        if checked_count("embed_dim", embed_dim) % checked_count("num_heads", num_heads):
            raise BadValue(f"embed_dim, {embed_dim}, is not a multiple of num_heads, {num_heads}")
        self._heads = num_heads, embed_dim // num_heads
        self._dropout = checked_number("dropout", dropout, below=1)

        def projection(role: str, width: int | None = None) -> Linear:
            width, name = embed_dim if width is None else width, f"{self._name}.{role}"
            return Linear(width, embed_dim, weight_attr, bias_attr, name, dtype=dtype)

        self.q_proj, self.k_proj = projection("q_proj"), projection("k_proj", kdim)
        self.v_proj, self.out_proj = projection("v_proj", vdim), projection("out_proj")

    def __call__(
        self,
        query: Variable,
        key: Variable | None = None,
        value: Variable | None = None,
        attn_mask: Variable | Array | None = None,
    ) -> Variable:
        """`key` and `value` default to `query`.

        The mask broadcasts to [batch, heads, queries, keys]. A float one is added to the scores,
        and any other is zero where a query may not look.
        """
        block = block_of([query])
        with block._undone_on_error():
            q = self._by_head(self.q_proj(query))
            k = self._by_head(self.k_proj(query if key is None else key))
            v = self._by_head(self.v_proj(query if value is None else value))
            mask = None if attn_mask is None else block._variable(attn_mask, "attn_mask")
            mask = mask if mask is None or is_float(mask.dtype) else mask._as(bool_)
            if self._dropout:
                heads = self._with_dropout(q, k, v, mask)
            else:
                heads = _apply(
                    "scaled_dot_product_attention", {"Q": q, "K": k, "V": v, "Mask": mask}
                )
            return self.out_proj(heads.transpose([0, 2, 1, 3]).flatten(2))

    def _by_head(self, x: Variable) -> Variable:
        if x.ndim != 3:
            raise BadValue(f"attention needs [batch, length, features], got rank {x.ndim}")
        return x.reshape([0, 0, *self._heads]).transpose([0, 2, 1, 3])

    def _with_dropout(
        self, q: Variable, k: Variable, v: Variable, mask: Variable | None
    ) -> Variable:
        scores: Variable = q.matmul(k, transpose_y=True) / math.sqrt(self._heads[1])
        if mask is None:
            weights = scores._op("softmax")
        else:
            if mask.dtype == bool_:
                scores = _apply("where", {"Condition": mask, "X": scores, "Y": -math.inf})
            else:
                scores += mask._as(scores.dtype)
            # As in the op, a query that may see no key gives zeros.
            sees = scores.not_equal(-math.inf).any(-1, keepdim=True)
            weights = (
                _apply("where", {"Condition": sees, "X": scores, "Y": 0})._op("softmax") * sees
            )
        attrs = {"dropout_prob": self._dropout, "dropout_implementation": "upscale_in_train"}
        return weights._op("dropout", **attrs).matmul(v)
