"""Send each alert once to each recipient, through Apprise. URLs hold secrets: never log them."""

import hashlib
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from penwatch.alerts.outbox import Alert, Outbox
from penwatch.alerts.rules import find_alerts
from penwatch.clock import get_current_time_us, to_local
from penwatch.errors import PenwatchError
from penwatch.formatting import format_count
from penwatch.report.sharing import create_shared_link
from penwatch.site import Site
from penwatch.storage.plans import get_output

logger = logging.getLogger(__name__)
NOTIFY_URLS_VARIABLE = "PENWATCH_NOTIFY_URLS"
MAX_LINES_PER_SECTION = 40
MAX_FAILURE_LENGTH = 600
SECTION_HEADINGS = {"new heat": "Heats:", "camera fault": "Cameras:", "failed run": None}
"""By the noun that counts the section's alerts in a message's title."""


@dataclass(frozen=True)
class Recipient:
    number: int
    url: str = field(repr=False)

    def compute_fingerprint(self, salt: str) -> str:
        """Hash `url` with scrypt, which makes brute-forcing its password slow."""
        url = self.url.encode(errors="surrogateescape")
        return hashlib.scrypt(url, salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()

    def send_message(self, title: str, body: str, *, is_failure: bool = False) -> bool:
        """Return whether delivery succeeded. Apprise escapes `body`, but not `title`."""
        from apprise import Apprise

        previous_level = logging.root.manager.disable
        logging.disable()  # Apprise and its HTTP libraries log URLs.
        try:
            client, notify_type = Apprise(), "failure" if is_failure else "info"
            if not client.add(self.url):
                cause = "it is not an Apprise URL"
            elif not client.notify(body, title, notify_type=notify_type, body_format="text"):
                cause = "the service rejected the message or did not respond"
            else:
                return True
        except Exception as error:  # The exception's message may contain the URL.
            cause = type(error).__name__
        finally:
            logging.disable(previous_level)
        logger.warning("Cannot notify URL %d of %s: %s.", self.number, NOTIFY_URLS_VARIABLE, cause)
        return False


def load_recipients() -> list[Recipient]:
    urls = dict.fromkeys(os.environ.get(NOTIFY_URLS_VARIABLE, "").split())
    return [Recipient(number, url) for number, url in enumerate(urls, 1)]


@contextmanager
def notify_on_exit(job: str, load_site: Callable[[], Site]) -> Iterator[Site]:
    """Yield `load_site()`, then send pending alerts. An exception counts as a failure of `job`."""
    site = None
    try:
        site = load_site()
        yield site
    except Exception as error:
        send_alerts(site, job, f"penwatch {job} failed. {_format_error(error)}")
        raise
    send_alerts(site, job)


def send_alerts(site: Site | None, job: str, failure: str | None = None) -> None:
    """Send the pending alerts of `site`, and the error message `failure` of `job`. Never raise.

    If `site` is None or its storage is unavailable, `failure` is sent without deduplication.
    """
    if not (recipients := load_recipients()):
        return
    failure = failure and failure[:MAX_FAILURE_LENGTH]
    notifier = _Notifier(site, job, failure) if site else None
    for recipient in recipients:
        is_handled = notifier and notifier.notify_recipient(recipient)
        if failure and not is_handled:
            body = f"{site.site}\n\n{failure}" if site else failure
            recipient.send_message("penwatch: 1 failed run", body, is_failure=True)


class _Notifier:
    def __init__(self, site: Site, job: str, failure: str | None) -> None:
        self.site, self.output, self.at_us = site, get_output(site), get_current_time_us()
        self.succeeded_job = None if failure else job
        self.alerts = [self._build_failure_alert(job, failure)] if failure else []
        self.get_report_link = cache(partial(create_shared_link, self.output))
        with _log_errors("Cannot read the tables to find alerts"):
            self.alerts += find_alerts(site, self.at_us)

    def notify_recipient(self, recipient: Recipient) -> bool:
        """Send the pending alerts of `recipient`. Return False if its outbox is unavailable."""
        outbox = Outbox(self.output, recipient.compute_fingerprint(self.site.site))
        claim_id, alerts = secrets.token_hex(8), None
        with _log_errors("Cannot update the alert outbox"):
            if alerts := outbox.claim_alerts(self.alerts, claim_id, self.at_us, self.succeeded_job):
                is_failure = any(alert.kind == "failure" for alert in alerts)
                is_sent = recipient.send_message(
                    *self._format_message(alerts), is_failure=is_failure
                )
                outbox.release_claim(claim_id, is_sent)
        return alerts is not None

    def _build_failure_alert(self, job: str, failure: str) -> Alert:
        """Timestamp the alert with the day's start, so that repeated failures alert once a day."""
        start_us = self.site.get_day_at(self.at_us).start_us
        text = f"{to_local(self.at_us, self.site.timezone):%Y-%m-%d %H:%M}: {failure}"
        return Alert(kind="failure", subject=job, start_us=start_us, end_us=start_us, text=text)

    def _format_message(self, alerts: list[Alert]) -> tuple[str, str]:
        """Return the title and the body. Each section lists its latest alert first."""
        alerts = sorted(alerts, key=lambda alert: -alert.start_us)
        counts, paragraphs = [], [self.site.site]
        for noun, heading in SECTION_HEADINGS.items():
            if section := [alert for alert in alerts if _get_noun(alert) == noun]:
                lines = [self._format_line(alert) for alert in section[:MAX_LINES_PER_SECTION]]
                if omitted_count := len(section) - len(lines):
                    lines.append(f"And {omitted_count} more, in the report.")
                counts.append(format_count(len(section), noun))
                paragraphs.append("\n".join(filter(None, [heading, *lines])))
        if dates := [alert.date for alert in alerts if alert.date]:
            with _log_errors("Cannot create the report link"):
                if link := self.get_report_link(max(dates)):
                    paragraphs.append(f"Report: {link}")
        return f"penwatch: {', '.join(counts)}", "\n\n".join(paragraphs)

    def _format_line(self, alert: Alert) -> str:
        line = alert.text
        if alert.window_ends_us is not None and alert.window_ends_us < self.at_us:
            line += " The window has passed."
        return f"{line} This corrects an earlier message." if alert.is_correction else line


def _get_noun(alert: Alert) -> str:
    return {"heat": "new heat", "failure": "failed run"}.get(alert.kind, "camera fault")


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, PenwatchError) else f"{type(error).__name__}: {error}"


@contextmanager
def _log_errors(message: str) -> Iterator[None]:
    """Log and suppress any exception, as a failed notification must not fail the run."""
    try:
        yield
    except Exception as error:
        logger.warning("%s. %s", message, _format_error(error))
