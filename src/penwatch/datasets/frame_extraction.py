"""Extract frames from video clips as images for labeling."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import cv2

from penwatch.datasets.files import format_frame_name
from penwatch.errors import SettingsError
from penwatch.schemas.recordings import Recording
from penwatch.storage import open_store
from penwatch.video.decoder import Decoder
from penwatch.video.demuxer import Demuxer, UnreadableError


def extract_frames(clips: Sequence[Path], directory: Path, stride: int = 3) -> dict[str, int]:
    """Write every `stride`th frame of `clips` to `directory` as a JPEG. Return counts by clip."""
    if stride < 1:
        raise SettingsError(f"--every must be at least 1, not {stride}.")
    for clip in clips:
        if not clip.is_file():
            raise SettingsError(f"The clip {clip} is not a file.")
    ids = _assign_clip_ids(list(dict.fromkeys(clip.resolve() for clip in clips)))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return {str(clip): _extract_clip(clip, ids[clip], directory, stride) for clip in ids}
    except OSError as error:
        raise SettingsError(f"--out {directory} cannot be written: {error.strerror}.") from None


def _assign_clip_ids(clips: list[Path]) -> dict[Path, str]:
    """Use file stems, or relative paths if a recorder reuses a name in several directories."""
    if len({clip.stem for clip in clips}) == len(clips):
        return {clip: clip.stem for clip in clips}
    root = os.path.commonpath(clips)
    return {clip: "-".join(clip.relative_to(root).parts) for clip in clips}


def _extract_clip(clip: Path, clip_id: str, directory: Path, stride: int) -> int:
    frame_count = 0
    recording = Recording(clip.name, clip.stat().st_size, "", None, None)
    try:
        with closing(Demuxer(open_store(str(clip.parent)), recording)) as demuxer:
            for frame in islice(_iter_frames(demuxer), 0, None, stride):
                _write_jpeg(frame, directory / format_frame_name(clip_id, frame_count * stride))
                frame_count += 1
        if not frame_count:
            raise UnreadableError("no frame was decoded")
    except UnreadableError as error:
        raise SettingsError(f"The clip {clip} is unreadable: {error}.") from None
    return frame_count


def _iter_frames(demuxer: Demuxer) -> Iterator[av.VideoFrame]:
    decoder = Decoder(demuxer, all_cores=True)
    for gop in demuxer.iter_gops():
        yield from decoder.decode_packets(gop.packets)
    yield from decoder.flush()


def _write_jpeg(frame: av.VideoFrame, file: Path) -> None:
    jpeg = cv2.imencode(".jpg", frame.to_ndarray(format="bgr24"))[1].tobytes()
    if file.exists() and file.read_bytes() != jpeg:
        raise SettingsError(f"{file} is a different image and may be labeled. Use another --out.")
    file.write_bytes(jpeg)
