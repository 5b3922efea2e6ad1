"""The published tables' schemas: the one source for writers, readers and the reference page."""

from typing import NamedTuple

import pyarrow as pa

FORMAT_VERSION = 1

TEXT, COUNT, NUMBER, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
UTC, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
DATE = pa.date32()
_LOCAL_DESCRIPTION = "The same time in the site's time zone"


class Column(NamedTuple):
    name: str
    type: pa.DataType
    description: str


class Table(NamedTuple):
    name: str
    one_row_per: str
    columns: list[Column]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])


def _define_time_columns(prefix: str, description: str) -> list[Column]:
    return [
        Column(f"{prefix}_at", UTC, description),
        Column(f"{prefix}_local", LOCAL, _LOCAL_DESCRIPTION),
    ]


def _define_table(name: str, one_row_per: str, *columns: Column) -> Table:
    return Table(name, one_row_per, [*columns, _RUN_ID])


_RUN_ID = Column("run_id", TEXT, "The run that wrote the row")
_PEN = Column("pen", TEXT, "The pen's key in the site file")
_CAMERA = Column("camera", TEXT, "The camera's key in the site file")
_MODEL = Column("model_version", TEXT, "`NAME/VERSION`, or a file name and its digest")
_TRACK_COLUMNS = [
    *_define_time_columns("started", "Start time"),
    *_define_time_columns("ended", "End time"),
    Column("duration_s", NUMBER, "Duration"),
    Column("confidence", NUMBER, "Mean detector score, from 0 to 1. Null if a reviewer added it"),
    Column("camera", TEXT, "The camera that recorded most of it; the source of its times and box"),
    Column("box", pa.list_(NUMBER), "Left, top, right and bottom, as fractions of the frame"),
    Column("box_at", UTC, "Time of the highest-scoring frame, to which `box` refers"),
    Column("recording", TEXT, "The file in which it starts, relative to `archive`"),
    Column("offset_s", NUMBER, "Offset of its start in `recording`"),
]
_COUNT_COLUMNS = [
    Column("mounts", COUNT, "Number of mounts that started. Null if nothing was observed"),
    Column("mounting_s", NUMBER, "Total duration of those mounts. Null if nothing was observed"),
    Column("observed_s", NUMBER, "Time observed by any of the pen's cameras"),
    Column("fully_observed_s", NUMBER, "Time observed by all of the pen's cameras, none turned"),
    Column("status", TEXT, "`mounting`, `quiet` (fully observed), `partly_watched` or `unwatched`"),
]

EVENTS = _define_table(
    "events",
    "mount, in the day of its start",
    Column("event_id", TEXT, "Stable across runs on the same inputs"),
    _PEN,
    *_TRACK_COLUMNS,
    Column("cameras", pa.list_(TEXT), "All cameras that recorded it"),
    Column("clip", TEXT, "Path of its clip, relative to `output`. Null past the clip budget"),
    Column("verdict", TEXT, "`confirmed`, `unsure`, `rejected` (not counted or in a heat) or null"),
    Column("heat_id", TEXT, "The heat that it belongs to, if any"),
    _MODEL,
)
HEATS = _define_table(
    "heats",
    "bout of mounting in a pen, in the day of its onset",
    Column("heat_id", TEXT, "Stable while its pen and onset are unchanged"),
    _PEN,
    *_define_time_columns("onset", "Start of its first mount"),
    *_define_time_columns("last_mount", "Start of its latest mount, possibly on a later day"),
    Column("mounts", COUNT, "Number of its mounts, over all days"),
    Column("inseminate_from", UTC, "Start of the insemination window"),
    Column("inseminate_from_local", LOCAL, _LOCAL_DESCRIPTION),
    Column("inseminate_until", UTC, "End of the insemination window"),
    Column("inseminate_until_local", LOCAL, _LOCAL_DESCRIPTION),
    Column("return_expected_on", DATE, "Expected date of the next heat, absent conception"),
    Column("return_from", DATE, "Earliest date of the next heat"),
    Column("return_until", DATE, "Latest date of the next heat"),
    Column("onset_uncertain", FLAG, "Whether it may have started earlier, in unobserved time"),
    Column("several_animals", FLAG, "Whether it is part of a bout longer than `longest_heat_h`"),
)
UNCOUNTED = _define_table(
    "uncounted",
    "track that scored as a mount and is not counted as one",
    Column("reason", TEXT, "`too_long`, `single_frame`, `outside_pens`, `burst` or `verifier`"),
    Column("pen", TEXT, "The pen's key. Null outside all pens"),
    *_TRACK_COLUMNS,
)
TIMELINE = _define_table(
    "timeline",
    "pen and 15-minute interval",
    _PEN,
    *_define_time_columns("starts", "Start of the interval"),
    *_COUNT_COLUMNS,
)
PEN_DAYS = _define_table(
    "pen_days",
    "pen and day",
    _PEN,
    Column("pen_name", TEXT, "The pen's display name, or else its key"),
    *_COUNT_COLUMNS,
    Column("day_s", NUMBER, "Length of the day: 23, 24 or 25 hours, or less if incomplete"),
    *_define_time_columns("first_mount", "Start of the first mount"),
    *_define_time_columns("last_mount", "Start of the last mount"),
)
COVERAGE = _define_table(
    "coverage",
    "camera and interval; a camera's rows partition its day",
    _CAMERA,
    *_define_time_columns("started", "Start of the interval"),
    *_define_time_columns("ended", "End of the interval"),
    Column("duration_s", NUMBER, "Duration"),
    Column("status", TEXT, "`observed`, `missing`, `unreadable` or `blind`"),
    Column("reason", TEXT, "Why the interval was not observed"),
)
CAMERA_DAYS = _define_table(
    "camera_days",
    "camera and day",
    _CAMERA,
    Column("observed_s", NUMBER, "Time in which its frames showed a scene and were scored"),
    Column("missing_s", NUMBER, "Time without a recording"),
    Column("unreadable_s", NUMBER, "Time that could not be decoded or confirmed, or in a burst"),
    Column("blind_s", NUMBER, "Time with black, covered or frozen frames"),
    Column(
        "turned_s",
        NUMBER,
        "Time in which its pen outlines did not match the scene, observed or not",
    ),
    *_define_time_columns("turned", "When it turned (the day's start if earlier), or null"),
    Column("turned_by", NUMBER, "Scene displacement, as a fraction of the frame; 1 if unmatched"),
    Column("still_turned", FLAG, "Whether it was turned at the day's last observation"),
    Column("confirmed", COUNT, "Number of the model's events that a reviewer confirmed"),
    Column("rejected", COUNT, "Number of the model's events that a reviewer rejected"),
    Column("mean_score", NUMBER, "Mean score of the tracked detections. Null if there are none"),
)
RECORDINGS = _define_table(
    "recordings",
    "file that overlaps the day, or whose time is unknown",
    Column("path", TEXT, "Path relative to `archive`"),
    _CAMERA,
    Column("size_bytes", COUNT, "File size"),
    *_define_time_columns("started", "Start time. Null if unknown"),
    *_define_time_columns("ended", "End of the decoded video. Null if none was decoded"),
    Column("clock", TEXT, "Source of the start time"),
    Column("status", TEXT, "`read`, `partly_read`, `unreadable`, `untimed` or `skipped`"),
    Column("reason", TEXT, "Why the file was not fully read"),
    Column("expired", FLAG, "Whether it was removed from the archive after it was read"),
)
RUNS = _define_table(
    "runs",
    "run that published the day; it is written after the other tables",
    Column("planned_at", UTC, "When the run listed the archive"),
    Column("finished_at", UTC, "When the run built the tables"),
    Column("complete", FLAG, "Whether the day was over when the archive was listed"),
    Column("revision", COUNT, "Number of times the day was republished from the same listing"),
    Column("penwatch_version", TEXT, "Version of penwatch"),
    _MODEL,
    Column("model_simulated", FLAG, "Whether the model was trained on simulated footage"),
    Column("threshold", NUMBER, "Minimum score of a counted detection"),
    Column("settings", TEXT, "The site file, as JSON"),
    Column("recordings", COUNT, "Rows in `recordings`"),
    Column("events", COUNT, "Rows in `events`, excluding rejected events"),
    Column("heats", COUNT, "Rows in `heats`"),
    Column("outside_pens", COUNT, "Tracks outside every pen"),
    Column("too_long", COUNT, "Tracks longer than `longest_mount_s`"),
    Column("observed_s", NUMBER, "Observed time, summed over cameras"),
    Column("unobserved_s", NUMBER, "Unobserved time, summed over cameras"),
    Column("discover_s", NUMBER, "Time spent in `discover`"),
    Column("shard_s", NUMBER, "Time spent in `shard`"),
    Column("detect_s", NUMBER, "Time spent in `detect`"),
    Column("aggregate_s", NUMBER, "Time spent in `aggregate`, up to publishing"),
)

_TABLES = EVENTS, HEATS, UNCOUNTED, TIMELINE, PEN_DAYS, COVERAGE, CAMERA_DAYS, RECORDINGS, RUNS
TABLES = {table.name: table for table in _TABLES}
