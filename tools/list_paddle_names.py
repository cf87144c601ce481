"""Write the names by which the Paddle stubs tell a part of Paddle's API from a typo.

/path/to/python/with/paddle tools/list_paddle_names.py
"""

import inspect
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import paddle

TARGET = Path(__file__).parents[1] / "graphops" / "_paddle" / "names.txt"


def graph_objects() -> dict[str, Any]:
    """Objects, not classes, because many members are set in `__init__`."""
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        x = paddle.static.data("x", [2])
        y = x + x
    block = program.global_block()
    return {"Block": block, "Operator": block.ops[-1], "Program": program, "Variable": y}


def keywords(owner: Any) -> Iterable[str]:
    for name in dir(owner):
        # Functions that are written in C++ have no signature.
        with suppress(AttributeError, TypeError, ValueError):
            yield from inspect.signature(getattr(owner, name)).parameters


def main() -> None:
    paddle.enable_static()
    # Tests are written for either of Paddle's two IRs.
    new = graph_objects()
    with paddle.pir_utils.OldIrGuard():
        objects = {name: [x, new[name]] for name, x in graph_objects().items()}
        scope, optimizers = paddle.static.global_scope(), ("Adam", "AdamW", "Momentum", "SGD")
        objects |= {
            "Executor": [paddle.static.Executor(paddle.CPUPlace())],
            "Optimizer": [getattr(paddle.optimizer, name)(0.1) for name in optimizers],
            "Scope": [scope],
            "ScopeTensor": [scope.var("x"), scope.var("x").get_tensor()],
        }
    lists = {
        owner: {name for x in group for name in dir(x) if "__" not in name}
        for owner, group in objects.items()
    }
    owners = [type(x) for group in objects.values() for x in group]
    owners += [paddle, paddle.nn.functional, paddle.static.nn, paddle.base.framework.Parameter]
    lists["keywords"] = {word for owner in owners for word in keywords(owner)}
    paragraphs = [f"Paddle {paddle.__version__}. Written by tools/{Path(__file__).name}."]
    paragraphs += [
        f"{owner}\n{textwrap.fill(' '.join(sorted(names)), 100)}" for owner, names in lists.items()
    ]
    TARGET.write_text("\n\n".join(paragraphs) + "\n")


if __name__ == "__main__":
    main()
