"""A compiled model, which stands in for the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastad.core.transform import Transform
from fastad.jit.compiled import Compiled

_RETURN_SELF = "train", "eval", "to", "cpu", "half", "float", "double", "apply", "requires_grad_"


class CompiledObject(Transform):
    """Calls are replayed, and the other attributes are the model's own."""

    # A slot rather than a method, so that a call does not pay for `__getattr__`.
    __slots__ = ("__call__",)
    _maker, _keywords, _blank = "compile", ("strict", "check"), object

    def __init__(self, model: Callable[..., Any], strict: bool, check: bool) -> None:
        super().__init__(model, strict, check)
        self._compiled: Compiled[..., Any] = Compiled(model, strict, check)
        self.__call__ = self._compiled.__call__

    def __repr__(self) -> str:
        return repr(self._compiled)

    def _repr_svg_(self) -> str | None:
        return self._compiled._repr_svg_()

    def _owner(self, name: str) -> object:
        is_models = name not in ("explain", "recordings") and hasattr(self.__wrapped__, name)
        return self._compiled if hasattr(Compiled, name) and not is_models else self.__wrapped__

    def __getattr__(self, name: str) -> Any:
        if _is_wrappers(name):
            raise AttributeError(f"a compiled object does not forward the attribute {name!r}")
        found = getattr(self._owner(name), name)
        return partial(self._chained, found) if name in _RETURN_SELF and callable(found) else found

    def _chained(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """So that `compile(model).eval()` is still compiled."""
        result = method(*args, **kwargs)
        return self if result is self.__wrapped__ else result

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]  # type: ignore[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__wrapped__[index] = value  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.__wrapped__)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_wrappers(name):
            super().__setattr__(name, value)
        else:
            setattr(self._owner(name), name, value)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self  # as a class attribute, an object is not a method


def _is_wrappers(name: str) -> bool:
    return name.startswith("__") or name in ("_compiled", "_options")
