import contextlib
import os

import pytest

from orchestrator.controller import owners
from tests.conftest import require
from tests.faults import invariants, plan
from tests.faults.conftest import lacking
from tests.faults.endpoint import FaultyModel
from tests.faults.outages import Restart
from tests.faults.trial import Trial

DEFAULT_SEED, DEFAULT_RUNS = 1, 20
SEED, RUNS = int(os.environ.get("FAULT_SEED", DEFAULT_SEED)), int(os.environ.get("FAULT_RUNS", DEFAULT_RUNS))


def test_the_short_form_has_every_fault_and_every_end():
    batches = list(plan.batches(DEFAULT_SEED, DEFAULT_RUNS))
    jobs = [job for batch in batches for job in batch.jobs]
    kinds = {"kill controller", "kill sandbox", "drop stream", "restart database", "fill volume"}
    assert {kind for batch in batches for kind in batch.kinds} == kinds
    assert {kind for job in jobs for kinds in job.model_faults.values() for kind in kinds} == set(plan.MODEL_FAULTS)
    assert {job.flaw for job in jobs} == set(plan.ENDS)


@pytest.mark.parametrize("batch", list(plan.batches(SEED, RUNS)), ids=lambda b: f"{b.name}-{b.backend}-{b.database}")
def test_runs_under_faults(batch, request, tmp_path, monkeypatch):
    require(batch.backend)
    if batch.backend == "docker" and os.getuid():
        lacking("only root can look into a container from the host")
    outages, out = {}, tmp_path / "results"
    if "fill volume" in batch.kinds:
        outages["fill volume"], out = request.getfixturevalue("volume"), tmp_path / "home/results"
    if batch.database == "postgres":
        outages["restart database"] = Restart(server := request.getfixturevalue("postgres"))
        monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", server.url)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(owners, "TEMPORARY", scratch)
    project = request.getfixturevalue("project")
    project.choose_backend = lambda: batch.backend

    with FaultyModel(batch) as project.model, contextlib.closing(Trial(batch, project, outages, out)) as trial:
        trial.run()
        request.node.user_properties += [
            ("faults dealt", trial.dealt + project.model.dealt),
            ("ends of Runs under faults", list(map(invariants.end_of, trial.courses.values()))),
        ]
        for course in trial.courses.values():
            invariants.all_is_recorded(course, course.sandboxes.effects())
            invariants.nothing_ran_twice(course)
            invariants.the_phase_is_true(course)
            invariants.the_record_verifies(course, trial.store)
            invariants.nothing_is_left(course, trial.store)
        invariants.no_files_are_left(trial, scratch)
        invariants.controllers_spoke_truly(trial)
