"""The burst rule near its limits, and the confirmation budget."""

import random

import pytest

from penwatch.clock import HOUR, MINUTE, SAMPLE_PERIOD_US, SECOND
from penwatch.schemas.boxes import compute_iou
from penwatch.schemas.detections import (
    CameraDayResult,
    Detection,
    MountPosition,
    RecordingCoverage,
    Trigger,
)
from penwatch.schemas.recordings import Recording, Sampling
from penwatch.timeline.bursts import (
    filter_boundary_mounts,
    find_burst_mounts,
    select_adjacent_burst_mounts,
)
from penwatch.timeline.expiry import merge_expired_results
from penwatch.tracking.budget import split_jobs_by_budget
from penwatch.tracking.triggers import ConfirmationJob, TriggerConfig

BOX, OTHER_BOX = (0, 0, 0.5, 0.5), (0.6, 0.6, 0.9, 0.9)
SAMPLING = Sampling(2 * SECOND, 64, [])
CONFIG = TriggerConfig(0.25, 0.5, SAMPLING.max_gap_us, SAMPLING.spacing_us, 30 * SECOND)
DAY_US = 0, 24 * HOUR


def make_mounts(count, period_s, box=BOX, start_us=0):
    return [MountPosition(start_us + index * period_s * SECOND, box) for index in range(count)]


CASES = {
    # Name: the mounts that are in a burst, and the others.
    "29-mounts": ([], make_mounts(29, 5)),
    "30-mounts": (make_mounts(30, 5), []),
    "exactly-10-minutes": ([*make_mounts(29, 5), MountPosition(10 * MINUTE, BOX)], []),
    "over-10-minutes": ([], [*make_mounts(29, 5), MountPosition(10 * MINUTE + 1, BOX)]),
    "iou-at-limit": ([*make_mounts(29, 5), MountPosition(1, (0, 0, 0.25, 0.5))], []),
    "iou-below-limit": ([], [*make_mounts(29, 5), MountPosition(1, (0, 0, 0.249, 0.5))]),
    "two-regions": ([], make_mounts(29, 5) + make_mounts(29, 5, OTHER_BOX)),
    "mount-in-other-region": (make_mounts(40, 5), make_mounts(3, 50, OTHER_BOX)),
    "later-mount-in-same-region": (make_mounts(30, 5), [MountPosition(11 * MINUTE, BOX)]),
    "every-20-s-for-2-hours": (make_mounts(360, 20), []),
    "every-21-s-for-2-hours": ([], make_mounts(343, 21)),
    "60-an-hour-all-day": ([], make_mounts(1440, 60)),
    "9-in-100-s-hourly": (
        [],
        [mount for hour in range(24) for mount in make_mounts(9, 11, start_us=hour * HOUR)],
    ),
}


@pytest.mark.parametrize(("expected", "others"), CASES.values(), ids=CASES)
def test_find_burst_mounts_near_limits(expected, others):
    assert find_burst_mounts(others + expected) == set(expected)


@pytest.mark.parametrize(("extra_us", "expected_count"), [(0, 30), (1, 0)])
def test_unconfirmed_time_does_not_count_toward_window(extra_us, expected_count):
    mounts = [*make_mounts(29, 5), MountPosition(HOUR + extra_us, BOX)]
    unconfirmed = [(-HOUR, -MINUTE), (5 * MINUTE, 25 * MINUTE), (29 * MINUTE, 59 * MINUTE)]
    assert len(find_burst_mounts(mounts, unconfirmed)) == expected_count


def find_by_brute_force(mounts):
    burst = set()
    for anchor in mounts:
        similar = [mount for mount in mounts if compute_iou(mount.box, anchor.box) >= 0.5]
        for first in similar:
            window = {
                item for item in similar if 0 <= item.start_us - first.start_us <= 10 * MINUTE
            }
            if anchor in window and len(window) >= 30:
                burst |= window
    return burst


def test_bursts_match_brute_force_and_do_not_depend_on_day_boundary():
    rng, partial_count = random.Random(0), 0
    boxes = [(left, 0, left + 0.3, 0.3) for left in (0, 0.08, 0.16, 0.6)]
    for _ in range(25):
        times_us = [rng.randrange(-60, 60) * 15 * SECOND for _ in range(rng.randint(70, 130))]
        mounts = list({MountPosition(at_us, rng.choice(boxes)) for at_us in times_us})
        expected = find_by_brute_force(mounts)
        assert find_burst_mounts(mounts) == expected
        own = [mount for mount in mounts if mount.start_us >= 0]
        adjacent = select_adjacent_burst_mounts(filter_boundary_mounts(own, DAY_US), mounts, DAY_US)
        assert find_burst_mounts(own + adjacent).intersection(own) == expected.intersection(own)
        partial_count += bool(adjacent and len(expected) < len(mounts))
    assert partial_count >= 5


def make_jobs(scores, period_s, duration_s):
    return [
        ConfirmationJob(
            [
                Trigger(Detection((index * period_s + offset_s) * SECOND, item, BOX), 0.25)
                for offset_s, item in ((0, 0.25), (duration_s, score))
            ],
            [],
            SAMPLING,
            32 * SECOND,
        )
        for index, score in enumerate(scores)
    ]


@pytest.mark.parametrize(("job_count", "skipped_count"), [(9, 0), (1440, 0), (1441, 1)])
def test_budget_covers_60_longest_mounts_an_hour(job_count, skipped_count):
    jobs = make_jobs([0.9] * job_count, 59, 30)
    kept_count = job_count - skipped_count
    assert split_jobs_by_budget(jobs, DAY_US, CONFIG) == (jobs[:kept_count], jobs[kept_count:])


def test_budget_is_spent_best_score_first_in_any_order():
    rng = random.Random(0)
    jobs = make_jobs([rng.randint(30, 99) / 100 for _ in range(720)], 120, 118)
    selected, skipped = split_jobs_by_budget(jobs, DAY_US, CONFIG)
    assert len(selected) == 404  # 1,440 x 34.4 s, at 122.4 s each.
    selected_scores, skipped_scores = (
        [job.triggers[-1].detection.score for job in group] for group in (selected, skipped)
    )
    assert min(selected_scores) >= max(skipped_scores)
    assert split_jobs_by_budget(jobs[::-1], DAY_US, CONFIG) == (selected[::-1], skipped[::-1])
    full_pass = CONFIG._replace(scan_period_us=SAMPLE_PERIOD_US)
    assert split_jobs_by_budget(jobs, DAY_US, full_pass) == (jobs, [])


def test_unconfirmed_intervals_of_expired_recordings_are_retained():
    recording = RecordingCoverage(Recording("old.mp4", 1, "1", HOUR, "name"), 2 * HOUR, [], None)
    expired, stale, current = ((at_us, at_us + MINUTE) for at_us in (HOUR, 3 * HOUR, 4 * HOUR))
    previous = CameraDayResult(recordings=[recording], unconfirmed=[expired, stale])
    result = CameraDayResult(unconfirmed=[current])
    merged = merge_expired_results(result, previous, {"old.mp4"}, SECOND)
    assert merged.unconfirmed == [expired, current]
