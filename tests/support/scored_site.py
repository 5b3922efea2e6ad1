"""A synthetic site whose cameras have their own scored tracks and thumbnails."""

import json
from collections import defaultdict

import numpy as np

from penwatch.camera_health.alignment import make_thumbnail
from penwatch.clock import SAMPLE_PERIOD_US, SECOND
from penwatch.schemas.detections import Detection
from penwatch.schemas.plan import generate_run_id
from penwatch.schemas.verdicts import Region, ReviewItem, Verdict
from penwatch.storage.plans import get_camera_result_key
from penwatch.tables.verdict_store import save_verdict
from tests.support.farm import FULL_FRAME
from tests.support.synthetic_site import BOX, SyntheticSite

TRACK_DURATION_US = 3 * SECOND


class ScoredSite(SyntheticSite):
    def __init__(self, directory, pens_by_camera, **settings):
        cameras = {
            name: {"files": f"{name}/*", "pens": {pen: FULL_FRAME}}
            for name, pen in pens_by_camera.items()
        }
        super().__init__(directory / "output", cameras=cameras, **settings)
        self.detections, self.thumbnails = defaultdict(list), defaultdict(list)
        self.site_file = directory / "site.yaml"
        self.site_file.write_text(json.dumps(self.settings), "utf-8")

    def add_track(self, camera, start_us, score):
        times_us = range(start_us, start_us + TRACK_DURATION_US, SAMPLE_PERIOD_US)
        self.detections[camera] += [Detection(at_us, score, BOX) for at_us in times_us]

    def add_thumbnail(self, camera, at_us, *, has_color):

        colors = np.full((2, 2, 3), (90, 120, 60) if has_color else 90, np.uint8)
        preview = np.random.default_rng(0).integers(0, 255, (48, 96), np.uint8)
        self.thumbnails[camera].append(make_thumbnail(at_us, preview, colors))

    def add_verdict(self, camera, start_us, answer, duration_us=TRACK_DURATION_US):
        region = Region(start_us=start_us, end_us=start_us + duration_us, at_us=start_us, box=BOX)
        verdict = Verdict(
            item=ReviewItem(camera=camera, kind="event", region=region),
            answer=answer,
            region=region,
            id=generate_run_id(),
            date=self.site.get_day_at(start_us).date,
        )
        save_verdict(self.output, self.site, verdict)

    def build_plan(self, day, at=None):
        plan = super().build_plan(day, at)
        _, start_us, end_us = plan.day
        for name in plan.cameras:
            result = self._build_result(start_us, end_us)
            result.tracked_detections, result.thumbnails = (
                [item for item in items if start_us <= item.at_us < end_us]
                for items in (sorted(self.detections[name]), self.thumbnails[name])
            )
            self.output.save(get_camera_result_key(plan, name), result)
        return plan
