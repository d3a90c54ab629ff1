"""What the fuzz tests share."""

import asyncio
import contextlib
import functools
import itertools
import os

from hypothesis import HealthCheck, Phase, given, seed, settings

from orchestrator.gate.rules import Policies
from orchestrator.record.recorder import Recorder
from orchestrator.record.redact import Secrets
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.run import Run
from tests.support.project import manifest

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 150)), int(os.environ.get("FUZZ_SEED", 1))
RUN = Run.model_validate(manifest("Run", "job", task="Do the thing."))
HTTP_PIECES = [*(bytes([byte]) for byte in b"\r\n\0 :/@[]#%?.\xff"), b"\r\n", b"9" * 30, b"a" * 70_000, b"Content-Length: 1\r\n"]  # fmt: skip
RUN_IDS = map(str, itertools.count())


def fuzz(*strategies, share=1.0):
    phases = [Phase.explicit, Phase.generate]  # Examples are small already, and each one is slow to try again.
    chosen = settings(
        max_examples=max(int(EXAMPLES * share), 1), derandomize=False, phases=phases, suppress_health_check=HealthCheck
    )
    return lambda test: seed(SEED)(chosen(given(*strategies)(test)))


def in_time(work):
    return asyncio.run(asyncio.wait_for(work, 120))


@functools.cache
def default_policy():
    return Policies([Catalog().policy("default")])


@contextlib.contextmanager
def recording(store):
    """All that is recorded meanwhile must be stored, and be readable again."""
    (recorder := Recorder(store, next(RUN_IDS), Secrets())).create(RUN, "")
    yield recorder
    recorder.close()
    recorder.flush(status=True)
    assert len(store.entries(recorder.status.id)) == len(recorder.digests)
    assert store.status(recorder.status.id).usage.tokens == recorder.status.usage.tokens
