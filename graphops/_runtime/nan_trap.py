"""Stopping a run at the first NaN."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._declare.slots import BySlot
from .._dtypes import Array, is_float
from .._errors import BadValue
from .place import Call, Step
from .stepwise import Wrapper


class FoundNaN(BadValue, FloatingPointError):
    pass


class NanTrap(Wrapper):
    """Runs any place op by op, and looks at every output."""

    def step(self, call: Call) -> Step:
        inner = self.place.step(call)

        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            outputs = inner(inputs, key)
            for found in self._nans(outputs):
                before = next(
                    (f"its input {x}" for x in self._nans(inputs)), "its inputs have none"
                )
                raise FoundNaN(f"output {found}; {before}")
            return outputs

        return step

    def _nans(self, values: BySlot[Any]) -> Iterator[str]:
        for slot, group in values.items():
            for array in map(self.download, group):
                if is_float(array.dtype) and len(found := np.argwhere(np.isnan(array))):
                    yield (
                        f"{slot}{list(array.shape)} is NaN in {len(found):,} of {array.size:,} "
                        f"elements, first at {found[0].tolist()}"
                    )
