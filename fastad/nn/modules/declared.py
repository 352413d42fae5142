"""Modules that only remember the options of a function in `nn.functional`."""

import inspect
from typing import Any, ClassVar, dataclass_transform

from fastad.nn import functional
from fastad.nn.modules.module import Module


@dataclass_transform(eq_default=False)
class Declared(Module):
    """A subclass names the function that it `calls`, and lists its options as a dataclass would.

    They become the constructor's parameters, the module's attributes and the function's keywords.
    `shows` is a template for the repr, where that is not simply every option.
    """

    _function: ClassVar[str]
    _options: ClassVar[inspect.Signature] = inspect.Signature()
    _template: ClassVar[str | None] = None

    def __init_subclass__(cls, calls: str = "", shows: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._function = calls or getattr(cls, "_function", "")
        cls._template = cls._template if shows is None else shows
        if cls.__module__.startswith("fastad.") and (names := inspect.get_annotations(cls)):
            kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
            cls._options = inspect.Signature(
                [
                    inspect.Parameter(name, kind, default=vars(cls).get(name, required))
                    for name in names
                ]
            )
            for name in names.keys() & vars(cls).keys():
                delattr(cls, name)  # or it would hide a buffer or parameter of that name

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            given = self._options.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._options}: {error}") from None
        given.apply_defaults()
        self._keep(given.arguments)

    def _keep(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def _option_names(self) -> list[str]:
        return list(self._options.parameters)

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names()}

    def _call(self, *inputs: Any) -> Any:
        return getattr(functional, self._function)(*inputs, **self._keywords())

    def forward(self, input: Any) -> Any:
        return self._call(input)

    def extra_repr(self) -> str:
        options = self._keywords()
        if self._template is not None:
            return self._template.format(**options)
        shown = {name: value for name, value in options.items() if name != "inplace" or value}
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())


def unusual(module: Module, **defaults: Any) -> str:
    """For a repr: `, name=value` for each attribute that differs from its default."""
    values = {name: getattr(module, name) for name in defaults}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])
