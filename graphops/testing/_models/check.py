"""check_model."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._arguments import entry_point
from ..._errors import BadType, BadValue
from ..._model import Model
from ..._runtime.place import Place
from ..._runtime.places import as_place
from .._isolation import Plan, results_of
from .._options import Options
from .jobs import model_jobs
from .recording import record
from .report import ModelReport, in_order
from .saved_test import save_test


@entry_point
def check_model(
    model: Model,
    feed: Mapping[str, Any] | Sequence[Any] | None = None,
    place: Place | str | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    cases: str | Sequence[str] = "*",
    strict: bool = False,
    in_place: bool = False,
    fail_fast: bool = False,
    budget: float | None = None,
) -> ModelReport:
    """List the kernels that a place lacks for a model, and judge each call that it can run.

    feed: as for `Model.run`. The inputs that it leaves out are generated.
    sizes: for those, the sizes that an imported model has names for, as in `{"batch": 4}`.
    shapes: or their shapes, by input.
    cases: ids such as "call12", or the names of nodes, with shell wildcards.

    The other switches are those of `check_op`. The model's scope is not changed.
    """
    if not isinstance(model, Model):
        raise BadType(f"expected a Model, got {type(model).__name__}")
    options = Options(
        seed, cases, strict=strict, in_place=in_place, fail_fast=fail_fast, budget=budget
    )
    place = as_place(place)
    calls = record(
        model, {} if feed is None else model._by_name(feed), sizes or {}, shapes or {}, seed
    )
    jobs = model_jobs(calls, place, options, lambda case: f"check_model(..., cases={case!r})")
    if not jobs:
        raise BadValue(f"no call of the model matches {' '.join(options.cases)}")
    results = results_of(Plan(jobs, [], {}, is_shareable=False), options, timeout=None)
    return ModelReport(
        tuple(in_order(results)),
        _save=lambda case, path: save_test(calls[case], place, options, path),
    )
