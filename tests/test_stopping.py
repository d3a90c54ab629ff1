"""Commands and replies here would go on for minutes, so a Run that ends at all was stopped in the middle of one."""

import asyncio
import errno
import os
import signal
from pathlib import Path

import pytest

from orchestrator.controller import orphans, owners, results
from orchestrator.spec.data import sha256
from tests.support.images import containers_of, docker
from tests.support.project import OPEN, eventually
from tests.support.servers import endless, finish, shell, verdict

WORK = shell("echo kept > notes")


def assert_kept(run):
    assert run.text("outputs/notes") == "kept\n"
    assert "+kept" in run.text("changes.patch")
    assert run.status.reason in run.text("report.md")
    assert "echo kept > notes" in run.text("report.md")


@pytest.mark.parametrize(
    ("reason", "limits", "then"),
    [
        ("TimeLimit", {"time": "4s"}, [shell("sleep 600")]),
        ("TimeLimit", {"time": "4s"}, [endless({"content": "."}, pause=1)]),
        ("StepLimit", {"steps": 3}, [shell("ls")] * 9),
        ("ToolCallLimit", {"toolCalls": 3}, [[shell("ls")] * 9]),
        ("TokenLimit", {"tokens": 1000}, [shell("ls")] * 20),
        ("TokenLimit", {"tokens": 5000}, [endless({"content": "word " * 100})]),
        ("CostLimit", {"costUSD": 0.002}, [shell("ls")] * 20),
        ("CostLimit", {"costUSD": 0.02}, [endless({"content": "word " * 100})]),
        ("RefusalLimit", {"refusals": 2}, [shell("su"), shell("ls"), shell("su"), shell("su")]),
    ],
)
def test_each_limit_stops_a_run_with_its_reason_and_its_work(each, reason, limits, then):
    each.model.script(WORK, *then)
    run = each.run(limits=limits, outputs=["notes"])
    assert (run.end, run.status.exit_code) == (f"Stopped {reason}", 3)
    assert_kept(run)
    usage = run.status.usage
    spent = {"steps": usage.steps, "toolCalls": usage.tool_calls, "tokens": usage.tokens, "costUSD": usage.cost_usd}
    assert all(0.6 * limit <= spent[name] <= 1.07 * limit for name, limit in limits.items() if name in spent)


def test_the_judges_calls_count(project):
    project.model.usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    project.model.script(shell("rm -rf a"), judge=[verdict(True)])
    run = project.run(limits={"tokens": 2500})
    assert (run.end, run.status.usage.steps, run.status.usage.tokens) == ("Stopped TokenLimit", 1, 2000)


def start_long_run(project, busy=None):
    project.model.script(WORK, busy or shell("sleep 600"))
    process = project.start("run", project.manifests(outputs=["notes"]), start_new_session=True)
    eventually(lambda: len(project.model.seen) == 2) if busy else project.wait_for('"argv":["sleep"')
    return process


def leftovers(project):
    run_id = project.outcome().status.id
    if project.backend == "docker":
        return containers_of(run_id)
    return list(Path("/sys/fs/cgroup").glob(f"pids/**/orchestrator-{run_id}-*"))


@pytest.mark.parametrize(
    ("number", "busy"), [(signal.SIGINT, None), (signal.SIGTERM, endless({"content": "."}, pause=1))]
)
def test_a_signal_keeps_the_work(each, number, busy):
    process = start_long_run(each, busy)
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert (process.returncode, each.outcome().end, leftovers(each)) == (130, "Cancelled Cancelled", [])
    assert_kept(each.outcome())


def test_cancel_from_another_process(project):
    process = start_long_run(project)
    assert project.cli("cancel", "job").out == "job: Cancelled\n"
    process.communicate(timeout=30)
    assert process.returncode == 130
    assert_kept(project.outcome())
    assert "already ended" in project.cli("cancel", "job", code=2).err


def kill_sandbox(project, execution):
    instance = execution.bench.sandbox.instance
    docker("kill", instance.name) if project.backend == "docker" else signal.pidfd_send_signal(instance.supervisor, 9)


@pytest.mark.parametrize(("then", "kept"), [("", "handed in\n"), ("echo mended > notes; sleep 600", "mended\n")])
def test_a_lost_sandbox_leaves_the_newer_of_the_checkpoint_and_what_was_handed_in(project, then, kept):
    checkpoints, killed = [], []

    def destroy(controller, entry):
        execution, kind = controller.executions.get(entry.run_id), type(entry.event).__name__
        if kind == "ResultsSaved":
            checkpoints.append(entry.event.digests.get("outputs/notes"))
            if len(checkpoints) == 1 and not then:  # No further one comes.
                execution.keeper.spec = execution.spec.changed(limits=execution.spec.limits.changed(checkpoint=600))
        if not killed and (sha256(kept.encode()) in checkpoints if then else kind == "CheckRan"):
            killed.append(True)
            kill_sandbox(project, execution)

    first = shell("echo early > notes; sleep 1")
    project.model.script(first, shell("echo handed in > notes"), finish(), shell(then or "sleep 600"))
    run = project.run(
        policy=OPEN, during=destroy, outputs=["notes"], checks=[{"file": "absent"}], limits={"checkpoint": "500ms"}
    )
    assert (run.end, run.text("outputs/notes")) == ("Error SandboxLost", kept)


def test_a_checkpoint_that_failed_does_not_outdate_what_was_handed_in(project, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def destroy(controller, entry):
        if type(entry.event).__name__ == "CheckRan":
            monkeypatch.setattr(results, "create_file", no_room)
        elif "could not be saved whole" in getattr(entry.event, "text", ""):
            monkeypatch.setattr(results, "create_file", create_file)
            kill_sandbox(project, controller.executions[entry.run_id])

    create_file, first = results.create_file, shell("echo early > notes; sleep 1")
    project.model.script(first, shell("echo handed in > notes"), finish(), shell("sleep 600"))
    run = project.run(
        policy=OPEN, during=destroy, outputs=["notes"], checks=[{"file": "absent"}], limits={"checkpoint": "700ms"}
    )
    assert (run.end, run.text("outputs/notes")) == ("Error SandboxLost", "handed in\n")


@pytest.mark.parametrize("busy", [shell("sleep 600"), endless({"content": "."}, pause=1)], ids=["command", "reply"])
def test_a_lost_sandbox_ends_the_run_at_once(each, busy):
    destroyed = []

    def destroy(controller, entry):
        if "notes" in getattr(entry.event, "changes", ()) and entry.run_id not in destroyed:
            destroyed.append(entry.run_id)
            asyncio.get_running_loop().call_later(0.5, kill_sandbox, each, controller.executions[entry.run_id])

    each.model.script(WORK, busy)
    run = each.run(during=destroy, outputs=["notes"], limits={"checkpoint": "200ms"})
    assert (run.end, len(each.model.seen), leftovers(each)) == ("Error SandboxLost", 2, [])
    assert_kept(run)


def test_the_sweeper_clears_up_after_a_killed_controller_and_touches_nothing_else(each, monkeypatch):
    alive = each.start("run", each.manifests(name="alive", script=["sleep 600"]))
    each.wait_for('"argv":["sleep"', "alive")
    killed = start_long_run(each)
    killed.kill()
    killed.communicate()
    assert each.json("list")[0]["status"]["reason"] == "Interrupted"
    monkeypatch.setattr(orphans, "ALONE_SECONDS", 0)
    owners.sweep(each.store)
    phases = {run["metadata"]["name"]: (run["status"]["phase"], run["status"]["reason"]) for run in each.json("list")}
    assert phases == {"job": ("Error", "ControllerLost"), "alive": ("Running", "")}
    assert leftovers(each) == []
    each.cli("verify", "job")
    alive.terminate()
    alive.communicate()
    assert each.outcome("alive").end == "Cancelled Cancelled"


def test_the_sandbox_keeps_its_own_deadline(each, monkeypatch):
    monkeypatch.setattr("orchestrator.controller.sandboxes.DEADLINE_MARGIN", -598)
    run = each.run(script=["sleep 600"], policy=OPEN, limits={"time": "10m"})
    assert run.end == "Stopped TimeLimit"
    assert "the sandbox's deadline" in run.status.message
