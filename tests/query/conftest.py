import sys

import pytest

from penwatch.cli import main
from tests.query.table_fixture import CommandResult, TableFixture


@pytest.fixture
def site(tmp_path):
    return TableFixture(tmp_path)


@pytest.fixture
def run_query(capsys, monkeypatch):
    """Return a function that runs `penwatch query` in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["penwatch", "query", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
