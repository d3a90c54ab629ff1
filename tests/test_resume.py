from tests.support.images import containers_of
from tests.support.project import OPEN, eventually
from tests.support.servers import call, endless, finish, shell

SLOW = "echo two >> ../log; sleep 2; echo slow-output"


def killed_when(project, path, condition):
    process = project.start("run", path)
    project.wait_for(condition) if isinstance(condition, str) else eventually(condition)
    process.kill()
    process.communicate()


def test_an_agent_goes_on_in_the_middle_of_a_command_and_repeats_nothing(each):
    each.model.script(
        finish(),
        [shell("echo one >> log; mkdir d; cd d"), shell(SLOW), shell("echo three >> ../log")],
        finish(),
        finish("Last."),
    )
    checks = [
        {"command": "grep -q three log"},
        {"command": "echo check >> /tmp/count; test $(wc -l < /tmp/count) = 3", "inPlace": True},
    ]
    killed_when(each, each.manifests(policy=OPEN, outputs=["log"], checks=checks), '"argv":["sleep"')
    assert "resume" in each.json("list")[0]["status"]["message"]
    each.cli("resume", "job")
    run = each.outcome()
    assert (run.text("outputs/log"), run.status.report, run.status.usage.steps) == ("one\ntwo\nthree\n", "Last.", 4)
    assert each.model.results[1:4] == ["[exit 0]", "slow-output\n", "[exit 0]"]
    before, after = (request["messages"] for request in each.model.requests["agent"][1:3])
    assert after[: len(before)] == before
    assert [path.name for path in (each.folder / "results").iterdir()] == ["job"]
    assert each.backend == "local" or containers_of(run.status.id) == []
    each.cli("verify", "job")
    assert "already ended" in each.cli("resume", "job", code=2).err


def test_a_script_goes_on_with_its_proxy_and_its_rules(each, web):
    policy = {
        **OPEN,
        "network": {"allow": [f"127.0.0.1:{web.port}"]},
        "rules": [{"name": "r", "decision": "deny", "program": "tac"}],
    }
    lines = ["echo one >> log; echo 'tac log' > s", "echo two >> log; sleep 0.5; sh s", f"curl -s {web.url} >> log"]
    killed_when(
        each,
        each.manifests(
            script=lines, setup=["echo setup >> log"], policy=policy, outputs=["log"], tools={"programs": ["curl"]}
        ),
        '"argv":["sleep"',
    )
    each.cli("resume", "job", code=1)
    run = each.outcome()
    assert run.text("outputs/log") == "setup\none\ntwo\nhello from the host"
    assert "refused inside this command" in run.outputs[2]


def test_a_reply_that_was_cut_off_is_asked_for_again(project):
    project.model.script(call("edit_file", path="a", old="x", new="xx"), endless())
    killed_when(
        project,
        project.manifests(inputs=[{"content": "x", "to": "a"}], outputs=["a"]),
        lambda: len(project.model.seen) == 2,
    )
    project.cli("resume", "job")
    assert project.outcome().text("outputs/a") == "xx"


def test_cancel_collects_the_work_of_an_interrupted_run(each):
    killed_when(each, each.manifests(script=["echo kept > a; sleep 600"]), '"argv":["sleep"')
    assert each.cli("cancel", "job").out == "job: Cancelled\n"
    assert "+kept" in each.outcome().text("changes.patch")


def test_a_record_that_was_altered_meanwhile_is_not_acted_on(project):
    killed_when(project, project.manifests(script=["echo kept > a; sleep 1", "echo late > b"]), '"argv":["sleep"')
    project.store.database.change("UPDATE events SET line = replace(line, 'default', 'other') WHERE seq = 2")
    assert "altered: event 3 does not follow" in project.cli("resume", "job", code=4).out
    patch = project.outcome().text("changes.patch")
    assert ("+kept" in patch, "+late" in patch) == (True, False)


def test_changed_inputs_end_the_run_with_its_last_checkpoint_and_no_sandbox(on_docker):
    project = on_docker
    project.write("data", "before")
    path = project.manifests(
        script=["echo kept > a; sleep 600"], inputs=[{"from": "data"}], limits={"checkpoint": "100ms"}
    )
    killed_when(project, path, '"a":"added"')
    project.write("data", "after")
    assert "its inputs have changed" in project.cli("resume", "job", code=4).out
    assert "+kept" in project.outcome().text("changes.patch")
    assert containers_of(project.outcome().status.id) == []


def test_a_controller_that_has_lost_a_run_can_do_nothing_more(project):
    def answer_after_a_takeover(request):
        eventually(lambda: tried)
        project.store.next_epoch(project.outcome().status.id)
        project.model.respond(request)

    tried = []
    project.model.script(answer_after_a_takeover, shell("touch marker"))
    process = project.start("run", project.manifests())
    eventually(lambda: project.model.seen)
    tried.append(project.cli("resume", "job", code=2).err)
    assert "still in the hands of a controller" in tried[0]
    assert "another controller has taken the Run over" in process.communicate(timeout=60)[1]
    assert "marker" not in project.outcome().record
    project.cli("cancel", "job")
    assert project.outcome().text("changes.patch") == ""
