"""Cases that are written twice: with `o`, which is `graphops.ops`, and with `t`.

`t` has the names of `torch.nn.functional`, and the other names of `torch`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from case import Case, Input, Shape

Function = Callable[..., Any]


def pair(ours: Function, theirs: Function, *given: Shape | Input, **options: Any) -> Case:
    def function(b: Any, *inputs: Any) -> list[Any]:
        results = b.either(ours, theirs, *inputs)
        return [*results] if isinstance(results, tuple | list) else [results]

    return Case(function, given, **{"group": "library"} | options)


def same(name: str, *given: Shape | Input, **options: Any) -> Case:
    """Of a function that has one name in both."""

    def function(library: Any, *inputs: Any) -> Any:
        return getattr(library, name)(*inputs)

    return pair(function, function, *given, **options)


def both_ways(cases: dict[str, Case]) -> dict[str, Case]:
    """Each case, and then the case with its gradients: two more products for each product."""
    return {
        each: variant
        for name, case in cases.items()
        for each, variant in (
            (name, case),
            (f"{name}, grad", replace(case, gradient=True, flops=3 * case.flops, traffic=0)),
        )
    }
