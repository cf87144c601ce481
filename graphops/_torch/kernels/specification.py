"""A reference and its examples, as a temporary op with its cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, TypeAlias

import numpy as np
import torch

from ..._declare.opdef import OpDef
from ..._declare.samples import Sample
from ..._declare.slots import GRAD, Slot, members
from ..._dtypes import FLOATS, Array, DType, float64, is_float
from ..._errors import BadType, BadValue, GraphOpsError, Unsupported
from ..._ir.tensor import Tensor
from ...testing._calls.invocation import Invocation
from ...testing._cases.arrays import arrays_of
from ...testing._cases.case import Case
from ...testing._cases.select import as_mapping
from ...testing._cases.sizes import at_sizes
from ...testing._cases.values import AT_SIZE
from ...testing._options import Options
from ...testing._oracle.compare import unrounded
from ...testing._oracle.oracle import Oracle
from ..arrays import to_array, to_tensor
from .design import LARGE, Design, Point
from .formula import Formula
from .sensitivity import Sensitivity
from .signature import Signature
from .sizes import Sizes, Values
from .values import Domains, pinned_axes, pinned_inputs, structure_of
from .wide import Wide, WideReference, widened

Body: TypeAlias = Callable[[Sequence[Tensor], DType], list[Tensor]]
# As a share of a result's largest element. It only tells a wrong formula from a right one.
AGREEMENT = 1e-2


@dataclass(eq=False)
class _TemporaryOp(OpDef):
    notes: str = ""

    @property
    def caveat(self) -> str:
        return self.notes


class Specification:
    """`sizes` is the user's, as `Sizes` takes it."""

    def __init__(self, name: str, signature: Signature, sizes: Mapping[str, Any]) -> None:
        self.name, self.signature = name, signature
        self._reference = reference = WideReference(signature)
        self._require_results()
        pinned = pinned_inputs(reference)
        square = [x.name for x in signature.inputs if structure_of(x)]
        self.sizes = Sizes(reference, sizes, square, pinned_axes(reference, pinned))
        self._design = Design(self.sizes)
        if not self._runs_at(self._design.base):
            self._drop_misjudged_sizes()
        self._small = self.sizes.shapes(self._design.base)
        self._domains = Domains(reference, self._small, pinned)
        self.op = self._declared()

    def _require_results(self) -> None:
        try:
            self._outputs = self._reference.sketched(self.signature.shapes).outputs
        except GraphOpsError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise BadValue(
                f"the reference fails on the example inputs (one for each argument): {problem}"
            ) from error
        if not self._outputs:
            raise BadType("the reference returns no tensor")

    def _runs_at(self, sizes: Values) -> bool:
        try:
            self._reference(widened(self._reference.like_examples(self.sizes.shapes(sizes))))
        except Exception:
            return False
        return True

    def _drop_misjudged_sizes(self) -> None:
        """On shapes alone, some of PyTorch's ops take more than they do on values."""
        sizes = dict(self.sizes.example)
        for name, value in reversed(self._design.base.items()):
            if self._runs_at(sizes | {name: value}):
                sizes = sizes | {name: value}
            else:
                self.sizes.drop(name)
                del sizes[name]
        self._design = Design(self.sizes)

    def _declared(self) -> _TemporaryOp:
        signature, count = self.signature, len(self._outputs)
        inputs = tuple(
            Slot(x.name, x.dtype and (x.dtype,), x.has_gradient, is_fixed=self._domains.is_fixed(x))
            for x in signature.inputs
        )
        outputs = tuple(Slot(f"Out{i}" if count > 1 else "Out") for i in range(count))
        body: Body = Formula(signature)

        def trace(*tensors: Tensor) -> Any:
            if not self._reference.sketch({x.name: t.shape for x, t in zip(inputs, tensors)}):
                raise BadValue("the reference refuses these shapes, or gives an empty result")
            tested = (x.dtype for x, slot in zip(tensors, inputs) if slot.dtypes is None)
            results = body(tensors, next(tested, signature.dtype))
            return tuple(results) if count > 1 else results[0]

        dtypes = FLOATS if signature.dtype in FLOATS else (signature.dtype,)
        sample = self._domains.sample(self._small)
        op = _TemporaryOp(self.name, trace, inputs, outputs, (), dtypes, samples=(sample,))
        drawn = arrays_of(op, sample, float64, np.random.default_rng(0))
        arrays = {name: x for name, [x] in drawn.items()}
        self._require_no_randomness(arrays)
        notes = [*self._unshared()]
        try:
            self._require_agreement(op, arrays)
        except GraphOpsError as error:
            body = Sensitivity(self._reference, arrays)
            why = str(error).replace(";", ",")
            notes.append(
                "the bounds come from the reference's measured sensitivity to rounding, a weaker "
                f"method, because it could not be traced: {why}"
            )
        op.notes = "; ".join(notes)
        return op

    def _unshared(self) -> Iterator[str]:
        if names := ", ".join(x.name for x in self.signature.inputs if not x.is_shared):
            yield f"the candidate has no match for {names}, so they are constants with no gradient"

    def _require_no_randomness(self, arrays: dict[str, Array]) -> None:
        before = torch.get_rng_state()
        runs = [[*map(to_array, self._reference(widened(arrays)))] for _ in range(2)]
        is_steady = all(map(_agrees, *runs))
        if not (is_steady and torch.equal(before, torch.get_rng_state())):
            raise BadValue(
                "the reference draws random numbers, so no result can be expected of a kernel; "
                "pass them as an input, or turn dropout off with eval()"
            )

    def _require_agreement(self, op: OpDef, arrays: dict[str, Array]) -> None:
        """An export leaves out a custom backward pass, and whatever else autograd cannot see."""
        typed = {x.name: x.dtype or self.signature.dtype for x in self.signature.inputs}
        forward = Invocation(op, {k: [x.astype(typed[k])] for k, x in arrays.items()}, {})
        # Unrounded, the values have no ties, at which two right gradients may differ.
        feeds = dict(zip(members(forward.inputs), arrays.values()))

        def values(outputs: list[Tensor]) -> list[Array]:
            oracle = Oracle([*map(unrounded, outputs)], feeds)
            return [oracle.whole(unrounded(y)).value for y in outputs]

        expected = map(to_array, self._reference(widened(arrays)))
        if not all(map(_agrees, values(members(forward.outputs)), expected)):
            raise Unsupported("its exported graph gives other results than it does")
        if forward.varying and forward.weighted:
            cotangents = forward.cotangents(np.random.default_rng(0))
            backward = forward.backward(cotangents, with_saved=False)
            feeds = backward.feeds | feeds
            seeds = {
                i: to_tensor(cotangents[slot][0].astype(float64))
                for i, slot in enumerate(forward.outputs)
                if slot in cotangents
            }
            try:
                gradients = dict(zip(arrays, self._reference.gradients(arrays, seeds, Wide())))
            except RuntimeError:
                # Autograd has no rule for it, and the formula does.
                return
            expected_gradients = [gradients[x.removesuffix(GRAD)] for x in backward.outputs]
            if not _agrees(*map(_joined, (values(members(backward.outputs)), expected_gradients))):
                raise Unsupported("its exported graph gives other gradients than it does")

    def add_note(self, note: str) -> None:
        self.op.notes = "; ".join(filter(None, [self.op.notes, note]))

    def example(self, id: str) -> Case:
        """The examples as they are."""
        arrays = tuple(to_array(x.example) for x in self.signature.inputs)
        return Case(id, (Sample(arrays, {}),), is_declared=True)

    def case_at(self, shape: Any) -> Case:
        return self._case(Point(self._sizes_at(shape)))

    def cases(self, options: Options) -> list[Case]:
        """The user's `shapes`, then one from each family in turn."""
        given = [self._sizes_at(shape) for shape in options.shapes]
        # Working out the families takes a second, which a replay of these does not need.
        if {"sample0", "example", "largest"}.issuperset(options.cases):
            return [self._case(Point(self._design.base))]
        sketch = self._reference.sketch(self.signature.shapes)
        real = [*given, *[self.sizes.example] * bool(sketch and sketch.work <= LARGE)]
        patterns = ("", *AT_SIZE, *self._domains.patterns)
        at_real_sizes = [Point(sizes, pattern) for pattern in patterns for sizes in real]
        families = self._design.families(self._domains.patterns)
        rest = chain(*zip_longest(*families, at_real_sizes))
        points = [Point(self._design.base), *map(Point, given), *filter(None, rest)]
        return [*{case.id: case for case in map(self._case, points)}.values()]

    def _case(self, point: Point) -> Case:
        sizes, pattern = point
        is_base = sizes == self._design.base
        words = [] if is_base else [f"{name}={sizes[name]}" for name in sorted(sizes)]
        id = ",".join(filter(None, [*words, pattern])) or "sample0"
        sample = at_sizes(self.op, self._domains.sample(self.sizes.shapes(sizes), pattern), {})
        return Case(id, (sample,), pattern or None, is_declared=id == "sample0", is_sized=True)

    def _sizes_at(self, shape: Any) -> Values:
        lengths = {}
        for name, value in as_mapping(self.op, shape).items():
            if not isinstance(value, tuple):
                lengths[self.sizes.axis(name)] = value
            elif len(value) != len(self.signature.shapes.get(name, ())):
                raise BadValue(f"the examples have no input {name} of {len(value)} axes")
            else:
                lengths |= {(name, axis): length for axis, length in enumerate(value)}
        sizes = self.sizes.values(lengths)
        if not self._reference.sketch(self.sizes.shapes(sizes)):
            raise BadValue(f"the reference does not take the shape {shape}")
        return sizes


def _joined(arrays: list[Array]) -> Array:
    """A gradient that is all rounding, as a bias's before a norm is, has no scale of its own."""
    return np.concatenate([x.astype(float64).ravel() for x in arrays])


def _agrees(got: Array, expected: Array) -> bool:
    if got.shape != expected.shape or not is_float(expected.dtype):
        return np.array_equal(got, expected)
    is_finite = np.isfinite(got) & np.isfinite(expected)
    scale = np.abs(expected).max(initial=1e-9, where=is_finite)
    return bool((np.abs(got[is_finite] - expected[is_finite]) <= AGREEMENT * scale).all())
