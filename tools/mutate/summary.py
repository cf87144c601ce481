"""What a sweep found, as text."""

from collections import Counter
from collections.abc import Sequence

from sweep import UNSETTLED, Record

APART = ("unproven", "duplicate", "crashed", "fails unmutated")


def summary(records: Sequence[Record]) -> str:
    mutants = [record for record in records if record.kind != "honest"]
    honest = Counter(record.outcome for record in records if record.kind == "honest")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(honest.items()))
    unsettled = [record for outcome in UNSETTLED for record in records if record.outcome == outcome]
    return "\n\n".join(
        [
            *map(describe, unsettled),
            *(_table(mutants, field) for field in ("family", "dtype", "direction", "kind")),
            f"{_row('all mutants', mutants)}\nhonest variants: {counts or 'none'}",
        ]
    )


def describe(record: Record) -> str:
    lines = [
        f"{record.outcome}: {record.kernel}",
        record.witness and f"witness: {record.witness}",
        record.case and f"case {record.case}: {record.reason}",
        f"rerun: python tools/mutate {record.op} --seed {record.seed} --only {record.id}",
    ]
    return "\n  ".join(filter(None, lines))


def _table(mutants: Sequence[Record], field: str) -> str:
    names = sorted({getattr(record, field) for record in mutants})
    rows = [_row(name, [r for r in mutants if getattr(r, field) == name]) for name in names]
    return "\n".join([_line(field, "caught", "proven", "rate", *APART), *rows])


def _row(name: str, mutants: Sequence[Record]) -> str:
    counts = Counter(record.outcome for record in mutants)
    proven = counts["caught"] + counts["survived"]
    rate = f"{counts['caught'] / proven:.2%}" if proven else "-"
    return _line(name, counts["caught"], proven, rate, *(counts[outcome] for outcome in APART))


def _line(name: str, *cells: object) -> str:
    return f"{name:<20}" + "".join(f" {cell:>9}" for cell in cells)
