"""Dahua and Matroska files, and bundles, built to their published layouts."""

import io
import struct
import tarfile
import zipfile
from datetime import timedelta

import av

from penwatch.simulation.recorder import TICKS_PER_S
from tests.support.color_detector import HEIGHT, WIDTH


def build_dav(frames, started, fps=10):
    """Wrap H.264 `frames` in DHAV packets, stamped with local times from `started`."""
    data = b""
    for index, frame in enumerate(frames):
        frame_time = started + timedelta(seconds=frame.pts / TICKS_PER_S)
        packed_time = (frame_time.year - 2000) << 26 | frame_time.month << 22 | frame_time.day << 17
        packed_time |= frame_time.hour << 12 | frame_time.minute << 6 | frame_time.second
        extension = bytes([0x80, 0, WIDTH // 8, HEIGHT // 8, 0x81, 0, 2, fps])
        length = 24 + len(extension) + len(frame.data) + 8
        frame_type, time_ms = 0xFD if frame.is_key else 0xFC, frame.pts // 90 % 65536
        data += struct.pack(
            "<4sB3xIIIHBx", b"DHAV", frame_type, index, length, packed_time, time_ms, len(extension)
        )
        data += extension + frame.data + struct.pack("<4sI", b"dhav", length)
    return data


def build_matroska(mp4, created_utc):
    buffer = io.BytesIO()
    with av.open(str(mp4)) as source, av.open(buffer, "w", format="matroska") as target:
        target.metadata["creation_time"] = f"{created_utc.isoformat()}Z"
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return buffer.getvalue()


def build_tar(members, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as bundle:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            bundle.addfile(info, io.BytesIO(content))
    return data.getvalue()


def build_zip(members, compression=zipfile.ZIP_STORED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return data.getvalue()


def build_deflated_zip(members):
    return build_zip(members, zipfile.ZIP_DEFLATED)


def write_file(path, data=b"footage"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
