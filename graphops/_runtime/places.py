"""Finding places by name: those defined in this process, and `graphops.places` entry points."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points

from .._errors import BadType, BadValue, GraphOpsError, PlaceError, unknown_name
from .place import Place
from .reference import ReferencePlace

# By name: every CustomPlace, and the other places that a file on the command line has made.
defined: dict[str, Place] = {}


def place_factory(name: str) -> Callable[..., Place]:
    if name == ReferencePlace.name:
        return ReferencePlace
    if name in defined:
        return _giving(defined[name])
    installed = entry_points(group="graphops.places")
    if name not in installed.names:
        raise unknown_name("place", name, {ReferencePlace.name, *defined, *installed.names})
    try:
        found: Place | Callable[..., Place] = installed[name].load()
    except Exception as error:
        defined.pop(name, None)
        source = installed[name].value
        raise PlaceError(f"place {name!r} did not load from {source}: {error!r}") from error
    if not (isinstance(found, Place) or callable(found)):
        raise PlaceError(f"{installed[name].value} must be a place, or a function that gives one")
    return _giving(found) if isinstance(found, Place) else found


def _giving(place: Place) -> Callable[..., Place]:
    def factory(*arguments: object) -> Place:
        if arguments:
            raise BadValue(f"place {place.name} takes no argument, got {arguments[0]!r}")
        return place

    return factory


def find_place(spec: str) -> Place:
    """The place for `name` or `name:argument`, such as `cpu` or `cuda:1`."""
    name, _, argument = spec.partition(":")
    arguments = [int(argument) if argument.isdecimal() else argument] if argument else []
    try:
        return place_factory(name)(*arguments)
    except GraphOpsError:
        raise
    except Exception as error:
        defined.pop(name, None)
        raise PlaceError(f"place {spec!r} did not open: {error!r}") from error


@cache
def default_place() -> Place:
    try:
        return find_place("cpu")
    except PlaceError as error:
        warnings.warn(f"{error}. Using the slower ReferencePlace instead.", stacklevel=4)
        return ReferencePlace()


def as_place(place: Place | str | None) -> Place:
    if place is None:
        return default_place()
    if isinstance(place, str):
        return find_place(place)
    if not isinstance(place, Place):
        raise BadType(f"expected a place such as CPUPlace(), got {place!r}")
    return place
