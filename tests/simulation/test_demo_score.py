from datetime import datetime, timedelta

from penwatch.clock import to_us
from penwatch.demo import drop_repeated_events
from penwatch.evaluation.matching import Span
from penwatch.evaluation.truth import read_truth
from penwatch.simulation import Stretch, TrueEvent, Truth
from tests.support.farm import FULL_FRAME, Farm, make_camera

NOON = datetime(2025, 3, 12, 12)


def make_row(pen, offset_s):
    return {"pen": pen, "started_local": NOON + timedelta(seconds=offset_s)}


def test_looped_event_counts_once_per_segment_pen_and_phase():
    segments = [
        Stretch(NOON, 40, looped=True),
        Stretch(NOON + timedelta(seconds=40), 20),
        Stretch(NOON + timedelta(seconds=60), 40, looped=True),
    ]
    distinct = [make_row("heifers", offset_s) for offset_s in (1, 1, 6, 41, 45, 61)]
    distinct += [make_row("dry-cows", 69)]
    repeated = [make_row("heifers", offset_s) for offset_s in (5, 10, 37, 97)]

    assert list(drop_repeated_events(repeated + distinct, segments)) == distinct


def test_truth_table_round_trips_through_score_reader(tmp_path):
    farm = Farm(tmp_path)
    farm.update_site(cameras={"a": make_camera(1, {"heifers": FULL_FRAME})})
    times = NOON, NOON + timedelta(seconds=2.25)

    Truth([TrueEvent("heifers", *times, ("a",))], {}, {}).write_csv(tmp_path / "truth.csv")

    start_us, end_us = (to_us(time.replace(tzinfo=farm.site.timezone)) for time in times)
    assert read_truth(tmp_path / "truth.csv", farm.site) == [Span(start_us, end_us, "heifers")]
