"""Each layer imports only those below it, and importing fastad loads nothing heavy."""

import ast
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
    {"linalg", "special", "cuda", "testing", "backends"},
    {"nn"},
    {"func", "optim", "distributions"},
    {"interop", "utils"},
    {"__init__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}

every_module = pytest.mark.parametrize(
    "path", sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")), ids=str
)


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


def test_importing_fastad_loads_no_compiler_and_no_torch():
    script = "import sys, fastad; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    assert not {"torch", "numba", "llvmlite", "scipy", "fastad.nn"} & set(loaded.split())


def test_a_late_import_inside_a_recording_is_kept():
    script = """if True:
        import fastad
        mean = lambda x: fastad.distributions.Normal(fastad.selu(x), 1).mean
        f = fastad.compile(mean, strict=True)
        print(f(0.0), f(0.0), f.recordings)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.0 0.0 1\n"
