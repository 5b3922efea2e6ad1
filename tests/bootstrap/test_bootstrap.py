import json
import os
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from penwatch.bootstrap.job import BootstrapOptions, run_bootstrap
from penwatch.bootstrap.motion import decode_until_deadline
from penwatch.bootstrap.reported_times import read_reported_times
from penwatch.clock import to_local
from penwatch.errors import SettingsError
from penwatch.labeling.dataset import build_dataset
from penwatch.pipeline.discover import Planner
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.storage.plans import get_index_key, get_output
from penwatch.video.index import filter_indexed_chunks
from tests.support import color_detector
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount
from tests.support.farm import DAY, FULL_FRAME, make_camera, make_local_time
from tests.support.in_process import CountingExecutor
from tests.support.review_client import ReviewClient

SAMPLES_DIRECTORY = os.environ.get("PENWATCH_SAMPLES")
SAMPLE_MOUNT_BOX = 0.125, 0.195, 0.3, 0.48  # Model-labelled, at 10 s.
NEXT_DAY = DAY + timedelta(1)


@pytest.mark.skipif(not SAMPLES_DIRECTORY, reason="PENWATCH_SAMPLES is not set")
def test_bootstrap_from_web_photos_ranks_real_mount_first(farm):
    cameras = {"yard": make_camera(1, {"pen": FULL_FRAME})}
    farm.update_site(archive=f"{SAMPLES_DIRECTORY}/clips", cameras=cameras)
    photos = Path(SAMPLES_DIRECTORY, "mounting-photos")
    arguments = "--examples", photos, "--classes", "StandingToBeMounted"
    process = farm.run_cli("bootstrap", "--date", "2021-12-16", *arguments, "--json")
    assert process.returncode == 0, process.stderr
    best = json.loads(process.stdout)[0]
    assert best["camera"] == "yard" and "07:46:56" <= best["at"][11:19] <= "07:47:00"
    assert compute_pairwise_iou(np.array([best["box"]]), np.array([SAMPLE_MOUNT_BOX])) > 0.4


def test_bootstrap_learns_from_mounts_confirmed_at_reported_time_and_in_clip(farm, embedded_ray):
    farm.update_site(model="models:/none-yet@champion")
    farm.add_recording(make_local_time("08:00"), 50, [Mount(41, 45, channel=2)], fps=2)
    next_mount = Mount(13, 17, RIGHT_BOX, channel=2)
    farm.add_recording(make_local_time("08:00", day=NEXT_DAY), 20, [next_mount], fps=2)
    clip = color_detector.write_recording(
        farm.directory / "phone 1.mp4", 8, [Mount(3.5, 9, channel=2)]
    )
    times_file = farm.directory / "times.csv"
    times_file.write_text("Camera;Time;Cow\nBarn;8:00;1412\nbarn;12:00;77\n")
    result = run_bootstrap(farm.site, DAY, BootstrapOptions(times=times_file, clips=[clip]))
    motion_times = make_local_time("08:00:42"), make_local_time("08:00:46")
    assert result.candidates[0].at.replace(tzinfo=None) in motion_times
    assert "No footage of barn was read near 2025-03-01 12:00:00." in result.notes

    review = ReviewClient(farm)
    time_entry, *_, clip_entry = review.list_entries()
    request = {"camera": clip_entry["case"]["camera"], "spot": clip_entry["spot"], "margin_s": 12}
    clip_url = review.post("clips", request).get_json()["url"]
    assert review.client.get(clip_url).data[4:8] == b"ftyp"
    for entry in time_entry, clip_entry:
        review.submit_verdict(entry, "confirmed", {"box": LEFT_BOX})
    assert build_dataset(farm.site).sides["train"].mounts == 2

    best = run_bootstrap(farm.site, NEXT_DAY, BootstrapOptions(minutes=0.01)).candidates[0]
    assert best.at.second in (14, 16)
    assert compute_pairwise_iou(np.array([best.box]), np.array([RIGHT_BOX])) > 0.4


@pytest.mark.parametrize(
    "text",
    [
        "camera,time\nbarn,2025-03-01 08:15\n",
        "\ufeffsep=;\r\nDate;Cam;Time\r\n1.3.2025; BARN ;8:15:00\r\n;;\r\n",
        "at\tcamera\n8:15 AM\tbarn\n8:15\tbarn",
    ],
)
def test_read_reported_times_accepts_spreadsheet_dialects(farm, text):
    path = farm.directory / "times.csv"
    path.write_text(text, "utf-8")
    [reported] = read_reported_times(path, farm.site, DAY)
    assert (reported.camera, reported.has_seconds) == ("barn", False)
    assert to_local(reported.at_us, farm.site.timezone) == make_local_time("08:15")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give --examples, --times or --clips"),
        ({"cameras": ["yard"]}, "no camera yard"),
        ({"clips": [Path("absent.mp4")]}, "absent.mp4 is not a video"),
        ({"minutes": 0}, "--minutes"),
        ({"examples": "absent"}, "does not exist"),
    ],
)
def test_bootstrap_rejects_invalid_options_before_decoding(farm, options, message):
    with pytest.raises(SettingsError, match=message):
        run_bootstrap(farm.site, DAY, BootstrapOptions(**options))


def test_decoding_stops_at_deadline_and_indexed_chunks_stop_at_gap(farm):
    farm.update_site(chunk_mb=0.01)
    farm.add_recording(make_local_time("08:00"), 60)
    output, chunks = get_output(farm.site), Planner(farm.site).list_chunks(DAY)["barn"]
    decode_until_deadline(farm.site.archive, output, chunks, CountingExecutor(), deadline_s=0)
    assert filter_indexed_chunks(output, chunks) == []
    decode_until_deadline(farm.site.archive, output, chunks, CountingExecutor(), deadline_s=np.inf)
    output.store.delete([get_index_key(output, chunks[1])])
    assert len(chunks) > 2 and filter_indexed_chunks(output, chunks) == chunks[:1]
