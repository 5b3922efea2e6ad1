"""The stored delivery state of a site's alerts for one recipient.

Every update is a conditional write, so only one of two concurrent runs claims an alert.
"""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, Field

from penwatch.clock import HOUR, MINUTE
from penwatch.schemas.stored import StoredModel
from penwatch.storage.layout import Output
from penwatch.storage.store import DamagedError, NotFoundError

MAX_ALERT_AGE_US = 48 * HOUR
RETENTION_US = 7 * 24 * HOUR
MERGE_GAP_US = 30 * MINUTE
ONSET_TOLERANCE_US = 2 * HOUR
CLAIM_TIMEOUT_US = 10 * MINUTE
"""After this timeout, the run that claimed an alert is assumed to have crashed."""
AlertKind = Literal["heat", "gap", "blind", "turned", "burst", "failure"]


class Alert(BaseModel):
    kind: AlertKind
    subject: str
    """The name of a pen, a camera or a job."""
    start_us: int
    end_us: int
    text: str
    date: dt.date | None = None
    """The date of the report that shows the incident."""
    window_ends_us: int | None = None
    is_correction: bool = False
    claim: str | None = None
    claimed_us: int = 0
    is_sent: bool = False

    def get_age_us(self, at_us: int) -> int:
        """Return the time from the end of the incident, or of its window, to `at_us`."""
        return at_us - max(self.end_us, self.window_ends_us or 0)

    def is_same_incident(self, other: Alert) -> bool:
        gap_us = max(self.start_us, other.start_us) - min(self.end_us, other.end_us)
        return (self.kind, self.subject) == (other.kind, other.subject) and gap_us <= MERGE_GAP_US

    def is_pending(self, at_us: int) -> bool:
        return not self.is_sent and (not self.claim or at_us - self.claimed_us > CLAIM_TIMEOUT_US)


class StoredOutbox(StoredModel):
    alerts: list[Alert] = Field([], alias="news")


def merge_alerts(stored_alerts: list[Alert], new_alerts: list[Alert], at_us: int) -> list[Alert]:
    """Return the unexpired `stored_alerts`, updated and extended with the recent `new_alerts`.

    Heats are matched one to one, because a heat can start immediately after the previous one.
    """
    merged = [
        alert.model_copy() for alert in stored_alerts if alert.get_age_us(at_us) < RETENTION_US
    ]
    unmatched_indexes = list(range(len(merged)))
    for alert in sorted(new_alerts, key=lambda alert: alert.start_us):
        matches = [index for index in unmatched_indexes if merged[index].is_same_incident(alert)]
        is_recent = alert.get_age_us(at_us) < MAX_ALERT_AGE_US
        if matches:
            index = min(matches, key=lambda index: abs(merged[index].start_us - alert.start_us))
            merged[index] = _update_alert(merged[index], alert, is_recent)
            if alert.kind == "heat":
                unmatched_indexes.remove(index)
        elif is_recent:
            merged.append(alert.model_copy())
    return merged


def _update_alert(stored_alert: Alert, new_alert: Alert, is_recent: bool) -> Alert:
    if not stored_alert.is_sent and not stored_alert.claim:
        return new_alert.model_copy(update={"is_correction": stored_alert.is_correction})
    onset_shift_us = abs(new_alert.start_us - stored_alert.start_us)
    if new_alert.kind == "heat" and onset_shift_us > ONSET_TOLERANCE_US and is_recent:
        return new_alert.model_copy(update={"is_correction": True})
    return stored_alert.model_copy(update={"end_us": max(stored_alert.end_us, new_alert.end_us)})


class Outbox:
    def __init__(self, output: Output, fingerprint: str) -> None:
        self.output, self.key = output, output.get_outbox_key(fingerprint)

    def claim_alerts(
        self, new_alerts: list[Alert], claim_id: str, at_us: int, succeeded_job: str | None
    ) -> list[Alert]:
        """Store `new_alerts` and claim all pending ones. `succeeded_job` may then alert again."""

        def claim_pending(alerts: list[Alert]) -> None:
            for alert in alerts:
                if (alert.kind, alert.subject) == ("failure", succeeded_job):
                    alert.subject = ""
            alerts[:] = merge_alerts(alerts, new_alerts, at_us)
            for alert in alerts:
                if alert.is_pending(at_us):
                    alert.claim, alert.claimed_us = claim_id, at_us

        return [alert for alert in self._update_alerts(claim_pending) if alert.claim == claim_id]

    def release_claim(self, claim_id: str, is_sent: bool) -> None:
        def release_alerts(alerts: list[Alert]) -> None:
            for alert in alerts:
                if alert.claim == claim_id:
                    alert.claim, alert.is_sent = None, is_sent

        self._update_alerts(release_alerts)

    def _update_alerts(self, update_in_place: Callable[[list[Alert]], None]) -> list[Alert]:
        def modify() -> tuple[list[Alert], dict[str, bytes]]:
            stored = StoredOutbox.model_validate({})
            with suppress(NotFoundError, DamagedError):  # Prefer duplicate alerts to none.
                stored = self.output.load(self.key, StoredOutbox)
            updated = stored.model_copy(deep=True)
            update_in_place(updated.alerts)
            is_unchanged = updated.alerts == stored.alerts
            writes = {} if is_unchanged else {self.key: updated.model_dump_json().encode()}
            return updated.alerts, writes

        return self.output.store.read_modify_write([self.key], modify)
