"""Count the corrupted key frames of the default footage that the decoder rejects.

python -m benchmarks.damage
"""

import random
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks.footage import Stream, make_archive
from penwatch.schemas.recordings import Recording
from penwatch.storage import open_store
from penwatch.video.decoder import Decoder
from penwatch.video.demuxer import Demuxer

TRIAL_COUNT = 100
HEADERS_BYTES = 3000
SECTOR_BYTES, DATAGRAM_BYTES = 4096, 1400

rng = random.Random(0)
CORRUPTIONS: dict[str, Callable[[bytes], bytes]] = {
    "a sector zeroed": lambda data: bytes(SECTOR_BYTES) + data[SECTOR_BYTES:],
    "a sector overwritten": lambda data: rng.randbytes(SECTOR_BYTES) + data[SECTOR_BYTES:],
    "a datagram lost": lambda data: data[DATAGRAM_BYTES:],
    "a byte changed": lambda data: bytes([data[0] ^ 0x55]) + data[1:],
    "cut short": lambda data: b"",
}


def count_rejected(
    demuxer: Demuxer, key_frames: list[bytes], corrupt: Callable[[bytes], bytes]
) -> int:
    decoder, rejected_count = Decoder(demuxer), 0
    for key_frame in rng.choices(key_frames, k=TRIAL_COUNT):
        offset = rng.randrange(HEADERS_BYTES, len(key_frame) - SECTOR_BYTES)
        packet = av.Packet(key_frame[:offset] + corrupt(key_frame[offset:]))
        packet.pts, packet.is_keyframe = 0, True
        rejected_count += not [*decoder.decode_packets([packet]), *decoder.flush()]
    return rejected_count


def main() -> None:
    for stream in Stream(codec="h264"), Stream(codec="hevc"):
        with TemporaryDirectory() as temporary_directory:
            # Unlike MP4, a program stream has no length fields that would reveal the corruption.
            archive_options = {"hours": 1 / 90, "mounts_per_hour": 270}
            make_archive(
                Path(temporary_directory), container="hikvision", stream=stream, **archive_options
            )
            path = next(Path(temporary_directory).iterdir())
            recording = Recording(path.name, path.stat().st_size, "", 0, "name")
            with closing(Demuxer(open_store(temporary_directory), recording)) as demuxer:
                key_frames = [bytes(gop.packets[0]) for gop in demuxer.iter_gops()]
                for name, corrupt in CORRUPTIONS.items():
                    rejected_count = count_rejected(demuxer, key_frames, corrupt)
                    print(f"{stream.codec}, {name}: {rejected_count} of {TRIAL_COUNT}")


if __name__ == "__main__":
    main()
