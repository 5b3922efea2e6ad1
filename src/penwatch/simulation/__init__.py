"""A seeded barn simulator and video recorder, for the demo, tests and benchmarks."""

from penwatch.simulation.barn import Barn, Episode, plan_episode
from penwatch.simulation.dataset import write_dataset
from penwatch.simulation.footage import (
    DEMO_DAY,
    Stretch,
    TrueEvent,
    Truth,
    plan_demo,
    plan_morning,
    record,
)

__all__ = [
    "DEMO_DAY",
    "Barn",
    "Episode",
    "Stretch",
    "TrueEvent",
    "Truth",
    "plan_demo",
    "plan_episode",
    "plan_morning",
    "record",
    "write_dataset",
]
