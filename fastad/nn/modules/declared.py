"""Modules that only remember the options of a function in `nn.functional`."""

import inspect
from typing import Any, ClassVar, TypeVar, dataclass_transform

from fastad.core.tensor import Tensor
from fastad.nn import functional
from fastad.nn.modules.module import Module


class Declared(Module):
    """A module that `calls` a function of `nn.functional`, with its options as keywords.

    `shows` is a template for the repr, where that is not simply every option.
    """

    _function: ClassVar[str]
    _options: ClassVar[inspect.Signature] = inspect.Signature()
    _template: ClassVar[str | None] = None

    def __init_subclass__(cls, calls: str = "", shows: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._function = calls or getattr(cls, "_function", "")
        cls._template = cls._template if shows is None else shows

    def _keep(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def _option_names(self) -> list[str]:
        return list(self._options.parameters)

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names()}

    def _call(self, *inputs: Any) -> Any:
        return getattr(functional, self._function)(*inputs, **self._keywords())

    def forward(self, input: Tensor) -> Tensor:
        """The result of this layer's function in `nn.functional`, with the layer's options."""
        return self._call(input)

    def extra_repr(self) -> str:
        options = self._keywords()
        if self._template is not None:
            return self._template.format(**options)
        shown = {name: value for name, value in options.items() if name != "inplace" or value}
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())


Layer = TypeVar("Layer", bound=type[Declared])


@dataclass_transform(eq_default=False)
def with_options(cls: Layer) -> Layer:
    """The class, with a constructor that takes its bases' options and then its own fields."""
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    options = [*cls._options.parameters.values()]
    for name in inspect.get_annotations(cls):
        options.append(inspect.Parameter(name, kind, default=vars(cls).get(name, required)))
        if name in vars(cls):
            delattr(cls, name)  # or it would hide a buffer or parameter of that name

    def __init__(self: Declared, *args: Any, **kwargs: Any) -> None:
        super(Declared, self).__init__()
        try:
            given = self._options.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._options}: {error}") from None
        given.apply_defaults()
        self._keep(given.arguments)

    vars(__init__)["__signature__"] = inspect.Signature([inspect.Parameter("self", kind), *options])
    cls._options, cls.__init__ = inspect.Signature(options), __init__  # type: ignore[assignment]
    return cls


def unusual(module: Module, **defaults: Any) -> str:
    """For a repr: `, name=value` for each attribute that differs from its default."""
    values = {name: getattr(module, name) for name in defaults}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])
