"""How to cut up a matrix product: its orientation, tiles and blocks, and what to pack.

A tile of the output is summed in registers. It multiplies a strip of the left operand, which stays
in the first-level cache, by a panel of the right one. A block of panels stays in the second level.
"""

from dataclasses import dataclass, replace
from math import ceil

from fastad.graph.tasks import Product
from fastad.kernels.cpu.target import Target

MAX_ROWS = 8  # More rows at a power-of-two stride would evict each other from the cache.
MAX_DEPTH = 256
BLOCK_BYTES = 240 * 1024
RESIDENT_BYTES = 16 * 1024  # An operand this small stays in the first-level cache as it is.
FMA_LATENCY = 4


@dataclass(frozen=True)
class Plan:
    """With `flipped`, the kernel computes out.T = right.T @ left.T, which the rest describes."""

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


def plan_product(task: Product, target: Target) -> Plan:
    lanes, itemsize = target.lanes(task.dtype), task.dtype.itemsize
    direct, flipped = (_plan(task, target, flip) for flip in (False, True))

    def cycles(plan: Plan, column_stride: int) -> float:
        total = plan.k * _step_cycles(plan.m, plan.n, plan.rows, plan.columns, lanes)
        if column_stride not in (0, 1):
            total += plan.k * plan.n * itemsize / 16
        return total + plan.flipped * plan.m * plan.n * itemsize / 4 * ceil(plan.k / plan.depth)

    is_cheaper = cycles(flipped, task.left_strides[-2]) < cycles(direct, task.right_strides[-1])
    return flipped if is_cheaper else direct


def _plan(task: Product, target: Target, flipped: bool) -> Plan:
    m, n, k, itemsize = task.m, task.n, task.k, task.dtype.itemsize
    left, right = task.left_strides[-2:], task.right_strides[-2:]
    if flipped:
        m, n, left, right = n, m, right[::-1], left[::-1]
    rows, columns = _choose_tile(m, n, target.lanes(task.dtype), target.registers)
    depth = ceil(k / ceil(k / MAX_DEPTH))
    panels = max(1, min(n // columns, BLOCK_BYTES // (depth * columns * itemsize) - 1))

    def is_scattered(stride: int) -> bool:
        return depth * abs(stride) * itemsize > RESIDENT_BYTES

    pack_left = left[0] == 1 and is_scattered(left[1]) and panels >= 4
    pack_right = right[1] not in (0, 1) or (is_scattered(right[0]) and m > 4 * rows)
    return Plan(flipped, m, n, k, rows, columns, depth, panels, pack_left, pack_right)


def _choose_tile(m: int, n: int, lanes: int, registers: int) -> tuple[int, int]:
    # Beside the sums, registers hold one row of the panel and one element of the strip.
    tiles = [
        (rows, vectors * lanes)
        for vectors in range(1, ceil(min(n / lanes, registers / 4)) + 1)
        for rows in range(1, min(m, MAX_ROWS) + 1)
        if (rows + 1) * vectors + 1 <= registers
    ]
    return min(tiles, key=lambda tile: _step_cycles(m, n, *tile, lanes))


def _step_cycles(m: int, n: int, rows: int, columns: int, lanes: int) -> float:
    """The cost of one step along k in every tile, at two multiply-adds or loads a cycle."""
    total = 0.0
    for height, down in (rows, m // rows), (m % rows, m % rows > 0):
        for width, across in (columns, n // columns), (n % columns, n % columns > 0):
            vectors = ceil(width / lanes)
            loads = height + vectors
            busiest = max(height * vectors / 2, loads / 2, FMA_LATENCY)
            total += down * across * (busiest + loads / 16)
    return total
