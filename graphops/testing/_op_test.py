"""Hand-written tests in Paddle's form."""

import difflib
import inspect
import random
import unittest
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._declare.registry import find_op
from .._declare.slots import GRAD, BySlot, Slot, by_slot, members
from .._dtypes import Array, bfloat16, convert, float32, float64, is_float
from .._errors import BadDType, BadValue, unknown_name
from .._ir.tensor import Tensor
from .._program.origin import error_context, user_line
from .._runtime.feeds import as_array, to_numpy
from .._runtime.place import Place
from .._runtime.places import as_place
from ._calls.invocation import Invocation
from ._calls.judge import Answer, answers, judge_by_hand, judge_kernel, oracle_for, precision_of
from ._calls.probe import probe, skip_reason
from ._gradients.numeric import require_cotangents, require_gradient
from ._gradients.rule import THOROUGH, judge_rule
from ._oracle.compare import Verdict, unrounded

# Leaves this module's frames out of the tracebacks of unittest and pytest.
__unittest = True

# For each slot, its variables' names and values.
Named: TypeAlias = BySlot[tuple[str, Any]]
Names: TypeAlias = str | Iterable[str]


class Description(NamedTuple):
    """What a test's `setUp` has assigned."""

    op_type: str
    inputs: Named
    attrs: dict[str, Any]
    outputs: Named


def convert_float_to_uint16(values: Any, data_format: str = "NCHW") -> Array:
    """The bits of each value as a bfloat16, rounded to nearest. The layout makes no difference."""
    return convert(to_numpy(values, float64), bfloat16).view(np.uint16)


def convert_uint16_to_float(bits: Any) -> Array:
    """The float32 value of each bfloat16, given as its bits."""
    array = to_numpy(bits)
    halves = array if array.dtype == bfloat16 else to_numpy(array, np.uint16).view(bfloat16)
    return halves.astype(float32)


class OpTest(unittest.TestCase):
    """Set `op_type`, `inputs`, `attrs` and `outputs` in `setUp`, then call the checks.

    Kernels are always held to the bounds derived from the op. The tolerances that the checks
    accept apply to hand-written values only, and Paddle's other options are ignored.
    """

    op_type: str
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]
    outputs: Mapping[str, Any]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        np.random.seed(123)
        random.seed(124)

    def check_output(self, *args: Any, **kwargs: Any) -> None:
        """`check_output_with_place` at the default place."""
        for place in self._get_places():
            self.check_output_with_place(place, *args, **kwargs)

    def check_output_with_place(
        self,
        place: Place | str | None,
        atol: float = 0,
        rtol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        *ignored: Any,
        **also_ignored: Any,
    ) -> None:
        """Hold the place's outputs, and then `self.outputs`, to the float64 oracle."""
        _warn_of_misspellings(OpTest.check_output_with_place, also_ignored)
        description, invocation = self._invocation()
        place = self._supporting(place, invocation)
        expected = _expected_outputs(description, invocation, no_check_set or ())
        given = answers(
            invocation,
            self._run(place, invocation, expected.keys() | _checked(invocation, no_check_set)),
        )
        oracle = oracle_for(invocation, precision_of(place, invocation))
        verdict = judge_kernel(given, oracle, invocation.feeds)
        self._require(verdict, invocation, f"on {place.name}")
        by_hand = judge_by_hand(invocation, answers(invocation, expected), atol, rtol)
        self._require(by_hand, invocation, "in self.outputs")
        self._require_evidence(verdict, invocation, given)

    def check_output_customized(
        self, checker: Callable[[list[Array]], Any], custom_place: Any = None, **ignored: Any
    ) -> None:
        for place in [*self._get_places(), *filter(None, [custom_place])]:
            self.check_output_with_place_customized(checker, place)

    def check_output_with_place_customized(
        self, checker: Callable[[list[Array]], Any], place: Place | str | None, **ignored: Any
    ) -> None:
        """Pass the outputs, shortest first, to a function of the test's own."""
        checker(sorted(self.calc_output(place), key=lambda y: len(np.atleast_1d(y))))

    def calc_output(self, place: Place | str | None) -> list[Array]:
        """The place's values for the slots of `self.outputs`, with bfloat16 as uint16."""
        description, invocation = self._invocation()
        results = self._run(
            self._supporting(place, invocation), invocation, description.outputs.keys() or None
        )
        return [y.view(np.uint16) if y.dtype == bfloat16 else y for y in members(results)]

    def check_grad(self, *args: Any, **kwargs: Any) -> None:
        """`check_grad_with_place` at the default place."""
        for place in self._get_places():
            self.check_grad_with_place(place, *args, **kwargs)

    def check_grad_with_place(
        self,
        place: Place | str | None,
        inputs_to_check: Names,
        output_names: Names,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
        *ignored: Any,
        **also_ignored: Any,
    ) -> None:
        """Hold the place's gradients to the oracle, and the gradient rule to finite differences."""
        _warn_of_misspellings(OpTest.check_grad_with_place, also_ignored)
        description, invocation = self._invocation()
        with error_context(description.op_type):
            checked = _locate("input", inputs_to_check, description.inputs, {})
            chosen = _locate("output", output_names, description.outputs, invocation.outputs)
            frozen = _locate("input", no_grad_set, description.inputs, {}) if no_grad_set else []
            if set(frozen) & set(checked):
                raise BadValue("an input is both in inputs_to_check and in no_grad_set")
            slots = list(dict.fromkeys(slot for slot, _ in checked))
            for slot in slots:
                require_gradient(invocation, slot)
            # Beside an output that has a gradient, one that has none adds nothing to the loss.
            weighted = [pair for pair in chosen if pair[0] in invocation.weighted] or chosen
            require_cotangents(invocation, {slot: invocation.outputs[slot] for slot, _ in weighted})

        rng = np.random.default_rng(0)
        drawn = invocation.cotangents(rng)
        cotangents = _cotangents(invocation, {(slot, i): drawn[slot][i] for slot, i in weighted})
        verdict = self._check_gradient_kernel(place, invocation.backward(cotangents), slots)
        self._require(
            judge_rule(invocation, cotangents, slots, THOROUGH, rng), invocation, "as declared"
        )

        if user_defined_grad_outputs is not None:
            cotangents = _given_cotangents(invocation, weighted, user_defined_grad_outputs)
            self._check_gradient_kernel(place, invocation.backward(cotangents), slots)
        elif user_defined_grads is not None:
            cotangents = _mean_cotangents(invocation, weighted, len(chosen))
        if user_defined_grads is not None:
            backward = invocation.backward(cotangents, with_saved=False)
            given = _expected_gradients(backward, checked, user_defined_grads)
            by_hand = judge_by_hand(backward, given, 0, max_relative_error)
            self._require(by_hand, invocation, "in user_defined_grads")
        self._require_evidence(*verdict)

    def _check_gradient_kernel(
        self, place: Place | str | None, backward: Invocation, slots: Sequence[str]
    ) -> tuple[Verdict, Invocation, list[Answer]]:
        place = self._supporting(place, backward)
        given = answers(backward, self._run(place, backward, [slot + GRAD for slot in slots]))
        oracle = oracle_for(backward, precision_of(place, backward))
        complete = len(slots) == len(backward.outputs)
        verdict = judge_kernel(given, oracle, backward.feeds, complete=complete)
        self._require(verdict, backward, f"on {place.name}")
        return verdict, backward, given

    def _get_places(self) -> list[Place]:
        return [as_place(None)]

    def _translate(self, description: Description) -> Description:
        """For subclasses whose tests spell types, slots or attributes in another way."""
        return description

    def _invocation(self) -> tuple[Description, Invocation]:
        if not hasattr(self, "op_type"):
            raise BadValue(f"{type(self).__name__} must set op_type in setUp")
        inputs, outputs = (
            _named(getattr(self, side, None) or {}) for side in ("inputs", "outputs")
        )
        attrs = dict(getattr(self, "attrs", None) or {})
        description = self._translate(Description(self.op_type, inputs, attrs, outputs))
        with error_context(description.op_type):
            definition = find_op(description.op_type)
            description = description._replace(
                inputs=_spread(definition.inputs, description.inputs),
                outputs=_spread(definition.outputs, description.outputs),
            )
            by_slot("output", definition.outputs, description.outputs, partial=True)
            groups = by_slot("input", definition.inputs, description.inputs)
            arrays = {slot: [as_array(x) for _, x in pairs] for slot, pairs in groups.items()}
            return description, Invocation(definition, arrays, description.attrs)

    def _supporting(self, place: Place | str | None, invocation: Invocation) -> Place:
        place, op = as_place(place), invocation.definition
        dtype = op.kernel_dtype(invocation.inputs, invocation.attrs)
        supported = place.supported_dtypes(op.type)
        if not supported or (dtype in op.dtypes and dtype not in supported):
            self.skipTest(f"place {place.name} has no {dtype} {op.type} kernel")
        if why := skip_reason(place, invocation):
            self.skipTest(why)
        return place

    def _run(
        self, place: Place, invocation: Invocation, wanted: Collection[str] | None
    ) -> BySlot[Array]:
        try:
            return probe(place, invocation, wanted)
        except NotImplementedError as error:
            self.skipTest(f"place {place.name} declines: {error}")

    def _require(self, verdict: Verdict, invocation: Invocation, where: str) -> None:
        if verdict.problem:
            dtype = invocation.definition.kernel_dtype(invocation.inputs, invocation.attrs)
            self.fail(f"{invocation.definition.type}, {dtype}, {where}: {verdict.problem}")

    def _require_evidence(
        self, verdict: Verdict, invocation: Invocation, given: Sequence[Answer]
    ) -> None:
        """Zeros may be the right answer, but they must not pass for want of a tight bound."""
        if not verdict.is_evidence:
            oracle = oracle_for(invocation)
            for answer in given:
                for _, [right] in oracle.chunks(unrounded(answer.output)):
                    if np.isinf(right.radius).any() or np.isnan(right.value).any():
                        self.skipTest(f"{answer.name} cannot be judged on these inputs")


def _warn_of_misspellings(check: Callable[..., None], ignored: Iterable[str]) -> None:
    """Paddle has many options that mean nothing here, but none is so like one that does."""
    for name in ignored:
        for meant in difflib.get_close_matches(name, inspect.signature(check).parameters, 1, 0.8):
            message = f"{name}= is ignored at {user_line()}; did you mean {meant}=?"
            warnings.warn(message, stacklevel=1)


def _named(slots: Mapping[str, Any]) -> Named:
    """A list of (name, value) pairs fills a list slot. The lengths in (value, lod) are dropped."""

    def plain(value: Any) -> Any:
        return value[0] if isinstance(value, tuple) else value

    def pairs(slot: str, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, list) and all(isinstance(x, tuple) for x in value):
            return [(name, plain(member)) for name, member in value]
        if isinstance(value, list | tuple) and all(isinstance(x, np.ndarray) for x in value):
            return [(f"{slot}.{i}", member) for i, member in enumerate(value)]
        return [(slot, plain(value))]

    return {slot: pairs(slot, value) for slot, value in slots.items() if value is not None}


def _spread(slots: Sequence[Slot], named: Named) -> Named:
    """In a list slot, a list of numbers or of lists is that many tensors."""
    named = dict(named)
    for slot in slots:
        match named.get(slot.name):
            case [(slot.name, list(values))] if slot.is_list:
                named[slot.name] = [(f"{slot.name}.{i}", x) for i, x in enumerate(values)]
    return named


def _locate(kind: str, names: Names, named: Named, others: BySlot[Any]) -> list[tuple[str, int]]:
    """The slot and position of each variable. A slot's name stands for all its variables."""
    known = {slot: [(slot, i) for i in range(len(xs))] for slot, xs in (named | others).items()}
    known |= {name: [(slot, i)] for slot, xs in named.items() for i, (name, _) in enumerate(xs)}
    listed = [names] if isinstance(names, str) else list(names)
    if not listed:
        raise BadValue(f"expected the name of at least one {kind}")
    for name in listed:
        if name not in known:
            raise unknown_name(kind, name, known)
    return [pair for name in listed for pair in known[name]]


def _checked(invocation: Invocation, excluded: Collection[str] | None) -> set[str]:
    """The outputs that a kernel must get right even if the test gives no values for them."""
    slots = invocation.definition.outputs
    return {s.name for s in slots if not s.is_intermediate and s.name not in (excluded or ())}


def _expected_outputs(
    description: Description, invocation: Invocation, excluded: Collection[str]
) -> BySlot[Array]:
    expected = {}
    with error_context(description.op_type):
        for slot, pairs in description.outputs.items():
            if slot in excluded or all(name in excluded for name, _ in pairs):
                continue
            ys = invocation.outputs.get(slot, [])
            if len(ys) != len(pairs):
                raise BadValue(f"output {slot} has {len(ys)} tensors here, got {len(pairs)}")
            expected[slot] = [_by_hand(name, x, y) for (name, x), y in zip(pairs, ys)]
        if not expected:
            raise BadValue("self.outputs leaves nothing to check")
    return expected


def _by_hand(name: str, value: Any, y: Tensor) -> Array:
    """A hand-written value may be wider than the tensor, but not narrower or of another kind."""
    array = as_array(value, y.dtype)
    if array.shape != y.shape:
        raise BadValue(f"{name} has shape {list(y.shape)}, but the test gives {list(array.shape)}")
    kinds = {"f" if is_float(x.dtype) else x.dtype.kind.replace("u", "i") for x in (array, y)}
    if array.dtype != y.dtype and (len(kinds) > 1 or array.itemsize <= y.dtype.itemsize):
        raise BadDType(f"{name} is {y.dtype}, but the test gives {array.dtype}")
    return array


def _cotangents(invocation: Invocation, given: Mapping[tuple[str, int], Array]) -> BySlot[Array]:
    """Whole slots, with zeros for the members of a list that are not in the loss."""
    return {
        slot: [
            given[slot, i] if (slot, i) in given else np.zeros(y.shape, y.dtype)
            for i, y in enumerate(invocation.outputs[slot])
        ]
        for slot in dict.fromkeys(slot for slot, _ in given)
    }


def _mean_cotangents(
    invocation: Invocation, outputs: Sequence[tuple[str, int]], count: int
) -> BySlot[Array]:
    """Those of Paddle's loss, the mean of the outputs' means."""
    ys = {(slot, i): invocation.outputs[slot][i] for slot, i in outputs}
    return _cotangents(
        invocation,
        {at: np.full(y.shape, 1 / (count * max(y.size, 1)), y.dtype) for at, y in ys.items()},
    )


def _given_cotangents(
    invocation: Invocation, outputs: Sequence[tuple[str, int]], values: Any
) -> BySlot[Array]:
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) != len(outputs):
        raise BadValue(f"expected {len(outputs)} user_defined_grad_outputs, got {len(values)}")
    return _cotangents(
        invocation,
        {
            (slot, i): convert(as_array(g), invocation.outputs[slot][i].dtype)
            for (slot, i), g in zip(outputs, values)
        },
    )


def _expected_gradients(
    backward: Invocation, inputs: Sequence[tuple[str, int]], values: Sequence[Any]
) -> list[Answer]:
    if len(values) != len(inputs):
        raise BadValue(f"expected {len(inputs)} user_defined_grads, got {len(values)}")
    given = []
    for (slot, i), value in zip(inputs, values):
        name, dx = backward.label(slot + GRAD, i), backward.outputs[slot + GRAD][i]
        given.append(Answer(name, dx, _by_hand(name, value, dx), backward.inputs[slot][i]))
    return given
