"""A Program together with its weights, as an importer gives it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from ._arguments import entry_point
from ._dtypes import Array
from ._errors import BadType, BadValue, unknown_name
from ._program.program import Program
from ._program.variable import Variable
from ._runtime.executor import Executor
from ._runtime.place import Place
from ._runtime.routine import prune
from ._runtime.scope import Scope

PLACES_KEPT = 8


class Model:
    """A `program`, the `scope` of its weights, and the names of its `inputs` and `outputs`."""

    def __init__(
        self,
        program: Program,
        scope: Scope,
        inputs: Sequence[Variable | str],
        outputs: Sequence[Variable | str],
    ) -> None:
        if not isinstance(program, Program):
            raise BadType(f"a Model needs a Program, got {type(program).__name__}")
        if not isinstance(scope, Scope):
            raise BadType(f"a Model needs a Scope, got {type(scope).__name__}")
        self.program = program
        self.scope = scope
        self.inputs = self._names("inputs", inputs)
        self.outputs = self._names("outputs", outputs)
        # For an importer to set: by input, the name of each of its sizes, or "".
        self._size_names: dict[str, tuple[str, ...]] = {}
        self._executor = lru_cache(PLACES_KEPT)(Executor)
        self._own_ops = len(program.global_block().ops)
        self._trimmed = lru_cache(1)(partial(_trim, self._own_ops))

    def _names(self, role: str, variables: Sequence[Variable | str]) -> list[str]:
        if not isinstance(variables, list | tuple):
            raise BadType(f"{role} must be a list of Variables or names, got {variables!r:.60}")
        block = self.program.global_block()
        return [block._own(x, f"one of the {role}").name for x in variables]

    def run(
        self, feed: Mapping[str, Any] | Sequence[Any], place: Place | str | None = None
    ) -> list[Array]:
        """The outputs, for a feed by name or in the order of `inputs`.

        Runs that give the same place share their compiled plans. An optimiser that was added to
        the program after the Model was made does not run.
        """
        if not isinstance(place, Place | str | None):
            raise BadType(f"expected a place such as CPUPlace(), got {place!r:.60}")
        executor = self._executor(place)
        return executor.run(self._to_run(), self._by_name(feed), self.outputs, scope=self.scope)

    @entry_point
    def with_state(self, state: Mapping[str, str]) -> "Model":
        """A Model that keeps some outputs in the same scope, and reads them as its next inputs.

        `state` maps each such input to its output, as a decoder's past keys to its present ones.
        Set `scope[input]` before the first run, and again to start afresh.
        """
        program = self._to_run().clone()
        block = program.global_block()
        for input, output in state.items():
            for role, name, names in (
                ("input", input, self.inputs),
                ("output", output, self.outputs),
            ):
                if name not in names:
                    raise unknown_name(role, name, names)
            old, new = block.var(input), block.var(output)
            if old.dtype != new.dtype or old.ndim != new.ndim:
                raise BadValue(f"the output {new!r} cannot be the next value of the input {old!r}")
            old.persistable = True
        # An output may itself be one of those inputs, and so is read before any is written.
        values = [block._apply("assign", {"X": output}) for output in state.values()]
        for input, value in zip(state, values):
            block._apply("assign", {"X": value}, out=input)
        inputs = [name for name in self.inputs if name not in state]
        outputs = [name for name in self.outputs if name not in state.values()]
        model = Model(program, self.scope, inputs, outputs)
        model._size_names = self._size_names
        return model

    def _to_run(self) -> Program:
        """Without the ops that were added later, unless the outputs need them."""
        block = self.program.global_block()
        if len(block.ops) == self._own_ops:
            return self.program
        return self._trimmed(self.program, len(block.ops) + block._edits, tuple(self.outputs))

    def _by_name(self, feed: Mapping[str, Any] | Sequence[Any]) -> Mapping[str, Any]:
        if isinstance(feed, Mapping):
            return feed
        if not isinstance(feed, list | tuple):
            raise BadType(f"feed must be a dict or a list of arrays, got {type(feed).__name__}")
        if len(feed) != len(self.inputs):
            raise BadValue(f"the model's inputs are {self.inputs}, but got {len(feed)} values")
        return dict(zip(self.inputs, feed))

    def __repr__(self) -> str:
        block = self.program.global_block()
        inputs, outputs = (
            ", ".join(repr(block.var(name)) for name in names)
            for names in (self.inputs, self.outputs)
        )
        return f"Model({inputs} -> {outputs})"


def _trim(count: int, program: Program, revision: int, outputs: tuple[str, ...]) -> Program:
    copy = program.clone()
    ops = copy.global_block().ops
    ops[count:] = prune(ops[count:], outputs, ())[0]
    return copy
