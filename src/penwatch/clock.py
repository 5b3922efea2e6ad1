"""Time units and conversions. Integer microseconds keep sums exact; timestamps are Unix time."""

import datetime as dt
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from penwatch.errors import SettingsError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
SAMPLE_PERIOD_US = SECOND // 5
"""The period of the clock-aligned grid on which mounts are timed."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_DATE_RANGE_DAYS = 3660


def get_current_time_us() -> int:
    return time.time_ns() // 1000


def from_seconds(seconds: float) -> int:
    return round(seconds * SECOND)


def to_us(aware_datetime: datetime) -> int:
    return (aware_datetime - EPOCH) // timedelta(microseconds=1)


def to_datetime(at_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=at_us)


def to_local(at_us: int, zone: ZoneInfo) -> datetime:
    """Return the timestamp `at_us` as a naive wall-clock time in `zone`."""
    return to_datetime(at_us).astimezone(zone).replace(tzinfo=None)


def list_dates(first: dt.date, last: dt.date) -> list[dt.date]:
    """Return the dates from `first` to `last`, inclusive."""
    day_count = (last - first).days + 1
    if not 1 <= day_count <= MAX_DATE_RANGE_DAYS:
        raise SettingsError(f"The last date, {last}, must be 0 to 10 years after {first}.")
    return [first + dt.timedelta(days=offset) for offset in range(day_count)]


def parse_date(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text)
    except ValueError:
        raise SettingsError(f"{text!r} is not a date. Use ISO format: 2025-03-01.") from None
