"""Logs for TensorBoard, as in `torch.utils.tensorboard`. tensorboardX writes them."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from fastad.core.mode import mode
from fastad.core.tensor import Tensor
from fastad.core.trees import tree_map

__all__ = ["SummaryWriter"]


def _their_writer() -> Any:
    """tensorboardX would import torch if that is installed, which is slow and bars the alias."""
    is_hidden = "torch" not in sys.modules
    if is_hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tensorboardX
    except ModuleNotFoundError as error:
        message = 'fastad.utils.tensorboard needs tensorboardX: pip install "fastad[tensorboard]"'
        raise ModuleNotFoundError(message, name=error.name) from error
    finally:
        if is_hidden:
            del sys.modules["torch"]
    return tensorboardX.SummaryWriter


_Writer: Any = _their_writer()


def _as_array(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def _taking_tensors(add: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add)
    def converting(self: Any, *args: Any, **kwargs: Any) -> Any:
        if mode.recorder:
            mode.recorder.refuse("it writes to TensorBoard", "return the values, and log outside")
        return add(self, *tree_map(_as_array, args), **tree_map(_as_array, kwargs))

    return converting


class SummaryWriter(_Writer):
    """tensorboardX's writer, with torch's arguments, whose `add_*` methods take tensors."""

    def __init__(
        self, log_dir: Any = None, comment: str = "", purge_step: int | None = None,
        max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        folder = os.fspath(log_dir) if log_dir else None
        super().__init__(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """The folder that the logs are written to."""
        return self.log_dir

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None,
        new_style: bool = False, double_precision: bool = False,
    ) -> None:  # fmt: skip
        """Log a number, in single precision whatever the two flags say."""
        super().add_scalar(tag, scalar_value, global_step, walltime)

    def add_hparams(
        self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None, run_name: str | None = None, global_step: Any = None,
    ) -> None:  # fmt: skip
        """Log a run's settings and results, in the subfolder `run_name`. Domains are not kept."""
        settings = {k: v.item() if hasattr(v, "item") else v for k, v in hparam_dict.items()}
        super().add_hparams(settings, metric_dict, run_name, global_step)

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        """Raises, since the graph would be torch's."""
        raise NotImplementedError("add_graph is not supported; a compiled function has `draw`")


for _name in dir(SummaryWriter):
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(SummaryWriter, _name)))
