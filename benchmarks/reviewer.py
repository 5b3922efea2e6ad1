"""Simulated days, and a scripted reviewer that answers review items from the ground truth."""

import datetime as dt
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, from_seconds, to_datetime, to_us
from penwatch.review.app import create_review_app
from penwatch.simulation import Barn, Episode, Stretch, record
from penwatch.simulation.footage import plan_segment_episode
from penwatch.simulation.scene import CAMERAS, PENS
from penwatch.tables.parquet import Row
from penwatch.tracking.tracker import is_same_object

CAMERA_NAMES = {f"ch{camera.channel:02}": name for name, camera in CAMERAS.items()}
"""Simulated camera names, keyed by the names that `penwatch init` assigns."""
FPS = 5
BOX_JITTER = 0.03
"""The maximum error of each edge of the reviewer's box, as a fraction of the box size."""


class TrueMount(NamedTuple):
    start_us: int
    end_us: int
    origin_us: int
    """The start of the stretch that contains it."""
    episode: Episode


class Day(NamedTuple):
    """One night stretch and one day stretch. `date` seeds the animals' behaviour."""

    date: dt.date
    barn: Barn
    stretch_s: int
    mounts: int
    """Per pen and stretch."""

    @property
    def stretches(self) -> list[Stretch]:
        mounts = dict.fromkeys(PENS, self.mounts)
        return [
            Stretch(dt.datetime.combine(self.date, dt.time(hour)), self.stretch_s, mounts, hour < 6)
            for hour in (3, 11)
        ]

    def write_recordings(self, archive: Path) -> None:
        if not (directory := archive / str(self.date)).exists():
            record(directory, self.barn, self.stretches, seed=self.date.toordinal(), fps=FPS)

    def is_box_on_mount(self, pen: str, mount: TrueMount, event: Row) -> bool:
        """Compare boxes: `penwatch score` matches by time only, and can credit a false alarm."""
        start_us, end_us, origin_us, episode = mount
        at_us = to_us(event["box_at"])
        if event["pen"] != pen or not start_us - SECOND <= at_us <= end_us + SECOND:
            return False
        clamped_us = min(max(at_us, start_us + SAMPLE_PERIOD_US), end_us - SAMPLE_PERIOD_US)
        at_s = (clamped_us - origin_us) / SECOND
        [box] = self.barn.find_boxes(episode, CAMERA_NAMES[event["camera"]], at_s)
        return is_same_object(event["box"], tuple(box))

    def iter_mounts(self, pen: str) -> Iterator[TrueMount]:
        """Yield the true mounts in `pen`. The site's time zone is UTC."""
        for index, stretch in enumerate(self.stretches):
            episode = plan_segment_episode(stretch, index, pen, self.date.toordinal())
            origin_us = to_us(stretch.started_at.replace(tzinfo=dt.UTC))
            for mount in episode.herd.mounts:
                start_us = origin_us + from_seconds(mount.started_s)
                end_us = origin_us + from_seconds(mount.ended_s)
                yield TrueMount(start_us, end_us, origin_us, episode)


class Reviewer:
    """Answers review items in the page's order, through the review app's HTTP API."""

    def __init__(self, site_file: Path) -> None:
        self._client = create_review_app(site_file).test_client()
        self._rng = np.random.default_rng(0)
        self._confirmed: set[tuple[str, int]] = set()

    def draw_pens(self) -> None:
        for entry in self._client.get("/review/api/outlines").get_json():
            outlines = {"pens": CAMERAS[CAMERA_NAMES[entry["camera"]]].pens, "ignore": []}
            self._client.put("/review/api/outlines", json=entry | {"outlines": outlines})

    def review_day(self, day: Day, max_items: int, *, add_missed: bool = False) -> list[str]:
        """Submit up to `max_items` verdicts, and return their answers."""
        mounts = {pen: list(day.iter_mounts(pen)) for pen in PENS}
        answers, url = list[str](), f"/review/api/days/{day.date}"
        items = chain(
            self._iter_pending_items(url),
            self._iter_missed_items(url, mounts) if add_missed else (),
        )
        for item in islice(items, max_items):
            verdict = {"case": item} | self._build_verdict(day, item, mounts)
            answers.append(self._client.post(f"{url}/verdicts", json=verdict).get_json()["answer"])
        while self._client.get("/review/api/status").get_json()["busy"]:
            time.sleep(0.2)
        return answers

    def _iter_pending_items(self, url: str) -> Iterator[dict[str, Any]]:
        while not (entry := self._client.get(url).get_json()["items"][0])["answer"]:
            yield entry["case"]

    def _iter_missed_items(self, url: str, mounts: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Report each mount that no camera has confirmed, as farm staff would."""
        for name, camera in CAMERA_NAMES.items():
            pen = CAMERAS[camera].pen
            pen_cameras = [candidate for candidate in CAMERAS if CAMERAS[candidate].pen == pen]
            for start_us, *_ in mounts[pen]:
                if self._confirmed.isdisjoint((candidate, start_us) for candidate in pen_cameras):
                    request = {"camera": name, "clock": f"{to_datetime(start_us):%T}"}
                    yield self._client.post(f"{url}/missed", json=request).get_json()["case"]

    def _build_verdict(
        self, day: Day, item: dict[str, Any], mounts: dict[str, Any]
    ) -> dict[str, Any]:
        """Confirm a mount with its box and bounds. Bootstrap items match anywhere in the frame."""
        camera, item_region = CAMERA_NAMES[item["camera"]], item["spot"]
        for start_us, end_us, origin_us, episode in mounts[CAMERAS[camera].pen]:
            if start_us < item_region["end_us"] and item_region["start_us"] < end_us:
                at_us = _round_to_sample((start_us + end_us) // 2)
                [box] = day.barn.find_boxes(episode, camera, (at_us - origin_us) / SECOND)
                is_box_match = item_region["box"] and is_same_object(item_region["box"], tuple(box))
                is_match = is_box_match or item["kind"] in ("likely", "quiet", "added")
                if is_match and (camera, start_us) not in self._confirmed:
                    self._confirmed.add((camera, start_us))
                    box_size = np.tile(box[2:] - box[:2], 2)
                    box += self._rng.uniform(-BOX_JITTER, BOX_JITTER, 4) * box_size
                    ends = {
                        "start_us": _round_to_sample(start_us),
                        "end_us": _round_to_sample(end_us),
                    }
                    region = ends | {"at_us": at_us, "box": box.clip(0, 1).tolist()}
                    edits = {"box_accepted": True, "ends_set": [True, True]}
                    return {"answer": "confirmed", "spot": region} | edits
                if is_box_match:
                    return {"answer": "unsure", "spot": item_region}
        return {"answer": "rejected", "spot": item_region}


def _round_to_sample(at_us: int) -> int:
    return round(at_us / SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US
