"""Report a step's metrics, summary and errors to the Kubeflow UI."""

import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penwatch.console import configure_logging
from penwatch.errors import PenwatchError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult[Value]:
    value: Value
    """The output that is passed to later steps."""
    counts: Mapping[str, float]
    summary: str

    def write_artifacts(self, metrics: Any, markdown: Any) -> Value:
        """Write the step's `Metrics` and `Markdown` artifacts, and return `value`."""
        logger.info("%s", self.summary)
        for name, count in self.counts.items():
            metrics.log_metric(name, count)
        Path(markdown.path).write_text(textwrap.indent(self.summary, "    ") + "\n", "utf-8")
        return self.value


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Log a `PenwatchError` without a traceback and exit, as the command line does."""
    configure_logging()
    try:
        yield
    except PenwatchError as error:
        logger.error("penwatch: %s", error)
        sys.exit(error.exit_code)
