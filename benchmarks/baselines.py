"""Baseline speeds for a run, as multiples of real time on the start of the same footage."""

import os
import subprocess
import time
from pathlib import Path

import av

from benchmarks.footage import CACHE_DIRECTORY, Stream

BASELINE_KEY_FRAME_COUNT = 300
PEER_PYTHON = Path(__file__).parents[1] / ".tools/peer/bin/python"


def measure_key_frame_baseline(video_path: Path, stream: Stream) -> float:
    """Return the speed of decoding only key frames on one core, times the core count."""
    frame_count, started = 0, time.monotonic()
    with av.open(str(video_path)) as container:
        video_stream = container.streams.video[0]
        video_stream.cctx.thread_count = 1
        for packet in container.demux(video_stream):
            if packet.is_keyframe:
                frame_count += len(packet.decode())
            if frame_count >= BASELINE_KEY_FRAME_COUNT:
                break
    return (
        frame_count
        * stream.key_every_s
        / (time.monotonic() - started)
        * len(os.sched_getaffinity(0))
    )


def measure_peer_speed(video_path: Path, stream: Stream, python: Path = PEER_PYTHON) -> float:
    """Return the speed of `peer.py` under the interpreter `python`, excluding its startup."""
    command = [python, "-P", Path(__file__).with_name("peer.py"), video_path, stream.fps]
    command += [CACHE_DIRECTORY.resolve() / "peer"]
    stdout = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return float(stdout.split()[-1])
