"""`TimestampUnwrapper` handles wraparounds, restarts and outliers."""

from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from penwatch.video.timestamps import PTS_WRAP_US, TimestampUnwrapper

FRAME_INTERVAL_US = 40_000


def unwrap_timestamps(timestamps_us):
    unwrapper = TimestampUnwrapper()
    return [unwrapper.unwrap_timestamp(*pair) for pair in pairwise([*timestamps_us, None])]


def make_timestamps(count, first_us=0):
    return [first_us + index * FRAME_INTERVAL_US for index in range(count)]


@given(st.lists(st.integers(1, 600_000_000), max_size=30), st.integers(0, 10**9))
def test_unwrapper_preserves_gaps_across_wraparound(deltas_us, wrap_at_us):
    expected = list(accumulate(deltas_us, initial=0))
    assert unwrap_timestamps([(at_us - wrap_at_us) % PTS_WRAP_US for at_us in expected]) == expected


@given(st.integers(2 * 10**6, PTS_WRAP_US // 2), st.integers(2, 20))
def test_unwrapper_continues_after_restart(first_us, count):
    timestamps_us = make_timestamps(count, first_us) + make_timestamps(5)
    assert unwrap_timestamps(timestamps_us) == make_timestamps(count + 5)


@given(st.integers(2, 18), st.integers(10**7, PTS_WRAP_US))
def test_unwrapper_ignores_single_outlier(index, outlier_us):
    timestamps_us = make_timestamps(20)
    timestamps_us[index] = outlier_us
    assert unwrap_timestamps(timestamps_us) == make_timestamps(20)
