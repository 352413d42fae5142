"""`python -m fastad`: run a program as Python would, with fastad in the place of torch."""

import os
import runpy
import sys
from types import ModuleType

from fastad.interop.aliasing import alias_as_torch

USAGE = """usage: python -m fastad (script.py | -m module | -c command) [arguments ...]

Runs a program in which `import torch` gives fastad."""


def _run_script(script: str) -> None:
    if not os.path.exists(script):
        _refuse(f"can't open file {script!r}: no such file or directory")
    if not sys.flags.safe_path and os.path.isfile(script):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(os.path.abspath(script), run_name="__main__")  # as Python sets `__file__`


def _run_command(command: str) -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    exec(compile(command, "<string>", "exec"), vars(module))


def _refuse(problem: str) -> None:
    print(f"fastad: {problem}\n{USAGE}", file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str]) -> None:
    alias_as_torch()
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-m", module, *rest]:
            sys.argv[1:] = rest
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", command, *rest]:
            sys.argv[:] = ["-c", *rest]
            _run_command(command)
        case [] | ["-m" | "-c"]:
            _refuse("expected a program to run")
        case [option, *_] if option.startswith("-"):
            _refuse(f"unknown option {option}; Python's own options go before `-m fastad`")
        case _:
            sys.argv[:] = arguments
            _run_script(arguments[0])


if __name__ == "__main__":
    main(sys.argv[1:])
