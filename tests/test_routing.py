import pytest

from tests.support.project import OPEN, manifest
from tests.support.servers import Server, call, finish, shell, status, verdict

ROUTING = {"light": "small", "max": "large"}


def tiers(project, small=(), large=()):
    url = project.model_spec["baseUrl"]
    return [
        manifest(
            "Model", "small", **{"baseUrl": url, "model": "s", "price": {"input": 0.1, "output": 1}, **dict(small)}
        ),
        manifest(
            "Model", "large", **{"baseUrl": url, "model": "l", "price": {"input": 5, "output": 50}, **dict(large)}
        ),
    ]


def routine(count):
    return [shell(f"echo {n}") for n in range(count)]


def used(run):
    return "".join(
        reply.model[0] if reply.model != "scripted" else "d"
        for reply in run.events("ModelReplied")
        if reply.role == "agent"
    )


def test_routine_steps_go_to_the_light_model_and_a_failure_comes_back(project):
    project.model.script(*routine(4), shell("false"), shell("pwd"))
    run = project.run(*tiers(project), routing=ROUTING)
    assert used(run) == "ddsssdd"
    assert [event.reason for event in run.events("Routed")][2:6:3] == [
        "routine: the last 2 steps went well",
        "the last step failed",
    ]
    assert run.status.usage.tiers == {"default": 4, "light": 3}
    assert run.status.usage.cost_usd == pytest.approx(5 * 0.0002 + 3 * 0.00002)


@pytest.mark.parametrize(
    ("trouble", "expected", "reason"),
    [
        ([call("shell", wrong=1)], "dd" "s" "dddds", "a call was malformed"),
        ([call("shell", wrong=1), call("nonesuch")], "dd" "sd" "lllls", "a call was malformed"),
        ([shell("echo 0"), shell("echo 1")], "dd" "ss" "dddds", "the agent is going in circles"),
        ([finish()], "dd" "s" "lllls", "the result was not accepted"),
    ],
)  # fmt: skip
def test_trouble_brings_in_a_stronger_model_for_a_while(project, trouble, expected, reason):
    project.model.script(*routine(2), *trouble, *routine(6)[2:], review=[verdict(finish() not in trouble)])
    run = project.run(*tiers(project), routing=ROUTING)
    assert used(run) == expected
    assert run.events("Routed")[-2].reason == reason


def test_a_failed_check_goes_to_the_strongest(project):
    project.model.script(finish(), shell("touch a"))
    assert used(project.run(*tiers(project), routing=ROUTING, checks=[{"file": "a"}])) == "dll"


def test_a_switch_must_pay_for_the_prompt_cache_that_it_loses(project):
    project.model.usage = {"prompt_tokens": 60_000, "completion_tokens": 10}
    project.model_spec["price"] = {"input": 1, "cachedInput": 0.1, "output": 2}
    project.model.script(*routine(3))
    run = project.run(
        *tiers(project, small={"price": {"input": 0.5, "cachedInput": 0.05, "output": 1}}), routing=ROUTING
    )
    assert used(run) == "dddd"
    assert "without its prompt cache light would cost" in run.events("Routed")[-1].reason


def test_a_dead_endpoint_falls_back_and_is_left_to_rest(project):
    with Server(status(503)) as dead:
        project.model.script(*routine(5))
        run = project.run(*tiers(project, small={"baseUrl": dead.url, "retries": 0}), routing=ROUTING)
    assert (run.end, used(run), len(dead.seen)) == ("Succeeded", "dddddd", 1)
    assert [event.reason for event in run.events("Routed") if event.fallback] == ["light is unavailable"] * 4


def test_tiers_can_differ_in_how_they_take_tools(project):
    project.model.script(*routine(2), '{"name": "shell", "arguments": {"command": "false"}}')
    run = project.run(*tiers(project, small={"toolCalls": "json"}), routing=ROUTING, policy=OPEN)
    assert (used(run), ["tools" in request for request in project.model.requests["agent"]]) == (
        "ddsd",
        [True, True, False, True],
    )
    assert project.model.results == ["0\n", "1\n", "[exit 1]"]
