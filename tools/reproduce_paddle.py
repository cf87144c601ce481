"""Run the reproducers of docs/paddle-differences.md. This needs Paddle, and nothing of graphops.

    python tools/reproduce_paddle.py [OP ...]

It fails where Paddle does not give what the page says.
"""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

PAGE = Path(__file__).parents[1] / "docs" / "paddle-differences.md"
# The ops, the cause, the code, what Paddle may give, and what graphops gives.
ROW = re.compile(r"^\| (`[^|]*`) \| [^|]* \| `(.*)` \| (`[^|]*) \| ([^|]*) \|$", re.M)
SECONDS = 5
# Paddle keeps quiet, and glibc fills new memory, so that an unwritten result is always the same.
ENVIRONMENT = {"GLOG_minloglevel": "2", "MALLOC_PERTURB_": "128"}


class Reproducer(NamedTuple):
    op: str
    code: str
    paddles: list[str]
    ours: str


def reproducers() -> Iterator[Reproducer]:
    for ops, code, paddles, ours in ROW.findall(PAGE.read_text()):
        for op in re.findall(r"\w+", ops):
            yield Reproducer(op, code, paddles.split("`")[1::2], ours)


def grad(function: Callable[..., Any], x: Any) -> Any:
    """The gradient of the sum of `function(x)`."""
    import paddle

    x = paddle.to_tensor(x, stop_gradient=False)
    function(x).backward()
    return x.grad


def legacy(op_type: str, result: str, **given: Any) -> Any:
    """One result of a legacy operator, from its inputs and attributes.

    An input that it needs and is not given is [0.5].
    """
    import paddle
    from paddle.base.framework import OpProtoHolder

    proto = OpProtoHolder.instance().get_op_proto(op_type)
    slots = [x for x in proto.inputs if x.name in given or not x.dispensable]
    feed = {x.name: paddle.to_tensor(given.pop(x.name, [0.5])).numpy() for x in slots}
    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        with paddle.static.program_guard(program := paddle.static.Program()):
            block = program.global_block()
            inputs = {
                name: block.create_var(name=name, shape=x.shape, dtype=x.dtype)
                for name, x in feed.items()
            }
            outputs = {x.name: block.create_var(name=f"{x.name}.out") for x in proto.outputs}
            outputs |= {f"{name}Out": x for name, x in inputs.items() if f"{name}Out" in outputs}
            block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=given)
            if result.endswith("@GRAD"):
                y, x = outputs[proto.outputs[0].name], inputs[result.removesuffix("@GRAD")]
                frozen = {*inputs} - {x.name}
                [outputs[result]] = paddle.static.gradients(y, x, no_grad_set=frozen)
            executor = paddle.static.Executor(paddle.CPUPlace())
            return executor.run(program, feed, [outputs[result]])[0]


def shown(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return f"{value + 0:.4g}" if isinstance(value, float) else str(value)


def outcome_of(op: str, code: str) -> str:
    """A value, the kind of an error, or the signal that ended the process that it ran in."""
    import paddle

    names = {"OP": op, "T": paddle.to_tensor, "F": paddle.nn.functional, "grad": grad}
    names |= {"paddle": paddle, "legacy": legacy, "ones": paddle.ones, "full": paddle.full}
    names |= {"inf": float("inf"), "nan": float("nan")}
    reader, writer = os.pipe()
    if not (child := os.fork()):
        paddle.disable_signal_handler()
        paddle.set_device("cpu")
        signal.alarm(SECONDS)
        try:
            text = shown(eval(code, names))
        except Exception as error:
            kind = re.search("InvalidArgument|NotFound", str(error))
            text = kind[0] if kind else repr(error)
        os.write(writer, text.encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return signal.Signals(-status).name if status < 0 else text


def main() -> int:
    if not ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)
    chosen = [row for row in reproducers() if row.op in sys.argv[1:] or not sys.argv[1:]]
    if unknown := set(sys.argv[1:]) - {row.op for row in chosen}:
        sys.exit(f"no reproducer for {', '.join(sorted(unknown))}")
    others = 0
    for op, code, stated, _ in chosen:
        if (found := outcome_of(op, code)) not in stated:
            others, found = others + 1, f"{found}, NOT {' or '.join(stated)}"
        print(f"{op}: {code} gives {found}", flush=True)
    print(f"{len(chosen) - others} of {len(chosen)} are as stated")
    return int(others > 0)


if __name__ == "__main__":
    sys.exit(main())
