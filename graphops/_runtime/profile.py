"""Where one run's time went, kernel by kernel."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._arguments import entry_point
from .._errors import BadPath


@dataclass(frozen=True)
class KernelRun:
    """`reason` says why the kernel's work is not part of the kernel before it."""

    ops: Sequence[str]
    work: str
    reason: str
    seconds: float

    @property
    def name(self) -> str:
        counts = Counter(self.ops)
        return ", ".join(op + (f" x{n}" if n > 1 else "") for op, n in counts.items()) or "copy"


@dataclass(frozen=True)
class Profile:
    """Prints as a table. `kernels` are in the order that they ran."""

    kernels: Sequence[KernelRun]

    def __str__(self) -> str:
        total = sum(kernel.seconds for kernel in self.kernels)
        rows = [("ms", "share", "work", "ops", "a kernel apart because")]
        rows += [
            (f"{k.seconds * 1e3:.3f}", f"{k.seconds / (total or 1):.0%}", k.work, k.name, k.reason)
            for k in self.kernels
        ]
        rows.append((f"{total * 1e3:.3f}", "", f"{len(self.kernels)} in all", "", ""))
        a, b, c, d, _ = (min(max(map(len, column)), 48) for column in zip(*rows))
        return "\n".join(
            f"{ms:>{a}}  {share:>{b}}  {work:<{c}}  {ops:<{d}}  {reason}".rstrip()
            for ms, share, work, ops, reason in rows
        )

    def by_op_type(self) -> str:
        """A table of totals, the largest first. Ops that share a kernel share a row."""
        times: defaultdict[str, list[float]] = defaultdict(list)
        for kernel in self.kernels:
            times[" + ".join(sorted(set(kernel.ops))) or "copy"].append(kernel.seconds)
        rows = sorted(times.items(), key=lambda row: -sum(row[1]))
        rows.append(("in all", [kernel.seconds for kernel in self.kernels]))
        total = sum(rows[-1][1]) or 1
        lines = (
            f"{sum(x) * 1e3:10.3f}  {sum(x) / total:5.0%}  {len(x):7,}  {op}" for op, x in rows
        )
        return "\n".join(["        ms  share  kernels  op type", *lines])

    @entry_point
    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the Trace Event JSON that Perfetto and chrome://tracing open."""
        events, start = [], 0.0
        for kernel in self.kernels:
            details = {"work": kernel.work, "apart because": kernel.reason}
            span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": kernel.seconds * 1e6}
            events.append({"name": kernel.name, "args": details, **span})
            start += kernel.seconds * 1e6
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}), "utf-8")
        except (OSError, ValueError) as error:
            raise BadPath(f"cannot write the trace to {path!r}: {error}") from None
