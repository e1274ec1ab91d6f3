import os
import shlex
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # pytest-xdist already runs one process per core

import pytest
from click.testing import CliRunner
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `nestkit ...` in this process, in an empty directory."""
    from nestkit.cli.main import nestkit

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.argv", list(sys.argv))
    return lambda line: CliRunner().invoke(nestkit, shlex.split(line, True), catch_exceptions=False)
