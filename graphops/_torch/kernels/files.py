"""A problem in KernelBench's form, cut to sizes that the checker has time for."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._errors import BadValue, GraphOpsError
from ...testing._options import Options
from ..place import TorchPlace
from .candidate import Candidate
from .design import LARGE
from .jobs import Subject
from .signature import Shapes, Signature, state_of
from .sizes import Sizes
from .specification import Specification
from .wide import WideReference

# The most elements in the parameters, and the most work: for most cases, and for the largest one.
LIMITS = {"example": (1 << 14, LARGE), "largest": (1 << 20, 1 << 21)}
# For a model whose sizes are built in.
MAX_PARAMETERS = 1 << 24
# Numbers below this are not halved, as they may be windows, strides or groups.
LEAST_HALVED = 32
_FACTORIES = "rand randn randint randperm empty zeros ones full arange eye normal".split()  # noqa: SIM905

Cuts = dict[int, int]


class _Cutting(TorchFunctionMode):  # type: ignore[misc]
    """Gives the factories of tensors other numbers. `seen` are those that they were asked for."""

    def __init__(self, cuts: Cuts) -> None:
        super().__init__()
        self.cuts, self.seen = cuts, set[int]()

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(call, "__name__", "").removeprefix("new_") not in _FACTORIES:
            return call(*args, **kwargs or {})
        return call(*map(self.cut, args), **{k: self.cut(x) for k, x in (kwargs or {}).items()})

    def cut(self, x: Any) -> Any:
        """The shape of a tensor has been cut already."""
        if type(x) in (list, tuple):
            return type(x)(map(self.cut, x))
        if type(x) is not int:
            return x
        self.seen.add(x)
        return self.cuts.get(x, x)


@dataclass(frozen=True)
class Problem:
    """The names that two files define."""

    name: str
    model: Callable[..., Any]
    get_inputs: Callable[[], Any]
    get_init_inputs: Callable[[], Any]
    kernel_name: str
    kernel: Callable[..., Any]

    def built(self, model: Callable[..., Any], cuts: Cuts, device: Any, seed: int = 0) -> Any:
        """As in KernelBench, one seed gives both models their parameters."""
        torch.manual_seed(seed)
        return model(*_Cutting(cuts).cut([*self.get_init_inputs()])).to(device)

    def inputs(self, cuts: Cuts | _Cutting, device: Any, seed: int = 0) -> list[Any]:
        torch.manual_seed(seed)
        with cuts if isinstance(cuts, _Cutting) else _Cutting(cuts):
            inputs = [*self.get_inputs()]
        return [*tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)]

    def cut(
        self, device: Any, seed: int, parameters: int, most: int, for_memory: bool = False
    ) -> tuple[Cuts, Any, Any, list[Any]]:
        """The cuts for these limits, both models, and the inputs."""
        device = TorchPlace(device or _usual_device()).device
        with _running("Model or get_inputs"):
            cuts = _Cutter(self, for_memory).cuts(parameters, most)
            reference = self.built(self.model, cuts, device, seed)
            examples = self.inputs(cuts, device, seed)
        with _running("ModelNew"):
            return cuts, reference, self.built(self.kernel, cuts, device, seed), examples

    def subjects(self, device: Any, options: Options, strided: bool) -> Iterator[Subject]:
        for id in LIMITS:
            cuts, reference, kernel, examples = self.cut(device, options.seed, *LIMITS[id])
            sliced = _sliced(reference, examples, LIMITS[id][1], options.sizes)
            signature = Signature(reference, sliced, kernel)
            specification = Specification(self.name, signature, options.sizes)
            place = Candidate(self.kernel_name, kernel, signature, options.in_place, strided)
            if id == "example":
                yield Subject(specification, place, specification.cases(options))
            elif cuts or sliced is not examples:
                shapes = ", ".join(f"{k}{[*x]}" for k, x in signature.shapes.items() if x)
                specification.add_note(
                    f"the file's sizes were cut, and its largest case has {shapes}"
                )
            yield Subject(specification, place, [specification.example(id)])


def _sliced(model: Any, examples: list[Any], work: int, given: Mapping[str, Any]) -> list[Any]:
    """Halving a number cannot cut a batch of 64 and leave 64 channels, but this can."""
    signature = Signature(model, examples, model)
    reference = WideReference(signature)

    def work_at(shapes: Shapes) -> float:
        return sketch.work if (sketch := reference.sketch(shapes)) else math.inf

    # An index could be left pointing past its axis.
    has_indices = any(x.is_integer and not x.is_state for x in signature.inputs)
    if has_indices or work_at(signature.shapes) <= work:
        return examples
    sizes = Sizes(reference, given)
    values, free = sizes.example, [*sizes.all][::-1]
    while free and work_at(sizes.shapes(values)) > work:
        name = max(free, key=values.__getitem__)
        halved = values | {name: sizes.allowed(name, values[name] // 2)}
        if 1 < halved[name] < values[name] and work_at(sizes.shapes(halved)) < math.inf:
            values = halved
        else:
            free.remove(name)
    shapes = iter(sizes.shapes(values).values())
    return [
        *tree_map_only(torch.Tensor, lambda x: x[(*map(slice, next(shapes)),)].clone(), examples)
    ]


def _usual_device() -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or "cpu"


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except GraphOpsError:
        raise
    except Exception as error:
        raise BadValue(f"{what} raised {type(error).__name__}: {error}") from error


class _Cutter:
    """Halves numbers, wherever they appear, for as long as the model takes the result.

    `for_memory` limits the largest tensor, not the work, and may halve the model's numbers for it.
    """

    def __init__(self, problem: Problem, for_memory: bool) -> None:
        self._problem, self._for_memory = problem, for_memory
        self._in_model = {x for x in tree_leaves([*problem.get_init_inputs()]) if type(x) is int}
        self._cutting = _Cutting({})

    def cuts(self, parameters: int, work: int) -> Cuts:
        cuts: Cuts = {}
        if not (cost := self._tried(cuts)):
            # The file needs values to make its inputs, or has an error that a real run will show.
            return cuts
        # All together, so that widths keep their proportions to each other and to groups.
        while cost[0] > parameters:
            halved = {x: n // 2 for x in self._in_model if (n := cuts.get(x, x)) >= LEAST_HALVED}
            if not (halved and (smaller := self._tried(cuts | halved))):
                break
            cuts, cost = cuts | halved, smaller
        free = self._in_model | self._cutting.seen
        while free and (cost[0] > parameters or cost[1] > work):
            # The inputs' own sizes go first, unless it is the parameters that are too many.
            prefers_model = cost[0] > parameters
            x = max(free, key=lambda x: ((x in self._in_model) == prefers_model, cuts.get(x, x), x))
            halved = {x: cuts.get(x, x) // 2}
            smaller = self._tried(cuts | halved) if cuts.get(x, x) >= LEAST_HALVED else None
            may_go = self._for_memory or (x in self._in_model) == prefers_model
            if smaller and smaller < cost and may_go:
                cuts, cost = cuts | halved, smaller
            else:
                free.remove(x)
        if cost[0] > MAX_PARAMETERS and not self._for_memory:
            raise BadValue(
                f"Model has {cost[0]:,} parameters that its arguments cannot cut, and the limit is "
                f"{MAX_PARAMETERS:,}; check its layers one at a time"
            )
        return cuts

    def _tried(self, cuts: Cuts) -> tuple[float, float] | None:
        try:
            cost = self._cost(cuts)
        except Exception:
            return None
        return cost if cost[1] < math.inf else None

    def _cost(self, cuts: Cuts) -> tuple[float, float]:
        """The elements of the parameters, and the work. Nothing is allocated."""
        self._cutting.cuts = cuts
        with torch.device("meta"):
            model = self._problem.built(self._problem.model, cuts, "meta")
            signature = Signature(model, self._problem.inputs(self._cutting, "meta"), model)
        reference, shapes = WideReference(signature), signature.shapes
        if not cuts:
            self._reads_data = reference.reads_data
        elements = sum(x.numel() for x in state_of(model).values())
        if self._reads_data:
            return elements, 8 * max(map(math.prod, shapes.values()))
        sketch = None if reference.reads_data else reference.sketch(shapes)
        if sketch and self._for_memory:
            return elements, sketch.elements
        return elements, sketch.work if sketch else math.inf
