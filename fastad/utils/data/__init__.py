"""Datasets, samplers and loaders, as in `torch.utils.data`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.utils.data._utils.collate import default_collate, default_convert
from fastad.utils.data._utils.worker import get_worker_info
from fastad.utils.data.dataloader import DataLoader
from fastad.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)  # fmt: skip
from fastad.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)  # fmt: skip

__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader", "Dataset", "IterableDataset",
    "RandomSampler", "Sampler", "SequentialSampler", "Subset", "SubsetRandomSampler",
    "TensorDataset", "WeightedRandomSampler", "default_collate", "default_convert",
    "get_worker_info", "random_split",
]  # fmt: skip
answer_other_names(__name__)
publish(__name__)
