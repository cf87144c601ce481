"""Checking a gradient rule against finite differences of the forward graph, all in float64."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._declare.slots import GRAD, BySlot
from .._dtypes import Array, float64, is_float
from .._ir.rewrite import substitute, widen
from .._ir.scalars import floor
from .._ir.tensor import Tensor, placeholder
from .._runtime.place import Place
from .._runtime.reference import ReferencePlace
from ._bounds import Bounded
from ._compare import Comparison, Verdict, outside
from ._numeric import Differences, Objective
from ._oracle import SLAB, Oracle
from ._precision import STANDARD
from ._trial import Trial

# Budgets for one input, in the units of `Differences.cost`: about 0.1 s and 20 s.
QUICK, THOROUGH = 4e8, 6e10
# Less work than this is done sooner in NumPy than a kernel is compiled.
WORTH_COMPILING = 2e8
TOLERANCE = 1e-6
PROBE_STEP = 2.0**-22
EVERY_ELEMENT, SAMPLED, PROBED = "every element", "sampled elements", "dense probe"


def judge_rule(
    trial: Trial,
    cotangents: BySlot[Array],
    slots: Sequence[str],
    budget: float,
    rng: np.random.Generator,
) -> Verdict:
    """The verdict on an op's derived gradient for some input slots."""
    backward = trial.backward(cotangents, with_saved=False)
    gradients = {
        backward.label(slot + GRAD, i): (x, dx)
        for slot in slots
        for i, (x, dx) in enumerate(zip(trial.inputs[slot], backward.outputs[slot + GRAD]))
        if is_float(x.dtype)
    }
    objective = Objective.of(trial, cotangents)
    return judge_gradients(objective, gradients, backward.feeds, budget, rng)


def judge_gradients(
    objective: Objective,
    gradients: Mapping[str, tuple[Tensor, Tensor]],
    feeds: Mapping[Tensor, Array],
    budget: float,
    rng: np.random.Generator,
) -> Verdict:
    """`gradients` has, by name, an input of the objective and the graph of its gradient."""
    twins = widen([*(dx for _, dx in gradients.values()), *feeds])
    roots = [twins[dx] for _, dx in gradients.values()]
    oracle = Oracle(roots, {twins[x]: array for x, array in feeds.items()})
    rules = {x: oracle.whole(root).value for (x, _), root in zip(gradients.values(), roots)}
    verdict = Verdict()
    with np.errstate(all="ignore"):
        noise = _noise(objective)
        for name, (x, _) in gradients.items():
            if x.size:
                differences = Differences(objective, x)
                verdict |= _judge_elements(
                    name, rules[x], objective, differences, noise, budget, rng
                )
        total_noise = sum(float(each.sum()) for each in noise.values())
        verdict |= _probe(objective, rules, total_noise, rng)
    if not verdict.problem:
        return verdict
    problem = f"the gradient rule disagrees with finite differences: {verdict.problem}"
    return replace(verdict, problem=problem)


def _noise(objective: Objective) -> dict[Tensor, Array]:
    """By cotangent, how much float64's own rounding can change each product with an output."""
    products = [y * g for y, g in objective.terms]
    oracle = Oracle(products, objective.feeds, STANDARD)
    noise = {}
    for (_, g), product in zip(objective.terms, products):
        noise[g] = np.empty(g.shape)
        for index, [part] in oracle.slabs(product):
            noise[g][index] = part.radius
    return noise


def _judge_elements(
    name: str,
    rule: Array,
    objective: Objective,
    differences: Differences,
    noise: Mapping[Tensor, Array],
    budget: float,
    rng: np.random.Generator,
) -> Verdict:
    size, step = differences.fibre_size, differences.step
    place: Place = ReferencePlace()
    if differences.cost(place) * size > WORTH_COMPILING:
        place = objective.place
    count = min(size, max(int(budget / max(differences.cost(place), 1)), 2))
    positions = np.arange(size)
    if count < size:
        inner = rng.choice(size - 2, count - 2, replace=False) + 1
        positions = np.sort(np.concatenate([[0, size - 1], inner]))

    terms = enumerate(differences.terms)
    blur = sum(differences.per_fibre(term, noise[g]) for term, (_, g) in terms) / step
    claimed = differences.by_fibre(rule)
    slopes = differences.slopes(place, positions, step, -step)
    bounds = np.empty_like(slopes)
    doubtful = []
    block = max(SLAB * len(positions) // slopes.size, 1)
    for start in range(0, count, block):
        rows = slice(start, start + block)
        bounds[rows] = TOLERANCE * np.abs(slopes[rows]) + blur
        wrong = ~(np.abs(claimed[positions[rows]] - slopes[rows]) <= bounds[rows])
        doubtful += (start + np.flatnonzero(wrong.reshape(len(wrong), -1).any(1))).tolist()
    for start in range(0, len(doubtful), 64 * block):
        again = doubtful[start : start + 64 * block]
        first = Bounded(slopes[again], bounds[again])
        slopes[again], bounds[again] = _look_closer(
            differences, place, positions[again], claimed[positions[again]], first, blur
        )
        if outside(claimed[positions[again]], Bounded(slopes[again], bounds[again])).any():
            # The rule is wrong, and a closer look at the rest would only take time.
            bounds[doubtful[start + 64 * block :]] = np.inf
            break
    del claimed

    if count < size:
        sampled = slopes, bounds
        slopes, bounds = (np.full((size, *slopes.shape[1:]), fill) for fill in (0.0, np.inf))
        slopes[positions], bounds[positions] = sampled
    slopes, bounds = differences.by_element(slopes), differences.by_element(bounds)
    comparison = Comparison(name, rule)
    rows_at_once = max(SLAB * len(rule) // rule.size, 1) if rule.ndim else 1
    for start in range(0, len(rule) if rule.ndim else 1, rows_at_once):
        index = (slice(start, start + rows_at_once),)[: rule.ndim]
        comparison.add(index, Bounded(np.asarray(slopes[index]), np.asarray(bounds[index])))
    # A gradient that is zero everywhere is confirmed by differences that are zero too.
    is_flat = not slopes.any() and bool(np.isfinite(bounds).any())
    method = EVERY_ELEMENT if count == size else SAMPLED
    return comparison.verdict() | Verdict(is_evidence=is_flat, note=method)


def _look_closer(
    differences: Differences,
    place: Place,
    positions: Array,
    claimed: Array,
    first: Bounded,
    blur: Array | float,
) -> Bounded:
    """A second opinion from each side, with a shorter step.

    A valid gradient lies between the two slopes, at a kink or on a curve. How much the estimate
    moved with the step tells how far it can be trusted.
    """
    step = differences.step / 64
    left, right = (differences.slopes(place, positions, side, 0) for side in (-step, step))
    middle = (left + right) / 2
    drift = np.abs(middle - first.value)
    bound = np.abs(right - left) / 2 + 2 * drift + TOLERANCE * np.abs(middle) + 128 * blur
    is_singular = ~np.isfinite(claimed) & (drift > 0.1 * np.maximum(np.abs(left), np.abs(right)))
    bound = np.where(np.isfinite(bound) & ~is_singular, bound, np.inf)
    agreed = np.abs(claimed - first.value) <= first.radius
    return Bounded(np.where(agreed, first.value, middle), np.where(agreed, first.radius, bound))


def _probe(
    objective: Objective, rules: Mapping[Tensor, Array], noise: float, rng: np.random.Generator
) -> Verdict:
    """Move every element of every input at once, assuming nothing about which ones interact.

    The direction is a hash of each value, so ties stay tied and their shares must add up.
    """
    feeds, claims, directions = dict(objective.feeds), [], {}
    scrambler = rng.uniform(1e5, 2e5)
    for original, rule in rules.items():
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
    bound = 2 * noise / PROBE_STEP
    for claim in claims:
        for _, [part] in oracle.slabs(claim):
            claimed += part.value.sum()
            bound += TOLERANCE * np.abs(part.value).sum()
    for pair in pairs:
        for _, [right, left] in oracle.slabs(*pair):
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
