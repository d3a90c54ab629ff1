import json
import os
import socket
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.project import OPEN, ROOT, manifest
from tests.support.servers import call, finish, shell


def test_the_demo(each, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_BACKEND", each.backend)
    vetted = each.json("run", ROOT / "examples/vet-package/run.yaml", code=1)[0]["status"]
    assert (vetted["reason"], vetted["hostsTried"]) == ("CheckFailed", ["collector.localhost"])
    assert [check.passed for check in each.outcome("vet-colourful").events("CheckRan")] == [True, False]
    done = each.cli("run", ROOT / "examples/fix-bug")
    assert "fix-median: Succeeded [replay]" in done.out
    assert all(text in done.err for text in ("refused  git push", "FAILED  python3 -m unittest", "approved"))
    assert "\x1b" not in done.out + done.err


def test_init_validate_run_with_the_model_from_the_environment(project, monkeypatch):
    project.cli("init")
    assert "File exists" in project.cli("init", code=2).err
    assert "is valid" in project.cli("validate", "run.yaml").out
    assert "no model is configured" in project.cli("run", "run.yaml", code=2).err
    monkeypatch.setenv("OPENAI_BASE_URL", project.model.url)
    project.model.script(call("write_file", path="summary.md", content="x"))
    [run] = project.json("run", "run.yaml", "--model", "chosen")
    assert (run["kind"], run["status"]["phase"], project.model.requests["agent"][0]["model"]) == (
        "Run",
        "Succeeded",
        "chosen",
    )
    assert sorted(os.listdir("results/first-run")) == ["changes.patch", "outputs", "report.md"]


def test_a_task_needs_no_file(project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", project.model.url)
    monkeypatch.setenv("OPENAI_MODEL", "m")
    project.write("src/a", "given")
    project.model.script(shell("cp a b"), finish("Copied."))
    done = project.cli(
        "run", "--task", "Copy it.", "--input", "src", "--output", "b", "--check", "cmp a b", "--out", "o"
    )
    assert "Copied." in done.out
    assert (project.folder / "o/task/outputs/b").read_text() == "given"


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        ({"limit": {}}, [], "did you mean 'limits'?"),
        ({"inputs": [{"from": "absent"}]}, [], "absent does not exist"),
        ({"policy": "strikt"}, [], "did you mean 'strict'?"),
        ({"model": "other"}, [], "no Model is named 'other'"),
        ({}, ["absent.yaml"], "absent.yaml: No such file"),
        ({}, ["--parallel", "0"], "--parallel"),
        ({}, ["--no-such-option"], "--no-such-option"),
    ],
)
def test_bad_input_gives_one_message_and_starts_nothing(project, spec, arguments, message):
    done = project.cli(
        "run", project.manifests(name="fine", script=["true"]), project.manifests(**spec), *arguments, code=2
    )
    assert (done.err.count("\n"), done.out, project.store.runs()) == (1, "", [])
    assert message in done.err


def test_an_unreachable_model(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.model_spec |= {"baseUrl": f"http://127.0.0.1:{closed.getsockname()[1]}", "retries": 1}
        assert (
            "Error (ModelUnavailable): cannot reach http://127.0.0.1"
            in project.cli("run", project.manifests(), code=4).out
        )


def test_a_stopped_daemon_is_an_error_for_docker_and_a_reason_for_auto_to_go_local(on_local, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{on_local.folder}/absent.sock")
    path = on_local.manifests(script=["true"])
    assert "the Docker daemon does not answer" in on_local.cli("run", path, "--backend", "docker", code=4).out
    assert " on local," in on_local.cli("run", path, "--backend", "auto").err
    [found] = on_local.json("doctor")
    assert (found["backends"]["docker"]["works"], found["backends"]["local"]["protections"]["execTracking"]) == (
        False,
        True,
    )


def test_a_folder_that_cannot_take_results_is_found_before_any_work(project):
    project.write("file", "")
    assert "cannot write results to file/x" in project.cli("run", project.manifests(), "--out", "file/x", code=2).out
    assert project.model.seen == []


def test_show_and_logs_tell_the_story_and_never_drive_the_terminal(project):
    attack = r"printf '\e]0;title\a\e[2J\xc2\x9b\xe2\x80\xae'"
    project.model.script(
        shell(f"{attack}; touch \"$({attack})\"; sh -c 'ls /tmp; true'; false"), "\x1b[31m", finish("\x1b[2Jreport")
    )
    done = project.cli("run", project.manifests(policy=OPEN))
    shown, logs = project.cli("show", "job").out, project.cli("logs", "job", "--follow").out
    assert not set(done.out + done.err + shown + logs + project.outcome().text("report.md")) & set("\x1b\x07\x9b\u202e")
    assert "└ sh -c ls /tmp; true\n                      └ ls /tmp\n" in shown
    assert "added    \\x1b]0;title" in shown
    assert "\\x1b[2J" in logs


def test_a_batch_gets_values_as_variables_with_labels_and_a_junit_summary(project):
    rows = [{"NAME": "a b", "VERSION": "1"}, {"NAME": "$(touch marker); <x>&\x1b", "VERSION": "2"}]
    project.write("rows.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)).replace('"1"', "1.10"))
    path = project.manifests(script=['echo "$NAME=$VERSION"', 'test "$VERSION" != 2'])
    runs = project.json(
        "run", path, "--each", "rows.jsonl", "--label", "team=red", "--junit", "ci/junit.xml", "--parallel", 1, code=1
    )
    assert [run["metadata"]["name"] for run in runs] == ["job-1", "job-3"]
    assert [project.outcome(f"job-{n}").outputs[0] for n in (1, 3)] == ["a b=1.10\n", f"{rows[1]['NAME']}=2\n"]
    assert project.outcome("job-3").processes == []
    suite = ElementTree.parse("ci/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.find("testcase[@name='job-3']/failure").get("type")) == ("2", "CommandFailed")
    project.script("true", name="other")
    selected = {s: [run.name for run in project.store.runs(s)] for s in ("team=red,row!=1", "!team", "batch")}
    assert selected == {"team=red,row!=1": ["job-3"], "!team": ["other"], "batch": ["job-3", "job-1"]}
    assert len(project.json("list", "-l", "team=red", "--phase", "Failed")) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [('{"A": 1}\n[1]', "rows:2: not an object"), ('{"BASH_ENV": "x"}', "cannot be set"), ("", "has 0 rows")],
)
def test_bad_rows(project, rows, message):
    assert (
        message
        in project.cli("run", project.manifests(script=["true"]), "--each", project.write("rows", rows), code=2).err
    )


def test_a_batch_exits_with_its_highest_code(project):
    slow = manifest("Run", "slow", script=["sleep 60"], limits={"time": "1s"})
    assert "1 Failed, 1 Stopped" in project.cli("run", project.manifests(slow, script=["false"]), code=3).out


def test_a_run_outlives_its_reader(project):
    process = project.start("run", project.manifests(script=["sleep 0.3", "touch a"]), stderr=subprocess.STDOUT)
    process.stdout.close()
    assert (process.wait(60), project.outcome().end) == (0, "Succeeded")


def test_policy_check_explains_and_runs_nothing(project):
    project.write("commands", "touch marker\r\n\r\nsudo ls\r\nrm -rf a")
    assert [line["decision"] for line in project.json("policy", "check", "default", "--file", "commands")] == [
        "allow",
        "deny",
        "judge",
    ]
    explained = project.cli("policy", "check", ROOT / "examples/fix-bug/run.yaml", "ls && git push").out
    assert "deny: `git push`: Results leave as outputs" in explained
    assert "allow: `ls`: rule read of" in explained
    assert not os.path.exists("marker")


def test_policy_show_prints_a_policy_that_means_the_same(project):
    shown = project.cli("policy", "show", "read-only").out
    assert yaml.safe_load(shown)["metadata"]["annotations"]["orchestrator.dev/merged"] == "read-only, baseline"
    assert project.json("policy", "show", project.write("p.yaml", shown))[0]["spec"] == yaml.safe_load(shown)["spec"]
