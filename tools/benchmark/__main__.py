"""Time graphops beside its peers, each in a process of its own, and check that they agree.

python tools/benchmark                      # every case; needs the `models` extra, and jax
python tools/benchmark norm --peers torch   # the cases whose names contain "norm"
python tools/benchmark --groups library --save times.json
python tools/benchmark pool --reuse times.json --profile   # runs graphops alone
"""

import argparse
import json
import statistics
import sys
from importlib.util import find_spec
from pathlib import Path

import peak
from backends import BACKENDS
from groups import CASES, GROUPS
from report import report
from worker import Remote


class Workers(dict[str, Remote]):
    """By backend. Each starts when it is first needed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def __missing__(self, backend: str) -> Remote:
        python = (backend == "paddle" and self._args.paddle_python) or sys.executable
        return self.setdefault(backend, Remote(python, backend, not self._args.default_malloc))

    def close(self) -> None:
        while self:
            self.popitem()[1].close()


def peers_of(name: str, args: argparse.Namespace) -> list[str]:
    if args.peers is not None:
        return args.peers
    group, has_paddle = GROUPS[CASES[name].group], args.paddle_python or find_spec("paddle")
    return [peer for peer in group.rivals + group.others if peer != "paddle" or has_paddle]


def measure(name: str, backends: list[str], workers: Workers, args: argparse.Namespace) -> dict:
    if CASES[name].group == "training":
        # Memory that an earlier case left free would hide this one's.
        workers.close()
    records = {backend: workers[backend]("prepare", name) for backend in backends}
    turns = {backend: [] for backend in backends if "error" not in records[backend]}
    # In turns, so that a slow spell of the machine falls on every framework alike.
    for backend in [*turns] * args.rounds:
        turns[backend].append(workers[backend]("time", args.seconds))
    for backend in filter(turns.get, turns):
        records[backend] |= summary(turns[backend])
    if args.profile and "graphops" in turns:
        print(f"{name}\n{workers['graphops']('profile')}\n")
    return records


def summary(turns: list[tuple[list[float], bool]]) -> dict:
    """A pool that spins is many times slower when it shares a core, so such turns are left out."""
    calm = [times for times, is_disturbed in turns if not is_disturbed]
    seconds = statistics.median(x for times in calm or [x for x, _ in turns] for x in times)
    return {"seconds": seconds, "disturbed": not calm}


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("cases", nargs="*", help="parts of the names of the cases to run")
    add("--groups", nargs="+", choices=GROUPS, default=[*GROUPS])
    add("--skip", nargs="+", default=[], help="parts of the names of cases to leave out")
    add("--peers", nargs="*", choices=[*BACKENDS][1:], help="by default, each group's own")
    add("--seconds", type=float, default=0.08, help="the least time of a turn")
    add("--rounds", type=int, default=3, help="turns at each case; 0 compiles and checks")
    add("--default-malloc", action="store_true", help="let malloc return its pages")
    add("--save", type=Path, metavar="FILE", help="add the results to this JSON file")
    add("--reuse", type=Path, metavar="FILE", help="take the peers' results and the peaks from it")
    add("--show", type=Path, metavar="FILE", help="print its table, and run nothing")
    add("--profile", action="store_true", help="print graphops' kernels for each case")
    add("--paddle-python", help="a Python that has Paddle")
    return parser


def load(path: Path | None) -> dict:
    return json.loads(path.read_text()) if path else {"peak": None, "cases": {}}


def main() -> None:
    parser = arguments()
    args = parser.parse_args()
    names = [
        name
        for name, case in CASES.items()
        if case.group in args.groups
        and any(part in name for part in args.cases or [""])
        and not any(part in name for part in args.skip)
    ]
    if not names:
        parser.error(f"no case matches; the cases are: {'; '.join(CASES)}")
    for path in filter(None, (args.reuse, args.show)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    saved = load(args.show or args.reuse)
    limits, known = saved["peak"] or peak.measure(), saved["cases"]
    if args.show:
        sys.exit(not report({name: known[name] for name in names if name in known}, limits))

    found, workers = {}, Workers(args)
    kept = load(args.save if args.save and args.save.exists() else None)["cases"]
    for name in names:
        if sys.stderr.isatty():
            print(f"timing {name}", file=sys.stderr)
        peers = peers_of(name, args)
        reused = {p: x for p, x in known.get(name, {}).items() if p in peers and "seconds" in x}
        backends = ["graphops", *(peer for peer in peers if peer not in reused)]
        found[name] = measure(name, backends, workers, args) | reused
    workers.close()
    limits = saved["peak"] or peak.higher(limits, peak.measure())
    if args.save:
        args.save.write_text(json.dumps({"peak": limits, "cases": kept | found}))
    sys.exit(not report(found, limits))


if __name__ == "__main__":
    main()
