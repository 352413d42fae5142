"""The arithmetic of one recurrent layer in one direction, over packed steps.

It is laid out so that a compiled step is one product and one loop, both forwards and backwards.
The inputs of all steps are projected in one product. Gates are sliced before they are added, and
straight from that projection, so that everything after a step's product has the same shape.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import NamedTuple

from fastad.core.tensor import Tensor
from fastad.jit.loops.scans import scan
from fastad.jit.loops.trial import active_recorder
from fastad.nn import functional as F
from fastad.ops.joining import cat

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_ROLLED_FROM = 65  # steps of one batch size. Fewer are quick to record one by one

State = Sequence[Tensor]  # h, and for an LSTM c


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


def run(
    mode: str,
    weights: Weights,
    data: Tensor,
    batch_sizes: list[int],
    initial: State,
    reverse: bool = False,
) -> tuple[Tensor, State]:
    """The output for each row of `data`, and the state of each sequence after its last step."""
    projected, width = _projected(mode, weights, data), len(weights.weight_ih) // GATES[mode]
    columns = [slice(gate * width, (gate + 1) * width) for gate in range(GATES[mode])]
    steps = list(zip(accumulate(batch_sizes), batch_sizes, strict=True))[:: -1 if reverse else 1]
    state: State = [each[: steps[0][1]] for each in initial]
    outputs, finished = [], []

    def advanced(state: State, from_input: list[Tensor]) -> State:
        product = F.linear(state[0], weights.weight_hh)
        return _step(mode, weights, from_input, [product[:, gate] for gate in columns], state)

    def rolled_step(state: State, x: Tensor) -> tuple[State, Tensor]:
        state = advanced(state, [x[:, gate] for gate in columns])
        return state, state[0]

    for size, alike in groupby(steps, itemgetter(1)):
        ends = [end for end, _ in alike]
        if size < (running := len(state[0])):
            finished.append([each[size:] for each in state])
            state = [each[:size] for each in state]
        elif size > running:
            state = [cat([now, new[running:size]]) for now, new in zip(state, initial, strict=True)]
        if len(ends) >= _ROLLED_FROM and active_recorder():
            rows = projected[min(ends) - size : max(ends)].unflatten(0, (len(ends), size))
            state, stacked = scan(rolled_step, state, rows, reverse=reverse)
            outputs.append(stacked.flatten(0, 1))
            continue
        for end in ends:
            state = advanced(state, [projected[end - size : end, gate] for gate in columns])
            outputs.append(state[0])
    final = [cat(parts) for parts in zip(state, *reversed(finished), strict=True)]
    return cat(outputs[:: -1 if reverse else 1]), final


def _projected(mode: str, weights: Weights, data: Tensor) -> Tensor:
    """With both biases, but for the one that a GRU's reset gate scales."""
    bias, hidden = weights.bias_ih, weights.bias_hh
    if hidden is not None:
        if mode == "GRU":
            reset, update, candidate = hidden.chunk(3)
            hidden = cat([reset, update, candidate.new_zeros(candidate.shape)])
        bias = hidden if bias is None else bias + hidden
    return F.linear(data, weights.weight_ih, bias)


def _step(mode: str, weights: Weights, x: list[Tensor], r: list[Tensor], state: State) -> State:
    """`x` and `r` are what the input and the recurrent state contribute to each gate."""
    if mode == "LSTM":
        enter, forget, candidate, show = (a + b for a, b in zip(x, r, strict=True))
        c = forget.sigmoid() * state[1] + enter.sigmoid() * candidate.tanh()
        h = show.sigmoid() * c.tanh()
        return h if weights.weight_hr is None else F.linear(h, weights.weight_hr), c
    if mode == "GRU":
        reset, update = (x[0] + r[0]).sigmoid(), (x[1] + r[1]).sigmoid()
        recalled = r[2] if weights.bias_hh is None else r[2] + weights.bias_hh[-r[2].shape[1] :]
        candidate = (x[2] + reset * recalled).tanh()
        return [candidate + update * (state[0] - candidate)]
    total = x[0] + r[0]
    return [total.tanh() if mode == "RNN_TANH" else total.relu()]
