"""Matrix products: which kernel serves which shapes.

The choice depends on the task alone, and no sum is atomic, so a product always gives the same bits.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, prod

from fastad.graph.tasks import Loop, Product, Shape
from fastad.kernels.cuda.language.source import Launch, Plan
from fastad.kernels.cuda.products.contraction import Contraction, Epilogue, Factor, Index, Walk
from fastad.kernels.cuda.products.direct import BURST, SECTOR, WARP, direct_launch, runs_along_depth
from fastad.kernels.cuda.products.epilogue import Fused, plain_epilogue
from fastad.kernels.cuda.products.tiled import Tile, tiled_launch

TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(64, 64, 16, 8, 4),
    Tile(32, 32, 32, 4, 2),
    Tile(128, 16, 16, 4, 4),
    Tile(16, 128, 16, 4, 4),
)
_MOST_SUM_BYTES = 256  # in the registers of one thread

# A rough picture of a large GPU: estimates, not measurements. Times are in cycles.
_PROCESSORS = 120
_BUSY_BLOCKS, _BUSY_THREADS = 4 * _PROCESSORS, 1024 * _PROCESSORS
_MEMORY_LATENCY, _LAUNCH_TIME = 600, 3000
_DIRECT_PRODUCTS_PER_CYCLE, _BYTES_PER_CYCLE = 10 * _PROCESSORS, 2000

_TINY_WORK, _TINY_DEPTH = 1 << 14, 256  # up to these, a barrier is not worth its while
_PARTS = [1 << power for power in range(11)]


def plan_product(task: Product | Fused) -> Plan:
    return plan_contraction(as_contraction(task))


def as_contraction(task: Product | Fused) -> Contraction:
    if isinstance(task, Fused):
        product, loop, first_factor, first_other = task.product, task.loop, 0, 2
    else:
        product, loop, first_factor, first_other = task, plain_epilogue(task), 1, 0
    m, n, k = product.m, product.n, product.k
    *batch, rows, depth = zip((*product.batch, m, k), product.left_strides, strict=True)
    left = Factor(first_factor, Index(tuple(batch), rows=(rows,), depth=(depth,)))
    *batch, depth, columns = zip((*product.batch, k, n), product.right_strides, strict=True)
    right = Factor(first_factor + 1, Index(tuple(batch), columns=(columns,), depth=(depth,)))
    epilogue, operands = _epilogue(loop, first_other, m, n), 2 + len(loop.strides)
    return Contraction(
        product.dtype, prod(product.batch), m, n, k, (left, right), epilogue, operands
    )


def _epilogue(loop: Loop, first: int, m: int, n: int) -> Epilogue:
    """The epilogue for a loop whose operands are the task's from `first` on."""
    terms = [
        term._replace(arguments=(first + term.arguments[0],)) if term.name == "load" else term
        for term in loop.terms
    ]
    results = [result._replace(operand=first + result.operand) for result in loop.results]
    places = [_place(loop.shape, strides, m, n) for strides in loop.strides]
    return Epilogue(tuple(terms), tuple(results), dict(enumerate(places, first)))


def _place(shape: Shape, strides: Shape, m: int, n: int) -> Index:
    def within(low: int, high: int) -> Walk:
        axes = enumerate(zip(shape, strides, strict=True))
        return tuple(axis for i, axis in axes if low < prod(shape[i:]) <= high)

    return Index(within(m * n, prod(shape)), within(n, m * n), within(1, n))


def plan_contraction(task: Contraction) -> Plan:
    if not task.sums:
        return Plan(())
    choices = [
        (tile, parts)
        for tile in TILES
        for parts in _PARTS
        if tile.height * tile.width * task.dtype.itemsize <= _MOST_SUM_BYTES
        and (parts == 1 or parts * _blocks(task, tile) <= _BUSY_BLOCKS)
    ]
    tile, parts = min(choices, key=lambda choice: _tiled_time(task, *choice))
    if _tiled_time(task, tile, parts) < task.sums * task.k / _DIRECT_PRODUCTS_PER_CYCLE:
        return plan_in_parts(task, parts, partial(tiled_launch, tile=tile))
    slices = _slices(task)
    # A second launch pays only if each thread would otherwise wait for many bursts in turn.
    bursts = task.k // (slices * BURST)
    parts = min(bursts // 2, _BUSY_THREADS // (task.sums * slices), _PARTS[-1]) if bursts > 8 else 1
    return plan_in_parts(task, parts, partial(direct_launch, slices=slices))


def plan_in_parts(task: Contraction, parts: int, launch: Callable[[Contraction], Launch]) -> Plan:
    if parts < 2:
        return Plan((launch(task),))
    first, second = task.in_parts(parts)
    launches = launch(first), direct_launch(second, _slices(second))
    return Plan(launches, scratch_bytes=first.sums * task.dtype.itemsize)


def _slices(task: Contraction) -> int:
    """How many threads should share a sum: enough for one burst each, until the GPU is full."""
    if task.k <= 2 * BURST or (task.k <= _TINY_DEPTH and task.sums * task.k <= _TINY_WORK):
        return 1
    slices = min(ceil(task.k / BURST), ceil(_BUSY_THREADS / task.sums), WARP)
    return max(1 << (slices - 1).bit_length(), SECTOR if runs_along_depth(task) else 1)


def _blocks(task: Contraction, tile: Tile) -> int:
    return task.batch * ceil(task.m / tile.rows) * ceil(task.n / tile.columns)


def _tiled_time(task: Contraction, tile: Tile, parts: int) -> float:
    # The busiest processor has about half a block more than its share.
    blocks_each = max(1, parts * _blocks(task, tile) / _PROCESSORS + 0.5)
    # For one warp at one level: multiplying, reading shared memory, and its share of the fetching.
    fetches = (tile.rows + tile.columns) / tile.threads
    level_time = tile.height * tile.width / 4 + (tile.height + tile.width) / 4 + 2 * fetches
    step_time = blocks_each * tile.threads / WARP * tile.depth * level_time
    time = (1 + ceil(task.k / (parts * tile.depth))) * max(step_time, _MEMORY_LATENCY)
    scratch_traffic = 2 * parts * task.sums * task.dtype.itemsize
    return time + (_LAUNCH_TIME + scratch_traffic / _BYTES_PER_CYCLE if parts > 1 else 0)
