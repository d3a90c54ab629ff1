import json
from itertools import pairwise

import pytest

from tests.support.project import OPEN
from tests.support.servers import call, finish, shell, status

TASK = "Count things.\n\n  Keep *this* wording, é and all."


@pytest.fixture
def small(project):
    """A model that really refuses more than 8,000 tokens."""
    project.model.usage, project.model.window = None, 8000
    return project


def assert_whole_steps(messages):
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]


@pytest.mark.parametrize("window", [{"contextWindow": 8000}, {}], ids=["stated", "learned from the provider"])
def test_300_steps_fit_8000_tokens_and_a_detail_from_step_3_comes_back(small, window):
    def report_what_was_recalled(request):
        small.model.scripts["agent"].append(finish(json.loads(request.body)["messages"][-1]["content"]))
        small.model.respond(request)

    steps = [[shell(f"seq {n} {n + 60}"), shell(f"echo {n}")] for n in range(298)]
    steps[2] = shell("echo the vault code is $((6 * 7 * 1001))")
    small.model_spec |= window
    small.model.script(*steps, call("recall", query="vault code"), report_what_was_recalled)
    run = small.run(task=TASK, skills=["fix-bug@1.0.0"], policy=OPEN)
    assert (run.end, run.status.usage.steps) == ("Succeeded", 300)
    assert run.status.report.startswith("step 3: ")
    assert "the vault code is 42042" in run.status.report
    assert len(run.events("ModelFailed")) <= (0 if window else 1)
    requests = [request["messages"] for request in small.model.requests["agent"]]
    assert "42042" not in json.dumps(requests[-1][:-1])
    for messages in requests:
        assert (messages[0], messages[1]["content"][: len(TASK)]) == (requests[0][0], TASK)
        assert_whole_steps(messages)
    breaks = sum(after[: len(before)] != before for before, after in pairwise(requests))
    assert 5 < breaks == len(run.events("Condensed")) < 30
    assert "My note." in requests[-1][1]["content"]
    assert run.status.usage.input_tokens > sum(len(json.dumps(messages)) for messages in requests) // 5


def test_the_note_is_asked_for_at_the_end_of_the_cached_history(small):
    small.model_spec["contextWindow"] = 8000
    small.model.script(*(shell(f"seq {n} {n + 500}") for n in range(12)))
    small.run(policy=OPEN)
    asked = small.model.requests["journal"][0]
    before = max(
        (r for r in small.model.requests["agent"] if r["messages"][1] == asked["messages"][1]),
        key=lambda r: len(r["messages"]),
    )
    assert (asked["tools"], asked["messages"][: len(before["messages"])]) == (before["tools"], before["messages"])


def test_results_shrink_with_the_window_and_stay_within_reach(small):
    small.model_spec["contextWindow"] = 8000
    small.model.script(
        [shell("seq 2000 | tee n"), call("read_file", path="n")], [shell(f"seq {n} 900") for n in range(12)]
    )
    run = small.run(policy=OPEN)
    assert run.end == "Succeeded"
    assert "the whole output is in /run/orchestrator/1.log" in run.outputs[0]
    assert "go on at offset 1022" in run.outputs[1]


def test_a_model_that_writes_no_note_still_gets_its_latest_calls(small):
    small.model_spec["contextWindow"] = 8000
    small.model.scripts["journal"].append(shell("touch marker"))
    small.model.script(*(shell(f"seq {n} {n + 500}") for n in range(12)))
    run = small.run(policy=OPEN)
    assert "=> ok" in run.events("Condensed")[0].text
    assert run.text("changes.patch") == ""


def test_condensing_that_cannot_help_stops_the_run(small):
    small.model_spec["contextWindow"] = 8000
    small.model.script(*(shell(f"seq {n} {n + 500}") for n in range(12)))
    run = small.run(task="word " * 4500, policy=OPEN)
    assert (run.end, small.model.requests["journal"]) == ("Stopped ContextLimit", [])


def test_a_provider_that_is_always_full_is_not_asked_for_ever(project):
    project.model.usage = None
    project.model.script(
        *(shell(f"seq {n} {n + 2000}") for n in range(5)), *[status(400, "context length exceeded")] * 50
    )
    run = project.run(policy=OPEN)
    assert run.end == "Stopped ContextLimit"
    assert len(run.events("ModelFailed")) <= 3


def test_a_server_that_cuts_the_history_silently_is_noticed(project):
    def counted(tokens):
        def respond(request):
            project.model.usage = {"prompt_tokens": tokens, "completion_tokens": 1}
            project.model.scripts["agent"].appendleft(shell(f"echo {tokens}"))
            project.model.respond(request)

        return respond

    project.model.script(*map(counted, (3000, 4000, 3100)))
    run = project.run()
    assert "cut the history at 4,000 tokens" in run.notes
    assert len(run.events("Condensed")) == 1
