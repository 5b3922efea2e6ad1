"""Process several days, so that a failed day does not block the others."""

import datetime as dt
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from penwatch.errors import PenwatchError
from penwatch.storage import Store

logger = logging.getLogger(__name__)
MAX_IDENTICAL_FAILURES = 3  # One recording can fail two days. A third implies a global cause.


class DayResults[Result](NamedTuple):
    """Results and errors by date. A date that is in neither was not attempted."""

    successes: dict[dt.date, Result]
    failures: dict[dt.date, Exception]


def map_days[Result](
    dates: Sequence[dt.date], function: Callable[[dt.date], Result], stores: Sequence[Store]
) -> DayResults[Result]:
    """Call `function` on each date, until one of `stores` is unavailable or an error repeats."""
    results: DayResults[Result] = DayResults({}, {})
    for date in dates:
        try:
            results.successes[date] = function(date)
        except Exception as error:
            results.failures[date] = error
            if len(dates) > 1:
                cause = error if isinstance(error, PenwatchError) else traceback.format_exc()
                logger.error("%s failed: %s", date, cause)
            if date == dates[-1] or _should_abort(results.failures, stores):
                break
    return results


def _should_abort(failures: dict[dt.date, Exception], stores: Sequence[Store]) -> bool:
    if max(Counter(map(str, failures.values())).values()) >= MAX_IDENTICAL_FAILURES:
        return True
    try:
        for store in stores:
            store.check_access()
    except PenwatchError:
        return True
    return False


def describe_failures(failures: Mapping[dt.date, object], done_count: int, day_count: int) -> str:
    """Format the error message of a run over `day_count` days. `failures` holds each cause."""
    lines = [f"{done_count} of {day_count} days are done. These failed:"]
    lines += [f"  {date}: {cause}" for date, cause in sorted(failures.items())]
    if skipped_count := day_count - done_count - len(failures):
        lines.append(f"The last {skipped_count} were not tried.")
    return "\n".join(lines)
