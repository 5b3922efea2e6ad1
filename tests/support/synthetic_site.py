"""Publish days from synthetic detections, without video or Ray."""

from datetime import date, datetime, timedelta
from itertools import batched, chain

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, get_current_time_us, to_us
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.schemas.detections import CameraDayResult, Detection, RecordingCoverage
from penwatch.schemas.model_card import ModelCard
from penwatch.schemas.plan import CameraPlan, Plan, ResolvedModel, generate_run_id
from penwatch.schemas.recordings import CoverageInterval, Recording, Sampling
from penwatch.schemas.stored import compute_digest
from penwatch.site import Site
from penwatch.storage.plans import get_camera_result_key, get_output
from penwatch.tables.reading import read_day
from tests.support.farm import FULL_FRAME

MODEL = ResolvedModel(
    reference="none",
    version="none/1",
    content_digest="none",
    files=[],
    card=ModelCard(classes=["mounting"], input_width=64, input_height=64),
    classes=["mounting"],
)
BOX = (0.2, 0.2, 0.6, 0.6)


class SyntheticSite:
    """One camera per pen, each observing all day except during `outages`. Times are local."""

    def __init__(self, output_directory, pens=("cows",), **settings):
        self.mounts, self.outages = [], []
        self.settings = {
            "site": "farm",
            "timezone": "Europe/Amsterdam",
            "archive": "none",
            "output": str(output_directory),
            "model": "none",
            "cameras": {pen: {"files": "*", "pens": {pen: FULL_FRAME}} for pen in pens},
        } | settings
        self.output = get_output(self.site)
        self.output.store.check_access(create=True)

    @property
    def site(self):
        return Site.model_validate(self.settings)

    def to_timestamp_us(self, local_time):
        if isinstance(local_time, str):
            local_time = datetime.fromisoformat(local_time)
        return to_us(local_time.replace(tzinfo=local_time.tzinfo or self.site.timezone))

    def add_mounts(self, *times):
        self.mounts += map(self.to_timestamp_us, times)

    def add_outage(self, start, end):
        self.outages.append((self.to_timestamp_us(start), self.to_timestamp_us(end)))

    def build_plan(self, day, at=None):
        site, planned_us = self.site, self.to_timestamp_us(at) if at else get_current_time_us()
        _, start_us, end_us = site.get_day(date.fromisoformat(str(day)))
        result = self._build_result(start_us, min(end_us, planned_us))
        camera = CameraPlan(
            sampling=Sampling(2 * SECOND, 64, []),
            window_us=(start_us, end_us),
            chunks=[],
            untimed=[],
            result_digest=compute_digest(result),
        )
        plan = Plan(
            run_id=generate_run_id(),
            planned_us=planned_us,
            site=site,
            date=day,
            model=MODEL,
            cameras=dict.fromkeys(site.cameras, camera),
            recordings_digest="",
        )
        for name in plan.cameras:
            self.output.save(get_camera_result_key(plan, name), result)
        return plan

    def _build_result(self, start_us, end_us):
        bounds_us = [start_us, *chain.from_iterable(sorted(self.outages)), end_us]
        bounds_us = [min(max(bound_us, start_us), end_us) for bound_us in bounds_us]
        return CameraDayResult(
            recordings=[
                RecordingCoverage(
                    Recording(f"{lower_us}.mp4", 1, "1", lower_us, "name"),
                    upper_us,
                    [CoverageInterval(lower_us, upper_us, "observed")],
                    None,
                )
                for lower_us, upper_us in batched(bounds_us, 2, strict=True)
                if lower_us < upper_us
            ],
            tracked_detections=[
                Detection(at_us + sample_index * SAMPLE_PERIOD_US, 0.9, BOX)
                for at_us in sorted(self.mounts)
                if start_us <= at_us < end_us
                for sample_index in range(0, 11, 5)
            ],
        )

    def run(self, *days, at=None):
        return [aggregate_day(self.build_plan(day, at)) for day in days][-1]

    def read_day(self, day):
        return read_day(self.output, date.fromisoformat(str(day)), wait_s=0)

    def read_rows(self, table, *days):
        return [row | {"run_id": None} for day in days for row in self.read_day(day).rows(table)]


def make_time_series(start, minutes, count):
    start_time = datetime.fromisoformat(start)
    return [start_time + timedelta(minutes=minutes * index) for index in range(count)]
