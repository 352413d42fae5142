"""A Graphviz picture of tapes: a node for each operation, and a box round each fused loop."""

from collections.abc import Iterable
from itertools import count, groupby
from pathlib import PurePath
from typing import Any

from fastad.graph.passes.fuse import fuse
from fastad.graph.passes.lower import lower
from fastad.graph.passes.simplify import simplify
from fastad.graph.program import ARITHMETIC, Opcode
from fastad.graph.statements import Buffer, Region, Step
from fastad.graph.tape import NOWHERE, FlatTape, Line
from fastad.graph.tasks import Lookup, Loop, Product
from fastad.jit.inspect.explain import describe_task
from fastad.jit.replay.recording import Recording

# Beyond these, `dot` takes long and nobody could read the result.
_MOST_NODES, _MOST_EDGES_IN, _MOST_LINES, _LONGEST_RUN = 300, 8, 4, 24


def draw(tapes: Iterable[tuple[str, Recording]]) -> Any:
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("draw: needs the package graphviz; install fastad[graphviz]") from error
    font = {"fontname": "Helvetica", "fontsize": "10"}
    nodes = {"shape": "box", "style": "rounded,filled", "fillcolor": "white", "height": "0.25"}
    graph = graphviz.Digraph(
        graph_attr={**font, "ranksep": "0.25", "labeljust": "l"},
        node_attr={**font, **nodes},
        edge_attr={"arrowsize": "0.6", "color": "gray40"},
    )
    names, tapes = (f"n{number}" for number in count()), list(tapes)
    for title, recording in tapes:
        with graph.subgraph(name=f"cluster_{next(names)}") as cluster:
            cluster.attr(label=_label(title), color="gray70")
            _Drawing(cluster, names, _MOST_NODES // len(tapes)).add(simplify(recording.tape))
    return graph


def svg(tapes: list[tuple[str, Recording]]) -> str | None:
    """The picture as SVG. Without a tape or Graphviz it is None, so a notebook shows text."""
    try:
        import graphviz
    except ImportError:
        return None
    try:
        return draw(tapes).pipe("svg", encoding="utf-8") if tapes else None
    except graphviz.ExecutableNotFound:
        return None


def _label(*lines: str) -> str:
    """The lines as one label, with all that Graphviz gives a meaning to escaped."""
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    entities = str.maketrans({"\\": "&#92;&#92;", "&": "&amp;", "<": "&lt;", '"': "&quot;"})
    return "\\n".join(line.translate(entities) for line in printable)


def _places(lines: Iterable[Line]) -> list[str]:
    places = [f"{PurePath(file).name}:{number}" for file, number in sorted(set(lines) - {NOWHERE})]
    return places[:_MOST_LINES] + ["..."] * (len(places) > _MOST_LINES)


def _title(step: Step) -> str:
    if step.opcode in ARITHMETIC:
        return ARITHMETIC[step.opcode][0]
    return describe_task(step.task) if step.task else Opcode(step.opcode).name.lower()


class _Drawing:
    def __init__(self, graph: Any, names: Any, budget: int) -> None:
        self.graph, self.names, self.budget = graph, names, budget
        self.ports: list[str] = []  # their descriptions
        self.input_count = 0
        self.writers: dict[Buffer, list[str]] = {}

    def add(self, tape: FlatTape) -> None:
        for role, rows in ("input", tape.inputs), ("output", tape.outputs):
            kinds = enumerate(tape.types(rows))
            self.ports += [f"{role} {i}: {dtype}{list(shape)}" for i, (shape, dtype) in kinds]
        self.input_count, rest = len(tape.inputs), []
        for is_scalar, run in groupby(fuse(lower(tape)), lambda s: s.opcode in ARITHMETIC):
            steps = list(run)
            if is_scalar and len(steps) > _LONGEST_RUN and self.budget > 0:
                self.add_steps(f"{len(steps)} scalar operations", steps)
                continue
            for step in steps:
                if self.budget <= 0:
                    rest.append(step)
                elif isinstance(step.task, Loop):
                    self.add_loop(step, step.task)
                else:
                    self.add_steps(_title(step), [step])
        if rest:
            self.add_steps(f"{len(rest)} more steps", rest)
        self.add_results(tape)

    def add_results(self, tape: FlatTape) -> None:
        results = [
            (buffer.port, writers)
            for buffer, writers in self.writers.items()
            if buffer.port is not None
            and (buffer.port >= self.input_count or buffer.port in tape.writes)
        ]
        shown = max(self.budget, 0) + 2 * _MOST_EDGES_IN
        for port, writers in results[:shown]:
            prefix = "write to " * (port < self.input_count)
            self.node([prefix + self.ports[port]], writers, fillcolor="palegreen")
        if hidden := results[shown:]:
            self.node([f"{len(hidden)} more results"], hidden[0][1], fillcolor="palegreen")

    def node(
        self, lines: list[str], sources: Iterable[str], within: Any = None, **style: str
    ) -> str:
        name, self.budget = next(self.names), self.budget - 1
        (within or self.graph).node(name, _label(*lines), **style)
        for source in list(dict.fromkeys(sources))[-_MOST_EDGES_IN:]:
            self.graph.edge(source, name)
        return name

    def sources(self, region: Region) -> list[str]:
        """The nodes that the region's values come from. Constants have none."""
        buffer, port = region.buffer, region.buffer.port
        is_drawn = buffer in self.writers or self.budget <= -_MOST_EDGES_IN
        if port is not None and port < self.input_count and not is_drawn:
            self.writers[buffer] = [self.node([self.ports[port]], (), fillcolor="lightblue")]
        return self.writers.get(buffer, [])

    def write(self, region: Region, node: str) -> None:
        is_whole = region.size >= region.buffer.size
        earlier = [] if is_whole else self.writers.get(region.buffer, [])
        self.writers[region.buffer] = [*earlier[-_MOST_EDGES_IN:], node]

    def add_steps(self, title: str, steps: list[Step]) -> None:
        reads, writes = [], []
        for step in steps:
            first = 0 if step.opcode == Opcode.GUARD else 1
            puts = isinstance(task := step.task, Lookup) and task.name != "take"
            is_update = puts or (isinstance(task, Product) and task.accumulates)
            reads += step.operands[0 if is_update else first :]
            writes += step.operands[:first]
        lines = [title, *_places(line for step in steps for line in step.lines)]
        sources = [source for region in reads for source in self.sources(region)]
        node = self.node(lines, sources, fillcolor="mistyrose" if title == "guard" else "gray92")
        for region in writes:
            self.write(region, node)

    def add_loop(self, step: Step, loop: Loop) -> None:
        with self.graph.subgraph(name=f"cluster_{next(self.names)}") as box:
            title = f"fused loop over {list(loop.shape)}"
            box.attr(label=_label(title, *_places(step.lines)), style="filled,rounded")
            box.attr(fillcolor="lightyellow", color="goldenrod")
            values: list[list[str]] = []
            for name, _, arguments in loop.terms:
                if name == "load":
                    values.append(self.sources(step.operands[arguments[0]]))
                elif name == "constant":
                    values.append([])
                else:
                    sources = [source for argument in arguments for source in values[argument]]
                    values.append([self.node([name], sources, box)])
            for term, operand, combine in loop.results:
                is_moved = loop.terms[term].is_leaf
                name = f"reduce {combine}" if combine else "copy" if is_moved else ""
                node = self.node([name], values[term], box) if name else values[term][0]
                self.write(step.operands[operand], node)
