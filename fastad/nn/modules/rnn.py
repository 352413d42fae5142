"""Recurrent layers and their cells: parameters, checks and layouts. See also `recurrence`."""

import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar

from fastad.core.apply import narrowed
from fastad.core.tensor import Tensor, to_tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.modules.declared import unusual
from fastad.nn.modules.dropout import check_probability
from fastad.nn.modules.module import Module
from fastad.nn.modules.recurrence import GATES, State, Weights, run
from fastad.nn.parameter import Parameter
from fastad.nn.utils.rnn import PackedSequence, checked_batch_sizes
from fastad.ops.creation import empty
from fastad.ops.joining import cat, stack

_PLAIN_MODES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in _PLAIN_MODES:
        raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return _PLAIN_MODES[nonlinearity]


class _Recurrent(Module):
    """What layers and cells share. Each set of weights has a suffix, such as `_l0_reverse`."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.mode, self.bias = mode, bias
        self.input_size, self.hidden_size = operator.index(input_size), operator.index(hidden_size)
        if min(input_size, hidden_size) <= 0:
            raise ValueError(f"{self._name()}: {input_size=} and {hidden_size=} must be positive")

    def _name(self) -> str:
        return type(self).__name__

    def _add_weights(self, suffix: str, inputs: int, projected: int, **factory: Any) -> None:
        rows = GATES[self.mode] * self.hidden_size
        shapes = [(rows, inputs), (rows, projected or self.hidden_size), (rows,), (rows,)]
        shapes.append((projected, self.hidden_size))
        present = True, True, self.bias, self.bias, projected
        for name, shape, is_present in zip(Weights._fields, shapes, present, strict=True):
            if is_present:
                self.register_parameter(name + suffix, Parameter(empty(shape, **factory)))

    def _weights(self, suffix: str) -> Weights:
        ih, hh, *others = (name + suffix for name in Weights._fields)
        optional = (getattr(self, name, None) for name in others)
        return Weights(getattr(self, ih), getattr(self, hh), *optional)

    def reset_parameters(self) -> None:
        """Draw every parameter anew, uniformly within `1 / sqrt(hidden_size)` of zero."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _checked_input(self, input: Any, *ndims: int) -> Tensor:
        input = narrowed(to_tensor(self._name(), input), next(self.parameters(), None))
        if input.ndim not in ndims:
            expected = " or ".join(f"{each}D" for each in ndims)
            raise ValueError(f"{self._name()}: expected {expected} input, not {input.ndim}D")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{self._name()}: the input's last size must be input_size, {self.input_size}, but "
                f"its shape is {input.shape}"
            )
        return input

    def _initial(self, hx: Any, like: Tensor, leading: tuple[int, ...], projected: int) -> State:
        """The given state, checked, or else zeros."""
        shapes = [(*leading, projected or self.hidden_size)]
        shapes += [(*leading, self.hidden_size)] if self.mode == "LSTM" else []
        if hx is None:
            return [like.new_zeros(shape) for shape in shapes]
        if self.mode == "LSTM" and len(hx) != 2:
            raise RuntimeError(f"{self._name()}: the state must be a pair (h, c)")
        state = [to_tensor(self._name(), each) for each in (hx if self.mode == "LSTM" else [hx])]
        state = [narrowed(each, like) for each in state]
        for each, shape in zip(state, shapes, strict=True):
            if (each.shape, each.dtype) != (shape, like.dtype):
                raise RuntimeError(
                    f"{self._name()}: expected a hidden state of shape {shape} and dtype "
                    f"{like.dtype}, not {each.shape} and {each.dtype}"
                )
        return state

    def _returned(self, state: State) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]


class RNNBase(_Recurrent):
    """The base of `RNN`, `GRU` and `LSTM`: stacked recurrent layers, in one direction or both."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        check_probability(self, dropout)
        if num_layers <= 0:
            raise ValueError(f"{self._name()}: num_layers must be positive, not {num_layers}")
        if proj_size and (mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ValueError(f"{self._name()}: proj_size is for an LSTM, and below hidden_size")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = (proj_size or hidden_size) * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, proj_size, device=device, dtype=dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """A list of the parameters of each layer and direction."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[each for each in self._weights(end) if each is not None] for end in suffixes]

    def flatten_parameters(self) -> None:
        """Do nothing, since no kernel here needs the weights in one block."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and each layer's state after the last step.

        The input is (steps, batch, features), its first two swapped if `batch_first`, or one
        sequence, or a `PackedSequence`. `hx` is the first state, by default zeros.
        """
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        input = self._checked_input(input, 2, 3)
        is_swapped = self.batch_first and input.ndim == 3
        steps = input.transpose(0, 1) if is_swapped else input
        if not len(steps):
            raise RuntimeError(f"{self._name()}: expected a sequence of at least one step")
        count, batch = self._state_count(), steps.shape[1:-1]
        size = math.prod(batch)
        initial = self._initial(hx, input, (count, *batch), self.proj_size)
        initial = [each.reshape(count, size, each.shape[-1]) for each in initial]
        output, final = self._run(steps.flatten(0, -2), [size] * len(steps), initial)
        output = output.reshape(len(steps), *batch, output.shape[-1])
        final = final if batch else [each.squeeze(1) for each in final]
        return output.transpose(0, 1) if is_swapped else output, self._returned(final)

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        data, sizes = self._checked_input(input.data, 2), checked_batch_sizes(self._name(), input)
        initial = self._initial(hx, data, (self._state_count(), sizes[0]), self.proj_size)
        if hx is not None:
            initial = _reordered(initial, input.sorted_indices)
        output, final = self._run(data, sizes, initial)
        final = _reordered(final, input.unsorted_indices)
        return input._replace(data=output), self._returned(final)

    def _state_count(self) -> int:
        return self.num_layers * len(self._suffixes(0))

    def _run(self, data: Tensor, batch_sizes: list[int], initial: State) -> tuple[Tensor, State]:
        if data.dtype != (dtype := self.weight_ih_l0.dtype):
            raise ValueError(f"{self._name()}: the input is {data.dtype}, but the weights {dtype}")
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                data = F.dropout(data, self.dropout, self.training)
            outputs = []
            for is_reversed, suffix in enumerate(self._suffixes(layer)):
                weights, start = self._weights(suffix), [each[len(finals)] for each in initial]
                output, final = run(self.mode, weights, data, batch_sizes, start, bool(is_reversed))
                outputs.append(output)
                finals.append(final)
            data = cat(outputs, 1)
        return data, [stack(parts) for parts in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        return (
            f"{self.input_size}, {self.hidden_size}"
            + unusual(self, proj_size=0, num_layers=1, bias=True, batch_first=False)
            + unusual(self, dropout=0, bidirectional=False)
        )


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else [each.index_select(1, order) for each in state]


class RNN(RNNBase):
    """Recurrent layers whose next state is the tanh or relu of a linear map of input and state."""

    forward: Callable[..., tuple[Any, Tensor]]

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        bias: bool = True, batch_first: bool = False, dropout: float = 0.0,
        bidirectional: bool = False, proj_size: int = 0, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, *options)
        self.nonlinearity = nonlinearity


class _Gated(RNNBase):
    _mode: ClassVar[str]

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        proj_size: int = 0, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__(self._mode, input_size, hidden_size, *options)


class GRU(_Gated):
    """Layers of gated recurrent units, which run over whole sequences."""

    _mode = "GRU"
    forward: Callable[..., tuple[Any, Tensor]]


class LSTM(_Gated):
    """Layers of long short-term memory, which run over whole sequences. The state is `(h, c)`."""

    _mode = "LSTM"
    forward: Callable[..., tuple[Any, tuple[Tensor, Tensor]]]


class RNNCellBase(_Recurrent):
    """The base of the cells, which take one step of a recurrent layer in each call."""

    _mode: ClassVar[str] = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(self._mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device=device, dtype=dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The state after one step on `input`, from the state `hx` or else from zeros."""
        input = self._checked_input(input, 1, 2)
        state = self._initial(hx, input, input.shape[:-1], 0)
        rows, *state = (each if input.ndim == 2 else each[None] for each in (input, *state))
        _, state = run(self.mode, self._weights(""), rows, [len(rows)], state)
        return self._returned(state if input.ndim == 2 else [each[0] for each in state])

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + unusual(self, bias=True)


class RNNCell(RNNCellBase):
    """One step of an `RNN`: the tanh or relu of a linear map of input and state."""

    forward: Callable[..., Tensor]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity

    def extra_repr(self) -> str:
        return super().extra_repr() + unusual(self, nonlinearity="tanh")


class GRUCell(RNNCellBase):
    """One step of a `GRU`, from an input and a state to the next state."""

    _mode = "GRU"
    forward: Callable[..., Tensor]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`, from an input and a state `(h, c)` to the next such pair."""

    _mode = "LSTM"
    forward: Callable[..., tuple[Tensor, Tensor]]
