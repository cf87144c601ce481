"""Compare every op's samples with real Paddle, forward and gradient.

    python tools/confirm_paddle.py --python /path/to/python/with/paddle [OP ...]

It fails on a disagreement that docs/paddle-differences.md does not list.
"""

import argparse
import pickle
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import graphops as go
from graphops._declare.opdef import OpDef
from graphops._declare.registry import all_ops
from graphops._declare.samples import Draw, Sample
from graphops._declare.slots import GRAD, BySlot, Slot, as_given
from graphops._dtypes import Array, DType, bfloat16, float32, float64, int64

TOOLS = Path(__file__).parent
DIFFERENCES = TOOLS.parent / "docs" / "paddle-differences.md"
# Paddle keeps float attributes in float32, so even float64 results agree only this far.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
# Whole numbers land on ties and kinks, where conventions differ.
VARIANTS = {"float64": float64, "float32": float32, "ties": float32, "int64": int64}


@dataclass
class Case:
    op: OpDef
    label: str
    variant: str
    call: dict[str, Any]
    expected: list[BySlot[Array]]

    @property
    def traits(self) -> set[str]:
        """The words by which a row of the table of differences can single out this case."""
        absent = [f"{s.name}=None" for s in self.op.inputs if s.name not in self.call["inputs"]]
        negative = [f"{k}<0" for k, v in self.call["attrs"].items() if type(v) is int and v < 0]
        for name, (first, *_) in self.call["inputs"].items():
            negative += [f"{name}<0"] if (first < 0).any() else []
        return {self.variant, *self.call["attrs"], *self.call["inputs"], *absent, *negative}


def drawn(spec: Any, slot: Slot, op: OpDef, variant: str, rng: np.random.Generator) -> Array:
    dtype: DType = VARIANTS[variant]
    if not isinstance(spec, Draw):
        array = np.asarray(spec)
        return (
            array.astype(dtype)
            if array.dtype == float64 and dtype in (slot.dtypes or op.dtypes)
            else array
        )
    if slot.dtypes and dtype not in slot.dtypes:
        dtype = slot.dtypes[-1]
    dtype = dtype if spec.dtype is None else spec.dtype
    low, high = slot.domain or op.domain or (-3, 3)
    low, high = max(low, min(high, 0) - 3), min(high, max(low, 0) + 3)
    low, high = low if spec.low is None else spec.low, high if spec.high is None else spec.high
    if dtype.kind == "b":
        return np.asarray(rng.random(spec.shape) < 0.5)
    if (dtype.kind != "f" or variant == "ties") and np.ceil(low) < high:
        values = rng.integers(np.ceil(low), np.ceil(high), spec.shape)
    else:
        values = rng.uniform(low, high, spec.shape)
    return spec.finished(np.asarray(values, dtype))


def on_graphops(op_type: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> BySlot[Array]:
    results = go.run_op(op_type, inputs, attrs, "reference")
    return {slot: x if isinstance(x, list) else [x] for slot, x in results.items()}


def spelled_out(op: OpDef, attrs: dict[str, Any], outputs: BySlot[Array]) -> dict[str, Any]:
    """The given attributes, with what graphops infers but Paddle must be told."""
    parsed = op.parse_attrs(attrs)
    told = {name: parsed[name] for name in attrs}
    results = next(iter(outputs.values()))
    for name in {"ksize", "strides", "paddings", "dilations"} & parsed.keys():
        if len(parsed[name]) <= 1 and "data_format" in parsed:
            told[name] = (parsed[name] or (1,)) * (results[0].ndim - 2)
    inferred = {
        "linspace": {"dtype": results[0].dtype},
        "unstack": {"num": len(results)},
        "expand_as_v2": {"target_shape": results[0].shape},
        "strided_slice": {"infer_flags": [1] * len(parsed.get("axes", ()))},
        "nearest_interp_v2": {"interp_method": "nearest"},
    }
    return told | inferred.get(op.type, {})


def case_of(op: OpDef, sample: Sample, attrs: dict[str, Any], variant: str, label: str) -> Case:
    rng = np.random.default_rng(0)
    inputs = {
        slot.name: [drawn(x, slot, op, variant, rng) for x in (spec if slot.is_list else [spec])]
        for slot, spec in zip(op.inputs, sample.inputs)
        if spec is not None
    }
    given = as_given(op.inputs, inputs)
    outputs = on_graphops(op.type, given, attrs)
    varying = [
        slot.name
        for slot in op.differentiable_inputs
        if slot.name in inputs and inputs[slot.name][0].dtype.kind == "f"
    ]
    # Of several outputs Paddle differentiates one: the loss, which comes last.
    upstream = {
        slot.name: [np.asarray(rng.normal(size=y.shape), y.dtype) for y in outputs[slot.name]]
        for slot in op.differentiable_outputs[-1:]
        if varying and outputs[slot.name][0].dtype.kind == "f"
    }
    expected = [outputs]
    if upstream:
        seeds = {name + GRAD: g for name, g in as_given(op.outputs, upstream).items()}
        expected.append(on_graphops(f"{op.type}_grad", given | seeds, attrs))
    call = {
        "type": op.type,
        "inputs": inputs,
        "attrs": spelled_out(op, attrs, outputs),
        "defaults": op.parse_attrs(attrs),
        "outputs": {slot: len(group) for slot, group in outputs.items()},
        "varying": varying,
        "upstream": upstream,
    }
    return Case(op, label, variant, call, expected)


def cases_of(op: OpDef) -> Iterator[Case]:
    calls = [(i, sample, sample.attrs) for i, sample in enumerate(op.samples)]
    for name, values in op.special.items():
        calls += [(0, op.samples[0], op.samples[0].attrs | {name: value}) for value in values]
    for i, sample, attrs in calls:
        # Paddle hands bfloat16 back as bits, and its worker may not know the type.
        if any(isinstance(x, np.dtype) and x == bfloat16 for x in op.parse_attrs(attrs).values()):
            continue
        for variant, dtype in VARIANTS.items():
            if dtype in op.dtypes:
                yield case_of(op, sample, attrs, variant, f"sample {i} {attrs}")


def on_paddle(python: str, cases: list[Case]) -> tuple[str, list[list[Any]]]:
    """Paddle's version, and per case its forward and gradient results, or their errors."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i:06}.call") for i in range(len(cases))]
        for path, case in zip(paths, cases):
            path.write_bytes(pickle.dumps(case.call))
        command = [python, str(TOOLS / "paddle_worker.py"), folder]
        worker = subprocess.run(command, capture_output=True, text=True)
        if worker.returncode:
            sys.exit(f"{python} could not run Paddle:\n{worker.stderr[-2000:]}")
        answers = [path.with_suffix(".answer") for path in paths]
        found = [pickle.loads(path.read_bytes()) if path.exists() else [] for path in answers]
    return worker.stdout.split()[0], [[*each, "Paddle crashed", "Paddle crashed"] for each in found]


def disagreement(ours: Array, theirs: Array) -> str | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)}, Paddle {theirs.dtype}{list(theirs.shape)}"
    close = (
        np.isclose(ours, theirs, equal_nan=True, **TOLERANCE)
        if ours.dtype.kind == "f"
        else ours == theirs
    )
    if close.all():
        return None
    at = tuple(np.argwhere(~close)[0].tolist())
    return f"{ours[at]} at {list(at)}, Paddle {theirs[at]}"


def is_documented(case: Case, slot: str) -> bool:
    """Whether a row of the first table names this op, this result, and a trait of this case."""
    for line in DIFFERENCES.read_text().partition("## At extreme values")[0].splitlines():
        if line.startswith("|"):
            ops, slots, traits = (re.findall("`(.+?)`", cell) for cell in line.split("|")[1:4])
            if case.op.type in ops and slot in slots and case.traits.intersection(traits):
                return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help="op types; by default all")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has paddle")
    parser.add_argument("--verbose", action="store_true", help="list every call, not one per slot")
    args = parser.parse_args()
    if unknown := set(args.ops) - set(all_ops()):
        parser.error(f"unknown ops: {', '.join(sorted(unknown))}")
    ops = [op for op in all_ops().values() if op.type in args.ops or not args.ops]
    cases = [case for op in ops for case in cases_of(op)]
    version, answers = on_paddle(args.python, cases)

    differing: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    refused: dict[tuple[str, str, str], str] = {}
    compared: set[tuple[str, str, str]] = set()
    count = 0
    for case, answer in zip(cases, answers):
        for direction, ours, theirs in zip(("forward", "gradient"), case.expected, answer):
            key = (case.op.type, direction, case.label)
            if isinstance(theirs, str):
                refused.setdefault(key, theirs)
                continue
            compared.add(key)
            count += 1
            for slot, group in ours.items():
                problems = (
                    map(disagreement, group, theirs[slot])
                    if slot in theirs
                    else ["Paddle has none"]
                )
                if problem := next(filter(None, problems), None):
                    verdict = "documented" if is_documented(case, slot) else "DISAGREES"
                    differing[verdict, case.op.type, slot].append(
                        f"{case.variant} {case.label}: {problem}"
                    )

    for (verdict, op_type, slot), problems in sorted(differing.items()):
        for problem in problems if args.verbose else problems[:1]:
            print(f"{verdict}: {op_type} {slot} ({len(problems)} calls), {problem}")
    # Paddle lacks many kernels for one dtype or another. Only a call it never ran is worth a line.
    missed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, reason in refused.items():
        if key not in compared and (key[1] == "forward" or (key[0], "forward", key[2]) in compared):
            missed[key[:2]].append(f"{key[2]}: {reason}")
    for (op_type, direction), reasons in missed.items():
        for reason in reasons if args.verbose else reasons[:1]:
            print(f"not compared: {op_type} {direction} ({len(reasons)} calls), {reason}")
    unexplained = [key for key in differing if key[0] == "DISAGREES"]
    reached = {key[0] for key in compared}
    print(
        f"Paddle {version}: {count} runs of {len(reached)} of {len(ops)} ops compared; "
        f"{len(differing) - len(unexplained)} documented differences, {len(unexplained)} others"
    )
    return int(bool(unexplained) or not count)


if __name__ == "__main__":
    sys.exit(main())
