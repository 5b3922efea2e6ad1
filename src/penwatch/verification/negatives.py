"""List the unlabeled frames to mine for hard negatives: a directory's images or a site's shards."""

import datetime as dt
import logging
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import portion

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, to_us
from penwatch.datasets import Example, read_image
from penwatch.datasets.files import get_natural_sort_key, list_images, parse_day
from penwatch.errors import SettingsError
from penwatch.intervals import merge_intervals
from penwatch.schemas.boxes import Floats, Image
from penwatch.schemas.recordings import Chunk, Sampling
from penwatch.site import Site, load_site
from penwatch.storage.plans import get_output, get_shard_key
from penwatch.storage.store import ChangedError, NotFoundError
from penwatch.tables.parquet import is_counted, read_rows
from penwatch.tables.verdict_store import read_verdicts
from penwatch.video.crops import crop_box
from penwatch.video.index import (
    CameraIndex,
    RecordingCatalog,
    filter_indexed_chunks,
    load_camera_index,
)
from penwatch.video.preprocessing import decode_jpeg, mask_regions
from penwatch.video.reader import FixedRateReader
from penwatch.video.shards import read_shard_rows

logger = logging.getLogger(__name__)

MAX_FRAMES = 6000
MAX_DAYS = 7
MAX_SHARDS = 64
MOUNT_MARGIN_US = 10 * SECOND


class UnlabeledFrame(NamedTuple):
    name: str
    read_image: Callable[[], Image]
    """Returns the frame at the detector's input size or larger."""
    read_crop: Callable[[Floats, int], Image | None]
    """Calls `crop_box` on the full-size frame. Returns None if the recording has expired."""

    @classmethod
    def from_file(cls, path: Path) -> UnlabeledFrame:
        def read_crop(box: Floats, crop_px: int) -> Image:
            return crop_box(read_image(path), box, crop_px)

        return cls(str(path), partial(read_image, path), read_crop)


class _Shard(NamedTuple):
    date: dt.date
    chunk: Chunk
    camera_index: CameraIndex
    mounts: portion.Interval
    """The camera times that may show a mount."""


def list_unlabeled_frames(source: str | Path, held_out: Iterable[Example]) -> list[UnlabeledFrame]:
    """Sample the directory or site file `source`, in name or time order.

    A site's days are skipped if they have an image in `held_out`.
    """
    source, rng = Path(source), random.Random(0)
    if source.is_dir():
        if not (paths := list_images(source)):
            raise SettingsError(f"--negatives {source} has no images. See `penwatch frames`.")
        paths = sorted(_sample_items(paths, MAX_FRAMES, rng), key=get_natural_sort_key)
        for path in paths:
            read_image(path)  # Raises for a corrupt image.
        return list(map(UnlabeledFrame.from_file, paths))
    if not source.is_file():
        raise SettingsError(f"--negatives {source} is neither a directory nor a site file.")
    site, excluded_days = load_site(source), {parse_day(example.path) for example in held_out}
    dates = get_output(site).list_dates(get_output(site).get_review_prefix())
    dates = [date for date in dates if date.isoformat() not in excluded_days][-MAX_DAYS:]
    shards = [shard for date in dates for shard in _iter_shards(site, date)]
    shards = _sample_items(shards, MAX_SHARDS, rng)
    if not shards:
        logger.warning("%s has no shards outside the held-out days, so no negatives.", site.site)
    return [
        frame
        for shard in shards
        for frame in _sample_items([*_iter_frames(site, shard)], MAX_FRAMES // len(shards), rng)
    ]


def _sample_items[Item](items: list[Item], max_count: int, rng: random.Random) -> list[Item]:
    indexes = rng.sample(range(len(items)), min(max_count, len(items)))
    return [items[index] for index in sorted(indexes)]


def _iter_shards(site: Site, date: dt.date) -> Iterator[_Shard]:
    output = get_output(site)
    for name in site.get_cameras(date):
        if catalog := output.load_optional(output.get_catalog_key(date, name), RecordingCatalog):
            chunks = filter_indexed_chunks(output, catalog.chunks)
            keys = output.filter_existing(get_shard_key(output, chunk) for chunk in chunks)
            index, mounts = load_camera_index(output, chunks), _find_mount_times(site, date, name)
            for chunk in chunks:
                if get_shard_key(output, chunk) in keys:
                    yield _Shard(date, chunk, index, mounts)


def _find_mount_times(site: Site, date: dt.date, camera_name: str) -> portion.Interval:
    """Return the times near the events and verdicts in a camera's pens that nobody rejected."""
    output, cameras = get_output(site), site.get_cameras(date)
    pens, offset_us = cameras[camera_name].pens.keys(), cameras[camera_name].offset_us
    intervals = []
    for verdict in read_verdicts(output, [date]):
        camera = cameras.get(verdict.item.camera)
        if camera and pens & camera.pens.keys() and verdict.answer != "rejected":
            region = verdict.region.shift_by(camera.offset_us)
            intervals.append((region.start_us, region.end_us))
    with suppress(NotFoundError):  # `bootstrap` publishes no tables.
        events = filter(is_counted, read_rows(output, "events", date))
        intervals += [
            (to_us(row["started_at"]), to_us(row["ended_at"]))
            for row in events
            if row["pen"] in pens
        ]
    return merge_intervals(
        (start_us - offset_us - MOUNT_MARGIN_US, end_us - offset_us + MOUNT_MARGIN_US)
        for start_us, end_us in intervals
    )


def _iter_frames(site: Site, shard: _Shard) -> Iterator[UnlabeledFrame]:
    output, day, chunk = get_output(site), site.get_day(shard.date), shard.chunk
    camera = site.get_cameras(shard.date)[chunk.camera]
    sampling = chunk.sampling._replace(ignore=[*chunk.sampling.ignore, *camera.ignore])
    with closing(output.store.open(get_shard_key(output, chunk))) as file:
        for part_index, offset_us, jpeg in read_shard_rows(file):
            if (origin_us := shard.camera_index.origins_us.get(chunk.parts[part_index])) is None:
                continue
            at_us = -(-(origin_us + offset_us) // SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US
            if day.start_us <= at_us + camera.offset_us < day.end_us and at_us not in shard.mounts:
                yield UnlabeledFrame(
                    f"{chunk.parts[part_index].recording.path} at {offset_us / SECOND:.0f} s",
                    partial(_decode_masked, jpeg, sampling),
                    partial(_read_archive_crop, site.archive, shard.camera_index, sampling, at_us),
                )


def _decode_masked(jpeg: bytes, sampling: Sampling) -> Image:
    image = decode_jpeg(jpeg)
    mask_regions(image, sampling.ignore)
    return image


def _read_archive_crop(
    archive_url: str, index: CameraIndex, sampling: Sampling, at_us: int, box: Floats, crop_px: int
) -> Image | None:
    """Crop the recording: a verifier would learn that a shard's lower resolution is no mount."""
    segments = index.get_segments(at_us, at_us + SAMPLE_PERIOD_US)
    with closing(FixedRateReader(archive_url, segments, sampling)) as reader:
        try:
            return reader.get_crop_at(at_us, box.tolist(), crop_px)
        except NotFoundError, ChangedError:
            return None
