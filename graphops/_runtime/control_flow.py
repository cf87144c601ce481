"""Running the ops that hold sub-blocks. Each is a stage between two partitions."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._dtypes import int64
from .._errors import BadValue
from .._program.operator import Operator
from .._program.origin import with_context
from .._program.program import Block
from .partition import RNG_KEY
from .place import Place, Runner
from .profile import KernelRun

Log: TypeAlias = list[KernelRun] | None
Values: TypeAlias = dict[Hashable, Any]


class Saved(NamedTuple):
    """Names a list of what `key` held at the end of each run of one of a forward op's blocks.

    A gradient stage has these among its inputs, so a forward stage keeps only what is read.
    """

    tape: str
    block: int
    key: Hashable


class Body(Protocol):
    @property
    def inputs(self) -> Sequence[Hashable]: ...

    def run(self, values: Values, log: Log) -> list[Any]: ...


# Plans a block for the given results.
Planner: TypeAlias = Callable[[Block, tuple[Hashable, ...]], Body]


class Stage(ABC):
    """Has a Partition's interface. It computes only those outputs of its op that are `needed`."""

    reusable: ClassVar[Mapping[int, int]] = {}

    def __init__(
        self, place: Place, op: Operator, needed: Collection[Hashable], plan: Planner
    ) -> None:
        self.place, self.op = place, op
        [self.tape] = op.output("Tape") or op.input("Tape")
        # Positions in Out.
        self.live = [i for i, name in enumerate(op.output("Out")) if name in needed]
        own = needed if op.output("Tape") else ()
        self.saved = [key for key in own if isinstance(key, Saved) and key.tape == self.tape]
        self.inputs = list(dict.fromkeys(self._plan(plan)))
        outputs = [op.output("Out")[i] for i in self.live]
        self.outputs: list[Hashable] = [*outputs, *op.output("Tape"), *self.saved]

    @abstractmethod
    def _plan(self, plan: Planner) -> Iterable[Hashable]:
        """Plan the blocks, and give the stage's inputs. It may add to `live`."""

    @abstractmethod
    def _run(self, values: Values, log: Log) -> list[Any]: ...

    def runner(self, values: Sequence[Any]) -> Runner:
        return partial(self.profile, None)

    def profile(self, log: Log, values: Sequence[Any]) -> list[Any]:
        outputs = self._run(dict(zip(self.inputs, values)), log)
        # A block may return what it was given, and each output must have memory of its own.
        seen = set(map(id, values))
        for i, y in enumerate(outputs[: len(self.live)]):
            if id(y) in seen:
                outputs[i] = self.place.duplicate(y)
            seen.add(id(y))
        return outputs

    def _live(self, names: Sequence[str]) -> list[str]:
        return [names[i] for i in self.live]

    def _plan_step(self, plan: Planner, block: Block) -> Body:
        """What a step of a loop reads of the state, the step before must compute."""
        while True:
            body = plan(block, (*self._live(block._results), *(x.key for x in self.saved)))
            read = {i for i, name in enumerate(block._arguments) if name in body.inputs}
            if read.issubset(self.live):
                return body
            self.live = sorted(read.union(self.live))

    def _is_true(self, value: Any, name: str) -> bool:
        array = self.place.download(value)
        if array.size != 1:
            problem = f"{name} must be one bool, got bool{list(array.shape)}"
            raise BadValue(with_context(problem, self.op.type, self.op._origin))
        return bool(array.item())

    def _keys(self, values: Values) -> Iterator[Values]:
        """For each run of a block, the key of its own random numbers."""
        key = self.place.download(values[RNG_KEY]) if RNG_KEY in values else None
        generator = None if key is None else random.Random(f"{key} {self.op._stream}")
        while True:
            yield {RNG_KEY: self._number(generator.getrandbits(62))} if generator else {}

    def _number(self, value: int) -> Any:
        return self.place.upload(np.array(value, int64))


def _free(body: Body, block: Block) -> list[Hashable]:
    return [key for key in body.inputs if key not in block._arguments]


class _Cond(Stage):
    def _plan(self, plan: Planner) -> Iterable[Hashable]:
        self.bodies = [
            plan(block, (*self._live(block._results), *(x.key for x in self.saved if x.block == i)))
            for i, block in enumerate(self.op._blocks)
        ]
        return [*self.op.input("Cond"), *(key for body in self.bodies for key in body.inputs)]

    def _run(self, values: Values, log: Log) -> list[Any]:
        taken = 0 if self._is_true(values[self.inputs[0]], "pred") else 1
        results = iter(self.bodies[taken].run(values | next(self._keys(values)), log))
        outputs = [next(results) for _ in self.live]
        saved = [[next(results)] if x.block == taken else [] for x in self.saved]
        return [*outputs, self._number(taken), *saved]


class _While(Stage):
    def _plan(self, plan: Planner) -> Iterable[Hashable]:
        body, test = self.op._blocks
        self.test = plan(test, (*test._results,))
        read = (i for i, name in enumerate(test._arguments) if name in self.test.inputs)
        self.live = sorted({*self.live, *read})
        self.body = self._plan_step(plan, body)
        return [*self._live(self.op.input("X")), *_free(self.test, test), *_free(self.body, body)]

    def _run(self, values: Values, log: Log) -> list[Any]:
        for_body, for_test = (self._live(block._arguments) for block in self.op._blocks)
        state = [values[name] for name in self._live(self.op.input("X"))]
        keys, steps = self._keys(values), 0
        saved: list[list[Any]] = [[] for _ in self.saved]
        while True:
            [more] = self.test.run(values | dict(zip(for_test, state)) | next(keys), log)
            if not self._is_true(more, "the result of cond"):
                return [*state, self._number(steps), *saved]
            results = self.body.run(values | dict(zip(for_body, state)) | next(keys), log)
            state, steps = results[: len(state)], steps + 1
            for history, value in zip(saved, results[len(state) :]):
                history.append(value)


class _Gradient(Stage):
    bodies: list[Body]

    def _tape_inputs(self) -> list[Hashable]:
        self.reads = [
            [Saved(self.tape, i, key) for key in _free(body, block)]
            for i, (body, block) in enumerate(zip(self.bodies, self.op._blocks))
        ]
        return [self.tape, *(key for keys in self.reads for key in keys)]

    def _recorded(self, values: Values, block: int, step: int) -> Values:
        return {x.key: values[x][step] for x in self.reads[block]}


class _CondGradient(_Gradient):
    def _plan(self, plan: Planner) -> Iterable[Hashable]:
        self.bodies = [plan(block, (*self._live(block._results),)) for block in self.op._blocks]
        return [*self.op.input("X"), *self._tape_inputs()]

    def _run(self, values: Values, log: Log) -> list[Any]:
        taken = int(self.place.download(values[self.tape]))
        given = zip(self.op._blocks[taken]._arguments, map(values.get, self.op.input("X")))
        return self.bodies[taken].run(self._recorded(values, taken, 0) | dict(given), log)


class _WhileGradient(_Gradient):
    def _plan(self, plan: Planner) -> Iterable[Hashable]:
        self.bodies = [self._plan_step(plan, self.op._blocks[0])]
        return [*self._live(self.op.input("X")), *self._tape_inputs()]

    def _run(self, values: Values, log: Log) -> list[Any]:
        names = self._live(self.op._blocks[0]._arguments)
        state = [values[name] for name in self._live(self.op.input("X"))]
        for step in reversed(range(int(self.place.download(values[self.tape])))):
            given = self._recorded(values, 0, step) | dict(zip(names, state))
            state = self.bodies[0].run(given, log)
        return state


STAGES: dict[str, Callable[[Place, Operator, Collection[Hashable], Planner], Stage]] = {
    "cond": _Cond,
    "while": _While,
    "cond_grad": _CondGradient,
    "while_grad": _WhileGradient,
}
