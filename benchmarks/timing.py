"""What the benchmarks share."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.platform import ObedientModel
from tests.support.project import Project


class TimedModel(ObedientModel):
    def __init__(self, **options):
        self.times = []
        super().__init__(**options)

    def respond(self, request):
        self.times.append(time.monotonic())
        super().respond(request)
        self.seen.clear()


def report(label, value, unit="s"):
    print(f"{label:<62}{value:9.3f} {unit}", flush=True)


def seconds(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def timed(label, action, repeat=1):
    report(label, statistics.median(seconds(action) for _ in range(repeat)))


@contextlib.contextmanager
def workplace(backend="docker"):
    """An empty folder and an empty record."""
    with tempfile.TemporaryDirectory() as folder, TimedModel() as model:
        os.environ["ORCHESTRATOR_HOME"] = f"{folder}/home"
        Path(folder, "project").mkdir()
        with contextlib.chdir(Path(folder, "project")):
            yield Project(Path.cwd(), model, lambda: backend)
