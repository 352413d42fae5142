"""The names of devices."""

import re
from collections.abc import Callable
from typing import ClassVar

DEVICE_NAME = re.compile(r"(cpu|cuda|mps|meta|xpu|xla)(:(0|[1-9]\d*))?")


class device(str):
    """The name of a device, such as "cpu" or "cuda:0", which it also equals.

    In a `with` block, it is the default device.
    """

    __slots__ = ()
    __enter__: Callable[[], "device"]  # makes it the default; see `ops.environment`
    __exit__: Callable[..., None]
    _known: ClassVar[dict[str, "device"]] = {}  # one object a name, so that guards on it hold

    def __new__(cls, type: str | int, index: int | None = None) -> "device":
        name = f"cuda:{type}" if isinstance(type, int) else type
        if not isinstance(name, str):
            raise TypeError(f"device: expected a name such as 'cpu', not {type!r}")
        name = str(name) if index is None else f"{name}:{index}"
        if not DEVICE_NAME.fullmatch(name):
            raise RuntimeError(f"device: expected a name such as 'cpu' or 'cuda:0', not {name!r}")
        return cls._known.setdefault(name, super().__new__(cls, name))

    @property
    def type(self) -> str:
        """The kind of device, such as "cpu" or "cuda"."""
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """The number of the device, or None if its name has none."""
        return int(number) if (number := self.partition(":")[2]) else None

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


CPU, CUDA = device("cpu"), device("cuda:0")
