"""A product of weights and of activations that are often zero, which does no work for those.

One row's sums stay in registers while each of its non-zero elements multiplies a row of a chunk
of the weights. Every multiplication loads an operand, so the chunk must stay in the L1 cache.
"""

from functools import cache

from graphops.formula import float32

from ..rendering import reindented, render
from ..schedule.layout import Axis, Operand, ceil_div, volume
from .launch import Launch
from .packing import Flagged, launch_pack
from .product import Product, even_part

VECTORS = 8
CHUNK_BYTES = 16 << 10
# A task's rows, and the columns that it passes to the epilogue at once.
HEIGHT = 98
STRIP = 256
# Shorter chunks, or more padding, would cost more than the zeros save.
SHORTEST_CHUNK = 32
MOST_PADDING = 1.2
# A panel is packed whole, from a table of offsets on the stack.
DEEPEST = 1 << 15


def launch_sparse(product: Product) -> list[Launch] | None:
    """None where the dense kernel is the better one."""
    a, m, n, k = product.a, product.rows, product.columns, product.depth
    panel, vector_bytes = VECTORS * product.lanes, product.machine.vector_bytes
    is_plain = a.buffer.dtype == product.dtype == float32 and a.k and a.k[-1].strides == (1,)
    if not (is_plain and product.b_is_weights and vector_bytes >= 32 and k <= DEEPEST):
        return None
    # A chunk is a part of a run of k along which a is contiguous, and has a bit for each step.
    *outer, (run, _) = a.k
    chunk = even_part(run, ceil_div(run, CHUNK_BYTES // (4 * panel)), 8)
    if run % 8 or chunk < SHORTEST_CHUNK or ceil_div(n, panel) * panel > MOST_PADDING * n:
        return None

    down, across = product.shared_out(ceil_div(m, HEIGHT), 1, panel)
    m_block, n_block = even_part(m, down, 1), even_part(n, across, panel)
    strip = even_part(n_block, ceil_div(n_block, STRIP), panel)
    n_block = ceil_div(n_block, strip) * strip
    chunks = [*outer, Axis(ceil_div(run, chunk), (chunk,))]
    packed = Flagged(product.b.packed_size(panel, k) + 1, float32, True)
    operands, blocks = list(product.step.operands), product.blocks(m_block, n_block)
    operands[1] = Operand(packed, 0)
    sizes = {"m": m, "n": n, "k": k, "m_block": m_block, "n_block": n_block, "strip": strip}
    sizes |= {"run": run, "chunk": chunk, "chunks": volume(chunks)}
    sizes |= {"flag": packed.size - 1, "operands": len(operands)}
    launch = Launch(
        _source(vector_bytes, tuple(sizes)),
        operands,
        [0] * len(operands),
        [0] * len(operands),
        [],
        [blocks, a.lanes, chunks],
        tasks=volume(blocks),
        work=product.work,
        scalars=list(sizes.values()),
        scratch_bytes=m_block * (4 * strip + 8 * volume(chunks)),
        callees=[product.epilogue(strip)],
    )
    return [launch_pack(product.b, packed, panel, k), launch]


@cache
def _source(vector_bytes: int, sizes: tuple[str, ...]) -> str:
    text = render(
        "cpu/templates/sparse.c.j2", VECTOR_BYTES=vector_bytes, VECTORS=VECTORS, sizes=sizes
    )
    return reindented(text)
