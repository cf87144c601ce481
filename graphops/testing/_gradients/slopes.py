"""Checking a whole backward pass against finite differences, along random directions in float64.

Through a deep network a proven bound on the rounding says nothing, so the differences' own noise
is measured instead: by the gap between the two sides, and between two steps.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from ..._dtypes import Array, float64
from ..._ir.evaluate import evaluate
from ..._ir.rewrite import widen
from ..._ir.tensor import Tensor, topological_order
from .._oracle.compare import Verdict
from .numeric import Objective
from .rule import PROBE_STEP, PROBED, TOLERANCE

# The rounding that is assumed of an output, however well the differences agree.
NOISE = 2.0**-48


def work(outputs: Sequence[Tensor]) -> float:
    return sum(x.primitive.cost(x) for x in topological_order(outputs))


class SlopeCheck:
    """`gradients` has, by name, an input of the objective and the graph of its gradient."""

    def __init__(
        self,
        objective: Objective,
        gradients: Mapping[str, tuple[Tensor, Tensor]],
        feeds: Mapping[Tensor, Array],
        rng: np.random.Generator,
    ) -> None:
        self.feeds = dict(objective.feeds)
        self.outputs = [y for y, _ in objective.terms]
        self.weights = [self.feeds[g].astype(float64) for _, g in objective.terms]
        self.inputs = {name: objective.twins[x] for name, (x, _) in gradients.items()}
        for x in self.inputs.values():
            value = self.feeds[x].astype(float64)
            # A direction is relative to the value, and would not move a bias that is still zero.
            self.feeds[x] = value if value.any() else np.asarray(rng.uniform(1, 2, x.shape) / 64)
        self.centre = evaluate(self.outputs, self.feeds)

        twins = widen([*(dx for _, dx in gradients.values()), *feeds])
        point = {twins[x]: self.feeds[objective.twins[x]] for x in feeds}
        rules = evaluate([twins[dx] for _, dx in gradients.values()], point)
        self.directions: dict[str, Array] = {}
        # By input, the slope that the backward pass claims, and the size of its terms.
        self.claims: dict[str, float] = {}
        self.sizes: dict[str, float] = {}
        scrambler = rng.uniform(1e5, 2e5)
        with np.errstate(all="ignore"):
            for (name, x), rule in zip(self.inputs.items(), rules):
                # A hash of each value, so that ties stay tied.
                turns = np.abs(self.feeds[x]) * scrambler
                direction = self.feeds[x] * (2 * (turns - np.floor(turns)) - 1)
                self.directions[name] = np.where(np.isfinite(direction), direction, 0)
                terms = np.where(self.directions[name] == 0, 0, rule * direction)
                self.claims[name], self.sizes[name] = terms.sum(), np.abs(terms).sum()

    def judge(self, budget: float) -> Verdict:
        """Each input alone, if the budget allows. Otherwise those of like size move together."""
        names = sorted(self.inputs, key=self.sizes.__getitem__)
        count = int(np.clip(budget / (2 * work(self.outputs) + 1), 1, len(names)))
        verdicts = []
        for group in np.array_split(np.arange(len(names)), count):
            with np.errstate(all="ignore"):
                verdicts.append(self._narrowed([names[i] for i in group]))
            if verdicts[-1].problem:
                break
        return reduce(or_, verdicts)

    def _narrowed(self, names: list[str]) -> Verdict:
        """If the group is wrong, the verdict on the smallest part of it that is."""
        verdict, half = self._probe(names), len(names) // 2
        parts = (names[:half], names[half:]) if verdict.problem and half else ()
        return next((v for v in map(self._narrowed, parts) if v.problem), verdict)

    def _probe(self, names: list[str]) -> Verdict:
        claimed = sum(self.claims[name] for name in names)
        slope, doubt = self._slope(names, PROBE_STEP)
        bound = doubt + TOLERANCE * sum(self.sizes[name] for name in names)
        if abs(claimed - slope) > bound:
            other, doubt = self._slope(names, PROBE_STEP / 8)
            bound += doubt + 4 * abs(other - slope)
        if not np.isfinite(claimed + slope + bound):
            return Verdict()
        if abs(claimed - slope) <= bound:
            return Verdict(is_evidence=bool(abs(slope) > bound), note=PROBED)
        return Verdict(
            f"the backward pass disagrees with finite differences: along a random direction, "
            f"{', '.join(names)} gives the slope {claimed:.9g}, expected {slope:.9g}, "
            f"bound {bound:.3g}",
            share=float(abs(claimed - slope) / bound),
        )

    def _slope(self, names: list[str], step: float) -> tuple[float, float]:
        """The central difference, and how far off it may be."""
        moves = {self.inputs[name]: self.directions[name] for name in names}
        ups, downs = (
            evaluate(
                self.outputs, self.feeds | {x: self.feeds[x] + s * d for x, d in moves.items()}
            )
            for s in (step, -step)
        )
        slope = doubt = 0.0
        for y, g, up, down in zip(self.centre, self.weights, ups, downs):
            right, left = (up - y) * g, (y - down) * g
            slope += np.sum(right + left) / 2
            doubt += np.sum(np.abs(right - left) + NOISE * np.abs(y * g))
        return slope / step, doubt / step
