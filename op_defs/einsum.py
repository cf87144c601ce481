"""Einstein summation."""

import re

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Tensor

TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@op(
    inputs="Operands",
    dtypes=f.NUMBERS,
    samples=[
        sample([(2, 3, 7), (2, 7, 4)], equation="bij,bjk->bik"),
        sample([(2, 1, 3, 5), (4, 2, 5)], equation="...ij,...kj"),
        sample([(3, 4), (4, 5, 2), (5,)], equation="ij,jkl,k->i"),
        sample([(3, 4, 4)], equation="bii->ib"),
        sample([(5,), (3,)], equation="i,j->ji"),
    ],
)
def einsum(operands: list[Tensor], *, equation: str) -> Tensor:
    """Sum products over the axes that `equation` leaves out of its result, as NumPy does.

    Operands are multiplied in pairs from left to right.
    """
    terms, result = _parse(equation, [x.ndim for x in operands])
    labels = list(dict.fromkeys(result + "".join(terms)))
    dtype = f.result_type(*operands)
    factors = [_aligned(f.astype(x, dtype), term, labels) for x, term in zip(operands, terms)]
    for label, sizes in zip(labels, zip(*(x.shape for x in factors))):
        lengths = [size for size in sizes if f.surely(size != 1)]
        if any(size != lengths[0] for size in lengths):
            f.require(False, f"axis {label} of {equation!r} has sizes {sorted(set(lengths))}")

    def axes(present: str, needed: list[str]) -> list[int]:
        return [labels.index(label) for label in set(present) - set(result).union(*needed)]

    # An axis that only one operand has is summed first, so it never enters a product.
    for i, term in enumerate(terms):
        factors[i] = f.sum(factors[i], axes(term, terms[:i] + terms[i + 1 :]), keepdims=True)
    product = factors[0]
    for i in range(1, len(terms)):
        product = f.contract(product, factors[i], axes(terms[i], terms[i + 1 :]))
    return f.reshape(product, product.shape[: len(result)])


@einsum.reference
def _(operands: list[Array], *, equation: str) -> Array:
    return np.einsum(equation, *operands)


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One label per axis of each operand and of the result. An ellipsis becomes Greek letters."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    f.require(
        all(re.fullmatch(TERM, term) for term in (*terms, result)),
        f"expected an equation such as 'ij,jk->ik', got {equation!r}",
    )
    f.require(len(terms) == len(ranks), f"{equation!r} does not name {len(ranks)} operands")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    for term, rank, count in zip(terms, ranks, spare):
        fits = count >= 0 if "..." in term else count == 0
        f.require(fits, f"{term!r} does not describe an operand of rank {rank}")
    batch = "".join(chr(0x3B1 + i) for i in range(max(spare)))
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, spare)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", batch)
    f.require(
        len(set(result)) == len(result) and set(result) <= set("".join(terms)),
        f"the result of {equation!r} must name axes of the operands, each at most once",
    )
    return terms, result


def _aligned(x: Tensor, term: str, labels: list[str]) -> Tensor:
    """`x` with one axis per label, of size one where it has none. Repeats take the diagonal."""
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first = term.index(label)
            second = term.index(label, first + 1)
            f.require(
                x.shape[first] == x.shape[second],
                f"axis {label} has sizes {x.shape[first]} and {x.shape[second]} in one operand",
            )
            x, term = f.diagonal(x, 0, first, second), term.replace(label, "", 2) + label
    x = f.transpose(x, [term.index(label) for label in labels if label in term])
    return x[tuple(slice(None) if label in term else None for label in labels)]
