"""What the user's code is calling, for a message to name."""

import dis
import functools
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

LIBRARIES = ("numpy", "scipy", "pandas")


class Callee(NamedTuple):
    name: str  # such as "scipy.stats.norm.logpdf", or empty if it is not known
    library: str
    is_store: bool  # the code is running `something[index] = value`


@functools.lru_cache(maxsize=1024)
def expression(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instructions, up to the one at `offset`, whose source starts where that one's does."""
    *earlier, last = (each for each in dis.get_instructions(code) if each.offset <= offset)

    def start(instruction: Any) -> tuple[int, int]:
        return instruction.positions.lineno, instruction.positions.col_offset

    return [*(each for each in earlier if start(each) == start(last)), last]


def _library_of(module: Any) -> str:
    return str(module).partition(".")[0]


def _without_fastad(module: Any) -> str:
    """What fails through `fastad.numpy` or `fastad.scipy` is NumPy's or SciPy's own."""
    inner = str(module).removeprefix("fastad.")
    return inner if _library_of(inner) in LIBRARIES else str(module)


def callee() -> Callee:
    """The call that the innermost code of the user's is making."""
    frame: FrameType = sys._getframe(1)
    entered = None
    while (home := _library_of(frame.f_globals.get("__name__"))) in ("fastad", *LIBRARIES):
        entered = entered if home == "fastad" else (f"{home}'s {frame.f_code.co_qualname}", home)
        if frame.f_back is None:
            break
        frame = frame.f_back
    *loads, last = expression(frame.f_code, frame.f_lasti)
    names = [
        each.argval for each in loads if "LOAD" in each.opname and isinstance(each.argval, str)
    ]
    first = names and {**frame.f_builtins, **frame.f_globals, **frame.f_locals}.get(names[0])
    is_indexed = isinstance(first, ModuleType) and names[1:] in (["r_"], ["c_"])
    if not names or not ("CALL" in last.opname or is_indexed):
        name, library = entered or ("", "")
        return Callee(name, library, last.opname in ("STORE_SUBSCR", "STORE_SLICE"))
    if isinstance(first, ModuleType):
        names[0] = _without_fastad(first.__name__)
    module = names[0] if isinstance(first, ModuleType) else getattr(first, "__module__", "")
    name = ".".join(names)
    if entered and not name.startswith(entered[1]):
        name = f"{name}, which is {entered[0]},"
    return Callee(name, entered[1] if entered else _library_of(module), False)
