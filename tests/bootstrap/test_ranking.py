"""Rank synthetic features: the probe scores the first, and the second identifies lookalikes."""

import datetime as dt
from itertools import islice

import numpy as np

from penwatch.bootstrap.ranking import CandidateSet, rank_candidates
from penwatch.clock import SECOND
from penwatch.labeling.review_day import ReviewDay
from penwatch.schemas.verdicts import Verdict
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX
from tests.support.farm import DAY, make_camera
from tests.support.review_client import ReviewClient

ORIGIN_S = 1_740_816_000  # On DAY.


def make_candidates(rows):
    """Build ten scored minutes from `rows` of a time in seconds, a box and two features."""
    times_s, boxes, *features = zip(*sorted(rows), strict=True)
    candidates = CandidateSet(
        at_us=(ORIGIN_S + np.array(times_s)) * SECOND,
        boxes=np.array(boxes),
        features=np.array(features, np.float32).T,
        scored_us=(ORIGIN_S + np.arange(0, 600, 2)) * SECOND,
        probe=np.float32([1, 0, 0]),
    )
    return CandidateSet.from_bytes(candidates.to_bytes())


def list_top_items(candidates, verdicts=(), count=1):
    return list(islice(rank_candidates({"barn": candidates}, verdicts)["barn"], count))


def get_interval_s(item):
    return item.region.start_us // SECOND - ORIGIN_S, item.region.end_us // SECOND - ORIGIN_S


def test_ranking_merges_adjacent_frames_only_if_boxes_overlap():
    adjacent_rows = [(10, LEFT_BOX, 3, 0), (12, LEFT_BOX, 4, 0), (14, LEFT_BOX, 3, 0)]
    candidates = make_candidates([*adjacent_rows, (12, RIGHT_BOX, 2, 0), (90, LEFT_BOX, 1, 0)])
    items = list_top_items(candidates, count=9)
    assert list(map(get_interval_s, items)) == [(9, 15), (11, 13), (89, 91)]


def test_ranking_puts_persistent_box_after_weaker_mount():
    persistent_rows = [(at_s, RIGHT_BOX, 5, 0) for at_s in range(0, 600, 2)]
    [best] = list_top_items(make_candidates([*persistent_rows, (300, LEFT_BOX, 2, 0)]))
    assert get_interval_s(best) == (299, 301)


def test_ranking_drops_rejected_item_and_demotes_similar_ones():
    lookalikes = [(at_s, LEFT_BOX, 3, -9) for at_s in range(0, 200, 40)]
    candidates = make_candidates([*lookalikes, (300, LEFT_BOX, 2, 9), (400, RIGHT_BOX, 1.5, 9)])
    [best] = list_top_items(candidates)
    assert get_interval_s(best) == (-1, 1)
    verdict = Verdict(id="1", date=dt.date.min, item=best, region=best.region, answer="rejected")
    intervals_s = list(map(get_interval_s, list_top_items(candidates, [verdict], count=9)))
    assert intervals_s[:2] == [(299, 301), (399, 401)] and len(intervals_s) == 6


def test_review_alternates_cameras_regardless_of_scores(farm):
    farm.update_site(cameras={"one": make_camera(1), "two": make_camera(2)})
    day = ReviewDay(farm.site, DAY)
    for camera, logit in ("one", 9), ("two", -9):
        candidates = make_candidates([(at_s, LEFT_BOX, logit, 0) for at_s in (0, 100, 200)])
        day.output.store.write(day.output.get_candidates_key(DAY, camera), candidates.to_bytes())
    review, cameras = ReviewClient(farm), []
    for _ in range(4):
        entry = review.list_entries()[0]
        cameras.append(entry["case"]["camera"])
        review.submit_verdict(entry, "rejected")
    assert cameras == ["one", "two", "one", "two"]
