"""Write and read shards: a chunk's sampled frames as a Parquet file of JPEG bytes."""

from collections.abc import Iterator
from itertools import batched
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from penwatch.camera_health.collector import FrameStatsCollector
from penwatch.schemas.boxes import Image
from penwatch.schemas.recordings import Chunk, ChunkIndex
from penwatch.storage import Store
from penwatch.video.preprocessing import decode_jpeg
from penwatch.video.sampler import PartScanner

ROW_GROUP_SIZE = 256
SCHEMA = pa.schema(
    {"part": pa.int32(), "recording": pa.string(), "offset_us": pa.int64(), "jpeg": pa.binary()},
    metadata={"penwatch.format_version": "1"},
)


class ShardFrame(NamedTuple):
    part_index: int
    offset_us: int
    """The time since the start of the part."""
    image: Image


def write_shard(archive: Store, chunk: Chunk, file: IO[bytes]) -> ChunkIndex:
    """Sample the parts of `chunk` into `file`, and return the chunk's index."""
    scanners = [PartScanner(archive, part, chunk.sampling) for part in chunk.parts]
    collector = FrameStatsCollector(chunk)

    def iter_rows() -> Iterator[tuple[int, str, int, bytes]]:
        for part_index, scanner in enumerate(scanners):
            for frame in scanner.iter_frames():
                collector.add_frame(part_index, frame.at_us, frame.preview, frame.color_samples)
                yield part_index, scanner.part.recording.path, frame.at_us, frame.jpeg

    with pq.ParquetWriter(
        file, SCHEMA, compression="none", use_dictionary=["recording"], write_statistics=False
    ) as writer:
        for rows in batched(iter_rows(), ROW_GROUP_SIZE, strict=False):
            writer.write_batch(pa.record_batch(list(zip(*rows, strict=True)), schema=SCHEMA))
    return ChunkIndex(parts=collector.attach_stats([scanner.index for scanner in scanners]))


def read_shard(file: IO[bytes], batch_size: int) -> Iterator[list[ShardFrame]]:
    """Yield frames, decoded `batch_size` at a time so that they stay in the CPU cache."""
    for rows in batched(read_shard_rows(file), batch_size, strict=False):
        yield [ShardFrame(part, offset_us, decode_jpeg(jpeg)) for part, offset_us, jpeg in rows]


def read_shard_rows(file: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield `(part_index, offset_us, jpeg)` for each frame in the shard `file`."""
    columns = ["part", "offset_us", "jpeg"]
    shard = pq.ParquetFile(file, pre_buffer=False)
    for batch in shard.iter_batches(ROW_GROUP_SIZE // 4, columns=columns, use_threads=False):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
