"""Build the next version of a site's dataset from its verdicts."""

import datetime as dt
import io
from collections import Counter
from pathlib import Path

from PIL import Image
from pydantic import BaseModel

from penwatch.clock import SECOND
from penwatch.console import track_progress
from penwatch.errors import SettingsError
from penwatch.formatting import format_count
from penwatch.labeling.export import DatasetEntry, build_label_files, format_data_yaml, list_splits
from penwatch.labeling.labels import LabeledFrame, list_labeled_frames
from penwatch.labeling.review_day import ReviewDay
from penwatch.labeling.splits import SplitAssignments, VerdictCounts, update_split_assignments
from penwatch.schemas.stored import compute_digest
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.local import LocalStore
from penwatch.storage.plans import get_output
from penwatch.tables.verdict_store import list_reviewed_dates
from penwatch.video.preprocessing import decode_jpeg, encode_jpeg, mask_regions

TIME_BUCKET_US = 30 * SECOND  # Keeps the views of one mount from several cameras in one split.
VAL_BUCKET_STRIDE = 8  # Until there is a validation day, every 8th bucket with a mount is `val`.


class SplitCounts(BaseModel):
    days: list[dt.date]
    pictures: int
    mounts: int
    rejected: int
    quiet_pictures: int

    def __str__(self) -> str:
        size = f"{format_count(self.pictures, 'image')} of {format_count(len(self.days), 'day')}"
        mounts = format_count(self.mounts, "mount")
        return f"{size}: {mounts}, {self.rejected} rejected, {self.quiet_pictures} quiet"


class DatasetVersion(BaseModel):
    """The result of `penwatch dataset`. Field names are `--json` keys."""

    dataset: str
    version: str
    is_new: bool
    sides: dict[str, SplitCounts]  # By split.
    boxes_by_person: int
    boxes_by_model: int
    without_footage: int  # Verdicts whose recordings expired before their frames were stored.

    def __str__(self) -> str:
        lines = [f"Version {self.version}{'' if self.is_new else ', unchanged'}:"]
        lines += [f"  {split:<6}{counts}" for split, counts in self.sides.items()]
        lines.append(
            f"People drew or accepted {self.boxes_by_person} of the boxes; "
            f"{self.boxes_by_model} are model-labelled."
        )
        if "test" not in self.sides:
            lines.append("There is no test day yet. It takes confirmed mounts on a further day.")
        if expired_count := self.without_footage:
            lines.append(f"{format_count(expired_count, 'verdict')} had no footage left to use.")
        return "\n".join([*lines, f"Dataset: {self.dataset}"])


def build_dataset(site: Site, *, simulated: bool = False) -> DatasetVersion:
    """Write an immutable dataset version, or return the one that has the same content.

    `simulated` marks the dataset, and the models trained on it, as made from simulated footage.
    """
    output = get_output(site)
    output.store.check_access()
    frames, expired_count = collect_labeled_frames(site)
    if not any(frame.labels for frame in frames):
        raise SettingsError(
            f"{site.site} has no confirmed mount with frames. Confirm some in `penwatch review`."
        )
    entries = _split_frames(frames, update_split_assignments(output, _count_verdicts(frames)))
    content = [(path, frame.key, frame.mask, frame.labels) for path, frame, _ in entries]
    version = _resolve_version(output, compute_digest(content, simulated)[:8])
    prefix = f"{output.get_datasets_prefix()}{version}"
    data_yaml_key = f"{prefix}/data.yaml"  # Written last, so it marks the version as complete.
    is_new = not output.store.get_version(data_yaml_key)
    if is_new:
        _write_entries(output, prefix, entries)
        output.store.write(data_yaml_key, format_data_yaml(entries, simulated).encode())
    source_counts = Counter(label.source for frame in frames for label in frame.labels)
    return DatasetVersion(
        dataset=f"{output.url}/{prefix}",
        version=version,
        is_new=is_new,
        sides={split: _count_split(entries, split) for split in list_splits(entries)},
        boxes_by_person=source_counts["person"],
        boxes_by_model=source_counts["model"],
        without_footage=expired_count,
    )


def collect_labeled_frames(site: Site) -> tuple[list[LabeledFrame], int]:
    """Return the labeled frames of all days, and the number of verdicts without footage."""
    dates, frames, expired_count = list_reviewed_dates(get_output(site)), [], 0
    with track_progress("Collecting the verdicts' frames", max(1, len(dates))) as set_progress:
        for done_count, date in enumerate(dates, 1):
            day_frames, day_expired_count = list_labeled_frames(ReviewDay(site, date))
            frames += day_frames
            expired_count += day_expired_count
            set_progress(done_count)
    return frames, expired_count


def read_masked_jpeg(output: Output, frame: LabeledFrame) -> bytes:
    """Read `frame` with its camera's current mask, which may be newer than the stored JPEG."""
    jpeg = output.store.read(frame.key)
    if not frame.mask:
        return jpeg
    image = decode_jpeg(jpeg)
    mask_regions(image, frame.mask)
    return encode_jpeg(image)


def copy_dataset(site: Site, dataset: DatasetVersion, directory: Path) -> None:
    """Copy the files of `dataset` into `directory`, which must be empty or missing."""
    if directory.is_file() or any(directory.glob("*")):
        raise SettingsError(f"--out {directory} is not empty. Give a new directory.")
    output, target = get_output(site), LocalStore(directory.resolve())
    prefix = f"{output.get_datasets_prefix()}{dataset.version}/"
    target.check_access(create=True)
    keys = [entry.key for entry in output.store.list_objects(prefix)]
    output.map_requests(
        lambda key: target.write(key.removeprefix(prefix), output.store.read(key)), keys
    )


def _count_verdicts(frames: list[LabeledFrame]) -> dict[dt.date, VerdictCounts]:
    verdicts = {frame.verdict for frame in frames if frame.verdict}
    totals = Counter(verdict.date for verdict in verdicts)
    mounts = Counter(verdict.date for verdict in verdicts if verdict.answer == "confirmed")
    return {frame.date: VerdictCounts(totals[frame.date], mounts[frame.date]) for frame in frames}


def _split_frames(frames: list[LabeledFrame], splits: SplitAssignments) -> list[DatasetEntry]:
    """Give each frame its day's split, and hold out time buckets if no `val` day has a mount."""
    positives = [frame for frame in frames if frame.labels]
    val_buckets = set()
    if not any(splits[frame.date] == "val" for frame in positives):
        buckets = {_get_bucket(frame) for frame in positives if splits[frame.date] == "train"}
        val_buckets = set(sorted(buckets)[VAL_BUCKET_STRIDE // 2 :: VAL_BUCKET_STRIDE])
    entries = []
    for frame in frames:
        is_held_out = splits[frame.date] == "train" and _get_bucket(frame) in val_buckets
        entries.append(DatasetEntry.from_frame(frame, "val" if is_held_out else splits[frame.date]))
    return sorted(entries, key=lambda entry: entry.path)


def _get_bucket(frame: LabeledFrame) -> int:
    return frame.clip_start_us // TIME_BUCKET_US


def _resolve_version(output: Output, digest: str) -> str:
    """Return the version `NNNN-DIGEST` that exists for `digest`, or else the next one."""
    prefixes = output.store.list_prefixes(output.get_datasets_prefix())
    names = (prefix.split("/")[-2] for prefix in prefixes)
    versions = sorted(name for name in names if name[:4].isdecimal())
    next_version = f"{int(versions[-1][:4]) + 1 if versions else 1:04}-{digest}"
    return next((version for version in versions if version.endswith(digest)), next_version)


def _write_entries(output: Output, prefix: str, entries: list[DatasetEntry]) -> None:
    def write_image(entry: DatasetEntry) -> tuple[str, tuple[int, int]]:
        jpeg = read_masked_jpeg(output, entry.frame)
        output.store.write(f"{prefix}/{entry.path}", jpeg)
        return entry.path, Image.open(io.BytesIO(jpeg)).size

    files = build_label_files(entries, dict(output.map_requests(write_image, entries)))
    contents = {f"{prefix}/{path}": text.encode() for path, text in files.items()}
    output.map_requests(lambda key: output.store.write(key, contents[key]), contents)


def _count_split(entries: list[DatasetEntry], split: str) -> SplitCounts:
    frames = [entry.frame for entry in entries if entry.split == split]
    verdict_counts = Counter(role for role, _ in {(frame.role, frame.verdict) for frame in frames})
    return SplitCounts(
        days=sorted({frame.date for frame in frames}),
        pictures=len(frames),
        mounts=verdict_counts["mount"],
        rejected=verdict_counts["rejected"],
        quiet_pictures=sum(1 for frame in frames if frame.role == "quiet"),
    )
