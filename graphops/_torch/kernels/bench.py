"""`bench_kernel`: a PyTorch kernel against its reference, and against `torch.compile`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._declare.slots import GRAD
from ..._dtypes import FLOATS, DType, as_dtype, names
from ..._errors import BadDType, BadValue
from ...testing._bench.benchmark import (
    MEMORY,
    Benchmark,
    benchmark,
    elements_in,
    require_fit,
    spelt,
)
from ...testing._bench.timing import Timed
from ...testing._calls.invocation import Invocation
from ...testing._calls.report import Report
from ...testing._cases.case import Case
from ...testing._isolation import Plan, results_of
from ...testing._options import Options
from ..arrays import TORCH_DTYPES, to_tensor
from ..place import TorchPlace, _callers_modes_off
from ..untrusted import always_compiled
from .candidate import Candidate
from .check import _DEFAULTS, _can_fork
from .files import Problem
from .jobs import Subject, kernel_jobs
from .signature import SELF, Signature, matches, name_of, state_of
from .specification import Specification
from .wide import WideReference


def bench_kernel(
    candidate: Any,
    reference: Any,
    *example_inputs: Any,
    shapes: Sequence[Any] = (),
    compile: bool = False,
    backward: bool = False,
    memory: float = MEMORY,
) -> Benchmark:
    """Check a kernel at some shapes, as `check_kernel` would, and time it if it passes.

    shapes: as `check_kernel` takes them. By default, the examples' own.
    compile: also time `torch.compile` of the reference.
    backward: time the forward and the backward pass together.
    memory: the GiB that the check may need. A larger shape is refused.
    """
    bench = _Bench(candidate, Signature(reference, example_inputs, candidate), compile, backward)
    return bench.run(name_of(candidate), name_of(reference), shapes, memory)


def bench_problem(
    problem: Problem,
    device: Any,
    dtype: Any,
    *,
    shapes: Sequence[Any],
    compile: bool,
    backward: bool,
    memory: float,
) -> Benchmark:
    """The same for KernelBench's files, whose sizes are cut if they do not fit."""
    if dtype is not None and as_dtype(dtype) not in FLOATS:
        raise BadDType(f"a model can be timed in {names(FLOATS)}, got {dtype}")
    limit = elements_in(memory)
    cuts, reference, kernel, examples = problem.cut(device, 0, limit, limit, for_memory=True)
    if dtype is not None:
        own = TORCH_DTYPES[as_dtype(dtype)]
        reference, kernel = reference.to(own), kernel.to(own)
        examples = tree_map_only(
            torch.Tensor, lambda x: x.to(own) if x.is_floating_point() else x, examples
        )
    changes = ", ".join(f"{old} to {new}" for old, new in sorted(cuts.items()))
    notes = [f"to fit --memory {memory:g} (GiB), the file's sizes were cut: {changes}"] * bool(cuts)
    bench = _Bench(kernel, Signature(reference, examples, kernel), compile, backward)
    try:
        return bench.run(problem.kernel_name, problem.name, shapes, memory, notes)
    except BadValue as error:
        # A shape that the file takes may not suit the model that was cut.
        raise BadValue("; ".join([str(error), *notes])) from error


@dataclass(frozen=True)
class _Bench:
    candidate: Any
    signature: Signature
    compile: bool
    backward: bool

    def run(
        self, name: str, of: str, shapes: Sequence[Any], memory: float, notes: Sequence[str] = ()
    ) -> Benchmark:
        signature, options = self.signature, Options(shapes=shapes, backward=self.backward)
        specification = Specification(of, signature, {})
        cases = {spelt(shape): specification.case_at(shape) for shape in options.shapes}
        given = {x.name: x.example.shape for x in signature.inputs if not x.is_state}
        cases = cases or {spelt(given): specification.example("example")}
        for shape, case in cases.items():
            require_fit(shape, _elements(signature, case), memory)
        # Only dense tensors are timed. A declared case is run however slow the kernel is.
        place = Candidate(name, self.candidate, signature, in_place=False, strided=False)
        subjects = [
            Subject(specification, place, [replace(x, is_declared=True)]) for x in cases.values()
        ]
        plan = Plan(kernel_jobs(subjects, None, options, lambda *_: ""), [], {}, False)
        timeout = _DEFAULTS["timeout"] if _can_fork() else None
        report = Report.of(results_of(plan, options, timeout))
        with ExitStack() as stack:
            stack.enter_context(always_compiled())
            # A module may update its buffers, as batch norm does.
            for x in [*state_of(self.candidate).values(), *state_of(signature.reference).values()]:
                if not isinstance(x, torch.nn.Parameter):
                    stack.callback(x.detach().copy_, x.detach().clone())
            return benchmark(
                f"{name} against {of} on {signature.device}",
                report,
                specification.op,
                signature.dtype,
                cases,
                self._contenders,
                _Probes(signature.device),
                backward=self.backward,
                notes=notes,
            )

    def _contenders(self, calls: Sequence[Invocation]) -> dict[str, Timed]:
        reference = self.signature.reference
        found = {
            "kernel": self._contender(self.candidate, calls),
            "reference": self._contender(reference, calls),
        }
        if self.compile:
            found["torch.compile"] = self._contender(reference, calls, is_compiled=True)
        return found

    def _contender(
        self, function: Any, calls: Sequence[Invocation], is_compiled: bool = False
    ) -> Timed:
        """A module is called as it is, as swapping its parameters would take time."""
        signature, device = self.signature, self.signature.device
        tensors = {k: to_tensor(x.copy()).to(device) for k, [x] in calls[-1].arrays.items()}
        state = state_of(function)
        tensors |= {
            SELF + k: state[own] for own, k in matches(signature.reference, function).items()
        }
        call = getattr(function, "apply", function) if isinstance(function, type) else function
        call = torch.compile(call, dynamic=False) if is_compiled else call
        forward = partial(call, *signature.arguments(tensors))
        if not self.backward:
            return _timed(forward, device)
        for name in (x for x in calls[0].varying if not x.startswith(SELF)):
            tensors[name].requires_grad_()
        inputs = [tensors[name] for name in calls[0].varying if tensors[name].requires_grad]
        cotangents = [tensors.get(slot + GRAD) for slot in calls[0].outputs]

        def both() -> object:
            results = (y for y in tree_leaves(forward()) if y is not None)
            pairs = [(y, g) for y, g in zip(results, cotangents) if y.requires_grad]
            outputs, seeds = zip(*pairs)
            return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

        return _timed(both, device, has_gradients=True)


def _timed(call: Callable[[], object], device: torch.device, has_gradients: bool = False) -> Timed:
    @contextmanager
    def modes() -> Iterator[None]:
        """What is timed must be what was checked, and so not TF32 or autocast."""
        with _callers_modes_off(device), torch.set_grad_enabled(has_gradients):
            yield

    return Timed(call, TorchPlace(device)._wait, modes)


def _elements(signature: Signature, case: Case) -> float:
    """Of the largest tensor that the reference takes or makes."""
    [sample] = case.candidates
    shapes = {name: (*map(int, x.shape),) for name, x in zip(signature.shapes, sample.inputs)}
    sketch = WideReference(signature).sketch(shapes)
    return max(sketch.elements if sketch else 0, *map(math.prod, shapes.values()))


@dataclass(frozen=True)
class _Probes:
    """They write to memory that is there already, so no page faults are timed."""

    device: torch.device

    @property
    def name(self) -> str:
        return f"PyTorch's {self.device}"

    def copies(self, elements: int) -> Iterator[Timed]:
        x, y = torch.ones(2, elements, dtype=torch.float32, device=self.device)
        yield _timed(partial(y.copy_, x), self.device)

    def products(self, side: int, dtype: DType) -> Iterator[Timed]:
        values = torch.rand(3, side, side, generator=torch.Generator(), device="cpu")
        x, y, out = values.to(self.device, TORCH_DTYPES[dtype])
        yield _timed(partial(torch.mm, x, y, out=out), self.device)
