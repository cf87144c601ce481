"""The Executor."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

from .._arguments import entry_point
from .._errors import BadType, GraphOpsError, OutOfMemory
from .._program.program import Program, default_main_program
from .._program.variable import Variable
from .nan_trap import NanTrap
from .place import Place
from .places import as_place
from .profile import KernelRun, Profile
from .pruned_program import PrunedProgram
from .scope import Scope, global_scope

Fetches: TypeAlias = Sequence[Variable | str] | Variable | str | None
PRUNINGS_KEPT = 64


class Executor:
    """Runs Programs at a place, by default the CPU. It keeps the plans of recent runs.

    With `stop_at_nan`, ops run one at a time, and the first to give a NaN raises an error.
    """

    @entry_point
    def __init__(self, place: Place | str | None = None, *, stop_at_nan: bool = False) -> None:
        self.place = NanTrap(as_place(place)) if stop_at_nan else as_place(place)
        self._pruned = lru_cache(PRUNINGS_KEPT)(partial(_prune, self.place))

    @entry_point
    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Fetches = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Compute the fetch list, and update the persistable variables in the scope.

        With `return_numpy=False` the results stay in the place's memory.
        """
        results = self._run(program, feed, fetch_list, scope, None)
        return [*map(self.place.download, results)] if return_numpy else results

    @entry_point
    def profile(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Fetches = None,
        *,
        scope: Scope | None = None,
    ) -> Profile:
        """Do one `run`, and report its kernels: their ops, their times, and why they are apart."""
        log: list[KernelRun] = []
        self._run(program, feed, fetch_list, scope, log)
        return Profile(log)

    def _run(
        self,
        program: Program | None,
        feed: Mapping[str, Any] | None,
        fetch_list: Fetches,
        scope: Scope | None,
        log: list[KernelRun] | None,
    ) -> list[Any]:
        program = default_main_program() if program is None else program
        feed = {} if feed is None else feed
        if not isinstance(program, Program):
            raise BadType(f"expected a Program to run, got {type(program).__name__}")
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise BadType(f"feed must map names to values, got {type(feed).__name__}")
        if not isinstance(fetch_list, list | tuple):
            fetch_list = [] if fetch_list is None else [fetch_list]  # type: ignore[list-item]
        fetches = tuple(fetch_list)
        for kind in set(map(type, fetches)):
            if not issubclass(kind, (Variable, str)):
                raise BadType(f"a fetch must be a Variable or its name, got {kind.__name__}")
        # Ops are only ever added, so this sum grows whenever the Program changes.
        revision = len(program._block.ops) + program._block._edits
        pruned = self._pruned(program, revision, tuple(feed), fetches)
        try:
            return pruned.run(feed, global_scope() if scope is None else scope, log)
        except MemoryError as error:
            if isinstance(error, GraphOpsError):
                raise
            raise OutOfMemory(f"{self.place!r} ran out of memory: {error}") from None


def _prune(
    place: Place,
    program: Program,
    revision: int,
    feeds: tuple[str, ...],
    fetches: tuple[Variable | str, ...],
) -> PrunedProgram:
    block = program.global_block()
    for name in feeds:
        if not isinstance(name, str):
            raise BadType(f"the keys of feed must be variable names, got {name!r}")
    return PrunedProgram(place, block, set(feeds), [block._own(x, "a fetch").name for x in fetches])
