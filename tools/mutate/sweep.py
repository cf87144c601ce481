"""Putting one op's mutants and honest variants before the checker."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Literal, TypeAlias
from unittest.mock import patch

from derive import Deriver, Subject
from kernels import Kernel, KernelCrash, KernelPlace

from graphops._declare.registry import find_op
from graphops.testing import check_op
from graphops.testing._calls.report import Result

Outcome: TypeAlias = Literal[
    "caught",
    "survived",
    "unproven",
    "duplicate",
    "accepted",
    "false alarm",
    "crashed",
    "fails unmutated",
]
# The outcomes that someone has to look into.
UNSETTLED: tuple[Outcome, ...] = ("survived", "false alarm", "crashed", "fails unmutated")
# How many draws an op gets for each mutant that is asked of it. Most kinds suit only some ops.
DRAWS = 4


@dataclass(frozen=True)
class Record:
    """One line of the results file. `id` is "m<number>" for a mutant, "h<number>" if honest."""

    seed: int
    op: str
    id: str
    family: str
    kind: str
    dtype: str
    direction: str
    description: str
    outcome: Outcome = "unproven"
    witness: str = ""
    fingerprint: str = ""
    # The case that failed, and why.
    case: str = ""
    reason: str = ""
    seconds: float = 0.0

    @property
    def kernel(self) -> str:
        return f"{self.op} {self.direction}, {self.dtype}: {self.description}"


def sweep(
    op_type: str,
    seed: int,
    mutants: int,
    honest: int,
    done: Mapping[str, Record],
    only: Collection[str] = (),
) -> list[Record]:
    """The records that `done` lacks, by id, or else fresh ones for the ids in `only`."""
    deriver = Deriver(find_op(op_type), seed)
    if only:
        return [_judged(_record(seed, id, s), s, []) for id, s in _named(deriver, only)]
    records: list[Record] = []

    def add(id: str, subject: Subject) -> None:
        record = _record(seed, id, subject)
        is_done = id in done and done[id].kernel == record.kernel
        records.append(done[id] if is_done else _judged(record, subject, records))

    for number in range(DRAWS * mutants):
        if sum(record.outcome not in ("unproven", "duplicate") for record in records) == mutants:
            break
        if subject := deriver.mutant(number):
            add(f"m{number}", subject)
    for number, subject in enumerate(islice(deriver.honest_variants(), honest)):
        add(f"h{number}", subject)
    return [record for record in records if record is not done.get(record.id)]


def _named(deriver: Deriver, ids: Collection[str]) -> Iterator[tuple[str, Subject]]:
    for id in ids:
        number = int(id[1:])
        if id[0] == "m":
            subject = deriver.mutant(number)
        else:
            subject = next(islice(deriver.honest_variants(), number, None), None)
        if subject:
            yield id, subject


def _record(seed: int, id: str, subject: Subject) -> Record:
    search = subject.search
    family = search.op.body.__module__.rpartition(".")[2]
    direction = "gradient" if search.is_gradient else "forward"
    where = (subject.kind, search.dtype.name, direction, str(subject.kernel))
    return Record(seed, search.op.type, id, family, *where)


def _judged(record: Record, subject: Subject, earlier: list[Record]) -> Record:
    start = time.perf_counter()
    if any(other.kernel == record.kernel for other in earlier):
        record = replace(record, outcome="duplicate")
    elif subject.kind == "honest":
        record = _checked(record, subject.kernel, "accepted", "false alarm")
    elif witness := subject.search.witness(subject.kernel):
        record = replace(record, witness=witness.text, fingerprint=witness.fingerprint)
        if any(other.fingerprint == record.fingerprint for other in earlier):
            record = replace(record, outcome="duplicate")
        else:
            record = _checked(record, subject.kernel, "survived", "caught")
    return replace(record, seconds=round(time.perf_counter() - start, 3))


def _checked(record: Record, kernel: Kernel, if_passed: Outcome, if_failed: Outcome) -> Record:
    where = record.op, record.dtype, record.direction
    failure = _first_failure(*where, kernel)
    if failure is None:
        return replace(record, outcome=if_passed)
    record = replace(record, case=failure.case, reason=failure.reason)
    if KernelCrash.MARK in failure.reason:
        return replace(record, outcome="crashed")
    if failure.check != record.direction or _fails_unmutated(*where, failure.case):
        return replace(record, outcome="fails unmutated")
    return replace(record, outcome=if_failed)


@cache
def _fails_unmutated(op: str, dtype: str, direction: str, case: str) -> bool:
    return _first_failure(op, dtype, direction, Kernel(), case) is not None


def _first_failure(
    op: str, dtype: str, direction: str, kernel: Kernel, cases: str = "*"
) -> Result | None:
    backward = direction == "gradient"
    place = KernelPlace(f"{op}_grad" if backward else op, kernel)
    # The smallest failing shapes are of no use here, and take longer to find than the failure.
    with patch("graphops.testing._check.SHRINKING_STEPS", 0):
        report = check_op(op, place, [dtype], cases=cases, backward=backward, fail_fast=True)
    return next(iter(report.failures), None)
