"""Matching verdicts to a camera's events."""

import datetime as dt

from hypothesis import given, settings
from hypothesis import strategies as st

from penwatch.clock import SECOND
from penwatch.schemas.verdicts import Region, ReviewItem, Verdict
from penwatch.site import Camera
from penwatch.timeline.events import CameraEvent
from penwatch.timeline.verdicts import (
    apply_verdicts_to_events,
    get_event_region,
    matches_region,
    select_current_verdicts,
)
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX
from tests.support.farm import FULL_FRAME

CAMERA = Camera(files="*", pens={"pen": FULL_FRAME})
MOUNTS = st.tuples(st.integers(0, 60), st.integers(1, 10), st.sampled_from([LEFT_BOX, RIGHT_BOX]))
ANSWERS = st.sampled_from(["confirmed", "rejected", "unsure"])


def make_event(start_s, duration_s, box):
    start_us = start_s * SECOND
    return CameraEvent(start_us, start_us + duration_s * SECOND, "barn", "pen", 0.9, box, start_us)


def make_verdict(index, answer, start_s, duration_s, box):
    start_us, end_us = start_s * SECOND, (start_s + duration_s) * SECOND
    region = Region(start_us=start_us, end_us=end_us, at_us=start_us, box=box)
    item = ReviewItem(camera="barn", kind="event", region=region)
    return Verdict(id=f"{index:03}", date=dt.date.min, item=item, region=region, answer=answer)


def apply_verdicts(events, verdicts):
    current_verdicts = select_current_verdicts(verdicts, {})
    return sorted(apply_verdicts_to_events(events, current_verdicts, "barn", CAMERA))


def is_overlapping(region, event):
    is_concurrent = region.start_us < event.end_us and event.start_us < region.end_us
    return is_concurrent and region.box == event.box


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(MOUNTS, unique=True, max_size=6), st.lists(st.tuples(ANSWERS, MOUNTS), max_size=6))
def test_confirmations_yield_events_and_unrelated_events_are_unchanged(mounts, answers):
    events = [make_event(*mount) for mount in mounts]
    verdicts = [
        make_verdict(index, answer, *mount) for index, (answer, mount) in enumerate(answers)
    ]
    result = apply_verdicts(events, verdicts)
    assert result == apply_verdicts(events[::-1], verdicts[::-1])

    current_verdicts = select_current_verdicts(verdicts, {})
    confirmations = [verdict for verdict in current_verdicts if verdict.answer == "confirmed"]
    regions = [get_event_region(event, CAMERA) for event in result if event.verdict == "confirmed"]
    assert len(regions) <= len(confirmations)
    for verdict in confirmations:
        assert any(matches_region(verdict, region) for region in regions)
    assert all(event.start_us <= event.box_at_us <= event.end_us for event in result)
    for event in events:
        if not any(is_overlapping(verdict.region, event) for verdict in verdicts):
            assert event in result


def test_short_rejection_does_not_apply_to_longer_overlapping_mount():
    [event] = apply_verdicts(
        [make_event(11, 6, LEFT_BOX)], [make_verdict(1, "rejected", 10, 2, LEFT_BOX)]
    )
    assert event.verdict == ""


def test_long_rejection_does_not_override_confirmation_inside_it():
    verdicts = [
        make_verdict(1, "confirmed", 12, 3, LEFT_BOX),
        make_verdict(2, "rejected", 10, 10, LEFT_BOX),
    ]
    [event] = apply_verdicts([make_event(12, 3, LEFT_BOX)], verdicts)
    assert event.verdict == "confirmed"


def test_two_confirmations_of_one_event_count_once():
    verdicts = [
        make_verdict(1, "confirmed", 10, 2, LEFT_BOX),
        make_verdict(2, "confirmed", 15, 2, LEFT_BOX),
    ]
    assert len(apply_verdicts([make_event(10, 8, LEFT_BOX)], verdicts)) == 1


def test_confirmation_merges_fragments_into_one_event():
    fragments = [make_event(10, 2, LEFT_BOX), make_event(14, 2, LEFT_BOX)]
    [event] = apply_verdicts(fragments, [make_verdict(1, "confirmed", 10, 6, LEFT_BOX)])
    assert (event.start_us, event.end_us) == (10 * SECOND, 16 * SECOND)
