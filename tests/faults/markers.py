"""`make test` runs a quick subset of this suite, and `make test-faults` runs all of it."""

import os

import pytest

IS_FULL_SUITE = os.environ.get("PENWATCH_FAULTS") == "all"
full_suite_only = pytest.mark.skipif(not IS_FULL_SUITE, reason="only in `make test-faults`")
