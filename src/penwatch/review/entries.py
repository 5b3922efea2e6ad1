"""List a day's review items in display order, each with its verdict if it has one."""

import datetime as dt
from functools import cache
from itertools import chain, zip_longest

from pydantic import Field

from penwatch.bootstrap.ranking import list_ranked_items
from penwatch.clock import SECOND, to_local
from penwatch.labeling.review_day import ReviewDay
from penwatch.schemas.stored import StoredModel
from penwatch.schemas.verdicts import (
    NIGHTLY_QUEUE,
    NOTED_QUEUE,
    Answer,
    Region,
    ReviewItem,
    Verdict,
)

MAX_RANKED_ITEMS_PER_CAMERA = 20
"""Counts pending items only, so each verdict admits the next item."""


class ReviewEntry(StoredModel):
    id: str
    item: ReviewItem = Field(alias="case")
    local_start: dt.datetime = Field(alias="local")
    region: Region = Field(alias="spot")
    answer: Answer | None = None
    box_accepted: bool = False
    ends_set: tuple[bool, bool] = False, False

    def __str__(self) -> str:
        score = "" if self.item.score is None else f"{self.item.score:.2f}"
        state = f"{self.item.kind:<9} {score:<4} {self.answer or 'waiting':<9}"
        return f"{self.local_start:%Y-%m-%d %H:%M:%S}  {state} {self.item.camera}"


def list_entries(day: ReviewDay) -> list[ReviewEntry]:
    """Return the pending entries of `day`, followed by its verdicts, latest first."""
    has_verdict = cache(day.has_verdict)
    events = [item for item in day.events if not has_verdict(item)]
    nightly_items = day.read_queue(NIGHTLY_QUEUE)
    near_misses = [item for item in nightly_items if item.kind == "uncertain"]
    # Alternating outward from the threshold puts the least certain items first.
    interleaved = chain(*zip_longest(sorted(events, key=lambda item: item.score or 0), near_misses))
    items = dict.fromkeys(
        [*day.read_queue(NOTED_QUEUE), *filter(None, interleaved), *nightly_items]
    )
    pending = [item for item in items if not has_verdict(item)]
    pending += list_ranked_items(day, MAX_RANKED_ITEMS_PER_CAMERA, excluded_items=list(day.events))
    answered = [build_entry(day, verdict.item, verdict) for verdict in reversed(day.verdicts)]
    return [build_entry(day, item) for item in pending] + answered


def build_entry(day: ReviewDay, item: ReviewItem, verdict: Verdict | None = None) -> ReviewEntry:
    region = verdict.region if verdict else item.region
    start_us = (region.start_us + day.get_offset_us(item.camera)) // SECOND * SECOND
    fields = dict(verdict) if verdict else {"item": item, "region": region}
    fields |= {"id": item.id, "local_start": to_local(start_us, day.site.timezone)}
    return ReviewEntry(**fields)
