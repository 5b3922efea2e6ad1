"""Logging and progress on standard error: a bar in a terminal, periodic lines in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

logger = logging.getLogger(__name__)
PROGRESS_LOG_INTERVAL_S = 15
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Writes through `console`, so that a record appears above any live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record))


def configure_logging() -> None:
    """Send the `penwatch` logger's records to standard error. Only entry points call this."""
    package_logger = logging.getLogger("penwatch")
    package_logger.handlers = [_ConsoleHandler()]
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # Kubeflow's executor configures the root logger.


@contextmanager
def track_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show progress under `label`. Yield a function that sets the completed part of `total`."""
    start_s = last_log_s = time.monotonic()
    if not console.is_terminal:
        logger.info("%s ...", label)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task(label, total=total)

        def set_progress(completed: float) -> None:
            nonlocal last_log_s
            progress.update(task_id, completed=completed)
            if not console.is_terminal and time.monotonic() - last_log_s > PROGRESS_LOG_INTERVAL_S:
                last_log_s = time.monotonic()
                logger.info("%s: %.0f%%", label, 100 * completed / total)

        yield set_progress
    logger.info("%s: done in %.0f s", label, time.monotonic() - start_s)
