"""The attributes that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._errors import BadValue, Unsupported
from ..._program.variable import Variable
from .sizes import Size, larger, size


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. `sides` are the pads before and after it."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    sides: list[tuple[Size, Size]]

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * dilation + 1 for n, dilation in zip(self.sizes, self.dilations)]

    @property
    def paddings(self) -> list[Size]:
        return [n for pair in self.sides for n in pair]

    def attrs(self) -> dict[str, Any]:
        """For an op on images or volumes. A signal is an image of one row."""
        if len(self.sizes) > 3:
            raise Unsupported(f"{len(self.sizes)} spatial axes are not supported")
        row = len(self.sizes) == 1
        return {
            "strides": [1] * row + self.strides,
            "dilations": [1] * row + self.dilations,
            "paddings": [0, 0] * row + self.paddings,
        }


def window_of(
    x: Variable,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    rank = x.ndim - 2
    lists = [[*kernel_shape], [*strides] or [1] * rank, [*dilations] or [1] * rank]
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if (
        rank < 1
        or {*map(len, lists)} != {rank}
        or len(pads) != 2 * rank
        or min(map(min, lists)) < 1
    ):
        raise BadValue(
            f"a kernel of {lists[0]} with strides {lists[1]}, dilations {lists[2]} and pads "
            f"{[*pads]} does not fit an input of shape {list(x.shape)}"
        )
    window = Window(lists[0], lists[1], lists[2], list(zip(pads, pads[rank:])))
    for i, (span, stride) in enumerate(zip(window.spans, window.strides)):
        if auto_pad not in ("NOTSET", "VALID"):
            spare = 0 if stride == 1 else (size(x, i + 2) - 1) % stride
            window.sides[i] = halves(larger(span - 1 - spare, 0), auto_pad)
    return window


def halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def as_image(x: Variable) -> Variable:
    return x.unsqueeze(2) if x.ndim == 3 else x


def like(y: Variable, x: Variable) -> Variable:
    """Undo `as_image`."""
    return y.squeeze(2) if x.ndim == 3 else y
