"""Retry transient storage errors with exponential backoff."""

import logging
import os
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from penwatch.errors import SettingsError

logger = logging.getLogger(__name__)
RETRY_TIMEOUT_VARIABLE = "PENWATCH_STORAGE_PATIENCE_S"
DEFAULT_RETRY_TIMEOUT_S = 300
MIN_ATTEMPTS = 3
MAX_BACKOFF_S = 20
WARNING_ATTEMPT = 6


def get_retry_timeout_s() -> float:
    """Return how long one request is retried before its error is raised."""
    text = os.environ.get(RETRY_TIMEOUT_VARIABLE) or str(DEFAULT_RETRY_TIMEOUT_S)
    if not text.isdecimal():
        raise SettingsError(f"{RETRY_TIMEOUT_VARIABLE}={text!r} must be a whole number of seconds.")
    return int(text)


def call_with_retry[Result](
    request: Callable[[], Result],
    is_transient: Callable[[BaseException], bool],
    timeout_s: float | None = None,
) -> Result:
    """Retry `request` on `is_transient` errors for at least `timeout_s` and `MIN_ATTEMPTS`."""

    def is_timed_out(state: RetryCallState) -> bool:
        limit_s = get_retry_timeout_s() if timeout_s is None else timeout_s
        elapsed_s = state.seconds_since_start or 0
        return state.attempt_number >= MIN_ATTEMPTS and elapsed_s >= limit_s

    return Retrying(
        retry=retry_if_exception(is_transient),
        stop=is_timed_out,
        wait=wait_random_exponential(0.1, MAX_BACKOFF_S),
        before_sleep=_log_retry,
        reraise=True,
    )(request)


def _log_retry(state: RetryCallState) -> None:
    if state.attempt_number == WARNING_ATTEMPT and state.outcome:
        logger.warning("Waiting for storage to recover: %s", state.outcome.exception())
