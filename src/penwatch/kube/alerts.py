"""The exit handler of every pipeline."""

import logging

from penwatch.alerts.notifier import send_alerts
from penwatch.errors import PenwatchError
from penwatch.kube.steps import load_named_site

logger = logging.getLogger(__name__)


def report_outcome(pipeline: str, subject: str, state: str, run_id: str, error: str | None) -> None:
    """Log the final `state` of a run and send its alerts. `subject` is a site or model name.

    Raise after a failure, because Kubeflow may otherwise give the run its exit handler's status.
    """
    site = None
    if pipeline in ("nightly", "backfill"):
        try:
            site = load_named_site(subject)
        except PenwatchError as site_error:
            logger.error("%s", site_error)
    if state in ("SUCCEEDED", "COMPLETE"):
        logger.info("penwatch %s for %s succeeded.", pipeline, subject)
        send_alerts(site, pipeline)
        return
    text = f"penwatch {pipeline} for {subject} ended as {state}. See the steps of the run {run_id}."
    text += f" {error}" if error else ""
    send_alerts(site, pipeline, text)
    raise PenwatchError(text)
