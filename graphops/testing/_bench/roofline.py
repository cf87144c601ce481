"""A device's peak bandwidth and arithmetic, by timing copies and matrix products on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from ..._dtypes import DType, float32, is_float, is_narrow
from .timing import Timed, interleaved
from .work import Work

# More than the caches hold.
COPY_BYTES = 1 << 28
# Products grow until one takes this long.
SIDES, LONG_PRODUCT = (256, 512, 1024, 2048, 4096, 8192), 0.01


class Probes(Protocol):
    """The work that shows a device at its best. Each gives nothing if it has no such kernel."""

    @property
    def name(self) -> str: ...

    def copies(self, elements: int) -> Iterator[Timed]:
        """Of float32 elements."""

    def products(self, side: int, dtype: DType) -> Iterator[Timed]:
        """Of two square matrices."""


@dataclass(frozen=True)
class Roofline:
    """Bytes and operations a second, or None where the device has no kernel to measure with."""

    bandwidth: float | None
    flops: float | None
    method: str

    def seconds(self, work: Work) -> float | None:
        """The least time for the work, as far as it and the peaks are known."""
        if not self.bandwidth:
            return None
        arithmetic = work.flops / self.flops if work.flops and self.flops else 0
        return max(work.bytes / self.bandwidth, arithmetic)


def measure(probes: Probes, dtype: DType) -> Roofline:
    bandwidth = flops = None
    copy, product = "no kernel for a copy", "no kernel for a matrix product"
    if seconds := _best(probes.copies(COPY_BYTES // float32.itemsize)):
        bandwidth = 2 * COPY_BYTES / seconds
        copy = f"{bandwidth / 1e9:,.1f} GB/s read and written in a copy of {COPY_BYTES >> 20} MiB"
    # Half types may compute in float32, which is the faster where they have no hardware.
    dtypes = [dtype] * is_float(dtype) + [float32] * (is_narrow(dtype) or not is_float(dtype))
    if rates := [rate for each in dtypes for rate in _rates(probes.products, each)]:
        flops, what = max(rates)
        product = f"{flops / 1e9:,.1f} GFLOP/s in a product of {what} matrices"
    return Roofline(bandwidth, flops, f"the best times on {probes.name}: {copy}, and {product}")


def _rates(
    products: Callable[[int, DType], Iterator[Timed]], dtype: DType
) -> Iterator[tuple[float, str]]:
    for side in SIDES:
        if seconds := _best(products(side, dtype)):
            yield 2 * side**3 / seconds, f"{side}x{side} {dtype}"
        if not seconds or seconds > LONG_PRODUCT:
            return


def _best(ways: Iterator[Timed]) -> float | None:
    name = "the roofline's kernel"
    return min((min(interleaved({name: way})[name]) for way in ways), default=None)
