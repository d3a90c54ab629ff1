import contextlib
import os
import subprocess
from collections import Counter

import pytest

from tests.faults.outages import Volume
from tests.support.postgres import INSTALLED, Postgres

pytest.register_assert_rewrite("tests.faults.invariants")


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="package")
def postgres():
    if not INSTALLED:
        lacking("Debian's postgresql is not installed")
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture
def volume(tmp_path):
    """As ORCHESTRATOR_HOME."""
    try:
        mounted = Volume(tmp_path / "home")
    except (OSError, subprocess.CalledProcessError):
        lacking("a small tmpfs cannot be mounted; that needs root")
    with contextlib.closing(mounted):
        yield mounted


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    for title in ("faults dealt", "ends of Runs under faults"):
        if counts := Counter(item for r in reports for item in dict(r.user_properties).get(title, ())):
            terminalreporter.line(f"{title}: " + ", ".join(f"{n} {item}" for item, n in counts.most_common()))
