"""From checked cases to their figures, and those as a table."""

import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._arguments import checked_number, entry_point
from ..._declare.opdef import OpDef
from ..._dtypes import DType
from ..._errors import BadPath, BadValue
from .._calls.instance import generator, instantiate
from .._calls.invocation import Invocation
from .._calls.report import Report
from .._cases.case import Case
from .plot import as_svg
from .roofline import Probes, Roofline, measure
from .row import Row, in_units
from .timing import Timed, interleaved
from .work import Work

# In GiB. It is the check that needs the memory: about so many bytes for each element of the
# largest tensor.
MEMORY, BYTES_PER_ELEMENT = 4.0, 64


@dataclass(frozen=True, repr=False)
class Benchmark:
    """Prints as a table. Unless `report` shows a pass at every shape, there are no `rows`."""

    title: str
    report: Report
    rows: Sequence[Row] = ()
    roofline: Roofline | None = None
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return bool(self.rows)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        notes = [f"note: {note}" for note in self.notes]
        if not self.roofline:
            refusal = f"{self.title}: not timed, as the check did not pass at every shape"
            return "\n".join([refusal, *notes, "", str(self.report)])
        lines = [*self._cells(self.roofline)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        table = [
            "  ".join(f"{x:{align}{width}}" for x, align, width in zip(line, "<<>>>><", widths))
            for line in lines
        ]
        legend = [
            "checked: at these shapes alone",
            "times: the median of interleaved rounds; in brackets, the quartiles",
            f"roofline: {self.roofline.method}",
        ]
        return "\n".join([self.title, "", *map(str.rstrip, table), "", *legend, *notes])

    def _cells(self, roofline: Roofline) -> Iterator[tuple[str, ...]]:
        own = next(iter(self.rows[0].seconds))
        yield "shape", "", "time", "GB/s", "GFLOP/s", "of roofline", f"speed-up of {own}"
        for row in self.rows:
            for name, times in row.seconds.items():
                seconds = statistics.median(times)
                yield (
                    row.shape * (name == own),
                    name,
                    in_units(seconds),
                    f"{row.bytes / seconds / 1e9:,.2f}",
                    "-" if row.flops is None else f"{row.flops / seconds / 1e9:,.2f}",
                    "-" if row.least is None else f"{row.least / seconds:.1%}",
                    "" if name == own else "{1:.3g} ({0:.3g} to {2:.3g})".format(*row.ratio(name)),
                )

    @entry_point
    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Write the times and the speed-ups over the sizes, as an SVG file."""
        if not self.rows:
            raise BadValue("there is nothing to plot, as the check did not pass")
        try:
            Path(path).write_text(as_svg(self.title, self.rows), "utf-8", "backslashreplace")
        except (OSError, ValueError) as error:
            raise BadPath(f"cannot write the plot to {path!r}: {error}") from None


def elements_in(memory: float) -> int:
    """The most that one tensor may have, for a check within so many GiB."""
    return int(checked_number("memory", memory, 1e6, least=1e-3) * 2**30 / BYTES_PER_ELEMENT)


def require_fit(shape: str, elements: float, memory: float) -> None:
    if elements > elements_in(memory):
        raise BadValue(
            f"checking {shape} needs about {elements * BYTES_PER_ELEMENT / 2**30:.3g} GiB, and "
            f"the limit is {memory:g}; raise it with memory= or --memory"
        )


def spelt(shape: object) -> str:
    """A user's shape, as the command line has it."""
    if isinstance(shape, Mapping):
        return ",".join(f"{name}={spelt(x)}" for name, x in shape.items())
    if isinstance(shape, list | tuple):
        is_nested = any(isinstance(x, list | tuple) for x in shape)
        return ("," if is_nested else "x").join(map(spelt, shape))
    return str(shape)


def benchmark(
    title: str,
    report: Report,
    op: OpDef,
    dtype: DType,
    cases: Mapping[str, Case],
    contenders: Callable[[Sequence[Invocation]], Mapping[str, Timed]],
    probes: Probes,
    *,
    backward: bool,
    notes: Sequence[str] = (),
) -> Benchmark:
    """`cases` are by shape. `contenders` takes a call, and its gradient's if that is timed too."""
    title += f", {dtype}, {'forward and backward' if backward else 'forward'}"
    # A skip at one shape leaves a report ok.
    if not report.ok or report.dropped or any(x.status != "pass" for x in report.results):
        return Benchmark(title, report, notes=notes)
    if backward and not any(x.check == "gradient" for x in report.results):
        raise BadValue(f"{op.type} has no gradient to time in {dtype}")
    roofline, rows = measure(probes, dtype), []
    for shape, case in cases.items():
        calls = [forward := instantiate(op, case, dtype, seed=0).invocation]
        if backward:
            calls.append(forward.backward(forward.cotangents(generator(0))))
        work = Work.of(calls)
        rows.append(Row(shape, *work, roofline.seconds(work), interleaved(contenders(calls))))
    if imprecise := sum(x.grade == "imprecise" for x in report.results):
        notes = [*notes, f"{imprecise} of the {len(report.results)} passes were imprecise"]
    if any(row.flops is None for row in rows):
        notes = [*notes, "the reference is untraced, so there is no count of its arithmetic"]
    return Benchmark(title, report, rows, roofline, notes)
