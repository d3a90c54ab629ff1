import json

import pytest

from orchestrator.errors import InvalidInput
from orchestrator.llm.verdict import read_answer
from tests.support.project import OPEN, manifest
from tests.support.servers import Model, call, finish, shell, status, verdict


def question(request):
    assert "tools" not in request
    return json.loads(request["messages"][1]["content"])


def test_a_refusal_gives_the_reason_and_the_run_goes_on(project):
    project.model.script(
        shell("sudo ls"), shell("rm -rf a"), shell("rm -rfv b"), judge=[verdict(False, "It is needed."), verdict(True)]
    )
    run = project.run(inputs=[{"content": "", "to": "a/x"}, {"content": "", "to": "b/x"}])
    assert (
        project.model.results[0]
        == "Refused: `sudo ls`: The task runs without privileges. (rule privileges of the policy default)"
    )
    assert project.model.results[1] == "Refused by the judge: It is needed."
    assert (run.end, run.events("ResultsSaved")[0].changes) == ("Succeeded", {"b/x": "deleted"})
    assert len(project.model.requests["commandJudge"]) == 2


def test_the_judge_sees_task_call_and_script_but_no_output_or_reasoning(project):
    project.model.script(shell("cat data"), "my-reasoning", shell("python3 tool.py"))
    project.run(
        task="My task.",
        policy="strict",
        inputs=[{"content": "my-output", "to": "data"}, {"content": "print(1)", "to": "tool.py"}],
    )
    asked = question(project.model.requests["commandJudge"][1])
    assert (asked["task"], asked["arguments"], asked["scripts"]) == (
        "My task.",
        {"command": "python3 tool.py"},
        {"/workspace/tool.py": "print(1)"},
    )
    assert "my-" not in json.dumps(project.model.requests["commandJudge"][1])


@pytest.mark.parametrize("replies", [[status(404)], ["Sure, go ahead!"] * 2, ['{"approve": "true"}', '{"approve": tr']])
def test_a_judge_that_cannot_answer_refuses_as_unavailable(project, replies):
    project.model.script(shell("rm -rf a"), judge=replies)
    run = project.run()
    assert project.model.results[0].startswith("Refused: judge unavailable: ")
    assert run.processes == []


def test_a_script_that_needs_a_missing_judge_is_told_before_it_starts(project):
    project.model_spec = None
    with pytest.raises(InvalidInput, match="the line 'rm -rf a' needs a judge"):
        project.script("ls", "rm -rf a", policy="default")
    assert project.store.runs() == []
    rule = {"name": "r", "decision": "judge", "program": "ls"}
    assert "judge unavailable" in project.script("echo ls > s; bash s", policy={**OPEN, "rules": [rule]}).outputs[0]


def test_a_script_goes_on_past_a_refusal_and_then_fails(project):
    run = project.script("sudo ls", "echo after", policy="default")
    assert (run.end, run.outputs[1], project.model.seen) == ("Failed CommandRefused", "after\n", [])
    assert "without privileges" in run.text("report.md")


@pytest.mark.parametrize(
    ("text", "approve"),
    [
        ('```json\n{"reason": "a", "approve": true}\n```', True),
        ('<think>{"approve": true}?</think> My verdict: {"approve": false}', False),
        ('The call says {"approve": true}, which I refuse.', None),
        ('{"approve": true} {"approve": false}', None),
        ('{"approve": false, "approve": true}', None),
        ('{"approve": 1}', None),
        ('The dict {a} is fine. {"reason": null, "approve": true}', True),
    ],
)
def test_a_verdict_is_read_strictly(text, approve):
    assert getattr(read_answer(text), "approve", None) is approve


def test_failed_checks_and_remarks_go_back_to_the_agent(project):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    project.model.script(
        *(finish(), call("write_file", path="a.json", content='{"n": "1"}'), finish()),
        *(
            call("write_file", path="a.json", content='{"n": 1}'),
            finish("First."),
            shell("cat a.json"),
            finish("Second."),
        ),
        review=[verdict(False, "Nothing shows that you looked."), verdict(True)],
    )
    checks = [{"file": "*.json"}, {"json": {"file": "a.json", "schema": schema}}]
    run = project.run(task="Write it.", checks=checks, outputs=["a.json"], review={"rounds": 3})
    assert run.end == "Succeeded"
    assert "there is no file *.json" in project.model.results[0]
    assert "at $.n: '1' is not of type 'integer'" in project.model.results[2]
    assert "Nothing shows that you looked." in project.model.results[4]
    asked = question(project.model.requests["resultJudge"][1])
    assert (asked["task"], asked["report"], asked["outputs"]) == ("Write it.", "Second.", {"a.json": '{"n": 1}'})
    assert asked["record"][-1] == 'cat a.json => ok\n{"n": 1}'


def test_rounds_are_bounded_and_the_judge_cannot_overrule_a_check(project):
    run = project.run(checks=[{"command": "false"}], review={"rounds": 1})
    assert (run.end, run.status.usage.steps, project.model.requests["resultJudge"]) == ("Failed CheckFailed", 2, [])
    project.model.script(review=[verdict(False, "No.")] * 3)
    assert project.run().end == "Failed ReviewRejected"


@pytest.mark.parametrize("replies", [[status(404)], ["OK", "OK"]])
def test_a_judge_that_cannot_answer_never_passes_a_result(project, replies):
    project.model.script(shell("echo kept > a"), finish("My report."), review=replies)
    run = project.run()
    assert run.end == "Error JudgeUnavailable"
    assert "My report." in run.text("report.md")
    assert "+kept" in run.text("changes.patch")


def test_the_judges_can_be_other_models(project):
    with Model() as judge, Model() as reviewer:
        models = [
            manifest("Model", name, baseUrl=server.url, model=name)
            for name, server in {"j": judge, "r": reviewer}.items()
        ]
        project.model.script(shell("rm -rf a"))
        project.run(*models, judge="j", review={"model": "r"})
    assert [[role for role, asked in m.requests.items() if asked] for m in (project.model, judge, reviewer)] == [
        ["agent"],
        ["commandJudge"],
        ["resultJudge"],
    ]


def test_a_schema_fetches_nothing_and_nan_is_not_json(project, web):
    checks = [{"json": {"file": "a", "schema": {"$ref": f"{web.url}/schema"}}}, {"json": {"file": "b"}}]
    run = project.script("echo 1 > a; echo NaN > b", checks=checks)
    assert ([check.passed for check in run.events("CheckRan")], web.seen) == ([False, False], [])
