"""Checking a gradient rule against finite differences of the forward graph, all in float64."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._declare.slots import GRAD, BySlot
from ..._dtypes import Array, float64, is_float
from ..._ir.primitives.scalars import floor
from ..._ir.rewrite import substitute, widen
from ..._ir.rounding import ValueWithError
from ..._ir.tensor import Tensor, placeholder
from ..._runtime.place import Place
from ..._runtime.reference import ReferencePlace
from .._calls.invocation import Invocation
from .._oracle.compare import Comparison, Verdict, outside
from .._oracle.kinks import nudged, ramp
from .._oracle.oracle import CHUNK, Oracle
from .._oracle.precision import STANDARD
from .numeric import Differences, Objective

# Budgets for one input, in the units of `Differences.cost`: about 0.05 s and 25 s of one core.
QUICK, THOROUGH = 1e8, 6e10
# Less work than this is done sooner in NumPy than a kernel is compiled.
WORTH_COMPILING = 2e8
# A sample cannot be complete anyway, so it gets only this share of the budget.
SAMPLING = 1 / 16
TOLERANCE = 1e-6
PROBE_STEP = 2.0**-22
EVERY_ELEMENT, SAMPLED, PROBED = "every element", "sampled elements", "dense probe"


def judge_rule(
    invocation: Invocation,
    cotangents: BySlot[Array],
    slots: Sequence[str],
    budget: float,
    rng: np.random.Generator,
) -> Verdict:
    """The verdict on an op's derived gradient for some input slots."""
    backward = invocation.backward(cotangents, with_saved=False)
    gradients = {
        backward.label(slot + GRAD, i): (x, dx)
        for slot in slots
        for i, (x, dx) in enumerate(zip(invocation.inputs[slot], backward.outputs[slot + GRAD]))
        if is_float(x.dtype)
    }
    return RuleCheck(Objective.of(invocation, cotangents), gradients, backward.feeds).judge(
        budget, rng
    )


class RuleCheck:
    """`gradients` has, by name, an input of the objective and the graph of its gradient."""

    def __init__(
        self,
        objective: Objective,
        gradients: Mapping[str, tuple[Tensor, Tensor]],
        feeds: Mapping[Tensor, Array],
    ) -> None:
        self.objective, self.gradients, self.feeds = objective, gradients, feeds
        self._twins = widen([*(dx for _, dx in gradients.values()), *feeds])
        self.rules = self._rules_at(feeds)
        # By cotangent, how much float64's own rounding can change each product with an output.
        self.noise = {g: np.empty(g.shape) for _, g in objective.terms}
        products = [y * g for y, g in objective.terms]
        oracle = Oracle(products, objective.feeds, STANDARD)
        for noise, product in zip(self.noise.values(), products):
            for index, [part] in oracle.chunks(product):
                noise[index] = part.radius

    def judge(self, budget: float, rng: np.random.Generator) -> Verdict:
        verdict = Verdict()
        with np.errstate(all="ignore"):
            for name, (x, _) in self.gradients.items():
                if x.size:
                    verdict |= _Elements(self, x, budget, rng).judge(name)
            verdict |= self._probe(rng)
        if not verdict.problem:
            return verdict
        problem = f"the gradient rule disagrees with finite differences: {verdict.problem}"
        return replace(verdict, problem=problem)

    def _rules_at(self, feeds: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        roots = {x: self._twins[dx] for x, dx in self.gradients.values()}
        oracle = Oracle([*roots.values()], {self._twins[x]: array for x, array in feeds.items()})
        return {x: oracle.whole(root).value for x, root in roots.items()}

    def beside(self, x: Tensor, push: Array) -> Array:
        """The rule for `x`, with its elements pushed just off their ties."""
        moved = nudged(self.feeds[x].astype(float64), push)
        return self._rules_at({**self.feeds, x: moved})[x]

    def _probe(self, rng: np.random.Generator) -> Verdict:
        """Move every element of every input at once, assuming nothing about which ones interact.

        The direction is a hash of each value, so ties stay tied and their shares must add up.
        """
        objective = self.objective
        feeds, claims, directions = dict(objective.feeds), [], {}
        scrambler = rng.uniform(1e5, 2e5)
        for original, rule in self.rules.items():
            x, dx = objective.twins[original], placeholder(rule.shape, float64)
            turns = abs(x) * scrambler
            directions[x] = x * (2 * (turns - floor(turns)) - 1)
            feeds[dx] = rule
            claims.append(dx * directions[x])
        outputs = [y for y, _ in objective.terms]
        ups, downs = (
            substitute(outputs, {x: x + step * d for x, d in directions.items()})
            for step in (PROBE_STEP, -PROBE_STEP)
        )
        pairs = [
            ((up - y) * g, (y - down) * g) for (y, g), up, down in zip(objective.terms, ups, downs)
        ]
        oracle = Oracle([*claims, *(side for pair in pairs for side in pair)], feeds)
        claimed = measured = 0.0
        bound = 2 * sum(float(noise.sum()) for noise in self.noise.values()) / PROBE_STEP
        for claim in claims:
            for _, [part] in oracle.chunks(claim):
                claimed += part.value.sum()
                bound += TOLERANCE * np.abs(part.value).sum()
        for pair in pairs:
            for _, [right, left] in oracle.chunks(*pair):
                measured += (right.value + left.value).sum() / (2 * PROBE_STEP)
                bound += np.abs(right.value - left.value).sum() / PROBE_STEP
        if not np.isfinite(claimed + measured + bound):
            return Verdict()
        if abs(claimed - measured) <= bound:
            return Verdict(is_evidence=bool(abs(measured) > bound), note=PROBED)
        return Verdict(
            f"along a random direction the rule gives the slope {claimed:.9g}, "
            f"expected {measured:.9g}, bound {bound:.3g}",
            share=float(abs(claimed - measured) / bound),
        )


class _Elements:
    """One input's gradient, at as many positions of its groups as the budget allows."""

    def __init__(
        self, check: RuleCheck, x: Tensor, budget: float, rng: np.random.Generator
    ) -> None:
        self.check, self.x = check, x
        self.differences = differences = Differences(check.objective, x)
        size = differences.group_size
        self.place: Place = ReferencePlace()
        cost = differences.cost(self.place)
        if cost * size > WORTH_COMPILING:
            self.place = check.objective.place
            cost = differences.cost(self.place)
        self.positions = np.arange(size)
        if cost * size > budget and size > 2:
            inner = (
                rng.choice(size - 2, max(int(budget * SAMPLING / cost) - 2, 0), replace=False) + 1
            )
            self.positions = np.sort(np.concatenate([[0, size - 1], inner]))
        noises = (
            differences.per_group(i, check.noise[g]) for i, (_, g) in enumerate(differences.terms)
        )
        self.blur = sum(noises) / differences.step

    def judge(self, name: str) -> Verdict:
        differences, rule = self.differences, self.check.rules[self.x]
        slopes, bounds = self._measure(differences.by_group(rule))
        is_complete = len(self.positions) == differences.group_size
        if not is_complete:
            sampled, shape = (slopes, bounds), (differences.group_size, *slopes.shape[1:])
            slopes, bounds = np.zeros(shape), np.full(shape, np.inf)
            slopes[self.positions], bounds[self.positions] = sampled
        slopes, bounds = differences.by_element(slopes), differences.by_element(bounds)
        comparison = Comparison(name, rule)
        for index in [(rows,) for rows in _blocks(rule)] if rule.ndim else [()]:
            comparison.add(
                index, ValueWithError(np.asarray(slopes[index]), np.asarray(bounds[index]))
            )
        # A gradient that is zero everywhere is confirmed by differences that are zero too.
        is_flat = not slopes.any() and bool(np.isfinite(bounds).any())
        method = EVERY_ELEMENT if is_complete else SAMPLED
        return comparison.verdict() | Verdict(is_evidence=is_flat, note=method)

    def _measure(self, claimed: Array) -> tuple[Array, Array]:
        positions, step = self.positions, self.differences.step
        slopes = self.differences.slopes(self.place, positions, step, -step)
        bounds = np.empty_like(slopes)
        is_doubtful = np.zeros(len(positions), bool)
        for rows in _blocks(slopes):
            bounds[rows] = TOLERANCE * np.abs(slopes[rows]) + self.blur
            wrong = ~(np.abs(claimed[positions[rows]] - slopes[rows]) <= bounds[rows])
            is_doubtful[rows] = wrong.reshape(len(wrong), -1).any(1)
        doubtful = np.flatnonzero(is_doubtful)
        at_once = max(64 * CHUNK // slopes[0].size, 1)
        for start in range(0, len(doubtful), at_once):
            again = doubtful[start : start + at_once]
            own = claimed[positions[again]]
            closer = self._look_closer(
                positions[again], own, ValueWithError(slopes[again], bounds[again])
            )
            slopes[again], bounds[again] = closer.value, closer.radius
            if outside(own, closer).any():
                # The rule is wrong, and a closer look at the rest would only take time.
                bounds[doubtful[start + at_once :]] = np.inf
                break
        return slopes, bounds

    def _look_closer(
        self, positions: Array, claimed: Array, first: ValueWithError
    ) -> ValueWithError:
        """A second opinion from each side, with a shorter step.

        A valid gradient lies between the two slopes, at a kink or on a curve. How much the
        estimate moved with the step tells how far it can be trusted.
        """
        differences = self.differences
        step = differences.step / 64
        left, right = (differences.slopes(self.place, positions, s, 0) for s in (-step, step))
        middle, spread = (left + right) / 2, np.abs(right - left) / 2
        drift = np.abs(middle - first.value)
        noise = TOLERANCE * np.abs(middle) + 128 * self.blur
        bound = spread + 2 * drift + noise
        steepest = np.maximum(np.abs(left), np.abs(right))
        is_singular = ~np.isfinite(claimed) & (drift > 0.1 * steepest)
        bound = np.where(np.isfinite(bound) & ~is_singular, bound, np.inf)
        unexplained = ~(np.abs(claimed - middle) <= bound)
        if unexplained.any():
            is_limit = self._is_limit_at_a_tie(positions, claimed, unexplained)
            middle = np.where(is_limit, claimed, middle)
        agreed = np.abs(claimed - first.value) <= first.radius
        return ValueWithError(
            np.where(agreed, first.value, middle), np.where(agreed, first.radius, bound)
        )

    def _is_limit_at_a_tie(self, positions: Array, claimed: Array, suspects: Array) -> Array:
        """Where the rule jumps, and gives what it would with the ties broken in order.

        Among three or more ties, as in a sort, one element's two slopes do not span that value.
        """
        differences, x = self.differences, self.x
        marked = np.zeros((differences.group_size, *suspects.shape[1:]))
        marked[positions] = suspects
        ordered = ramp(x.size).reshape(x.shape)
        alone = differences.by_element(marked) * ordered

        def keeps_its_value(push: Array) -> Array:
            limit = differences.by_group(self.check.beside(x, push))[positions]
            return np.asarray(np.abs(claimed - limit) <= 1e-4 * np.abs(limit))

        is_limit = keeps_its_value(ordered) | keeps_its_value(-ordered)
        jumps = ~(keeps_its_value(alone) & keeps_its_value(-alone))
        return np.asarray(suspects & is_limit & jumps)


def _blocks(array: Array) -> Iterator[slice]:
    rows = max(CHUNK * len(array) // array.size, 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))
