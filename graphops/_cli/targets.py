"""What a command is about: the ops that it names or its files declare, and their place."""

import inspect
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._declare.registry import all_ops, find_op
from .._device.custom import CustomPlace
from .._errors import BadValue
from .._runtime.place import Place
from .._runtime.places import as_place, defined
from .._runtime.reference import ReferencePlace
from .._runtime.stepwise import Wrapper


@dataclass(frozen=True)
class Targets:
    op_types: list[str]
    # The places that the files make or import, each with the variable that holds it, if one does.
    places: list[tuple[str, Place]]
    # The users' classes of place that the files have, each with its file.
    classes: list[tuple[Path, type[Place]]]

    def place(self, name: str | None) -> Place:
        """The one with this name or variable. With no name, the files' own, or else the CPU."""
        if name:
            named = [place for _, place in self.places if place.name == name]
            held = [place for variable, place in self.places if variable == name]
            chosen = _distinct(named or held)
        else:
            # A built-in place beside the user's own is a helper of its kernels.
            nearest = min((_distance(place) for _, place in self.places), default=None)
            chosen = _distinct([place for _, place in self.places if _distance(place) == nearest])
            if self.classes and nearest != 0:
                path, kind = self.classes[-1]
                raise BadValue(
                    f"{path} makes no place of its class; add: place = {kind.__name__}()"
                )
        if len(chosen) > 1:
            labels = " and ".join(map(self._label, chosen))
            raise BadValue(f"the files define {labels}; choose one with --place")
        if not chosen:
            return as_place(name)
        # Replay commands and known failures go by the name, so it must tell the places apart.
        chosen[0].name = self._label(chosen[0])
        return chosen[0]

    def _label(self, place: Place) -> str:
        namesakes = _distinct([other for _, other in self.places if other.name == place.name])
        variables = (variable for variable, other in self.places if other is place and variable)
        return next(variables, place.name) if len(namesakes) > 1 else place.name


def load(targets: Sequence[str]) -> Targets:
    """With no op named and none declared by a file, all ops."""
    before, defined_before = all_ops(), set(defined)
    places, classes = [], []
    for path in (Path(target) for target in targets if target.endswith(".py")):
        for variable, value in run_file(path).items():
            if isinstance(value, Place):
                inner = _unwrapped(value)
                inner._defined_in = inner._defined_in or str(path.absolute())
                places.append((variable, value))
            elif _is_users_place_class(value):
                classes.append((path, value))
    made = [("", place) for name, place in defined.items() if name not in defined_before]
    ops = all_ops()
    builders = {op.name: op for op in ops.values()} | ops
    named = [builders.get(t) or find_op(t) for t in targets if not t.endswith(".py")]
    declared = [op for type, op in ops.items() if op is not before.get(type)]
    types = dict.fromkeys(op.type for op in named or declared or ops.values())
    return Targets([*types], made + places, classes)


def is_shareable(place: Place) -> bool:
    """Any other place may be a device that two processes cannot open."""
    return place.name in ("cpu", "reference") and is_built_in(type(place))


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("graphops", "graphops_codegen")


def run_file(path: Path) -> dict[str, Any]:
    """Run a file as Python would, beside its neighbours, but not as `__main__`."""
    if not path.is_file():
        raise BadValue(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise BadValue(f"{path} did not load: {type(error).__name__}: {error}") from error


def _is_users_place_class(value: object) -> bool:
    return (
        isinstance(value, type)
        and issubclass(value, Place)
        and not (is_built_in(value) or inspect.isabstract(value))
    )


def _unwrapped(place: Place) -> Place:
    return _unwrapped(place.place) if isinstance(place, Wrapper) else place


def _distinct(places: Sequence[Place]) -> list[Place]:
    """A place and its `with_fallback()` have the same kernels, and count as one."""
    return [*{id(_unwrapped(place)): place for place in places}.values()]


def _distance(place: Place) -> int:
    """0 for the user's own, 1 for a built-in one, and 2 for the one that is only a reference."""
    kind = type(_unwrapped(place))
    return 0 if kind is CustomPlace or not is_built_in(kind) else 1 + (kind is ReferencePlace)
