"""Time graphops beside its peers, each in a process of its own, and check that they agree.

python tools/benchmark                      # every case; needs torch, jax and paddlepaddle
python tools/benchmark norm --peers torch   # the cases whose names contain "norm"
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from backends import BACKENDS
from cases import CASES

SAMPLES = 2000


def measure(backend_name: str, names: list[str], seconds: float) -> None:
    """Print one line of JSON for each case."""
    backend = BACKENDS[backend_name]()
    for name in names:
        try:
            run = backend.prepare(CASES[name])
            results = [backend.to_numpy(x).astype(np.float64).ravel() for x in run()]
        except Exception as error:
            print(json.dumps({"name": name, "error": repr(error)[:120]}), flush=True)
            continue
        samples = [x[:: x.size // SAMPLES + 1].tolist() for x in results]
        del results
        run()
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < deadline:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        record = {"name": name, "seconds": statistics.median(times), "samples": samples}
        print(json.dumps(record), flush=True)


def collect(python: str, backend: str, names: list[str], seconds: float) -> dict[str, dict]:
    command = [python, __file__, "--worker", backend, "--seconds", str(seconds), *names]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{backend} failed:\n{done.stderr[-2000:]}")
    records = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return {record["name"]: record for record in records}


def middle(rounds: list[dict[str, dict]]) -> dict[str, dict]:
    """For each case, the record of the round with the median time."""
    records = {name: [each[name] for each in rounds] for name in rounds[0]}
    return {
        name: sorted(each, key=lambda x: x.get("seconds", 0))[len(each) // 2]
        for name, each in records.items()
    }


def agree(ours: list[list[float]], theirs: list[list[float]], dtype: str) -> bool:
    """Loose: the peers round half types after every step. The tests judge accuracy."""
    tolerance = 1e-4 if dtype == "float32" else 3e-2
    return len(ours) == len(theirs) and all(
        np.allclose(a, b, rtol=0, atol=tolerance * np.abs(a).max()) for a, b in zip(ours, theirs)
    )


def report(names: list[str], peers: list[str], found: dict[str, dict[str, dict]]) -> bool:
    """Print a Markdown table of milliseconds. Returns whether all results agree."""
    print(f"| Case | {' | '.join(found)} | Speed-up |\n|---|{'--:|' * (len(found) + 1)}")
    speedups, notes, agreed = [], [], True
    for name in names:
        records = {backend: found[backend].get(name, {}) for backend in found}
        times = {backend: x["seconds"] for backend, x in records.items() if "seconds" in x}
        notes += [
            f"{backend}, {name}: {x['error']}" for backend, x in records.items() if "error" in x
        ]
        rivals = [peer for peer in peers if peer in times]
        if "graphops" not in times:
            agreed = False
            continue
        for peer in rivals:
            if not agree(
                records["graphops"]["samples"], records[peer]["samples"], CASES[name].dtype
            ):
                notes.append(f"{peer}, {name}: the results differ")
                agreed = False
        speedup = min((times[peer] for peer in rivals), default=np.nan) / times["graphops"]
        speedups += [speedup] * (CASES[name].group == "ops")
        cells = [f"{times[backend] * 1e3:.3g}" if backend in times else "-" for backend in found]
        print(f"| {name} | {' | '.join(cells)} | {speedup:.2f} |")
    if speedups and peers:
        print(f"\nGeometric mean over the ops: {statistics.geometric_mean(speedups):.2f}")
    print(*notes, sep="\n")
    return agreed


def main() -> None:
    everyone = ["torch", "torch.compile", "jax", "paddle"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--peers", nargs="*", choices=everyone, default=everyone)
    parser.add_argument("--seconds", type=float, default=0.5, help="time to spend on each case")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each framework")
    parser.add_argument("--paddle-python", default=sys.executable, help="a Python that has Paddle")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return measure(args.worker, args.cases, args.seconds)

    names = [name for name in CASES if any(part in name for part in args.cases or [""])]
    if not names:
        parser.error(f"no case matches; the cases are: {'; '.join(CASES)}")
    # In turns, so that a slow spell of the machine falls on every framework alike.
    rounds = {backend: [] for backend in ["graphops", *args.peers, *["copy"] * bool(args.peers)]}
    for backend in [*rounds] * args.rounds:
        print(f"timing {backend}", file=sys.stderr)
        python = args.paddle_python if backend == "paddle" else sys.executable
        chosen = [name for name in names if backend != "copy" or CASES[name].traffic]
        rounds[backend].append(collect(python, backend, chosen, args.seconds))
    found = {backend: middle(each) for backend, each in rounds.items()}
    sys.exit(not report(names, args.peers, found))


if __name__ == "__main__":
    main()
