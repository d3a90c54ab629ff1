import asyncio
import os
import subprocess
import sys
import tempfile

import pytest

import orchestrator
from tests.support.project import ROOT, manifest
from tests.support.servers import finish, shell

PRINTS = {
    "five_lines.py": "1\n2\n3\n\n",
    "many_at_once.py": "refused: sudo ls\nSucceeded Completed\nFailed CommandRefused\n",
}


@pytest.mark.parametrize("example", sorted((ROOT / "examples/python").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(project, example):
    done = subprocess.run(
        [sys.executable, example],
        capture_output=True,
        text=True,
        env=os.environ | {"ORCHESTRATOR_BACKEND": project.backend},
    )
    assert (done.stdout, done.stderr) == (PRINTS[example.name], "")


def test_a_task_from_a_file_and_a_listener_that_fails(project):
    project.model.script(shell("echo hi > a"), finish("Wrote it."))
    result = orchestrator.run(project.manifests(outputs=["a"]), backend=project.backend, on_event=lambda _: 1 / 0)
    assert (result.succeeded, result.report, result.output("a").read_text()) == (True, "Wrote it.", "hi\n")
    assert "+hi" in result.patch.read_text()
    assert [run.status.id for run in orchestrator.connect().runs()] == [result.status.id]
    with pytest.raises(orchestrator.InvalidInput, match="no output b"):
        result.output("b")
    with pytest.raises(orchestrator.InvalidInput, match="did you mean 'script'"):
        orchestrator.run({"scrpt": ["true"]})
    with pytest.raises(orchestrator.InvalidInput, match="a task is given as"):
        orchestrator.run("Do it. " * 100)


def test_the_callers_temporary_files_are_left_alone(project):
    made = []
    orchestrator.run(
        {"script": ["true"]}, backend=project.backend, on_event=lambda _: made or made.append(tempfile.mkdtemp())
    )
    assert os.path.isdir(made[0])
    os.rmdir(made[0])


def test_a_cancelled_call_keeps_the_work(project):
    async def cancel_once_it_sleeps():
        spec, policy = (
            {"script": ["echo kept > a; sleep 600"], "policy": "open"},
            manifest("Policy", "open", default="allow"),
        )
        running = asyncio.create_task(
            orchestrator.run_all(
                spec, policy, backend=project.backend, on_event=lambda e: '"sleep","600"' in e.line and running.cancel()
            )
        )
        await asyncio.wait([running])
        return running.cancelled()

    assert asyncio.run(cancel_once_it_sleeps())
    assert (project.outcome("task").end, "+kept" in project.outcome("task").text("changes.patch")) == (
        "Cancelled Cancelled",
        True,
    )


def test_through_a_server(served, project):
    project.write("a", "here\n")
    result = orchestrator.run(
        {"script": ["cp a b"], "inputs": [{"from": project.folder / "a"}], "outputs": ["b"]},
        server=served.url,
        token=served.token,
    )
    assert (result.output("b").read_text(), result.folder) == ("here\n", project.folder / "results/task")
    served.when(run := served.submit(script=["echo a | tac"], policy="asks"), approvalsPending=[1])
    (desk := orchestrator.connect(served.url, served.token)).answer(run, 1, orchestrator.Answer(approved=True))
    assert list(desk.follow(run))[-1].event.phase is orchestrator.Phase.Succeeded


def test_importing_it_loads_nothing():
    code = "import orchestrator, sys; print([name for name in sys.modules if name.startswith(('orchestrator.', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
