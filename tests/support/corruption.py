"""Noisy footage whose key frames can be corrupted."""

import random
from functools import cache

from penwatch.clock import SECOND
from penwatch.schemas.recordings import Part, Recording, Sampling
from penwatch.simulation.recorder import encode, write_mp4
from penwatch.video.sampler import SampledFrame, sample_frames
from tests.support import color_detector
from tests.support.image_faults import add_noise

SIZE, FPS, KEY_FRAME_COUNT = (640, 384), 2, 40
SAMPLING = Sampling(2 * SECOND, SIZE[0] // 2, [])


@cache
def encode_footage(codec):
    images = (
        add_noise(color_detector.render_frame(index / 20, [], SIZE), 4, index)
        for index in range(2 * FPS * KEY_FRAME_COUNT)
    )
    params = {"ctu": 16} if codec == "hevc" else {}  # As many CTUs as a full-size frame has.
    return list(encode(images, fps=FPS, codec=codec, key_every=2 * FPS, params=params))


def write_recording(path, damaged_s=(), codec="hevc"):
    rng, frames = random.Random(0), list(encode_footage(codec))
    for at_s in damaged_s:
        data = bytearray(frames[at_s * FPS].data)
        offset = rng.randrange(len(data) // 4, len(data) // 2)
        data[offset : offset + 200] = rng.choices(range(4, 256), k=200)
        frames[at_s * FPS] = frames[at_s * FPS]._replace(data=bytes(data))
    write_mp4(path, frames, codec=codec, width=SIZE[0], height=SIZE[1])
    return Recording(path.name, path.stat().st_size, "", 0, "name")


def scan_recording(directory, recording, **options):
    items = sample_frames(
        str(directory), Part(recording, 0, recording.size), SAMPLING, 0, True, **options
    )
    return {item.at_us // SECOND: item.jpeg for item in items if isinstance(item, SampledFrame)}
