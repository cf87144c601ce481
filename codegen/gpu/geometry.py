"""How the rows of a map or reduction are shared out among threads."""

from typing import NamedTuple

from ..schedule.layout import ceil_div
from .target import BLOCK, Target

WARP = 32
# Loads that a thread starts before it uses the first.
UNROLL = 4
MAP_UNROLL = 2
# The elements of a row that a thread best holds, and the most packs.
HELD = 16
MOST_HELD = 16
# The most that a block holds: half of a multiprocessor's registers.
BLOCK_BYTES = 1 << 17
# A thread adds up at most this many rounds in turn, which bounds the rounding error.
MOST_ROUNDS = 256
SMALLEST_BLOCK = 128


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

    @property
    def band(self) -> int:
        """The rows of one block."""
        return self.threads // self.team * (self.vector if self.across else 1)

    @property
    def round(self) -> int:
        """The elements of a row that a team takes at once."""
        return self.team * self.unroll * (1 if self.across else self.vector)


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << (n - 1).bit_length()


def for_map(target: Target, size: int, vector: int) -> Geometry:
    """A map is one row, with a chunk for each block."""
    unroll = 1 if size < target.small else UNROLL if vector == 1 else MAP_UNROLL
    shape = Geometry(False, vector, unroll, SMALLEST_BLOCK, SMALLEST_BLOCK, held=True)
    return shape._replace(chunks=ceil_div(size, shape.round))


def for_reduction(
    target: Target, rows: int, length: int, vector: int, across: bool, reread_bytes: int
) -> Geometry:
    """`reread_bytes` is what a later pass needs of each element, or 0 if there is one pass."""
    if rows * length < target.small:
        return Geometry(False, 1, 1, min(power_of_two(length), BLOCK))
    teams, packs = (rows // vector, length) if across else (rows, length // vector)
    # Teams that lie side by side in a block read whole cache lines together.
    abreast = min(power_of_two(teams), max(WARP // vector, 8)) if across else 1

    # A lone stream of halves leaves room for more.
    best = max(HELD // vector, UNROLL if reread_bytes <= 2 else 1)
    # With fewer rows in flight, more of a row is still in the cache for the next pass.
    largest = target.largest_block if reread_bytes else BLOCK
    team = min(power_of_two(ceil_div(packs, best)), largest // abreast)
    unroll = ceil_div(packs, team)
    held_bytes = packs * vector * abreast * reread_bytes
    if unroll <= min(2 * best, MOST_HELD) and held_bytes <= BLOCK_BYTES:
        return Geometry(across, vector, unroll, team, max(team * abreast, SMALLEST_BLOCK), True)

    team = largest // (min(power_of_two(teams), WARP) if across and not reread_bytes else abreast)
    rounds = ceil_div(packs, team * UNROLL)
    # Each chunk of a later pass reads the totals of all chunks, so they must be few.
    most = int(packs**0.5) if reread_bytes else rounds // 2
    wanted = target.threads // (teams * team)
    chunks = max(min(2 * wanted, most, rounds) if wanted > 1 else 1, ceil_div(rounds, MOST_ROUNDS))
    chunks = ceil_div(rounds, ceil_div(rounds, chunks))
    return Geometry(across, vector, UNROLL, team, largest, False, chunks)


def for_totals(rows: int, chunks: int) -> Geometry:
    """For a last launch that only combines the totals of chunks."""
    return Geometry(True, 1, 1, BLOCK // min(power_of_two(rows), 8), chunks=chunks)
