"""Assign each day permanently to the training, validation or test split."""

import datetime as dt
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel

from penwatch.storage.layout import Output

SplitName = Literal["train", "val", "test"]
SplitAssignments = dict[dt.date, SplitName]
TARGET_FRACTIONS: dict[SplitName, float] = {"test": 0.15, "val": 0.1}
MAX_HELD_OUT_DAY_FRACTION = 0.2
"""Of all verdicts. A larger day has data that training needs, such as a changed scene."""


class VerdictCounts(NamedTuple):
    verdicts: int
    mounts: int


class StoredSplits(BaseModel):
    """The stored assignments. They are under `verdicts/`, so a change needs a migration."""

    format_version: Literal[1] = 1
    days: SplitAssignments = {}


def assign_splits(
    existing: SplitAssignments, counts: Mapping[dt.date, VerdictCounts]
) -> SplitAssignments:
    """Extend `existing` to all days in `counts`, holding out small days with mounts.

    Each split is filled to its `TARGET_FRACTIONS`. The first test day may be any new day with
    mounts except the largest.
    """
    splits, total = dict(existing), sum(count.verdicts for count in counts.values())
    new_dates = sorted(counts.keys() - existing.keys(), key=lambda date: (counts[date], date))
    largest_date = next((date for date in reversed(new_dates) if counts[date].mounts), None)

    def can_hold_out(date: dt.date, split: SplitName) -> bool:
        split_size = sum(counts[day].verdicts for day in counts if splits.get(day) == split)
        if not counts[date].mounts or split_size >= TARGET_FRACTIONS[split] * total:
            return False
        if counts[date].verdicts <= MAX_HELD_OUT_DAY_FRACTION * total:
            return date != largest_date or "train" in existing.values()
        return date != largest_date and split == "test" and not split_size

    for date in new_dates:
        eligible_splits = (split for split in TARGET_FRACTIONS if can_hold_out(date, split))
        splits[date] = next(eligible_splits, "train")
    return splits


def update_split_assignments(
    output: Output, counts: Mapping[dt.date, VerdictCounts]
) -> SplitAssignments:
    """Add the new days in `counts` to the stored assignments, atomically, and return all."""
    key = output.get_splits_key()

    def add_days() -> tuple[SplitAssignments, dict[str, bytes]]:
        existing = (output.load_optional(key, StoredSplits) or StoredSplits()).days
        days = assign_splits(existing, counts)
        return days, {} if days == existing else {
            key: StoredSplits(days=days).model_dump_json().encode()
        }

    return output.store.read_modify_write([key], add_days)
