"""The base class of models and layers."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

from fastad.autograd.modes import no_grad
from fastad.common.dtypes import INEXACT
from fastad.core.tensor import Tensor
from fastad.nn.conversions import Convertible
from fastad.nn.modules.hooks import Hook, Hooked, Output, RemovableHandle, add_hook, call_with_hooks
from fastad.nn.modules.loading import EXTRA_STATE, IncompatibleKeys, load, load_own
from fastad.nn.modules.registry import Registry, uncompiled
from fastad.ops.creation import empty


class Module(Registry, Convertible):
    """The base of models: assign parameters and other modules as attributes, and write `forward`.

    It has forward hooks, but none of torch's backward or state-dict hooks.
    """

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        self._forward_hooks: tuple[Hook, ...] = ()

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        """The module's result, which a subclass defines. Call the module, so that hooks run."""
        raise NotImplementedError(f'Module [{type(self).__name__}] has no "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def __call__(self: Hooked[Output], /, *args: Any, **kwargs: Any) -> Output:
        if self._forward_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Run `hook(module, args)` before each `forward`. It may return other arguments."""
        return add_hook(self, Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Run `hook(module, args, output)` after each `forward`. It may return another output."""
        return add_hook(self, Hook(hook, False, with_kwargs, always_call), prepend)

    # Training

    def train(self, mode: bool = True) -> Self:
        """Set `training` to `mode` here and in every descendant, and return this module."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be a bool, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Leave training, as `train(False)` does, and return this module."""
        return self.train(False)

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Call `fn` on every module, children before their parent, and return this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter, and return this module."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None, or without `set_to_none` fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None  # unread, so that a tape does not depend on what it was
            elif (grad := parameter.grad) is not None:
                if grad.requires_grad:
                    grad = parameter.grad = grad.detach()
                grad.zero_()

    # Saving and loading

    def get_extra_state(self) -> Any:
        """Any object for the state dict, if a subclass defines this and `set_extra_state`."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` gave, when loading. A subclass defines both."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def _own_state(self) -> dict[str, Any]:
        saved = [item for item in self._buffers.items() if item[0] not in self._unsaved_buffers]
        tensors = [*self._parameters.items(), *saved]
        state = {name: tensor for name, tensor in tensors if tensor is not None}
        if type(self).get_extra_state is not Module.get_extra_state:
            state[EXTRA_STATE] = self.get_extra_state()
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Add this module's own entries. As in torch, a subclass may override it."""
        for name, value in self._own_state().items():
            is_kept = keep_vars or name == EXTRA_STATE
            destination[prefix + name] = value if is_kept else value.detach()

    _load_from_state_dict = load_own  # likewise

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by name. They share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._all_children():
            inner = f"{prefix}{name}."
            child.state_dict(destination=destination, prefix=inner, keep_vars=keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors or arrays in, or with `assign` adopt them, and return the unmatched keys.

        With `strict` those raise. Unlike in torch, an error changes nothing, unless a module has
        its own `_load_from_state_dict`.
        """
        return load(self, state_dict, strict, assign)

    # Converting

    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Parameters stay the same objects, so that an optimiser still holds them."""
        for child in self.children():
            child._apply(convert)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                if (converted := convert(parameter)) is not parameter:
                    grad, parameter.grad = parameter.grad, None
                    parameter.data = converted
                    parameter.grad = None if grad is None else convert(grad)
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else convert(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast the parameters and buffers in place, and return this module.

        It takes the arguments of `Tensor.to`, but integers and bools keep their dtype.
        """
        if (sample := empty(0).to(*args, **kwargs)).dtype.kind not in INEXACT:
            raise TypeError(f"Module.to: expected a floating point dtype, not {sample.dtype}")

        def convert(each: Tensor) -> Tensor:
            if each.dtype.kind in INEXACT:
                return each.to(*args, **kwargs)
            return each.to(each.new_empty(0, dtype=sample.dtype).to(*args, **kwargs).device)

        return self._apply(convert)

    def _with_floats(self, dtype: str) -> Self:
        if not any(each.is_complex() for each in (*self.parameters(), *self.buffers())):
            return self.to(dtype)  # which a subclass may have changed
        return self._apply(lambda each: each.to(dtype) if each.is_floating_point() else each)

    def type(self, dst_type: Any) -> Self:
        """Cast every parameter and buffer in place, integers too, and return this module."""
        return self._apply(lambda each: each.type(dst_type))

    def share_memory(self) -> Self:
        """Move the parameters and buffers to memory that child processes share, and return this."""
        from fastad.core.sharing import share

        share([*self.parameters(), *self.buffers()])
        return self

    # Showing

    def extra_repr(self) -> str:
        """The settings that the module's repr shows. A subclass may define its own."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {uncompiled(child)!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"
