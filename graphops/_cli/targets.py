"""The ops that a command is about: those it names, or those that its files declare."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from .._declare.registry import all_ops, find_op
from .._errors import BadValue


def op_types(targets: Sequence[str]) -> list[str]:
    """With no op named and none declared by a file, all of them."""
    before = all_ops()
    for target in targets:
        if target.endswith(".py"):
            _load(Path(target))
    ops = all_ops()
    builders = {op.name: op for op in ops.values()} | ops
    named = [builders.get(t) or find_op(t) for t in targets if not t.endswith(".py")]
    declared = [op for type, op in ops.items() if op is not before.get(type)]
    return list(dict.fromkeys(op.type for op in named or declared or ops.values()))


def _load(path: Path) -> None:
    """Run a file as Python would, beside its neighbours, but not as `__main__`."""
    if not path.is_file():
        raise BadValue(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise BadValue(f"{path} did not load: {type(error).__name__}: {error}") from error
