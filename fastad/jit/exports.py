"""The names that this folder gives to `fastad`, which imports it when one is first used."""

from fastad.common.pickles import publish_names
from fastad.jit.decorators import compile
from fastad.jit.loops.branches import cond, while_loop
from fastad.jit.loops.scans import scan
from fastad.jit.record import Tape, record

__all__ = ["Tape", "compile", "cond", "record", "scan", "while_loop"]
publish_names("fastad", {name: globals()[name] for name in __all__})
