"""Run a farm's days without Ray, and submit verdicts through the review API."""

import time

from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.detect import detect_mounts
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.report import report_day
from penwatch.pipeline.shard import shard_recordings
from penwatch.review.app import create_review_app
from tests.support.farm import DAY
from tests.support.in_process import CountingExecutor


def run_nightly_stages(farm, day=DAY, tracking_uri=None, **options):
    plan = Planner(farm.site, tracking_uri).discover_day(day, **options)
    shard_recordings(plan, CountingExecutor())
    detect_mounts(plan, CountingExecutor())
    aggregate_day(plan)
    report_day(plan, CountingExecutor())
    return plan


class ReviewClient:
    def __init__(self, farm, day=DAY):
        self.client, self.day = create_review_app(farm.site_file).test_client(), day

    def post(self, endpoint, body):
        return self.client.post(f"/review/api/days/{self.day}/{endpoint}", json=body)

    def list_entries(self, kind=None):
        """Return the queue's entries, or only those of `kind`, sorted by start time."""
        items = self.client.get(f"/review/api/days/{self.day}").get_json()["items"]
        matching_items = [item for item in items if item["case"]["kind"] == kind]
        return sorted(matching_items, key=lambda item: item["spot"]["start_us"]) if kind else items

    def submit_verdict(self, item, answer, region=None, **extra_fields):
        body = {"case": item["case"], "answer": answer, "spot": item["spot"] | (region or {})}
        response = self.post("verdicts", body | extra_fields)
        assert response.status_code == 200, response.text
        return self.wait_until_idle()

    def wait_until_idle(self):
        while (status := self.client.get("/review/api/status").get_json())["busy"]:
            time.sleep(0.01)
        assert not status["problem"]
        return self
