"""The runners of a partition, by the shapes that they are for."""

import random
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from .place import Runner

PLANS_KEPT = 128
_CLOCK = count()
_CHANCE = random.Random(0)


@dataclass
class Cell:
    runner: Runner | None = None
    last_use: int = 0


class PlanCache:
    """When it is full, it drops the less recently used of two plans picked at random.

    Dropping the least recently used of all would miss in every run of a cycle one longer than it.
    """

    def __init__(self) -> None:
        self._cells: dict[Hashable, Cell] = {}

    def __getitem__(self, key: Hashable) -> Cell:
        if (cell := self._cells.get(key)) is None:
            # A copy, as another thread may be here too.
            if len(entries := list(self._cells.items())) >= PLANS_KEPT:
                dropped, _ = min(_CHANCE.sample(entries, 2), key=lambda entry: entry[1].last_use)
                self._cells.pop(dropped, None)
            cell = self._cells[key] = Cell()
        cell.last_use = next(_CLOCK)
        return cell
