import pytest

from orchestrator.errors import InvalidInput
from tests.support.project import OPEN, manifest
from tests.support.servers import Model, shell, verdict


def ceiling(**spec):
    return [manifest("Policy", "own", **OPEN | spec)]  # The same name as the Run's policy, which must not shadow it.


def test_its_rules_hold_for_lines_nested_programs_setup_and_checks(project):
    top = ceiling(rules=[{"name": "no-ls", "decision": "deny", "program": "ls"}])
    lax = {**OPEN, "rules": [{"name": "all", "decision": "allow", "program": "*"}]}
    run = project.script("ls", "echo ls > s; sh s", policy=lax, ceiling=top, checks=[{"command": "ls"}])
    assert (run.status.refusals, [p for p in run.processes if p.argv == ["ls"] and not p.refused]) == (3, [])
    assert project.script("true", setup=["ls"], policy=lax, ceiling=top).end == "Failed CommandRefused"


def test_it_caps_limits_programs_and_tools(project):
    caps = {"limits": {"steps": 2}, "sandbox": {"memory": "256Mi"}, "programs": ["jq"], "tools": ["shell"]}
    project.model.script(*[shell("command -v jq git | wc -l")] * 5)
    run = project.run(policy=OPEN, limits={"steps": 50, "toolCalls": 7}, ceiling=ceiling(caps=caps))
    [pins] = run.events("RunPinned")
    assert (pins.programs, pins.tools, pins.limits["memory"], pins.limits["toolCalls"]) == (
        ["jq"],
        ["shell"],
        "256Mi",
        7,
    )
    assert (run.end, run.outputs) == ("Stopped StepLimit", ["1\n", "1\n"])
    assert "lowered steps to 2" in run.notes


def test_it_caps_network_and_files(project, web):
    lax = {**OPEN, "network": {"allow": [f"127.0.0.1:{web.port}"]}, "files": {"admit": ["**"], "write": ["."]}}
    run = project.script(
        f"curl -s {web.url}",
        "ls; touch a out/b",
        policy=lax,
        ceiling=ceiling(files={"withhold": ["secret"], "write": ["out"]}),
        inputs=[{"content": "x", "to": "secret"}],
        tools={"programs": ["curl"]},
    )
    assert (web.seen, run.outputs[1][:4], run.events("ResultsSaved")[0].changes) == ([], "out\n", {"out/b": "added"})


def test_it_pins_the_judge_and_a_review(project):
    with Model() as strict:
        strict.script(review=[verdict(False)], judge=[verdict(False)])
        top = [
            *ceiling(default="judge", caps={"judge": "default", "review": True}),
            manifest("Model", "default", baseUrl=strict.url, model="m"),
        ]
        project.model.script(shell("ls"))
        run = project.run(
            policy=OPEN, judge="default", review={"judge": False, "model": "default", "rounds": 0}, ceiling=top
        )
    assert (run.end, run.status.refusals) == ("Failed ReviewRejected", 1)
    assert project.model.requests["commandJudge"] == project.model.requests["resultJudge"] == []


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"sandbox": {"user": "root"}}, "root: true"),
        ({"sandbox": {"writableRoot": True}}, "writableRoot: true"),
        ({"tools": {"programs": ["*"]}}, "allPrograms: true"),
    ],
)
def test_privileges_need_both_policies_permission(project, spec, message):
    permissive = {**OPEN, "permit": {"root": True, "writableRoot": True, "allPrograms": True}}
    for policies in ({"policy": "default"}, {"policy": permissive, "ceiling": ceiling()}):
        with pytest.raises(InvalidInput, match=message):
            project.script("true", **policies, **spec)


def test_it_caps_images_of_services_too(project):
    with pytest.raises(InvalidInput, match=r"the image other is not in caps\.images"):
        project.script(
            "true",
            sandbox={"services": [{"name": "a", "image": "other"}]},
            ceiling=ceiling(caps={"images": ["orchestrator-*"]}),
        )


def test_the_users_shared_folder_cannot_replace_what_it_extends(project):
    project.save("../home/manifests/lax.yaml", manifest("Policy", "default", **OPEN))
    assert project.script("sudo ls", ceiling=ceiling(extends="default")).end == "Failed CommandRefused"
