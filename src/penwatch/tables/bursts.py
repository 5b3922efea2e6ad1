"""Group the `uncounted` rows of bursts, for the report, summary, alerts and review queue."""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from penwatch.clock import SECOND, to_us
from penwatch.formatting import format_count, format_duration
from penwatch.tables.parquet import Row
from penwatch.timeline.bursts import BURST_REASON, merge_burst_intervals


class Burst(NamedTuple):
    camera: str
    rows: list[Row]
    """Sorted by start time."""
    start_us: int
    end_us: int

    @property
    def duration_s(self) -> float:
        return (self.end_us - self.start_us) / SECOND


def describe_burst(track_count: int, duration_s: float) -> str:
    """Return the explanation that follows "check this camera" wherever farmers read it."""
    return (
        f"One spot looked like a mount {format_count(track_count, 'time')} in "
        f"{format_duration(duration_s)}, faster than animals can mount, so these were not counted. "
        "Look for something moving in the frame, and check the pen yourself."
    )


def list_bursts(uncounted: Iterable[Row]) -> list[Burst]:
    """Return the bursts in `uncounted`. A track that is in the rows of two days counts once."""
    rows_by_camera: dict[str, dict[tuple[int, ...], Row]] = defaultdict(dict)
    burst_rows = (row for row in uncounted if row["reason"] == BURST_REASON)
    for row in sorted(burst_rows, key=itemgetter("camera", "started_at")):
        key = to_us(row["started_at"]), to_us(row["ended_at"]), *row["box"]
        rows_by_camera[row["camera"]][key] = row
    return [
        Burst(camera, [rows[key] for key in rows if start_us <= key[0] < end_us], start_us, end_us)
        for camera, rows in rows_by_camera.items()
        for start_us, end_us in merge_burst_intervals((key[0], key[1]) for key in rows)
    ]
