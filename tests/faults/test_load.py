"""The load benchmark runs, and fails when it should."""

import os
import subprocess
import sys

import pytest

from benchmarks.harness import ROOT
from benchmarks.load import Footprint, Row, growth, report
from tests.support.services import unavailable

AT_REST = Footprint(pss_mb=250, descriptors=45, processes=8, paths=47, disk_kb=20, sqlite_log_kb=4120, activity_kb=500)


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_small_run_meets_the_targets_that_need_no_quiet_machine():
    if os.geteuid():
        unavailable("the load benchmark gives each session a uid, which needs root")
    options = ["--sessions", "30", "--clients", "4", "--churn", "100", "--busy-machine"]
    done = subprocess.run([sys.executable, "-m", "benchmarks.load", *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for phase in ("each of 30 sessions", "floods its output", "burns a core", "churn: disk", "past a limit of 30"):
        assert phase in done.stdout


@pytest.mark.unit
@pytest.mark.parametrize(
    ("leak", "named"),
    [
        ({"pss_mb": 270}, "memory"),
        ({"descriptors": 46}, "descriptors"),
        ({"processes": 9}, "processes"),
        ({"paths": 48}, "files and folders"),
        ({"disk_kb": 100}, "disk"),
        ({"sqlite_log_kb": 6000}, "log"),
    ],
)
def test_a_leak_fails_the_run(leak, named):
    with pytest.raises(SystemExit, match=named):
        report(growth(AT_REST, AT_REST._replace(**leak)), busy_machine=False)


@pytest.mark.unit
def test_a_missed_time_fails_the_run_unless_the_machine_is_busy(capsys):
    rows = [Row("A ratio", 1.6, 1.5, needs_quiet=True)]
    report(rows, busy_machine=True)
    assert "| A ratio | 1.60 | at most 1.5: MISSED |" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="A ratio"):
        report(rows, busy_machine=False)
