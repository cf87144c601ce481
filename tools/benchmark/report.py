"""The Markdown table, and each group's summary."""

import statistics

import numpy as np
import peak
from groups import CASES, GROUPS


def agree(case, ours: list[list[float]], theirs: list[list[float]]) -> bool:
    """Loose: the peers round half types after every step. The tests judge accuracy."""
    if [*map(len, ours)] != [*map(len, theirs)]:
        return False
    if case.random:
        return np.allclose(np.std(ours), np.std(theirs), rtol=0.15)
    if case.state:
        # A sum that lands on the other side of a ReLU changes a few gradients by several percent.
        norm = np.linalg.norm
        return all(norm(np.subtract(a, b)) <= 2e-2 * norm(a) for a, b in zip(ours, theirs))
    tolerance = 3e-2 if "16" in case.dtype else 1e-4
    return all(
        np.allclose(a, b, rtol=0, atol=tolerance * np.abs(a).max()) for a, b in zip(ours, theirs)
    )


def faults(name: str, records: dict[str, dict]) -> list[str]:
    """A peer that lacks a kernel is not one."""
    ours = records["graphops"]
    if "error" in ours:
        return [f"graphops, {name}: {ours['error']}"]
    return [
        f"{peer}, {name}: the results differ"
        for peer, x in records.items()
        if "samples" in x and not agree(CASES[name], ours["samples"], x["samples"])
    ]


def _cell(record: dict) -> str:
    if "seconds" not in record:
        return "-"
    mark = "*" * record.get("disturbed", False)
    memory = f" ({record['memory'] / 1e6:.0f} MB)" if "memory" in record else ""
    return np.format_float_positional(record["seconds"] * 1e3, 3, False, False, "-") + mark + memory


def _summary(what: str, values: dict[str, float], form: str) -> str:
    mean, worst = statistics.geometric_mean(values.values()), min(values, key=values.get)
    return f"{what} {mean:{form}} in the geometric mean, at worst {values[worst]:{form}} ({worst})"


def report(found: dict[str, dict[str, dict]], limits: dict) -> bool:
    """Print the times in milliseconds, from records by case and backend. True if all agree."""
    columns = [*dict.fromkeys(backend for records in found.values() for backend in records)]
    print(f"| Case | {' | '.join(columns)} | Speed-up | Of the peak |")
    print(f"|---|{'--:|' * (len(columns) + 2)}")
    notes = []
    for key, group in GROUPS.items():
        speedups, shares = {}, {}
        timed = {
            name: records
            for name, records in found.items()
            if CASES[name].group == key and "seconds" in records["graphops"]
        }
        if timed:
            print(f"| **{group.title}** |{' |' * (len(columns) + 2)}")
        for name, records in timed.items():
            ours = records["graphops"]
            rivals = [x["seconds"] for p in group.rivals if "seconds" in (x := records.get(p, {}))]
            if rivals:
                speedups[name] = min(rivals) / ours["seconds"]
            flops = max(CASES[name].flops, *(x.get("flops", 0) for x in records.values()))
            shares[name], limit = peak.share(limits, ours["seconds"], flops, ours["traffic"])
            cells = [_cell(records.get(backend, {})) for backend in columns]
            cells += [f"{speedups[name]:.2f}" if rivals else "-", f"{shares[name]:.0%} {limit}"]
            print(f"| {name} | {' | '.join(cells)} |")
        if speedups:
            notes.append(_summary(f"{group.title}, {len(speedups)} cases:", speedups, ".2f"))
        if shares and key == "peak":
            notes.append(_summary(f"{group.title}, of the peak:", shares, ".0%"))
    rates = [rate / 1e9 for _, rate in limits["bandwidths"]]
    notes.append(
        f"The peaks: {limits['flops'] / 1e9:.0f} GFLOP/s, and from {rates[0]:.0f} GB/s over 1 MiB "
        f"to {rates[-1]:.0f} GB/s over 256 MiB"
    )
    notes += [
        f"{backend}, {name}: {x['error']}"
        for name, records in found.items()
        for backend, x in records.items()
        if "error" in x and backend != "graphops"
    ]
    if any(x.get("disturbed") for records in found.values() for x in records.values()):
        notes.append("A * marks a time in which the threads had to queue for a core in every turn")
    wrong = [fault for name, records in found.items() for fault in faults(name, records)]
    print("", *(f"- {note}" for note in notes + wrong), sep="\n")
    return not wrong
