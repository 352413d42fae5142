"""What a caller other than the call path must know of a recording."""

from dataclasses import dataclass
from typing import Any

from fastad.core.calls import ArrayResult
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves, tree_map
from fastad.jit.recording.run import Run


@dataclass(frozen=True)
class Slot:
    """Stands in a tree for the array at one of a program's ports."""

    port: int


class Ports:
    def __init__(self, run: Run) -> None:
        recorder = run.recorder
        ports = {output: port for port, output in enumerate(run.outputs, len(recorder.rows.inputs))}

        def slot(leaf: Any) -> Any:
            tensor = leaf.tensor if isinstance(leaf, ArrayResult) else leaf
            return Slot(ports[tensor]) if isinstance(tensor, Tensor) else leaf

        # None stands for a tensor that is a view of another input.
        self.arguments: list[Any] = [
            recorder.rows.positions.get(storage.serial) for storage in run.bound
        ]
        self.results = tree_map(slot, run.results)
        self.differentiable = [ports[output] for output in run.differentiable]
        self.first_kept = len(recorder.rows.inputs) + len(run.outputs)  # for the backward pass
        self.draws, self.depends_on_layout = bool(recorder.locks), recorder.depends_on_layout
        self.needs_python = _needs_python(run)


def _needs_python(run: Run) -> str | None:
    if run.recorder.functions.has_callbacks:
        return "it uses a Function that leaves tensors for NumPy; write that with fastad"
    if run.new_grads or run.new_data or run.switched:
        return (
            "it sets `.grad`, `.data` or `requires_grad` of a tensor from outside; use "
            "fastad.grad, and update tensors in place"
        )
    handed = (each for each in leaves(run.results) if isinstance(each, ArrayResult))
    if any(each.form == "plain" and each.tensor.ndim for each in handed):
        return "it returns the list of `tolist`; return the tensor"
    if run.effects:
        return f"it changes `{run.effects[0][0].path}`; return the value instead"
    if run.modes:
        return "it switches a module between `train` and `eval`; do that outside"
    if any(output.requires_grad for output in run.outputs):
        return "a result requires grad; detach it, or call `native` under no_grad()"
    return None
