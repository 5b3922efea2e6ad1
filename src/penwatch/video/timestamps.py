"""Convert a stream's timestamps, which wrap, restart and get corrupted, to elapsed time."""

from penwatch.clock import HOUR, SECOND

PTS_WRAP_US = 2**33 * SECOND // 90_000
MAX_REORDERING_US = SECOND
MAX_GAP_US = 12 * HOUR
DEFAULT_FRAME_INTERVAL_US = SECOND // 25
DAHUA_WRAP_MS = 1 << 16


class TimestampUnwrapper:
    """Maps timestamps, in decoding order, to the time since the first packet.

    A forward jump is a gap in the footage. A backward jump is a restart, and time continues.
    The state depends only on recent packets, so any starting key frame gives the same deltas.
    """

    def __init__(self) -> None:
        self.frame_interval_us = DEFAULT_FRAME_INTERVAL_US
        self._offset_us: int | None = None
        self._latest_us = 0

    def unwrap_timestamp(self, timestamp_us: int | None, next_timestamp_us: int | None) -> int:
        """Return the elapsed time at `timestamp_us`. `next_timestamp_us` exposes an outlier."""
        if self._offset_us is None:
            if timestamp_us is not None:
                self._offset_us = -timestamp_us
            return 0
        if timestamp_us is None or self._is_outlier(timestamp_us, next_timestamp_us):
            self._latest_us += self.frame_interval_us
            return self._latest_us
        delta_us = timestamp_us + self._offset_us - self._latest_us
        if abs(delta_us + PTS_WRAP_US) < HOUR:
            self._offset_us += PTS_WRAP_US
        elif not -self._tolerance_us <= delta_us <= MAX_GAP_US:
            self._offset_us += self.frame_interval_us - delta_us
        elif 0 < delta_us <= MAX_REORDERING_US:
            self.frame_interval_us = delta_us
        elif delta_us < 0:  # A reordered frame, displayed before the latest.
            self.frame_interval_us = min(self.frame_interval_us, -delta_us)
        self._latest_us = max(self._latest_us, timestamp_us + self._offset_us)
        return timestamp_us + self._offset_us

    @property
    def _tolerance_us(self) -> int:
        return max(MAX_REORDERING_US, 4 * self.frame_interval_us)

    def _is_outlier(self, timestamp_us: int, next_us: int | None) -> bool:
        """Return whether `timestamp_us` is far from two neighbors that agree with each other."""
        expected_us = self._latest_us - (self._offset_us or 0)
        if abs(timestamp_us - expected_us) <= self._tolerance_us or next_us is None:
            return False
        return abs(next_us - expected_us) <= self._tolerance_us < abs(timestamp_us - next_us)


class DahuaCounter:
    """Times Dahua frames, which have a clock in seconds and a 16-bit millisecond counter.

    FFmpeg assumes that the first frame it reads is on a whole second, so its deltas depend on
    where reading began. Here the counter gives the deltas, and the clock only resolves long jumps.
    """

    def __init__(self) -> None:
        self._last_clock_ms: int | None = None
        self._last_counter_ms = self._elapsed_ms = 0

    def compute_timestamp(self, clock_ms: int | None, counter_bytes: bytes) -> int | None:
        if clock_ms is None:
            return None
        counter_ms = int.from_bytes(counter_bytes, "little")
        if self._last_clock_ms is not None:
            clock_delta_ms = clock_ms - self._last_clock_ms
            delta_ms = counter_ms - self._last_counter_ms
            delta_ms += round((clock_delta_ms - delta_ms) / DAHUA_WRAP_MS) * DAHUA_WRAP_MS
            is_plausible = delta_ms != 0 and abs(delta_ms - clock_delta_ms) < 2000
            self._elapsed_ms += delta_ms if is_plausible else clock_delta_ms
        self._last_clock_ms, self._last_counter_ms = clock_ms, counter_ms
        return self._elapsed_ms * 1000
