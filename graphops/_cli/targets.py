"""The ops that a command is about: those it names, or those that its files declare."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from .._declare.registry import all_ops, find_op
from .._errors import BadValue
from .._runtime.places import defined
from .._runtime.stepwise import StepwisePlace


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
        names = runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise BadValue(f"{path} did not load: {type(error).__name__}: {error}") from error
    _define_places(path, [*names.values()])


def _define_places(path: Path, values: Sequence[object]) -> None:
    """A CustomPlace defines itself. Any other is known by an instance of the file's own class."""
    classes = (x for x in values if isinstance(x, type) and issubclass(x, StepwisePlace))
    own = tuple(x for x in classes if x.__module__ == path.stem)
    places = [x for x in values if isinstance(x, own)]
    if own and not places:
        raise BadValue(f"{path} makes no place of its class; add: place = {own[-1].__name__}()")
    for place in places:
        defined[place.name], place._defined_in = place, str(path.absolute())
