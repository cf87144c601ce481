"""What a run must do for one fetch list and one set of feed names."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._declare.slots import members
from .._dtypes import Array
from .._errors import BadDType, BadValue, GraphOpsError, unknown_name
from .._program.origin import called_from
from .._program.program import Block
from .._program.variable import Variable
from .commit import StagedRunner
from .feeds import as_array
from .partition import RNG_KEY
from .place import Place
from .profile import KernelRun
from .rng import next_key
from .routine import Routine
from .scope import Scope, new_version

_TYPE = operator.attrgetter("shape", "dtype")
_LOOKS = operator.attrgetter("shape", "dtype", "flags.carray")


class PrunedProgram:
    """The ops that the fetches and the persistable variables need, cut into partitions."""

    def __init__(
        self, place: Place, block: Block, feeds: Collection[str], fetches: Sequence[str]
    ) -> None:
        self.place = place
        self.block = block
        self.fetches = fetches
        persistable = {x.name for x in block.vars.values() if x.persistable}
        routine = Routine(place, block, fetches, persistable, feeds)
        self.ops, self.partitions, self.growing = routine.ops, routine.partitions, routine.growing
        self.updates = [name for name in routine.updates if name in persistable]
        self.is_random = RNG_KEY in routine.inputs
        unnamed = {RNG_KEY, *(name for x in self.growing for name in x.before)}
        variables = [block.var(name) for name in routine.inputs if name not in unnamed]
        self.supplied = {x.name: x._supply for x in variables if x._supply and x.name not in feeds}
        # By name, the array that was last supplied, and its value at the place.
        self._uploaded: dict[str, tuple[Array, Any]] = {}
        sources = [x.name for x in variables if x.name not in self.supplied]

        self._check_feeds(feeds, sources, persistable)
        self.fed = [block.var(name) for name in sources if name in feeds]
        self._fed_names = [x.name for x in self.fed]
        self._accepted: list[object] | None = None
        self.stored = [block.var(name) for name in sources if name not in feeds]
        self._stored_names = [x.name for x in self.stored]
        self._accepted_stored: list[object] | None = None
        # A fetched array is the caller's alone, so one that is held elsewhere too is copied.
        seen = set(self.updates)
        self.copied = []
        for position, name in enumerate(fetches):
            if name in seen or name not in routine.written:
                self.copied.append(position)
            seen.add(name)

    def _check_feeds(self, feeds: Collection[str], sources: list[str], stored: set[str]) -> None:
        for name in feeds:
            if name not in self.block.vars:
                choices = (x.name for x in self.block.vars.values() if x._declared)
                raise unknown_name("feed", name, choices)
            if self.block.var(name)._declared is None:
                raise BadValue(
                    f"cannot feed {name!r}: only a variable declared with a shape and a dtype, "
                    "as by data(), can be fed"
                )
        for name in sources:
            if name not in feeds and name not in stored:
                raise BadValue(f"the feed has no value for {self._describe(self.block.var(name))}")

    def run(self, feed: Mapping[str, Any], scope: Scope, log: list[KernelRun] | None) -> list[Any]:
        place = self.place
        fed = self._fed_values([*map(feed.get, self._fed_names)])
        values: dict[Any, Any] = dict(zip(self._fed_names, fed))
        if self.stored:
            values.update(zip(self._stored_names, self._stored_values(scope)))
        for each in self.growing:
            value = self._stored_value(self.block.var(each.name), scope, scope._with_room)
            values.update(zip(each.before, each.parts(value)))
        if self.supplied:
            values |= self._supplied_values()
        if self.is_random:
            values[RNG_KEY] = place.upload(next_key())
        commit: Callable[[Callable[[], None]], None] = operator.call
        for partition in self.partitions:
            inputs = [values[name] for name in partition.inputs]
            runner = partition.runner(inputs) if log is None else partial(partition.profile, log)
            if partition.reusable and isinstance(runner, StagedRunner):
                outputs, finish = runner.stage(inputs)
                commit = partial(runner.commit, finish)
            else:
                outputs = runner(inputs)
            values.update(zip(partition.outputs, outputs))
        if self.updates or self.growing:
            updated: dict[str, Any] = {x: (place, new_version(values[x])) for x in self.updates}
            updated |= {x.name: (None, x.whole(*map(values.get, x.after))) for x in self.growing}
            commit(partial(scope._values.update, updated))
        results = [*map(values.__getitem__, self.fetches)]
        for position in self.copied:
            results[position] = place.duplicate(results[position])
        return results

    def _supplied_values(self) -> dict[str, Any]:
        for name, supply in self.supplied.items():
            array = supply()
            if name not in self._uploaded or self._uploaded[name][0] is not array:
                self._uploaded[name] = array, self.place.upload(array)
        return {name: value for name, (_, value) in self._uploaded.items()}

    def _fed_values(self, given: list[Any]) -> Iterable[Any]:
        """Arrays that look like the last ones which needed no conversion are not checked again."""
        is_plain = set(map(type, given)) == {np.ndarray}
        if is_plain and [*map(_LOOKS, given)] == self._accepted:
            return map(self.place.upload, given)
        values = [*map(self._checked_feed, self.fed, given)]
        if is_plain and all(map(operator.is_, values, given)):
            self._accepted = [*map(_LOOKS, given)]
        return [x if self.place.holds(x) else self.place.upload(x) for x in values]

    def _checked_feed(self, variable: Variable, value: Any) -> Any:
        assert variable._declared is not None
        dtype = variable._declared.dtype
        is_ready = type(value) is np.ndarray and value.dtype is dtype and value.flags.carray
        if not is_ready and not self.place.holds(value):
            try:
                value = as_array(value, dtype)
            except GraphOpsError as error:
                error.args = (f"the feed for {self._describe(variable)}: {error}",)
                raise
        self._check_type("the feed", variable, value)
        return value

    def _stored_values(self, scope: Scope) -> Sequence[Any]:
        """As for feeds, values that look like the last ones are not checked one by one."""
        held = scope._already_on(self.place, self._stored_names)
        if held and [*map(_TYPE, held)] == self._accepted_stored:
            return held
        values = [self._stored_value(x, scope, scope._on) for x in self.stored]
        self._accepted_stored = [*map(_TYPE, values)]
        return values

    def _stored_value(self, variable: Variable, scope: Scope, get: Callable[..., Any]) -> Any:
        if variable.name not in scope._values:
            raise BadValue(
                f"the scope has no value for {self._describe(variable)}; "
                "run the startup program first"
            )
        value = get(self.place, variable.name)
        if (value.shape, value.dtype) not in (variable._declared, variable._type):
            self._check_type("the scope's value", variable, value)
        return value

    def _check_type(self, source: str, variable: Variable, value: Any) -> None:
        shape, dtype = variable._declared or variable._type
        fits = value.shape == shape or (
            len(shape) == len(value.shape)
            and all(size in (-1, actual) for size, actual in zip(shape, value.shape))
        )
        if value.dtype != dtype or not fits:
            raise (BadDType if fits else BadValue)(
                f"{source} is {value.dtype}{list(value.shape)}, "
                f"which does not match {self._describe(variable)}"
            )

    def _describe(self, variable: Variable) -> str:
        type = f", {variable._declared}," if variable._declared else ""
        text = f"{variable.name!r}{type} declared at {variable._origin}"
        grows = any(x.name == variable.name for x in self.growing)
        for op in self.block.ops if grows else self.ops:
            if variable.name in members(op.inputs):
                return f"{text} and read by op {op.type}{called_from(op._origin)} at {op._origin}"
        return text
