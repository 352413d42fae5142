"""Each layer imports only those below it, no folder has a cycle, and importing fastad is light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import fastad

PACKAGE = Path(fastad.__file__).parent
LAYERS = [
    {"errors", "common"},
    {"graph"},
    {"kernels"},
    {"core"},
    {"ops", "autograd"},
    {"jit"},
    {
        "fft",
        "linalg",
        "special",
        "cuda",
        "accelerator",
        "testing",
        "backends",
        "multiprocessing",
        "_C",
    },
    {"nn"},
    {"func", "optim", "distributions"},
    {"interop", "utils"},
    {"__init__"},
    {"numpy", "scipy", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}

MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
# By folder, the imports that close a cycle, each with the reason why it must.
EXCUSED = {
    "core": {
        **dict.fromkeys(
            [("mode", "node"), ("mode", "storage"), ("mode", "tensor")],
            "types only: an observer's events are about the objects that tell it of them",
        ),
        (
            "node",
            "tensor",
        ): "types only: a leaf refers back to its tensor, and a rule gives tensors",
    },
}

every_module = pytest.mark.parametrize("path", MODULES, ids=str)


def imports(path):
    """The parts of each imported name, those inside functions too."""
    for node in ast.walk(ast.parse((PACKAGE / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@every_module
def test_a_module_imports_neither_a_higher_layer_nor_torch(path):
    own = HEIGHTS[Path(path.parts[0]).stem]
    for package, *inner in imports(path):
        assert package != "torch"
        if package == "fastad":
            layer = inner[0] if inner and inner[0] in HEIGHTS else "__init__"
            assert HEIGHTS[layer] <= own, f"{path} imports {layer}"


def part_of(folder, name):
    """The file or subfolder of `folder` that a dotted name lies in, unless it is outside."""
    inner = name[len(folder.parts) + 1 :]
    if name[: len(folder.parts) + 1] != ["fastad", *folder.parts] or not inner:
        return None
    place = PACKAGE / folder / inner[0]
    return inner[0] if place.is_dir() or place.with_suffix(".py").exists() else "__init__"


def edges_in(folder):
    for path in MODULES:
        if path.is_relative_to(folder):
            importer = Path(path.relative_to(folder).parts[0]).stem
            for name in imports(path):
                if (imported := part_of(folder, name)) not in (None, importer):
                    yield importer, imported


@pytest.mark.parametrize("folder", sorted({path.parent for path in MODULES}), ids=str)
def test_a_folder_has_no_import_cycle(folder):
    """Imports inside functions, and those for type checkers, count too."""
    edges, excused = set(edges_in(folder)), EXCUSED.get(folder.as_posix(), {}).keys()
    assert excused <= edges, "an excuse is no longer needed"
    sorter = graphlib.TopologicalSorter()
    for importer, imported in edges - excused:
        sorter.add(importer, imported)
    sorter.prepare()


@every_module
def test_only_the_engine_knows_how_a_tensor_is_stored(path):
    if path.parts[0] not in ("core", "autograd", "jit"):
        nodes = ast.walk(ast.parse((PACKAGE / path).read_text("utf-8")))
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert not attributes & {"_storage", "_weak"}, "use fastad.core.access"


def test_importing_fastad_loads_no_compiler_and_no_torch():
    script = "import sys, fastad; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    assert not {"torch", "numba", "llvmlite", "scipy", "fastad.nn", "fastad.jit"} & set(
        loaded.split()
    )


def test_a_late_import_inside_a_recording_is_kept():
    script = """if True:
        import fastad
        mean = lambda x: fastad.distributions.Normal(fastad.selu(x), 1).mean
        f = fastad.compile(mean, strict=True)
        print(f(0.0), f(0.0), f.recordings)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.0 0.0 1\n"
