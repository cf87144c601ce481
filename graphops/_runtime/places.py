"""Finding places by name, through the `graphops.places` entry points."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points

from .._errors import BadType, PlaceError, unknown_name
from .place import Place
from .reference import ReferencePlace


def place_factory(name: str) -> Callable[..., Place]:
    if name == ReferencePlace.name:
        return ReferencePlace
    installed = entry_points(group="graphops.places")
    if name not in installed.names:
        raise unknown_name("place", name, {ReferencePlace.name, *installed.names})
    try:
        return installed[name].load()  # type: ignore[no-any-return]
    except Exception as error:
        source = installed[name].value
        raise PlaceError(f"place {name!r} did not load from {source}: {error!r}") from error


def find_place(spec: str) -> Place:
    """The place for `name` or `name:argument`, such as `cpu` or `cuda:1`."""
    name, _, argument = spec.partition(":")
    arguments = [int(argument) if argument.isdecimal() else argument] if argument else []
    return place_factory(name)(*arguments)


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
