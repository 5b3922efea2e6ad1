"""The value that Kubeflow steps pass to each other: references to the plans of one run."""

import datetime as dt
from collections.abc import Callable, Iterator
from typing import Any, Self

from pydantic import BaseModel

from penwatch.errors import PenwatchError
from penwatch.pipeline.multi_day import DayResults, describe_failures, map_days
from penwatch.schemas.plan import Plan
from penwatch.storage.layout import Output
from penwatch.storage.plans import find_plan


class PlanBatch(BaseModel, frozen=True):
    output: str
    site: str
    run_ids: dict[dt.date, str]
    """The plan of each day that has not failed."""
    failures: dict[dt.date, str] = {}
    today: bool = False
    empty_dates: list[str] = []
    """Days that were published without readable footage."""

    @property
    def day_count(self) -> int:
        return len(self.run_ids.keys() | self.failures.keys())

    def load_plan(self, date: dt.date) -> Plan:
        plan = find_plan(Output(self.output, self.site), date, self.run_ids[date])
        assert plan, "find_plan raises if an explicit run_id does not exist"
        return plan

    def iter_plans(self) -> Iterator[Plan]:
        """Yield the plans in date order, lazily, because a large site's plans are large."""
        return map(self.load_plan, sorted(self.run_ids))

    def map_plans[Result](self, function: Callable[[Plan], Result]) -> DayResults[Result]:
        store = Output(self.output, self.site).store
        return map_days(sorted(self.run_ids), lambda date: function(self.load_plan(date)), [store])

    def apply_results(self, results: DayResults[Any]) -> Self:
        """Return the batch without its failed days. Raise if no day succeeded."""
        errors = {
            date: str(results.failures.get(date, "It was not tried."))
            for date in self.run_ids.keys() - results.successes.keys()
        }
        run_ids = {date: self.run_ids[date] for date in results.successes}
        remaining = self.model_copy(update={"run_ids": run_ids, "failures": self.failures | errors})
        if not run_ids:
            if self.day_count == 1:
                raise next(iter(results.failures.values()))
            remaining.raise_on_failures()
        return remaining

    def raise_on_failures(self) -> None:
        if self.failures:
            raise PenwatchError(describe_failures(self.failures, len(self.run_ids), self.day_count))
