"""How to cut up a matrix product: its orientation, tiles and blocks, and what to pack.

A tile of the output is summed in registers. It multiplies a strip of the left operand's rows, which
stays in the first-level cache, by a panel of the right operand's columns. A block of panels stays
in the second level. The plan depends on the task and the target alone, and so does the rounding.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, inf

from fastad.graph.passes.memory import CACHE_LINE
from fastad.graph.tasks import Product
from fastad.kernels.cpu.sizes import Free, renumbered
from fastad.kernels.cpu.target import Target

FMA_LATENCY = 4
MAX_ROWS = 8  # More rows at a power-of-two stride would evict each other from the cache.
MAX_DEPTH = 512  # Each block is summed from zero, so this also bounds the rounding error.
MAX_PACKED_STRIP_DEPTH = 128  # Shallow blocks are wide, so each packed strip is used more often.
FIRST_LEVEL_BYTES = 16 * 1024  # About half of each cache, on the smallest common processors.
BLOCK_BYTES = 240 * 1024
_ALWAYS_ONE_BLOCK = 64  # steps along k, whatever the plan
_FEW_ROWS = 256
_TYPICAL = 96  # what a kernel for many sizes takes a free extent or stride to be


@dataclass(frozen=True)
class Plan:
    """The sizes of a kernel's loops. With `flipped`, they are for out.T = right.T @ left.T."""

    flipped: bool
    m: int
    n: int
    k: int
    rows: int  # of a tile
    columns: int  # of a tile
    depth: int  # the most steps along k in a block
    panels: int  # the most whole panels in a block
    pack_left: bool
    pack_right: bool
    prefetch_left: bool
    prefetch_right: bool
    prefetch_out: bool
    is_wide: bool  # whether threads divide its panels rather than its strips
    cycles: float  # a rough estimate

    @property
    def panel_size(self) -> int:
        """The elements in a packed panel. Its spare row spreads panels over the cache's sets."""
        return (self.depth + 1) * self.columns


def plan_product(task: Product, target: Target) -> Plan:
    plans = [_plan(task, target, flipped) for flipped in (False, True)]
    return min(plans, key=lambda plan: plan.cycles)


def plan_general_product(task: Product, target: Target) -> Plan:
    """A plan for a product with `Free` numbers. Only its blocks along k have a say in rounding."""
    typical = renumbered(task, lambda number: _TYPICAL if isinstance(number, Free) else number)
    plan = _plan_typical(typical, target, can_flip=not isinstance(task.m, Free))
    m, n = (task.n, task.m) if plan.flipped else (task.m, task.n)
    depth = int(task.k)
    if depth > _ALWAYS_ONE_BLOCK:
        depth = plan_product(renumbered(task, int), target).depth
    panels = BLOCK_BYTES // (plan.columns * task.dtype.itemsize * (depth + 1)) - 1
    is_wide = plan.is_wide and not isinstance(n, Free)
    return replace(
        plan, m=m, n=n, k=task.k, depth=Free(depth), panels=Free(panels), is_wide=is_wide
    )


@lru_cache(maxsize=256)
def _plan_typical(task: Product, target: Target, can_flip: bool) -> Plan:
    """Its panels are so narrow that a block has room for two of them at any depth."""
    widest = BLOCK_BYTES // (2 * (MAX_DEPTH + 1) * task.dtype.itemsize)
    plans = [_plan(task, target, flipped, widest) for flipped in (False, True)[: 1 + can_flip]]
    return min(plans, key=lambda plan: plan.cycles)


def _plan(task: Product, target: Target, flipped: bool, widest: float = inf) -> Plan:
    m, n, k = task.m, task.n, task.k
    left, right = task.left_strides[-2:], task.right_strides[-2:]
    if flipped:
        m, n, left, right = n, m, right[::-1], left[::-1]
    lanes, itemsize = target.lanes(task.dtype), task.dtype.itemsize
    # A panel that streams from the second-level cache is dearer to load than a strip.
    vector_load = 2.5 if k * n * itemsize > BLOCK_BYTES else 1.0
    step, rows, columns = min(
        (step_cycles(m, n, rows, columns, lanes, vector_load), rows, columns)
        for rows, columns in tile_sizes(m, n, lanes, target.registers, MAX_ROWS)
        if columns <= widest
    )

    def spread(stride: int) -> int:
        """The bytes over which a block's steps along k are scattered. Adjacent steps are not."""
        step = abs(stride) * itemsize
        return min(k, MAX_DEPTH) * step if step > CACHE_LINE else 0

    # Packing pays when it gathers scattered elements that several tiles then use.
    pack_left = left[0] == 1 and spread(left[1]) > FIRST_LEVEL_BYTES and n >= 4 * columns
    rearranges_right = right[1] not in (0, 1)
    has_odd_vector = n < columns and (n % lanes).bit_count() > 1  # That takes several loads.
    is_slow_in_place = has_odd_vector or spread(right[0]) > FIRST_LEVEL_BYTES
    strips_to_pay = 1 if spread(right[0]) > 2 * BLOCK_BYTES else 4
    # With few strips, the multipliers would stand idle while each block arrives from memory.
    is_skinny = rows < m <= _FEW_ROWS and n >= 4 * columns
    prefetch_right = is_skinny and right[1] == 1 and k * n * itemsize > 4 * BLOCK_BYTES
    if prefetch_right and right[0] * itemsize % 1024:  # its rows then spread over the cache's sets
        strips_to_pay = 4
    pack_right = rearranges_right or (is_slow_in_place and m > strips_to_pay * rows)

    # A block has room for at least four whole panels and a ragged one, each with a spare row.
    panel_rows = BLOCK_BYTES // (columns * itemsize)
    deepest = min(MAX_PACKED_STRIP_DEPTH if pack_left else MAX_DEPTH, panel_rows // 5 - 1)
    depth = ceil(k / ceil(k / deepest))
    panels = min(n // columns, panel_rows // (depth + 1) - 1)

    # Transposing takes about a cycle for 16 bytes when packing, and for 4 when storing a tile.
    cycles = k * step
    cycles += rearranges_right * k * n * itemsize / 16
    cycles += flipped * ceil(k / depth) * m * n * itemsize / 4
    prefetch_left = left[1] == 1 and m * k * itemsize > 4 * BLOCK_BYTES and panels >= 4
    prefetch_out = not flipped and m * n * itemsize > BLOCK_BYTES and depth < k
    prefetches = prefetch_left, prefetch_right, prefetch_out
    sizes = m, n, k, rows, columns, depth, panels
    # Each thread reads or packs the whole of the other operand, so that is the smaller one.
    is_wide = n > max(m, 2 * columns)
    return Plan(flipped, *sizes, pack_left, pack_right, *prefetches, is_wide, cycles)


def tile_sizes(m: int, n: int, lanes: int, registers: int, most_rows: int) -> list[tuple[int, int]]:
    # Beside the sums, registers hold one row of the panel and one element of the strip.
    return [
        (rows, vectors * lanes)
        for vectors in range(1, min(ceil(n / lanes), registers // 4) + 1)
        for rows in range(1, min(m, most_rows) + 1)
        if (rows + 1) * vectors + 1 <= registers
    ]


def step_cycles(m: int, n: int, rows: int, columns: int, lanes: int, vector_load: float) -> float:
    """The cost of one step along k in every tile, at two multiply-adds and two loads a cycle."""
    total = 0.0
    for height, down in (rows, m // rows), (m % rows, m % rows > 0):
        for width, across in (columns, n // columns), (n % columns, n % columns > 0):
            vectors = ceil(width / lanes)
            busiest = max(height * vectors / 2, (height + vectors) / 2, FMA_LATENCY)
            traffic = (height + vector_load * vectors) / 16
            total += down * across * (busiest + traffic)
    return total
