"""Runs single ops on real Paddle for confirm_paddle.py. It needs only paddle and NumPy.

Usage: paddle_worker.py FOLDER. Each `*.call` file there gets a `*.answer` file, unless it crashes.
"""

import multiprocessing
import os
import pickle
import re
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

# Ops have their slot names only in the legacy program format, and Paddle reads this on import.
os.environ.update(FLAGS_enable_pir_api="0")

import paddle
from paddle.base import core, framework

Slots = dict[str, list[Any]]


def attributes(proto: Any, call: dict[str, Any]) -> dict[str, Any]:
    """The given attributes, and graphops' defaults only where Paddle has none of its own."""
    kinds = {attr.name: core.AttrType(attr.type) for attr in proto.attrs}
    has_default = core.get_op_attrs_default_value(proto.type.encode())
    required = {k: v for k, v in call["defaults"].items() if k in kinds and k not in has_default}
    if "in_dtype" in kinds and "in_dtype" not in has_default:
        required["in_dtype"] = call["inputs"]["X"][0].dtype
    attrs = {}
    for name, value in (required | call["attrs"]).items():
        if isinstance(value, np.dtype):
            value = int(framework.convert_np_dtype_to_dtype_(value))
        elif kinds.get(name) in (core.AttrType.FLOAT, core.AttrType.FLOAT64):
            value = float(value)
        if value is not None:
            attrs[name] = list(value) if isinstance(value, tuple) else value
    return attrs


def run(call: dict[str, Any], with_gradient: bool) -> Slots:
    proto = framework.OpProtoHolder.instance().get_op_proto(call["type"])
    for kind, slots in (("inputs", proto.inputs), ("outputs", proto.outputs)):
        if unknown := set(call[kind]) - {slot.name for slot in slots}:
            raise LookupError(f"Paddle has no slot {', '.join(sorted(unknown))}")
    program, feed = paddle.static.Program(), {}
    block = program.global_block()

    def fed(array: Any, shape: Any = None) -> Any:
        name = f"feed{len(feed)}"
        feed[name] = array
        frozen = array.dtype.kind != "f"
        return block.create_var(
            name=name, shape=shape or array.shape, dtype=array.dtype, stop_gradient=frozen
        )

    inputs = {slot: [*map(fed, arrays)] for slot, arrays in call["inputs"].items()}
    outputs = {}
    for slot in proto.outputs:
        if slot.name.removesuffix("Out") in inputs.keys() - {"X"}:
            outputs[slot.name] = inputs[slot.name.removesuffix("Out")]
        elif slot.name in call["outputs"] or not slot.dispensable or slot.name == "ReserveSpace":
            spare = max(map(len, inputs.values())) if slot.duplicable else 1
            count = call["outputs"].get(slot.name, spare)
            outputs[slot.name] = [block.create_var(dtype="float32") for _ in range(count)]
    block.append_op(type=proto.type, inputs=inputs, outputs=outputs, attrs=attributes(proto, call))

    wanted = {slot: outputs[slot] for slot in call["outputs"]}
    if with_gradient:
        targets = [y for slot in call["upstream"] for y in outputs[slot]]
        arrays = [g for group in call["upstream"].values() for g in group]
        upstream = [fed(g, y.shape) for g, y in zip(arrays, targets)]
        sources = [x for slot in call["varying"] for x in inputs[slot]]
        with paddle.static.program_guard(program):
            found = iter(paddle.static.gradients(targets, sources, upstream))
        wanted = {f"{slot}@GRAD": [next(found) for _ in inputs[slot]] for slot in call["varying"]}
        wanted = {slot: group for slot, group in wanted.items() if group[0] is not None}
    fetches = [x for group in wanted.values() for x in group]
    results = iter(paddle.static.Executor(paddle.CPUPlace()).run(program, feed, fetches))
    return {slot: [np.array(next(results)) for _ in group] for slot, group in wanted.items()}


def answer(paths: list[Path]) -> None:
    """Write each call's results by slot, or Paddle's complaint, for the forward and gradient."""
    for path in paths:
        signal.alarm(5)
        call, results = pickle.loads(path.read_bytes()), []
        for with_gradient in (False, True)[: 1 + bool(call["upstream"])]:
            try:
                results.append(run(call, with_gradient))
            except Exception as error:
                summary = re.search(r"(\(\w+\) |\w+Error: )[A-Z].*", str(error))
                results.append((summary[0] if summary else repr(error))[:160])
            path.with_suffix(".answer").write_bytes(pickle.dumps(results))


def main() -> None:
    print(paddle.__version__)
    sys.stdout.flush()
    paddle.enable_static()
    paddle.disable_signal_handler()
    pending = sorted(Path(sys.argv[1]).glob("*.call"))
    # Some calls crash or hang Paddle, so a child does the work, and the next resumes after it.
    while pending:
        child = multiprocessing.get_context("fork").Process(target=answer, args=(pending,))
        child.start()
        child.join()
        pending = [path for path in pending if not path.with_suffix(".answer").exists()][1:]


if __name__ == "__main__":
    main()
