"""Large products: a block keeps slabs of the factors in shared memory, and its sums in registers.

While it multiplies one pair of slabs, the next is on its way from memory into registers. Shared
memory has room for two pairs, so one barrier a step is enough.
"""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from fastad.kernels.cuda.language.source import Launch
from fastad.kernels.cuda.products.contraction import Contraction, Point, ProductSource, below
from fastad.kernels.cuda.products.direct import SECTOR, WARP

_VECTOR_BYTES = 16

# The compiler would not unroll a loop over the levels, and Numba is slow to compile them written
# out. So one level is a function, which is called for each.
_LEVEL = """\
@accumulator
def add_level(sums, rows, row_corner, columns, column_corner):
    {sums} = sums
    {reads}
    return {results}

"""


class Tile(NamedTuple):
    """A block's sums, the levels of depth in a step, and a thread's sums. All are powers of two."""

    rows: int
    columns: int
    depth: int
    height: int
    width: int

    @property
    def threads(self) -> int:
        return self.rows // self.height * self.columns // self.width


def tiled_launch(task: Contraction, tile: Tile) -> Launch:
    source = ProductSource(task)
    down, across = ceil(task.m / tile.rows), ceil(task.n / tile.columns)
    steps = ceil(task.k / (task.parts * tile.depth))
    source.unravel("cuda.blockIdx.x", part=task.parts, batch=task.batch, down=down, across=across)
    source.line(f"first_row = down * {tile.rows}", f"first_column = across * {tile.columns}")
    source.line(f"start = part * {steps * tile.depth}" if task.parts > 1 else "start = 0")
    # Shared memory serves a vector twice as fast if pairs of threads ask for the same one. So two
    # neighbours share their columns, and every other thread shares its rows.
    pairs, threads_across = tile.rows // tile.height // 2, tile.columns // tile.width
    source.unravel("cuda.threadIdx.x", pair=pairs, own_column=threads_across, odd=2)
    source.line("own_row = 2 * pair + odd", f"zero = {source.zero}")
    source.line(f"sums = {_tuple([_tuple(['zero'] * tile.width)] * tile.height)}")
    left, right = slabs = [_Slab(source, tile, side, steps) for side in (0, 1)]

    for slab in slabs:
        slab.fetch("start")
    with source.block(f"for step in range({steps})"):
        source.line(f"stage = (step & 1) * {tile.depth}")
        for slab in slabs:
            slab.store_shared()
        with source.block(f"if step < {steps - 1}"):
            for slab in slabs:
                slab.fetch(f"start + (step + 1) * {tile.depth}")
        # Loads need not arrive before the barrier, but it keeps the compiler from delaying them.
        source.line("cuda.syncthreads()")
        for level in range(tile.depth):
            source.line(f"sums = add_level(sums, {left.at(level)}, {right.at(level)})")
    _finish(source, left, right)
    launch = source.launch(task.parts * task.batch * down * across, tile.threads)
    return replace(launch, source=_level_function(source, left, right) + launch.source)


def _tuple(items: Iterable[str]) -> str:
    return f"({', '.join(items)},)"


class _Slab:
    """One factor's share of a step: `lines` rows or columns, at each level of the depth.

    A thread's own lines are `spacing` apart, so that neighbouring threads store neighbouring sums.
    In shared memory they have slots side by side, in runs that are each read as one vector.
    """

    def __init__(self, source: ProductSource, tile: Tile, side: int, steps: int) -> None:
        task = source.task
        self.source, self.factor, self.name = source, task.factors[side], ("row", "column")[side]
        self.lines, self.own = tile[side], (tile.height, tile.width)[side]
        self.extent, self.covered_depth = (task.m, task.n)[side], task.parts * steps * tile.depth
        self.spacing = self.lines // self.own
        vector = _VECTOR_BYTES // task.dtype.itemsize
        self.run = min(vector, self.own)
        self.pitch = self.lines + vector  # the padding moves each level to other banks
        source.shared(f"{self.name}s", 2 * tile.depth * self.pitch, task.dtype)

        # Neighbouring threads fetch what lies closest together in the factor.
        place, slot, level = self.factor.place, f"{self.name}_slot", f"{self.name}_level"
        if 0 < place.spacing("depth") < place.spacing(f"{self.name}s"):
            slots, levels = tile.threads // SECTOR, SECTOR
            source.unravel("cuda.threadIdx.x", **{slot: slots, level: levels})
        else:
            slots = min(self.lines, WARP)
            levels = tile.threads // slots
            source.unravel("cuda.threadIdx.x", **{level: levels, slot: slots})
        # This only permutes the bits of a slot, so it can be applied to each of two parts.
        run, group = self.run, self.run * self.spacing
        line_in = [
            at // group * group + at % run * self.spacing + at % group // run
            for at in range(self.lines)
        ]
        line = f"{slot} // {group} * {group} + {slot} % {run} * {self.spacing}"
        source.line(f"fetched_{self.name} = first_{self.name} + {line} + {slot} % {group} // {run}")
        # What each register fetches, counted from the thread's first: a slot, its line, a level.
        self.fetched = {
            f"next_{self.name}{slot}_{level}": (slot, line_in[slot], level)
            for level in range(0, tile.depth, levels)
            for slot in range(0, self.lines, slots)
        }

    def edges(self, line: str, reach: int) -> list[str]:
        """The conditions for a line that is at most `reach` from the start of the block's."""
        return below(line, self.extent, (self.extent - 1) // self.lines * self.lines + reach + 1)

    def fetch(self, start: str) -> None:
        self.source.line(f"{self.name}_depth = {start} + {self.name}_level")
        for name, (_, offset, level) in self.fetched.items():
            line, depth = f"fetched_{self.name} + {offset}", f"{self.name}_depth + {level}"
            edges = self.edges(line, self.lines - 1)
            edges += below(depth, self.source.task.k, self.covered_depth)
            self.source.read(name, self.factor, Point("batch", line, line, depth), edges)

    def store_shared(self) -> None:
        name, pitch = self.name, self.pitch
        self.source.line(f"{name}_place = (stage + {name}_level) * {pitch} + {name}_slot")
        for value, (slot, _, level) in self.fetched.items():
            self.source.line(f"{name}s[{name}_place + {level * pitch + slot}] = {value}")
        self.source.line(f"{name}_corner = stage * {pitch} + own_{name} * {self.run}")

    def at(self, level: int) -> str:
        return f"{self.name}s, {self.name}_corner + {level * self.pitch}"

    def reads(self) -> list[str]:
        """The statements that read the thread's own lines at one level."""
        name, run = self.name, self.run
        slots = [i // run * run * self.spacing + i % run for i in range(self.own)]
        return [f"{name}{i} = {name}s[{name}_corner + {slot}]" for i, slot in enumerate(slots)]


def _level_function(source: ProductSource, left: _Slab, right: _Slab) -> str:
    def for_each_sum(template: str) -> str:
        rows, columns = range(left.own), range(right.own)
        return _tuple(_tuple(template.format(i=i, j=j) for j in columns) for i in rows)

    return _LEVEL.format(
        sums=for_each_sum("sum{i}_{j}"),
        reads="\n    ".join(left.reads() + right.reads()),
        results=for_each_sum(source.plus_product("sum{i}_{j}", "row{i}", "column{j}")),
    )


def _finish(source: ProductSource, left: _Slab, right: _Slab) -> None:
    """Write the epilogue, a row at a time, which keeps the code of a long one short."""
    source.locate_epilogue()
    totals = {}
    for j in range(right.own):
        column = f"first_column + own_column + {j * right.spacing}"
        edges = right.edges(column, (j + 1) * right.spacing - 1)
        totals[f"total{j}"] = Point("batch", "row", column, "part"), edges
    with source.block(f"for i in range({left.own})"):
        source.line(f"row = first_row + own_row + i * {left.spacing}")
        source.line(f"{_tuple(totals)} = sums[i]")
        with source.where(left.edges("row", left.lines - 1)):
            source.finish(totals)
