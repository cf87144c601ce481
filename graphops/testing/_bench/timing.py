"""Timing several calls against each other."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter

from ..._errors import PlaceError

# Calls are timed in batches at least this long, so that the clock and the wait count for little.
BATCH_SECONDS = 0.01
WARM_UP_SECONDS = 0.05
ROUNDS = 15
# Past so many seconds, fewer rounds will do.
PATIENCE, LEAST_ROUNDS = 3.0, 5


@dataclass(frozen=True)
class Timed:
    """`call` starts the work, and `wait` returns when the device has done all that was started."""

    call: Callable[[], object]
    wait: Callable[[], object]
    # Entered around each batch, outside its time.
    modes: Callable[[], AbstractContextManager[object]] = nullcontext

    def seconds(self, count: int) -> float:
        with self.modes():
            self.wait()
            start = perf_counter()
            for _ in range(count):
                self.call()
            self.wait()
            return perf_counter() - start

    def warm_up(self) -> int:
        """Gives the calls in a batch. The first may compile, and so says nothing of the rest."""
        self.seconds(1)
        count, spent = 1, 0.0
        while True:
            spent += (seconds := self.seconds(count))
            if seconds < BATCH_SECONDS:
                count *= 2
            elif spent >= WARM_UP_SECONDS:
                return count


def interleaved(contenders: Mapping[str, Timed]) -> dict[str, list[float]]:
    """The seconds of one call, by round. All run in each round, so a busy spell slows them all."""
    names = [*contenders]
    counts, times = {}, {name: list[float]() for name in names}
    try:
        for name in names:
            counts[name] = contenders[name].warm_up()
        deadline = perf_counter() + PATIENCE
        for done in range(ROUNDS):
            if done >= LEAST_ROUNDS and perf_counter() > deadline:
                break
            first = done % len(names)
            for name in names[first:] + names[:first]:
                times[name].append(contenders[name].seconds(counts[name]) / counts[name])
    except Exception as error:
        raise PlaceError(f"{name} raised {type(error).__name__} when timed: {error}") from error
    return times
