"""Kernels that walk along an axis."""

from collections.abc import Callable

from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emitter import Emitter

ROUTINES: dict[str, Callable[[Emitter, Routine], None]] = {}
