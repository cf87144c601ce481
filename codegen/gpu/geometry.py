"""How the rows of a map or reduction are shared out among threads."""

from typing import NamedTuple

from ..schedule.layout import ceil_div
from .target import BLOCK, Target

WARP = 32
# Loads that a thread starts before it uses the first.
UNROLL = 4
MOST_HELD = 8
# The registers of a block that may hold rows: half of a multiprocessor's, in bytes.
HELD_BYTES = 1 << 17
# A thread adds up at most this many rounds in turn, which bounds the rounding error.
MOST_ROUNDS = 256


class Geometry(NamedTuple):
    """A team of threads works on a row, or on one of its `chunks`.

    A thread takes `unroll` packs in a round. A pack is `vector` neighbours in memory: they lie
    along the row, or `across` as many rows. A row that one round covers is `held` in registers.
    """

    across: bool
    vector: int
    unroll: int
    team: int
    threads: int = BLOCK
    held: bool = False
    chunks: int = 1


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << (n - 1).bit_length()


def for_map(target: Target, size: int, vector: int) -> Geometry:
    """A map is one row, with a chunk for each block."""
    unroll = 1 if size < target.small else UNROLL if vector == 1 else 2
    return Geometry(
        False, vector, unroll, BLOCK, BLOCK, True, ceil_div(size, BLOCK * vector * unroll)
    )


def for_reduction(
    target: Target, rows: int, length: int, vector: int, across: bool, reread_bytes: int
) -> Geometry:
    """`reread_bytes` is what a later pass needs of each element, or 0 if there is one pass."""
    if rows * length < target.small:
        return Geometry(False, 1, 1, min(power_of_two(length), BLOCK))
    teams, packs = (rows // vector, length) if across else (rows, length // vector)
    # Teams that lie side by side in a block read whole cache lines together.
    abreast = min(power_of_two(teams), WARP * 4 // max(vector * 4, 4)) if across else 1
    team = power_of_two(ceil_div(packs, UNROLL))

    largest_team = target.largest_block // abreast
    unroll = ceil_div(packs, min(team, largest_team))
    fits = unroll <= MOST_HELD and packs * abreast * vector * reread_bytes <= HELD_BYTES
    if fits and (reread_bytes or team * abreast <= BLOCK):
        team = min(team, largest_team)
        return Geometry(across, vector, unroll, team, max(team * abreast, BLOCK), held=True)

    # With fewer rows in flight, more of a row is still in the cache for the next pass.
    threads = target.largest_block if reread_bytes else BLOCK
    if across and not reread_bytes:
        abreast = min(power_of_two(teams), WARP)
    team = min(team, threads // abreast)
    rounds = ceil_div(packs, team * UNROLL)
    # Each chunk of a later pass reads the totals of all chunks, so they must be few.
    most = int(packs**0.5 * 4) if reread_bytes else rounds // 2
    wanted = target.threads // (teams * team)
    chunks = max(min(2 * wanted, most, rounds) if wanted > 1 else 1, ceil_div(rounds, MOST_ROUNDS))
    chunks = ceil_div(rounds, ceil_div(rounds, chunks))
    return Geometry(across, vector, UNROLL, team, threads, False, chunks)
