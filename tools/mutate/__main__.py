"""Measure the checker: derive faulty and honest kernels from the ops, and see how it judges them.

python tools/mutate --results mutants.jsonl --jobs 2   # every op; the same command resumes
python tools/mutate --results mutants.jsonl --again    # only the survivors and false alarms
python tools/mutate softmax matmul_v2 --seed 1
"""

import argparse
import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from summary import describe, summary
from sweep import UNSETTLED, Record, sweep

from graphops._declare.registry import all_ops
from graphops._errors import unknown_name


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python tools/mutate", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("ops", nargs="*", default=list(all_ops()), help="by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the mutants, not of the checker")
    parser.add_argument("--mutants", type=int, default=14, help="proven mutants for each op")
    parser.add_argument("--honest", type=int, default=2, help="honest variants for each op")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--results", type=Path, help="a JSON-lines file to resume and append to")
    rerun = parser.add_mutually_exclusive_group()
    rerun.add_argument("--again", action="store_true", help="rerun what the results leave open")
    rerun.add_argument("--only", metavar="ID", help="rerun one kernel, such as m7 or h0")
    args = parser.parse_args()
    for op in args.ops:
        if op not in all_ops():
            parser.error(str(unknown_name("op", op, all_ops())))
    if args.jobs < 1 or min(args.mutants, args.honest) < 0:
        parser.error("--jobs must be at least 1, and --mutants and --honest at least 0")
    if args.only and not re.fullmatch("[mh][0-9]+", args.only):
        parser.error(f"--only takes an id such as m7 or h0, got {args.only!r}")
    if args.again and not (args.results and args.results.exists()):
        parser.error("--again needs the --results of an earlier sweep")
    return args


def main() -> int:
    args = arguments()
    # By op and id. A later line of the file replaces an earlier one.
    records: dict[str, dict[str, Record]] = {op: {} for op in args.ops}
    if args.results and args.results.exists() and not args.only:
        for line in args.results.read_text().splitlines():
            record = Record(**json.loads(line))
            if record.seed == args.seed and record.op in records:
                records[record.op][record.id] = record

    with ProcessPoolExecutor(args.jobs) as pool:
        futures = {}
        for op, done in records.items():
            only = [args.only] if args.only else []
            if args.again and not (only := [i for i, r in done.items() if r.outcome in UNSETTLED]):
                continue
            futures[pool.submit(sweep, op, args.seed, args.mutants, args.honest, done, only)] = op
        try:
            for count, future in enumerate(as_completed(futures), 1):
                op, fresh = futures[future], future.result()
                records[op] |= {record.id: record for record in fresh}
                if args.results:
                    with args.results.open("a") as file:
                        file.writelines(json.dumps(asdict(record)) + "\n" for record in fresh)
                print(f"{count}/{len(futures)} {op}: {len(fresh)} new", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)

    found = [record for own in records.values() for record in own.values()]
    if not found:
        sys.exit("no kernel was derived")
    print("\n\n".join(map(describe, found)) if args.only else summary(found))
    return int(any(record.outcome in UNSETTLED for record in found))


if __name__ == "__main__":
    sys.exit(main())
