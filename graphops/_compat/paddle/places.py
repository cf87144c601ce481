"""Paddle's places. Every accelerator is the one place that `--graphops-place` names."""

from typing import Any, ClassVar

from ..._runtime.place import Place
from ..._runtime.places import as_place


class CPUPlace:
    pass


class Device:
    target: ClassVar[Place]

    def __init__(self, *name_and_id: object) -> None:
        pass


class XPUPlace(Device):
    pass


class CUDAPlace(Device):
    pass


class CustomPlace(Device):
    pass


def resolve(place: Any) -> Place:
    """The graphops place. With none given it is the device, as that is what is under test."""
    if isinstance(place, CPUPlace) or place == "cpu":
        return as_place(None)
    return Device.target if isinstance(place, Device | str | None) else as_place(place)
