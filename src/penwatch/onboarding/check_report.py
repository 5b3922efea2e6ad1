"""The result of `penwatch check` and its text format. Field names are `--json` keys."""

import datetime as dt
import textwrap
from collections import defaultdict
from typing import Literal

from pydantic import BaseModel

from penwatch.formatting import format_count, format_duration
from penwatch.onboarding.clock_skew import ClockReport
from penwatch.onboarding.sample import Cost, StreamFormat, format_cpu_time

MAX_EXAMPLES = 3
LINE_WIDTH = 100


class FileGroup(BaseModel):
    """Files that were excluded for the same reason."""

    reason: str
    count: int
    examples: list[str]

    def __str__(self) -> str:
        examples = ", ".join(self.examples)
        suffix = f" and {self.count - len(self.examples)} more" if self.count > MAX_EXAMPLES else ""
        return f"{format_count(self.count, 'file')}: {self.reason} ({examples}{suffix})"


class Problem(BaseModel):
    about: str
    message: str
    kind: Literal["settings", "work"] = "work"


class CameraReport(BaseModel):
    camera: str
    date: dt.date
    recordings: int = 0
    size_bytes: int = 0
    shared_with: dict[str, int] = {}
    """By other camera, the number of these recordings that its `files` glob also matches."""
    untimed: list[FileGroup] = []
    unreadable: list[FileGroup] = []
    skipped: list[FileGroup] = []
    format: StreamFormat | None = None
    clock: ClockReport = ClockReport()
    cost: Cost | None = None
    snapshot: str | None = None
    advice: list[str] = []

    def __str__(self) -> str:
        size = f", {_format_size(self.size_bytes)}" if self.recordings else ""
        rows = [("Files", f"{format_count(self.recordings, 'recording')} on {self.date}{size}")]
        rows += [("Shared", f"{count} with {name}") for name, count in self.shared_with.items()]
        excluded = {"Untimed": self.untimed, "Unread": self.unreadable, "Skipped": self.skipped}
        rows += [(title, str(group)) for title, groups in excluded.items() for group in groups]
        if stream := self.format:
            rows.append(("Sample", f"{format_duration(stream.sample_s)} of {stream.recording}"))
            rows.append(("Format", _format_stream(stream)))
        if self.recordings:
            rows += [("Clock", _format_clock(self.clock)), ("Skew", _format_skew(self.clock))]
        rows += [("Cost", _format_cost(self.cost))] if self.cost else []
        rows += [("Snapshot", self.snapshot)] if self.snapshot else []
        rows += [("" if index else "Advice", text) for index, text in enumerate(self.advice)]
        return "\n".join([f"Camera {self.camera}", *(format_row(*row) for row in rows)])


class CheckReport(BaseModel):
    site: str
    passed: dict[str, str] = {}
    """A description of each of `archive`, `output` and `model` that passed its check."""
    cameras: list[CameraReport] = []
    problems: list[Problem] = []

    def __str__(self) -> str:
        header = [f"Site {self.site}"]
        header += [format_row(title.capitalize(), text) for title, text in self.passed.items()]
        costs = [camera.cost for camera in self.cameras if camera.cost]
        if len(costs) > 1:
            cpu_s = sum(cost.decode_cpu_s + (cost.detect_cpu_s or 0) for cost in costs)
            total = f"about {format_cpu_time(cpu_s)} a day for {len(costs)} cameras"
            header.append(format_row("Cost", total))
        problem_count = len(self.problems)
        footer = [f"{format_count(problem_count, 'problem')}:" if problem_count else "No problems."]
        for problem in self.problems:
            footer.append(wrap_text("  - ", f"{problem.about}: {problem.message}"))
        return "\n\n".join(["\n".join(header), *map(str, self.cameras), "\n".join(footer)])


def group_by_reason(reasons_by_path: dict[str, str]) -> list[FileGroup]:
    paths_by_reason = defaultdict(list)
    for path, reason in sorted(reasons_by_path.items()):
        paths_by_reason[reason].append(path)
    return [
        FileGroup(reason=reason, count=len(paths), examples=paths[:MAX_EXAMPLES])
        for reason, paths in paths_by_reason.items()
    ]


def format_row(title: str, text: str) -> str:
    return wrap_text(f"  {title:<10}", text)


def wrap_text(prefix: str, text: str) -> str:
    """Wrap `text` with a hanging indent after `prefix`, without splitting paths."""
    wrapper = textwrap.TextWrapper(LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    wrapper.initial_indent, wrapper.subsequent_indent = prefix, " " * len(prefix)
    return wrapper.fill(text)


def _format_stream(stream: StreamFormat) -> str:
    key_frames = "at most one key frame"
    if stream.key_frames_s:
        low, high = (f"{seconds:.1f}".removesuffix(".0") for seconds in stream.key_frames_s)
        key_frames = f"key frames {low if low == high else f'{low} to {high}'} s apart"
    return (
        f"{stream.codec} in {stream.container}, {stream.width}x{stream.height}, "
        f"{stream.frames_per_s:g} fps, {stream.bits_per_s / 1e6:.2g} Mbit/s, {key_frames}"
    )


def _format_clock(clock: ClockReport) -> str:
    parts = [f"from the {' or the '.join(clock.sources)}"]
    if (lead_s := clock.stream_minus_name_s) is not None:
        lead = _format_offset(lead_s, "ahead of", "behind")
        parts.append(f"the stream's clock is {lead} the name")
    if (lag_s := clock.upload_lag_s) is not None:
        parts.append(f"files arrive {_format_offset(lag_s, 'after', 'before')} their end")
    return "; ".join(parts)


def _format_skew(clock: ClockReport) -> str:
    if (behind_s := clock.behind_s) is None:
        return "unknown"
    offset = _format_offset(behind_s, "behind", "ahead of") if behind_s else "none against"
    return f"{offset} {clock.reference}, by {clock.evidence}"


def _format_offset(offset_s: float, if_positive: str, if_negative: str) -> str:
    return f"{format_duration(abs(offset_s))} {if_negative if offset_s < 0 else if_positive}"


def _format_cost(cost: Cost) -> str:
    text = f"a day: {cost.archive_gb:.3g} GB, {format_cpu_time(cost.decode_cpu_s)} to decode"
    if cost.detect_cpu_s is not None:
        text += f", {format_cpu_time(cost.detect_cpu_s)} to detect"
    return text


def _format_size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.3g} MB"
