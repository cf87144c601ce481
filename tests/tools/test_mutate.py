import importlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from graphops._declare.registry import find_op

TOOL = Path(__file__).parents[2] / "tools/mutate"
FLOAT32, BFLOAT16 = np.dtype("float32"), np.dtype("bfloat16")


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOL)
    names = [path.stem for path in TOOL.glob("[a-z]*.py")]
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


def search(tool, op, dtype=FLOAT32, is_gradient=False):
    return tool.witness.Search(find_op(op), dtype, is_gradient)


def sweep_of(tool, monkeypatch, op, kernels):
    own = search(tool, op)
    subjects = {i: tool.derive.Subject("planted", kernel, own) for i, kernel in enumerate(kernels)}
    monkeypatch.setattr(tool.derive.Deriver, "mutant", lambda self, number: subjects.get(number))
    return tool.sweep.sweep(op, 0, len(kernels), 0, {})


def test_a_sweep_is_recorded_resumed_and_rerun(tmp_path):
    results = tmp_path / "results.jsonl"

    def run(*words):
        command = [sys.executable, TOOL, "--mutants=2", "--honest=0", "--results", results, *words]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout

    first, lines = run("abs", "mean"), results.read_text()
    records = [*map(json.loads, lines.splitlines())]
    proven = [record for record in records if record["outcome"] in ("caught", "survived")]
    assert [record["op"] for record in proven] == ["abs", "abs", "mean", "mean"]
    assert all(record["witness"] for record in proven)
    assert [record["outcome"] for record in proven if record["kind"] == "zeros"] == ["caught"] * 2
    assert first[0] == any(record["outcome"] == "survived" for record in proven)
    assert (run("abs", "mean"), results.read_text()) == (first, lines)

    # A mutant that got through before the cases improved.
    results.write_text(lines + json.dumps(proven[0] | {"outcome": "survived"}) + "\n")
    status, text = run("abs", "--again")
    assert status == any(r["outcome"] == "survived" for r in proven[:2])
    assert "--only m0" not in text
    assert proven[0]["witness"] in run("abs", "--only", "m0")[1]


def test_unproven_mutants_and_duplicates_are_not_counted(tool, monkeypatch):
    faults = tool.faults
    kernels = [
        faults.Dropped((faults.InputAxis("X", -1),), "tail", 4),
        # relu(0) is 0, so this is the same kernel.
        faults.Dropped((faults.OutputAxis("Out", -1),), "tail", 4),
        # No valid witness is long enough.
        faults.Dropped((faults.InputAxis("X", -1),), "tail", 131_072),
    ]
    records = sweep_of(tool, monkeypatch, "relu", kernels)
    assert [record.outcome for record in records] == ["caught", "duplicate", "unproven"]
    total = tool.summary.summary(records).splitlines()[-2].split()
    assert total == ["all", "mutants", "1", "1", "100.00%", "1", "1", "0", "0"]


def test_a_crash_is_no_catch(tool, monkeypatch):
    class Crashing(tool.faults.Zeros):
        def __call__(self, run):
            if not run.call.effects.reader:
                raise IndexError("only under the checker")
            return super().__call__(run)

    [record] = sweep_of(tool, monkeypatch, "relu", [Crashing("Out")])
    assert record.outcome == "crashed"


def test_a_failure_that_the_op_has_unmutated_is_no_catch(tool, monkeypatch):
    class Broken(tool.kernels.Kernel):
        def __call__(self, run):
            return {"Out": [run.results()["Out"][0] + 1]}

    monkeypatch.setattr(tool.sweep, "Kernel", Broken)
    [record] = sweep_of(tool, monkeypatch, "relu", [tool.faults.Zeros("Out")])
    assert record.outcome == "fails unmutated"


def test_a_witness_grows_tied_sizes_together(tool):
    mutant = tool.faults.Dropped((tool.faults.Reduction(0),), "tail", 5000)
    witness = search(tool, "matmul_v2").witness(mutant)
    assert witness.text.split(":")[0].count("10000") == 2


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16])
def test_rounding_is_never_a_proof_but_a_narrow_accumulator_is(tool, dtype):
    own, sums = search(tool, "reduce_sum", dtype), tool.sums
    assert not any(map(own.witness, [sums.RoundedSteps(), *sums.REORDERINGS]))
    assert own.witness(sums.Summation("serial", BFLOAT16))


def test_cancellation_in_an_honest_sum_is_no_proof(tool):
    own = search(tool, "instance_norm", is_gradient=True)
    assert not own.witness(tool.sums.Summation("reversed", FLOAT32))


def test_only_variants_that_change_the_arithmetic_are_derived(tool):
    def variants(op):
        return [str(s.kernel) for s in tool.derive.Deriver(find_op(op), 0).honest_variants()]

    assert variants("relu") == []
    assert "reversed sums in float32" in variants("reduce_sum")
