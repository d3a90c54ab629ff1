"""Moments at which a fault once did harm, each met on purpose, since a seed cannot bring one back."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from orchestrator.agent.work import Work
from orchestrator.controller import orphans, owners
from orchestrator.errors import Stop
from orchestrator.spec.data import sha256
from tests.conftest import require
from tests.support.project import OPEN
from tests.support.servers import shell

DIE_AFTER = """
import inspect, os, pkgutil, sys
from orchestrator.cli.main import main

_, place, name, condition, *sys.argv[1:] = sys.argv
real = getattr(owner := pkgutil.resolve_name(place), name)

def die(arguments, result):
    return os.kill(os.getpid(), 9) if eval(condition) else result

async def die_later(*arguments, **options):
    return die(arguments, await real(*arguments, **options))

setattr(owner, name, die_later if inspect.iscoroutinefunction(real) else lambda *a, **o: die(a, real(*a, **o)))
main()
"""


def start_doomed(project, function, path, condition="True"):
    """A controller that is killed as soon as this function has returned."""
    place, _, name = f"orchestrator.{function}".rpartition(".")
    command = [sys.executable, "-c", DIE_AFTER, place, name, condition, "run", path, "--backend", project.backend]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def killed_after(*arguments):
    assert start_doomed(*arguments).wait(120) == -signal.SIGKILL


def test_a_run_that_was_being_cancelled_does_not_go_on_with_its_command_killed(project):
    path = project.manifests(script=["echo kept > a; sleep 600", "touch marker"], policy=OPEN)
    process = start_doomed(project, "sandbox.sandbox:Sandbox.end_processes", path)
    project.wait_for('"argv":["sleep"')
    process.terminate()
    assert process.wait(120) == -signal.SIGKILL
    project.cli("resume", "job", code=130)
    assert project.outcome().events("ResultsSaved")[-1].changes == {"a": "added"}


def test_a_checkpoint_without_its_patch_is_not_recorded_but_told_of_and_made_again(project, monkeypatch):
    def full_at_first(work, file, without=()):
        if len(attempts) < 2:
            attempts.append(work)
            raise OSError(errno.ENOSPC, "No space left on device")
        real(work, file, without)

    def cancel_once_saved(controller, entry):
        if type(entry.event).__name__ == "ResultsSaved":
            controller.stop_all(Stop("Cancelled", "that will do"))

    real, attempts = Work.write_patch, []
    monkeypatch.setattr(Work, "write_patch", full_at_first)
    run = project.script("echo kept > a; sleep 600", limits={"checkpoint": "200ms"}, during=cancel_once_saved)
    assert "changes.patch" in run.events("ResultsSaved")[0].digests
    assert run.notes.count("a checkpoint could not be saved whole: changes.patch: [Errno 28]") == 1


def test_a_run_that_had_not_started_keeps_its_backend_and_its_folder(on_local):
    require("docker")  # which `auto` would take
    killed_after(on_local, "controller.execution.claim_folder", on_local.manifests(script=["true"]))
    on_local.cli("resume", "job")
    assert on_local.outcome().events("RunPinned")[0].backend == "local"
    assert sorted(os.listdir("results")) + sorted(os.listdir("results/job")) == ["job", "changes.patch", "report.md"]


@pytest.mark.parametrize(
    ("function", "condition", "outputs"),
    [
        ("controller.results:Results.draft", "'b' in result.changes", ["a"]),
        ("controller.keeper:Keeper.record", "'b' in arguments[1].changes", ["b"]),
        ("controller.results:Results.remove_all_but", "'outputs/b' in arguments[1]", ["b"]),
    ],
    ids=["drafted", "recorded", "half moved in"],
)
def test_a_checkpoint_that_was_interrupted_is_undone_or_completed(project, monkeypatch, function, condition, outputs):
    """The model holds the second step back until the first has been saved."""

    def second_step(request):
        project.wait_for('"outputs/a"')
        project.model.send(request, shell("mv a b; sleep 600"), project.model.usage)

    project.store.runs()
    project.model.script(shell("echo kept > a"), second_step)
    killed_after(
        project, function, project.manifests(policy=OPEN, outputs=["?"], limits={"checkpoint": "50ms"}), condition
    )
    monkeypatch.setattr(orphans, "ALONE_SECONDS", 0)
    for _ in ("finds it interrupted", "ends it"):
        owners.sweep(project.store)
    run = project.outcome()
    found = {str(p.relative_to(run.folder)): sha256(p.read_bytes()) for p in run.folder.rglob("*") if p.is_file()}
    assert (found, os.listdir(run.folder / "outputs")) == (run.events("ResultsSaved")[-1].digests, outputs)


def test_the_temporary_files_of_a_killed_controller_are_swept(project, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(owners, "TEMPORARY", scratch)
    killed_after(project, "sandbox.patch.git", project.manifests(script=["touch a"]))
    assert list(scratch.rglob("HEAD"))
    project.cli("resume", "job")
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("has_key", [False, True])
def test_a_full_volume_is_named_and_spoils_nothing(volume, project, has_key):
    if has_key:
        project.cli("key")
    project.store.runs()  # While it is open here, SQLite needs no room to open it.
    path = project.manifests(script=["true"])
    volume.begin()
    assert "No space left on device" in project.cli("run", path, code=4 if has_key else 2).err
    volume.end()
    project.cli("run", path)
    assert [run.status.phase for run in project.store.runs()] == ["Succeeded"]
