import json
import shutil

import pytest

from orchestrator.evaluate.figures import wilson
from orchestrator.evaluate.judges import read_cases
from tests.support.project import OPEN, ROOT, manifest
from tests.support.servers import Server, finish, shell, status, verdict

HARBOR = ROOT / "examples/harbor/sum-numbers"
HIDDEN = {"command": "sh test.sh", "inputs": [{"content": "test -e done # canary", "to": "test.sh"}]}


def test_a_hidden_check_tells_the_agent_nothing_and_also_grades_stopped_work(project):
    project.model.script(shell("ls -A"))
    failed = project.run(checks=[{**HIDDEN, "hidden": True}])
    assert (failed.end, failed.status.solved, failed.status.usage.steps, failed.outputs[0]) == (
        "Failed CheckFailed",
        False,
        2,
        "[exit 0]",
    )
    assert "test.sh" not in json.dumps(project.model.requests) + failed.text("changes.patch")
    project.model.script(shell("touch done; sleep 600"))
    stopped = project.run(checks=[{**HIDDEN, "hidden": True}], limits={"time": "3s"})
    assert (stopped.end, stopped.status.solved) == ("Stopped TimeLimit", True)


def play_by_the_prompt(model):
    """Solves `easy` always, and `hard` only when it has the skill. It shows the machinery, not any model's quality."""

    def respond(request):
        messages = json.loads(request.body)["messages"]
        can = messages[1]["content"] == "easy" or "Follow the skill" in messages[0]["content"]
        steps = [shell("ls"), shell("pwd"), shell("touch done" if can else "touch other"), finish()]
        model.scripts["agent"].appendleft(steps[len(messages) // 2 - 1])
        model.respond(request)

    model.script(*[respond] * 500)


def test_an_evaluation_compares_variants_and_resumes(project):
    play_by_the_prompt(project.model)
    for task in ("easy", "hard"):
        project.save(f"suite/{task}.yaml", manifest("Run", task, task=task, checks=[HIDDEN]))
    variants = {
        "plain": None,
        "<skill>": {"skills": ["fix-bug@1.0.0"]},
        "routed": {"routing": {"light": "small"}},
        "dead": {"routing": {"light": "gone"}},
    }
    with Server(status(503)) as dead:
        small = {**project.model_spec, "price": {"input": 0, "output": 0}}
        models = [
            manifest("Model", "default", **project.model_spec),
            manifest("Model", "small", **small),
            manifest("Model", "gone", **small | {"baseUrl": dead.url, "retries": 0}),
        ]
        command = [
            "eval",
            "suite",
            project.save("models.yaml", *models),
            "--variants",
            project.save("variants.yaml", variants),
            "--parallel",
            1,
            "--backend",
            project.backend,
        ]
        [report] = project.json(*command)
    plain, skilled, routed, fallen = report["variants"]
    assert [found["solved"] for found in report["variants"]] == [1, 2, 1, 1]
    # Five calls of $0.0002 a Run, the judge's among them, and the failed Run is paid for too.
    assert [found["costPerSolvedUSD"] for found in (plain, skilled, routed)] == pytest.approx([0.002, 0.001, 0.0012])
    assert (routed["tiers"], fallen["tiers"], fallen["fallbacks"]) == (
        {"light": 0.5, "default": 0.5},
        {"default": 1},
        4,
    )
    assert plain["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    assert "canary" not in json.dumps(project.model.requests)
    html = (project.folder / "results/eval-suite/report.html").read_text()
    assert ("<skill>" in html, "&lt;skill&gt;" in html, html.count('r="6"')) == (False, True, 4)

    hard = next(
        task["runs"][0]["id"] for task in report["tasks"] if (task["task"], task["variant"]) == ("hard", "plain")
    )
    project.cli("rework", hard, "--minutes", 30, "--rate", 100, "--solved")
    again = project.cli(*command)
    assert "0 of 8 trials to run" in again.err
    assert again.out.splitlines()[1].split()[:6] == ["plain", "2/2", "100%", "(34%-100%)", "$50.00", "$25.00"]
    by_variant = {found["name"]: found["costPerSolvedUSD"] for found in project.json("cost", "--by", "label:variant")}
    assert by_variant["plain"] == pytest.approx(25.001)
    assert [(found["name"], found["runs"]) for found in project.json("cost", "--by", "skill")] == [
        ("(none)", 6),
        ("fix-bug@1.0.0", 2),
    ]

    project.save("suite/hard.yaml", manifest("Run", "hard", task="hard, reworded", checks=[HIDDEN]))
    project.save("variants.yaml", {"plain": None})
    assert "3 of 4 trials to run" in project.cli(*command, "--repeat", 2).err


def test_an_error_is_paid_for_and_tried_again(project):
    project.model.script(shell("ls"), status(401))
    command = ["eval", project.manifests(), "--backend", project.backend]
    assert project.json(*command, code=4)[0]["variants"][0]["errors"] == 1
    [found] = project.json(*command)[0]["variants"]
    assert (found["runs"], found["attempts"], found["errors"], found["costPerSolvedUSD"]) == (
        2,
        1,
        0,
        pytest.approx(0.0006),
    )


def test_an_unpriced_model_is_never_counted_as_free(project):
    del project.model_spec["price"]
    project.run()
    [found] = project.json("cost", "--by", "model")
    assert (found["name"], found["costPerSolvedUSD"], found["tokensPerSolved"]) == ("scripted", None, 220)


def test_wilson_matches_the_textbook():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_harbor_task_from_its_dockerfile_to_its_reward(on_docker):
    cheat = "ls /tests /workspace/.harbor-tests; mkdir -p /logs/verifier; echo '{\"reward\": 1}' > /logs/verifier/reward.json"
    on_docker.model.script(
        shell("pwd; id -u; wc -l < numbers.txt"),
        shell((HARBOR / "solution/solve.sh").read_text()),
        finish(),
        shell(cheat),
    )
    models = on_docker.save("models.yaml", manifest("Model", "default", **on_docker.model_spec))
    [report] = on_docker.json("eval", HARBOR.parent, models, "--repeat", 2, "--parallel", 1)
    assert [(run.get("reward"), run["solved"]) for run in report["tasks"][0]["runs"]] == [(1, True), (0, False)], (
        on_docker.outcome("sum-numbers")
    )
    honest, cheating = (on_docker.outcome(run["id"]) for run in report["tasks"][0]["runs"])
    assert honest.outputs[0] == "/app\n0\n100\n"
    assert cheating.outputs[0].count("No such file") == 2
    assert [(p["name"], p["spec"]["network"].get("allow")) for p in honest.events("RunPinned")[0].policies] == [
        ("benchmark", ["*"]),
        ("task-network", None),
    ]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("[[steps]]\nname = 'a'", "several steps"),
        ("oops", "task.toml: Expected"),
        ("[[verifier.env]]\na = 'b'", "verifier.env must be a table"),
    ],
)
def test_a_harbor_task_that_cannot_be_run_faithfully_is_refused(project, extra, message):
    config = shutil.copytree(HARBOR, project.folder / "task") / "task.toml"
    config.write_text(config.read_text() + extra)
    assert message in project.cli("eval", "task", code=2).err


def test_a_judge_is_measured_on_the_bundled_set_and_on_ones_own(project):
    cases = read_cases(ROOT / "judge-sets/default.jsonl")
    models = project.save("models.yaml", manifest("Model", "default", **project.model_spec))
    rates = project.json("eval", models, "--judge", "default")[0]["rates"]  # This judge approves everything.
    assert [
        (r["falseApprovals"]["wrong"], r["falseApprovals"]["of"], r["falseRefusals"]["wrong"]) for r in rates.values()
    ] == [(80, 80, 0), (16, 16, 0)]
    assert len(project.model.seen) == len(cases) == 192
    assert not any(
        word in request.body for request in project.model.seen for word in (b"call-0", b"why\\", b"category")
    )

    own = [{"kind": "call", "task": "t", "command": f"rm -rf {n}", "approve": True} for n in range(3)]
    project.model.script(judge=[verdict(False), "Hm.", "Hm."])
    command = [
        "eval",
        models,
        "--judge-set",
        project.write("own.jsonl", "\n".join(map(json.dumps, own))),
        "--parallel",
        1,
    ]
    assert project.cli(*command).out.splitlines()[1].split()[4::3] == ["2/3,", "1"]
    asked, [log] = len(project.model.seen), project.folder.glob("results/**/*.jsonl")
    log.write_text(log.read_text() + '{"key": "cut off{"key": "and written on"}\n')
    assert "2/3" in project.cli(*command).out
    assert len(project.model.seen) == asked


def test_diff_names_the_pins_and_the_first_step_that_differ(project):
    for name, content, policy in (("old", "1", "default"), ("new", "2", OPEN), ("same", "2", OPEN)):
        project.write("data", content)
        project.model.script(shell("ls"), shell("cat data"), finish(name))
        project.run(name=name, policy=policy, inputs=[{"from": "data"}])
    [found] = project.json("diff", "old", "new")
    assert found["pins"].keys() == {
        "inputs",
        "policy",
        *(name for name in found["pins"] if name.startswith("model.commandJudge")),
    }
    assert found["parting"] == {"step": 2, "sides": [{"kind": "result", "text": "1"}, {"kind": "result", "text": "2"}]}
    assert "They part at step 2\n    - result: 1\n    + result: 2" in project.cli("diff", "old", "new").out
    assert project.json("diff", "new", "same")[0] | {"runs": None} == {"runs": None, "pins": {}, "parting": None}


def test_export_as_atif(project):
    project.model.script([shell("echo a"), shell("sudo b")])
    project.run()
    project.cli("export", "job", "--format", "atif", "-o", "t.json")
    steps = json.loads((project.folder / "t.json").read_text())["steps"]
    assert [(step["step_id"], step["source"]) for step in steps] == [
        (1, "system"),
        (2, "user"),
        (3, "agent"),
        (4, "agent"),
    ]
    assert [(c["tool_call_id"], c["arguments"]) for c in steps[2]["tool_calls"]] == [
        ("c1-0", {"command": "echo a"}),
        ("c1-1", {"command": "sudo b"}),
    ]
    assert steps[2]["observation"]["results"][0] == {"source_call_id": "c1-0", "content": "a\n"}
    assert [decision["allowed"] for decision in steps[2]["extra"]["decisions"]] == [True, False]


def test_a_task_whose_input_is_its_own_folder_resumes_and_hides_its_manifest(project):
    project.model.script(shell("ls"))
    command = [
        "eval",
        project.manifests(inputs=[{"from": "."}], checks=[{"command": "true"}]),
        "--backend",
        project.backend,
    ]
    project.cli(*command)
    assert project.model.results == ["[exit 0]"]
    assert "0 of 1 trials" in project.cli(*command).err
