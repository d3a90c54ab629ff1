"""The command line with --server. The client has a state folder of its own, so it has only the server to go by."""

import io
import json
import os
import signal
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from orchestrator.desk.download import download
from orchestrator.errors import Stop
from orchestrator.locations import home
from orchestrator.record.status import Status, StoredRun
from tests.support.project import eventually, manifest
from tests.support.servers import finish, shell


@pytest.fixture
def remote(served, project, monkeypatch, tmp_path):
    project.server_home = home()
    assert project.store.runs() == []  # which opens the server's, while it is still the default
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "client"))
    monkeypatch.setenv("ORCHESTRATOR_SERVER", served.url)
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", served.token)
    project.model_spec = None
    return project


def test_run_uploads_inputs_and_skills_and_brings_the_results_back(remote):
    remote.write("src/é a.txt", "one\n")
    remote.write("src/.env", "KEY=canary-never-uploaded\n")
    remote.write("src/tool", "#!/bin/sh\necho ran\n").chmod(0o755)
    (remote.folder / "src/link").symlink_to("é a.txt")
    remote.write("hidden/expected", "ran\none\n")
    remote.write("skills/mine/SKILL.md", "---\nname: mine\ndescription: Mine.\n---\nCanary instructions.\n")
    remote.model.script(shell("./tool > out; cat link >> out; chmod +x out; echo X=1 > .env"), finish("All done."))
    check = {"command": "cmp out expected", "hidden": True, "inputs": [{"from": "hidden/expected"}]}
    path = remote.manifests(
        inputs=[{"from": "src"}],
        outputs=["out"],
        skills=["mine"],
        checks=[check],
        policy={"extends": "default", "default": "allow"},
    )
    done = remote.cli("run", path)
    assert all(text in done.out for text in ("All done.", "Succeeded", "results in results/job"))
    assert "./tool > out" in done.err
    assert "withheld by the policy: .env" in done.err
    assert "Canary instructions." in remote.model.requests["agent"][0]["messages"][0]["content"]
    results = remote.folder / "results/job"
    assert ((results / "outputs/out").read_text(), os.access(results / "outputs/out", os.X_OK)) == ("ran\none\n", True)
    subprocess.run(["git", "apply", results / "changes.patch"], cwd=remote.folder / "src", check=True)
    assert all(b"canary-never-uploaded" not in file.read_bytes() for file in remote.server_home.glob("record.db*"))
    assert not home().exists()


def test_a_batch_uploads_once_and_exits_with_its_highest_code(remote):
    remote.write("data", "x")
    rows = remote.write("rows.jsonl", '{"WANTED": "x"}\n{"WANTED": "y"}\n')
    path = remote.manifests(script=['grep "$WANTED" data'], inputs=[{"from": "data"}], policy={"default": "allow"})
    ends = remote.json("run", path, "--each", rows, "--junit", "junit.xml", code=1)
    assert sorted((end["metadata"]["name"], end["status"]["phase"]) for end in ends) == [
        ("job-1", "Succeeded"),
        ("job-2", "Failed"),
    ]
    assert len({end["spec"]["inputs"][0]["upload"] for end in ends}) == 1
    assert 'failures="1"' in (remote.folder / "junit.xml").read_text()


def test_each_command_prints_what_it_prints_beside_the_record(remote, monkeypatch):
    remote.model.script(shell("echo 1"), finish(), shell("sudo ls"), finish())
    for name in ("first", "second"):
        remote.cli("run", remote.manifests(name=name))
    remote.cli("rework", "first", "--cost", "2")
    commands = [
        ["list"],
        ["list", "--json", "--phase", "Succeeded", "--limit", "1"],
        ["show", "second", "--json"],
        ["logs", "second", "--follow"],
        ["events", "--after", "3"],
        ["events", "first", "--follow"],
        ["diff", "first", "second"],
        ["cost", "--by", "name"],
        ["verify", "first"],
        ["key"],
        ["export", "first", "--format", "atif", "--output=-"],
        ["policy", "replay", "read-only"],
    ]
    through_the_server = [remote.cli(*command).out for command in commands]
    remote.cli("export", "first", "-o", "first.zip")
    assert "Refused" in remote.cli("logs", "second").out
    assert "sudo ls" in remote.cli("show", "second").out
    assert (
        "echo 1"
        not in (
            remote.folder / remote.cli("download", "second", "--out", "again").out.strip() / "report.md"
        ).read_text()
    )
    monkeypatch.delenv("ORCHESTRATOR_SERVER")
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(remote.server_home))
    assert all(through_the_server)
    assert through_the_server == [remote.cli(*command).out for command in commands]
    assert "Verified" in remote.cli("verify", "first.zip").out


def test_detach_approve_resume_and_cancel(remote, served):
    path = remote.manifests(script=["echo a | tac", "echo b | tac", "echo kept > a; sleep 600"], policy="asks")
    served.when(run := remote.cli("run", path, "--detach").out.strip(), approvalsPending=[1])
    assert remote.cli("approve", "job").out == "Approved: echo a | tac\n"
    served.when(run, approvalsPending=[2])
    assert remote.json("reject", run, "--comment", "no")[0]["comment"] == "no"
    following = remote.start("resume", run)
    remote.wait_for('"sleep","600"')
    assert "Cancelled" in remote.cli("cancel", run).out
    assert following.wait(60) == 130
    assert "+kept" in (remote.folder / "results/job/changes.patch").read_text()


def test_ctrl_c_cancels_and_a_restart_of_the_server_is_waited_out(remote, served, monkeypatch):
    client = remote.start("run", remote.manifests(script=["echo kept > a; sleep 600"]))
    eventually(lambda: "sleep 600" in client.stderr.readline())
    served.process.kill()
    served.process.wait()
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(remote.server_home))
    remote.model_spec = {"baseUrl": remote.model.url, "model": "scripted"}
    served.start()
    eventually(lambda: "resumed" in client.stderr.readline())
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 130
    assert "+kept" in (remote.folder / "results/job/changes.patch").read_text()


def test_eval_runs_on_a_server_and_resumes(remote):
    remote.write("suite/data", "x")
    remote.save(
        "suite/tasks.yaml",
        *(
            manifest("Run", name, script=["true"], inputs=[{"from": "data"}], checks=[{"file": name}])
            for name in ("data", "other")
        ),
    )
    first, again = (remote.cli("eval", "suite", "--json") for _ in range(2))
    assert (json.loads(first.out)["variants"][0]["solved"], "0 of 2 trials" in again.err, again.out) == (
        1,
        True,
        first.out,
    )


def test_what_is_wrong_is_said_once(remote, web, monkeypatch):
    path = remote.manifests(script=["true"])
    assert (
        "does not exist"
        in remote.cli("run", remote.manifests(name="a", script=["true"], inputs=[{"from": "gone"}]), code=2).err
    )
    assert "its own ceiling" in remote.cli("run", path, "--ceiling", path, code=2).err
    assert "no Run is named" in remote.cli("show", "../a?b", code=2).err + remote.cli("show", "a?b", code=2).err
    assert "not answer as an orchestrator" in remote.cli("list", "--server", web.url, code=4).err
    assert "URL looks like" in remote.cli("list", "--server", "127.0.0.1:1", code=2).err
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", "wrong")
    assert "token is wrong" in remote.cli("run", path, code=2).err


def test_the_token_of_ones_own_server_goes_nowhere_else(served, web):
    served.cli("list")
    assert "no token for" in served.project.cli("list", "--server", web.url, code=2).err
    assert web.seen == []


@pytest.mark.parametrize(
    ("name", "kind"), [("../outside", tarfile.REGTYPE), ("/outside", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_a_server_cannot_write_outside_the_results(tmp_path, name, kind):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo(f"{tmp_path}{name}" if name[0] == "/" else name)).type = kind
        archive.addfile(member, io.BytesIO())
    desk = SimpleNamespace(results=lambda _: io.BytesIO(packed.getvalue()))
    with pytest.raises(Stop, match="not a file inside the folder"):
        download(desk, StoredRun(name="job", status=Status.new("abc")), tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["job"]
