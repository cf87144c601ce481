"""`bench_op`: one place's kernel against another's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._arguments import entry_point
from ..._declare.opdef import OpDef
from ..._declare.registry import find_op
from ..._dtypes import DType, as_dtype, float32
from ..._errors import BadValue
from ..._runtime.dlpack import CPU
from ..._runtime.place import Place
from ..._runtime.places import as_place
from ..._runtime.reference import ReferencePlace
from .._calls.invocation import Invocation
from .._calls.report import KERNEL_CHECKS, Report
from .._cases.case import Case, parse_case
from .._cases.outline import outline, usual_dtype
from .._cases.select import ids_for
from .._cases.variants import draws
from .._check import jobs_for
from .._options import Options
from .benchmark import MEMORY, Benchmark, benchmark, require_fit, spelt
from .timing import Timed


@entry_point
def bench_op(
    op_type: str,
    place: Place | str | None = None,
    *,
    shapes: Sequence[Any],
    against: Place | str | None = None,
    dtype: Any = None,
    backward: bool = False,
    memory: float = MEMORY,
) -> Benchmark:
    """Check a place's kernel at some shapes, and time it if it passes.

    shapes: as `check_op` takes them.
    against: the place to compare with, which must pass too. By default, `ReferencePlace()`.
    dtype: by default float32, if the op has it.
    backward: time the op and its gradient together.
    memory: the GiB that the check may need. A larger shape is refused.
    """
    op, own = find_op(op_type), as_place(place)
    other = ReferencePlace() if against is None else as_place(against)
    dtype = usual_dtype(op) if dtype is None else as_dtype(dtype)
    cases = {spelt(shape): _case_at(op, shape, memory) for shape in Options(shapes=shapes).shapes}
    if not cases:
        raise BadValue("give a shape to time, such as 4x4096, with shapes= or --shape")
    options = Options(cases=[case.id for case in cases.values()], backward=backward)
    checked = [own] if against is None else [own, other]
    jobs = [job for each in checked for job in jobs_for(op.type, each, [dtype], options)]
    report = Report.of([x for job in jobs if job.check in KERNEL_CHECKS for x in job.results()])
    places = {own.name: own, other.name + " again" * (other.name == own.name): other}

    def contenders(calls: Sequence[Invocation]) -> dict[str, Timed]:
        return {name: _timed(each, calls) for name, each in places.items()}

    title, probes = f"{op.type} on {own.name}", _Probes(as_place(None) if _is_host(own) else own)
    return benchmark(title, report, op, dtype, cases, contenders, probes, backward=backward)


def _case_at(op: OpDef, shape: Any, memory: float) -> Case:
    case = parse_case(op, next(ids_for(op, shape)))
    [sample] = case.candidates
    found = outline(op, sample, limit=math.inf)
    sizes = [math.prod(x.shape) for x in draws(sample)]
    sizes += [y.size for y in found.outputs] if found else []
    require_fit(spelt(shape), max(sizes, default=0), memory)
    return case


def _timed(place: Place, calls: Sequence[Invocation]) -> Timed:
    """The inputs are on the device beforehand, and the results stay there."""
    runs = [
        partial(place.compile(call.graph()), [place.upload(x.copy()) for x in call.feeds.values()])
        for call in calls
    ]
    return Timed(lambda: [run() for run in runs], place._wait)


def _is_host(place: Place) -> bool:
    """Then the roofline is the CPU's, however few or slow the place's own kernels are."""
    value = place.upload(np.zeros(1, float32))
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CPU


@dataclass(frozen=True)
class _Probes:
    place: Place

    @property
    def name(self) -> str:
        return f"place {self.place.name}"

    def copies(self, elements: int) -> Iterator[Timed]:
        if float32 in self.place.supported_dtypes("assign"):
            x = np.ones(elements, float32)
            yield _timed(self.place, [Invocation(find_op("assign"), {"X": [x]}, {})])

    def products(self, side: int, dtype: DType) -> Iterator[Timed]:
        if dtype in self.place.supported_dtypes("matmul_v2"):
            x = np.random.default_rng(0).random((side, side), float32).astype(dtype)
            yield _timed(self.place, [Invocation(find_op("matmul_v2"), {"X": [x], "Y": [x]}, {})])
