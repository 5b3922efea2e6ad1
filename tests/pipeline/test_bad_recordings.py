"""A corrupt recording loses only its own footage."""

import random
from itertools import product

from penwatch.simulation.recorder import write_hikvision
from tests.support import color_detector
from tests.support.color_detector import Mount, encode_frames
from tests.support.farm import DAY, FULL_FRAME, assert_times, make_camera, make_local_time

# No file is known to crash this FFmpeg, so this hook injects faults on marked packets.
FAULT_INJECTION_HOOK = """
import sys
if "penwatch.execution.isolation" in " ".join(sys.orig_argv):
    import ctypes
    import signal
    from penwatch.video.decoder import Decoder
    from penwatch.video.demuxer import Demuxer

    def inject_faults(packets, stage):
        for packet in packets:
            data = bytes(packet or b"")
            if b"crash " + stage in data:
                ctypes.string_at(0)
            if b"hang " + stage in data:
                if signal.getitimer(signal.ITIMER_PROF)[0]:  # Shorten the armed watchdog.
                    signal.setitimer(signal.ITIMER_PROF, 0.3)
                sum(range(10**15))
            yield packet

    decode, demux = Decoder.decode_packets, Demuxer._demux_packets
    Decoder.decode_packets = lambda self, packets: decode(self, inject_faults(packets, b"decoding"))
    Demuxer._demux_packets = lambda self: inject_faults(demux(self), b"demuxing")
"""
MOUNTS = [Mount(3, 6), Mount(23, 27)]
CRASH_REASON, HANG_REASON = "it crashes the decoder", "it hangs the decoder"


def write_marked_recordings(farm, channel, marker, frame_indexes):
    """Write a recording with `marker` in the frames at `frame_indexes`, then an intact one."""
    filler_nal_unit = b"\0\0\1\x0c" + marker + b"\x80"
    frames = [
        frame._replace(data=frame.data + filler_nal_unit) if index in frame_indexes else frame
        for index, frame in enumerate(encode_frames(30, MOUNTS))
    ]
    path = farm.archive / color_detector.format_recording_name(channel, make_local_time("08:00"))
    write_hikvision(path, frames, codec="h264", started_at=None)
    farm.add_recording(make_local_time("08:01"), 8, [Mount(2, 5)], channel=channel)


def read_unreadable_intervals(farm, camera):
    rows = farm.read_rows("coverage", f"camera = '{camera}' and status = 'unreadable'")
    return [(row["started_local"], row["ended_local"], row["reason"]) for row in rows]


def read_events(farm, pen):
    return farm.read_rows("events", f"pen = '{pen}'")


def test_decoder_crash_or_hang_loses_only_affected_footage(farm, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULT_INJECTION_HOOK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    faults = {
        "crash": (b"crash decoding", [100]),
        "hang": (b"hang decoding", [100]),
        "always": (b"crash decoding", range(300)),
        "demuxer": (b"crash demuxing", [110]),
        "confirm": (b"crash decoding", [225]),
    }
    cameras = {}
    for channel, (name, (marker, frame_indexes)) in enumerate(faults.items(), 1):
        write_marked_recordings(farm, channel, marker, frame_indexes)
        cameras[name] = make_camera(channel, {name: FULL_FRAME})
    farm.update_site(cameras=cameras, chunk_mb=0.03)
    result = farm.run_cli("run", "--date", DAY)
    assert result.returncode == 0, result.stderr

    first_mount, second_mount = (
        (make_local_time("08:00", mount.start_s), make_local_time("08:00", mount.end_s))
        for mount in MOUNTS
    )
    next_file_mount = make_local_time("08:01", 2), make_local_time("08:01", 5)
    for name, expected_reason in ("crash", CRASH_REASON), ("hang", HANG_REASON):
        [(start, end, reason)] = read_unreadable_intervals(farm, name)
        assert make_local_time("08:00:10") <= start
        assert (end, reason) == (make_local_time("08:00:12"), expected_reason)
        assert_times(read_events(farm, name), [first_mount, second_mount, next_file_mount])

    whole_file = make_local_time("08:00"), make_local_time("08:00:30"), CRASH_REASON
    assert read_unreadable_intervals(farm, "always") == [whole_file]
    assert_times(read_events(farm, "always"), [next_file_mount])

    # Footage after packets that cannot be demuxed has no known time.
    assert farm.read_observed("demuxer") == [
        (make_local_time("08:00"), make_local_time("08:00:10")),
        (make_local_time("08:01"), make_local_time("08:01:08")),
    ]
    [(start, _, reason)] = read_unreadable_intervals(farm, "demuxer")
    assert (start, reason) == (make_local_time("08:00:10"), CRASH_REASON)
    assert_times(read_events(farm, "demuxer"), [first_mount, next_file_mount])

    assert read_unreadable_intervals(farm, "confirm")
    assert len(read_events(farm, "confirm")) == 3


def corrupt_bytes(original, rng):
    """Truncate `original`, or flip bits in its header, in its index or anywhere."""
    data, size = bytearray(original), len(original)
    byte_range = rng.choice([None, (0, 200), (size - 900, size), (0, size), (0, size)])
    if byte_range is None:
        return data[: rng.randrange(size)]
    for _ in range(rng.choice([1, 3, 30, 300])):
        data[rng.randrange(*byte_range)] ^= 1 << rng.randrange(8)
    return data


def test_run_with_500_corrupt_recordings_succeeds_and_covers_day(farm, tmp_path):
    """Only the product's decoder memory and time limits, and the test timeout, bound this run."""
    rng, mount = random.Random(5), Mount(2, 4.5)
    originals = []
    for container, codec in product(("mp4", "hikvision"), ("h264", "hevc")):
        path = tmp_path / "original"
        color_detector.write_recording(path, 6, [mount], container=container, codec=codec)
        originals.append(path.read_bytes())
    intact_indexes = range(0, 525, 21)
    interval_s = 60  # Identical mounts at under 20 s would be a burst.
    for index in range(525):
        data = rng.choice(originals)
        path = farm.archive / color_detector.format_recording_name(
            1, make_local_time("08:00", interval_s * index)
        )
        path.write_bytes(data if index in intact_indexes else corrupt_bytes(data, rng))
    result = farm.run_cli("run", "--date", DAY)
    assert result.returncode == 0, result.stderr

    statuses, starts, ends = zip(*farm.read_coverage(), strict=True)
    assert (starts[0], ends[-1]) == (make_local_time("00:00"), make_local_time("00:00", 86_400))
    assert starts[1:] == ends[:-1]
    assert all(start < end for start, end in zip(starts, ends, strict=True))
    assert {"observed", "unreadable", "missing"} <= set(statuses)
    assert len(farm.read_rows("recordings")) == 525
    event_starts = [row["started_local"] for row in farm.read_rows("events")]
    for index in intact_indexes:
        assert make_local_time("08:00", interval_s * index + mount.start_s) in event_starts, index
