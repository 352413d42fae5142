"""A plan with its kernels and its data on the GPU, which needs only operands to be launched."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from fastad.kernels.cuda.driver import Bound, Driver
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.language.source import ABSOLUTE, Launch, Plan
from fastad.kernels.cuda.memory import uploaded

Operand = tuple[int, int]  # a slot in the table of memories, and an offset


@lru_cache(maxsize=1024)
def _function(driver: Driver, launch: Launch) -> Any:
    return driver.load(launch)


class Loaded:
    def __init__(self, plan: Plan) -> None:
        self.scratch_bytes = plan.scratch_bytes
        self._launches = [(_function(gpu(), launch), launch) for launch in plan.launches]
        self._data = uploaded(np.frombuffer(plan.data, np.uint8)) if plan.data else None

    def bound(self, table: int, operands: Iterable[Operand], scratch: int = 0) -> list[Bound]:
        """The launches, which are good for as long as this lives."""
        words = [table, *(word for operand in operands for word in operand)]
        words += (ABSOLUTE, scratch) if self.scratch_bytes else ()
        words += () if self._data is None else (ABSOLUTE, self._data.address)
        arguments = tuple(words)
        return [Bound(code, each.grid, each.block, arguments) for code, each in self._launches]
