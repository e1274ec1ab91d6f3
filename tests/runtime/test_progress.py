import io
import re
import sys
from functools import partial

import pytest
import tqdm
from run_helpers import assert_identical, get_reference_run, sample

LINE = re.compile(r"(\w+) \| ln Z (-[\d.]+) \| ([\d,]+) calls \| [\d:]+, about [\d:]+ left")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def every_update(monkeypatch):
    def eager(bar, **options):
        return bar(**options | {"delay": 0, "mininterval": 0, "ncols": 200})

    monkeypatch.setattr(tqdm, "tqdm", partial(eager, tqdm.tqdm))


def shown(stream, monkeypatch, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    assert_identical(get_reference_run(), sample(**options))
    return stream.getvalue()


def test_a_terminal_shows_stage_evidence_calls_and_time_left(monkeypatch):
    lines = LINE.findall(shown(Terminal(), monkeypatch, progress=None))
    stages, log_z, calls = zip(*lines)
    assert (stages[0], stages[-1]) == ("exploring", "refining")
    assert float(log_z[-1]) == pytest.approx(get_reference_run().log_z, abs=0.1)
    counts = [int(text.replace(",", "")) for text in calls]
    assert counts == sorted(counts)
    assert counts[-1] == get_reference_run().n_calls


def test_a_resumed_run_counts_on(monkeypatch, tmp_path):
    sample(max_calls=700, path=tmp_path / "run.h5")
    text = shown(Terminal(), monkeypatch, progress=None, path=tmp_path / "run.h5")
    assert int(LINE.findall(text)[0][2].replace(",", "")) > 400


def test_a_notebook_shows_progress_though_it_is_no_terminal(monkeypatch):
    cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", cell)
    assert not shown(io.StringIO(), monkeypatch, progress=None)
    assert LINE.search(cell.getvalue())


def test_a_log_file_stays_quiet_unless_asked(monkeypatch):
    assert not shown(io.StringIO(), monkeypatch, progress=None)
    assert not shown(Terminal(), monkeypatch, progress=False)
    assert LINE.search(shown(io.StringIO(), monkeypatch, progress=True))
