"""Small and narrow products, whose threads read the factors straight from the caches.

Their time is mostly spent waiting for memory, so the work is spread thinly and loads go out in
bursts. With one thread for each sum, there is no shared memory and no barrier.
"""

from math import ceil

from fastad.kernels.cuda.language.source import Launch
from fastad.kernels.cuda.products.contraction import Contraction, Point, ProductSource, below

BURST = 16  # steps along the depth whose loads are in flight together
SECTOR = 8  # neighbouring threads that it takes to use all of a fetch from memory
WARP = 32
_THREADS = 128


def runs_along_depth(task: Contraction) -> bool:
    """Whether neighbours in depth are closer in memory than those of neighbouring sums."""
    place = task.factors[-1 if task.n > 1 else 0].place
    across = "columns" if task.n > 1 else "rows" if task.m > 1 else "batch"
    return not 0 < place.spacing(across) <= place.spacing("depth")


def direct_launch(task: Contraction, slices: int) -> Launch:
    """A launch in which `slices` threads work on each sum, taking turns along the depth."""
    width = min(task.sums, max(_THREADS // slices, SECTOR))
    blocks, source = ceil(task.sums / width), ProductSource(task)
    along_depth = slices > 1 and runs_along_depth(task)
    if along_depth:
        source.unravel("cuda.threadIdx.x", lane=width, turn=slices)
    else:
        source.unravel("cuda.threadIdx.x", turn=slices, lane=width)
    source.line(f"number = cuda.blockIdx.x * {width} + lane", f"total = {source.zero}")
    source.unravel("number", part=task.parts, batch=task.batch, row=task.m, column=task.n)
    edges = below("number", task.sums, blocks * width)
    source.locate_epilogue()
    if task.k:
        with source.where(edges):
            _sum_slice(source, slices)
    if slices > 1:
        _add_slices(source, slices, width, 1 if along_depth else width)
        edges.append("turn == 0")
    with source.where(edges):
        source.finish({"total": (Point("batch", "row", "column", "part"), [])})
    return source.launch(blocks, width * slices)


def _sum_slice(source: ProductSource, slices: int) -> None:
    task = source.task
    steps = ceil(task.k / (task.parts * slices))
    bursts = ceil(steps / BURST)
    length = ceil(steps / bursts)
    last_start = (task.parts * bursts - 1) * length * slices
    values = [[f"value{step}_{i}" for i in range(len(task.factors))] for step in range(length)]
    with source.block(f"for burst in range({bursts})"):
        part = f"part * {bursts} + " if task.parts > 1 else ""
        source.line(f"start = ({part}burst) * {length * slices} + turn")
        for step, names in enumerate(values):
            point = Point("batch", "row", "column", f"start + {step * slices}")
            edges = below(point.depth, task.k, last_start + (step + 1) * slices)
            for name, factor in zip(names, task.factors, strict=True):
                source.read(name, factor, point, edges)
        for names in values:
            source.line(f"total = {source.plus_product('total', *names)}")


def _add_slices(source: ProductSource, slices: int, width: int, apart: int) -> None:
    """The first thread of each sum adds the others', which are `apart` threads apart, in order."""
    source.shared("totals", slices * width, source.task.dtype)
    source.line("totals[cuda.threadIdx.x] = total", "cuda.syncthreads()")
    with source.block("if turn == 0"), source.block(f"for other in range(1, {slices})"):
        theirs = f"totals[small(cuda.threadIdx.x + other * {apart})]"
        source.line(f"total = {source.plus_product('total', theirs)}")
