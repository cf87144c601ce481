"""What a run was made with, as its reports state it."""

import platform
import sys
from collections.abc import Iterable
from importlib.metadata import version

from .._runtime.place import Place

# Each one is named if the run has imported it.
_LIBRARIES = ("numpy", "ml_dtypes", "torch", "cupy", "pyopencl")

# By heading, the values that a run has had. Workers on several machines may have had several.
Setting = dict[str, list[str]]


def setting_of(place: Place, seeds: Iterable[int]) -> Setting:
    """Call it in the process that runs the kernels."""
    libraries = [f"{x} {sys.modules[x].__version__}" for x in _LIBRARIES if x in sys.modules]
    versions = [f"graphops {version('graphops')}", f"Python {platform.python_version()}"]
    return {
        "seed": [*map(str, seeds)],
        "device": [f"{place!r} on {platform.system()} {platform.machine()}"],
        "versions": [*versions, *libraries, *place._libraries],
    }


def merged(first: Setting, second: Setting) -> Setting:
    return {
        heading: [*dict.fromkeys([*first.get(heading, ()), *second.get(heading, ())])]
        for heading in first | second
    }
