"""Labeled image datasets: one reader per label format, all returning a `Dataset`.

Training calls `DatasetSplit.write_duplicate_indexes` before it registers a model, so that
evaluation and promotion can exclude the model's training images.
"""

from penwatch.datasets.dataset import Dataset, Example, read_image
from penwatch.datasets.formats import read_dataset
from penwatch.datasets.splits import DatasetSplit, split_dataset

__all__ = ["Dataset", "DatasetSplit", "Example", "read_dataset", "read_image", "split_dataset"]
