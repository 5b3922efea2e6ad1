"""Split a dataset into train, val and test without leaking days, clips or duplicates."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from penwatch.datasets.dataset import Dataset, Example, filter_positives
from penwatch.datasets.duplicates import DuplicateIndex, remove_leaks
from penwatch.datasets.files import get_natural_sort_key, parse_clip_id, parse_day, parse_photo_id
from penwatch.errors import SettingsError

MIN_SCENES = 20
"""With fewer labeled scenes, nothing is held out of `train`."""
SIZE_TOLERANCE = 2.5
"""A hold-out of whole days or clips must be within this factor of its target size."""
DEFAULT_FRACTIONS = (0.85, 0.15, 0.0)
TRAIN_INDEX_FILE = "trained_on.npz"
TEST_INDEX_FILE = "kept_for_test.npz"


@dataclass(frozen=True)
class DatasetSplit:
    """Leak-free splits. If `held_out` is False, `val` contains the training images."""

    train: list[Example]
    val: list[Example]
    held_out: bool
    notes: list[str]
    test: list[Example] = field(default_factory=list)
    """May be empty. Must not be used for model selection."""

    def write_duplicate_indexes(self, model_directory: Path) -> None:
        """Index `train` and `test`, so that evaluation recognizes their images in any dataset."""
        DuplicateIndex.from_examples(self.train).to_file(model_directory / TRAIN_INDEX_FILE)
        DuplicateIndex.from_examples(self.test).to_file(model_directory / TEST_INDEX_FILE)


class _HoldOut(NamedTuple):
    remaining: list[Example]
    held_out: list[Example]
    method: str


def split_dataset(
    dataset: Dataset, shares: Sequence[float] | None = None, seed: int = 0
) -> DatasetSplit:
    """Remove leaks from `val` and `test` of `dataset`, and take a missing split from `train`.

    `shares` are the train, val and test fractions, such as (0.7, 0.2, 0.1). They size only the
    splits that are taken from `train`. `seed` selects their days or clips.
    """
    train_fraction, fractions = _parse_fractions(shares or DEFAULT_FRACTIONS)
    if not filter_positives(dataset.train):
        raise SettingsError(
            f"No training image has a box of {', '.join(dataset.classes)}. "
            "Check the class names, and that labels/ mirrors images/."
        )
    train, train_index = dataset.train, DuplicateIndex.from_examples(dataset.train)
    val, val_notes = remove_leaks(dataset.val, "val", train_index, "train")
    test, test_notes = remove_leaks(dataset.test, "test", train_index, "train")
    test, overlap_notes = remove_leaks(test, "test", DuplicateIndex.from_examples(val), "val")
    notes, splits = val_notes + test_notes + overlap_notes, {"test": test, "val": val}
    missing = [name for name in splits if fractions[name] and not filter_positives(splits[name])]
    remaining_fraction = train_fraction + sum(fractions[name] for name in missing)
    for name in missing if _can_hold_out(train) else ():
        if result := _split_by_group(train, fractions[name] / remaining_fraction, seed):
            train, splits[name] = result.remaining, result.held_out + splits[name]
            remaining_fraction -= fractions[name]
            count = len(result.held_out)
            notes.append(f"Held out {count} train images as {name}: {result.method}.")
    if filter_positives(splits["val"]):
        return DatasetSplit(train, splits["val"], True, notes, splits["test"])
    notes.append("Too few images to hold any out: the metrics are from training images.")
    return DatasetSplit(train, train + val, False, notes, splits["test"])


def _parse_fractions(shares: Sequence[float]) -> tuple[float, dict[str, float]]:
    if len(shares) in (2, 3) and math.isclose(sum(shares), 1, abs_tol=1e-6):
        train, val, test, *_ = *shares, 0.0
        if train > 0 and val > 0 and test >= 0:
            return train, {"val": val, "test": test}
    raise SettingsError(
        f"shares={tuple(shares)} must be the train, val and test fractions and add up to 1, "
        "such as (0.7, 0.2, 0.1)."
    )


def _get_scene_id(example: Example) -> str:
    return parse_photo_id(example.path) or example.digest


def _can_hold_out(examples: list[Example]) -> bool:
    return len(set(map(_get_scene_id, filter_positives(examples)))) >= MIN_SCENES


def _split_by_group(examples: list[Example], fraction: float, seed: int) -> _HoldOut | None:
    """Hold out `fraction` of `examples` by the first method that leaves boxes in both parts."""
    selections = {
        "whole days": _select_groups(examples, parse_day, fraction, seed),
        "whole clips": _select_groups(examples, parse_clip_id, fraction, seed),
        "the last by name": _select_last_scenes(examples, fraction),
    }
    for method, selected in selections.items():
        selected_set = set(selected)
        remaining = [example for example in examples if example not in selected_set]
        index = DuplicateIndex.from_examples(remaining)
        held_out = [example for example in selected if not index.has_duplicate(example)]
        if filter_positives(held_out) and filter_positives(remaining):
            return _HoldOut(remaining, held_out, method)
    return None


def _select_groups(
    examples: list[Example], parse_group: Callable[[Path], str | None], fraction: float, seed: int
) -> list[Example]:
    if sum(1 for example in examples if parse_group(example.path)) < len(examples) / 2:
        return []
    groups = {
        example: parse_group(example.path) or parse_clip_id(example.path) or _get_scene_id(example)
        for example in examples
    }
    positive_sizes = Counter(groups[example] for example in filter_positives(examples))
    negative_sizes = Counter(group for group in groups.values() if group not in positive_sizes)
    selected = _sample_groups(positive_sizes, fraction, seed)
    if selected:
        selected |= _sample_groups(negative_sizes, fraction, seed)
    return [example for example in examples if groups[example] in selected]


def _sample_groups(sizes: Counter[str], fraction: float, seed: int) -> set[str]:
    """Return random groups whose `sizes` sum to about `fraction` of the total, or an empty set."""
    target_size, selected_size, selected = fraction * sizes.total(), 0, set[str]()
    max_first_size = max(target_size * SIZE_TOLERANCE, sizes.total() / 2)
    for group in random.Random(seed).sample(sorted(sizes), len(sizes)):
        new_size = selected_size + sizes[group]
        is_closer = abs(new_size - target_size) < abs(selected_size - target_size)
        if is_closer or (not selected and new_size <= max_first_size):
            selected_size = new_size
            selected.add(group)
    return selected if selected_size >= target_size / SIZE_TOLERANCE else set()


def _select_last_scenes(examples: list[Example], fraction: float) -> list[Example]:
    """Select by name order, because random scenes would have adjacent frames in `train`."""
    ordered = sorted(examples, key=lambda example: get_natural_sort_key(example.path))
    scenes = dict.fromkeys(map(_get_scene_id, ordered))
    positive_scenes = set(map(_get_scene_id, filter_positives(examples)))
    selected = set()
    for is_positive in (True, False):
        stratum = [scene for scene in scenes if (scene in positive_scenes) == is_positive]
        selected.update(stratum[round(len(stratum) * (1 - fraction)) :])
    return [example for example in examples if _get_scene_id(example) in selected]
