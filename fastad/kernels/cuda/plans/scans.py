"""Kernels that walk along an axis.

A long line is cut into chunks. One kernel finds each chunk's total, those are scanned in turn, and
another walks each chunk from the total before it. So rounding errors grow only with the depth.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastad.graph.primitives import scans
from fastad.graph.tasks import Routine
from fastad.kernels.cuda.language.source import Launch, Place, Plan, Scratch, load, store
from fastad.kernels.cuda.plans.elementwise import convert, literal, operation
from fastad.kernels.cuda.plans.indices import BATCH, Sweep, batches, offset, pieces

# How the running value meets the next term. A recurrence first multiplies it by their link.
STEPS = scans.STEPS | {"recurrence": "add"}
_CHUNK = 32


class Lines(NamedTuple):
    """A contiguous array whose middle axis, of `length`, is the one that is walked."""

    place: Place
    dtype: np.dtype
    length: int
    backwards: bool = False


@dataclass(frozen=True)
class Scan:
    """A scan of `terms` into `out`, to whose dtype they are cast.

    `before` and `after` are the sizes of the two axes that are not walked.
    """

    name: str
    before: int
    after: int
    out: Lines
    terms: Lines
    links: Lines | None = None


class Pass(NamedTuple):
    """Finds the totals of a scan's chunks, or else finishes it from the totals, if it has any."""

    scan: Scan
    totals: Scan | None
    finishes: bool


def plan_scan(task: Routine) -> Plan:
    shape, (axis, backwards) = task.shapes[0], task.param
    out, *links, terms = (
        Lines(Place(operand), task.dtypes[0], each[axis], backwards)
        for operand, each in enumerate(task.shapes)
    )
    before, after = math.prod(shape[:axis]), math.prod(shape[axis:][1:])
    scratch = Scratch(len(task.shapes))
    passes = list(scan_passes(Scan(task.name, before, after, out, terms, *links), scratch))
    return Plan(tuple(launch_pass(each, scratch.operands) for each in passes), scratch.nbytes)


def scan_passes(scan: Scan, scratch: Scratch) -> Iterator[Pass]:
    totals, dtype = None, scan.out.dtype
    if scan.out.length > 2 * _CHUNK:
        length = pieces(scan.out.length, _CHUNK) - 1  # nothing follows the last chunk
        nbytes = scan.before * length * scan.after * dtype.itemsize
        sums = Lines(scratch.take(nbytes), dtype, length)
        links = scan.links and Lines(scratch.take(nbytes), dtype, length - 1)
        totals = replace(scan, out=sums, terms=sums, links=links)
        yield Pass(scan, totals, finishes=False)
        yield from scan_passes(totals, scratch)
    yield Pass(scan, totals, finishes=True)


def launch_pass(which: Pass, operands: int) -> Launch:
    scan, totals, finishes = which
    dtype, length = scan.out.dtype, scan.out.length
    chunks, chunk_length = (totals.out.length + finishes, _CHUNK) if totals else (1, length)
    shape = (scan.before, chunks, scan.after)
    source = Sweep(operands, math.prod(shape))
    arrays = {"terms": scan.terms, "links": scan.links, "out": scan.out if finishes else None}
    if totals:
        arrays |= {"sums": totals.out, "gains": None if finishes else totals.links}
    lines = {name: each for name, each in arrays.items() if each}
    for name, each in lines.items():
        source.pointer(name, each.place.operand, each.dtype, each.place.byte_offset)

    def index(name: str, position: str) -> str:
        _, _, length, backwards = lines[name]
        position = f"{length - 1} - ({position})" if backwards else position
        position = "0" if length == 1 else position  # an input may repeat along the axis
        return f"(outer * {length} + {position}) * {scan.after} + inner"

    def read(name: str, position: str) -> str:
        return load(name, index(name, position), lines[name].dtype)

    def write(name: str, position: str, value: str) -> None:
        source.line(store(name, index(name, position), value, dtype))

    with source.each() as thread:
        for name, strides in {"outer": (1, 0, 0), "chunk": (0, 1, 0), "inner": (0, 0, 1)}.items():
            source.line(f"{name} = {offset(thread, shape, strides)}")
        source.line(f"running, gain = {literal(0, dtype)}, {literal(1, dtype)}")
        if totals and finishes:
            with source.block("if chunk"):
                source.line(f"running = {read('sums', 'chunk - 1')}")
        with batches(source, "step", "0", chunk_length, 1, BATCH) as points:
            for step, _ in points:
                source.line(
                    f"at_{step} = chunk * {chunk_length} + {step}",
                    f"safe = select(at_{step} < {length}, at_{step}, chunk * {chunk_length})",
                    f"term_{step} = {convert(read('terms', 'safe'), scan.terms.dtype, dtype)}",
                )
                if scan.links:
                    source.line(f"link_{step} = {read('links', 'select(safe > 0, safe - 1, 0)')}")
            for step, condition in points:
                with source.block(f"if {condition or f'at_{step} < {length}'}"):
                    is_first = f"at_{step} == 0" if finishes else f"{step} == 0"
                    source.line(f"running = {_stepped(scan, step, is_first)}")
                    if finishes:
                        write("out", f"at_{step}", "running")
                    elif scan.links:
                        source.line(f"gain *= link_{step}")
        if not finishes:
            write("sums", "chunk", "running")
        if "gains" in lines:
            with source.block("if chunk"):
                write("gains", "chunk - 1", "gain")
    return source.finish()


def _stepped(scan: Scan, step: str, is_first: str) -> str:
    dtype, term = scan.out.dtype, f"term_{step}"
    carried = f"link_{step} * running" if scan.links else "running"
    # A sum starts from +0, so it is never -0.
    first = operation("add", dtype, term, literal(0, dtype)) if scan.name == "cumsum" else term
    return f"select({is_first}, {first}, {operation(STEPS[scan.name], dtype, carried, term)})"
