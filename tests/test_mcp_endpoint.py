"""`orchestrator mcp`, driven by the official client."""

import asyncio
import os
import sys

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.support.project import eventually
from tests.support.served import Client
from tests.support.servers import finish, shell, verdict


def converse(target, talk, **options):
    async def with_client():
        async with mcp.Client(target, **options) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                return ("ERROR " if result.is_error else "") + result.content[0].text

            return [tool.name for tool in (await client.list_tools()).tools], await talk(call)

    return asyncio.run(with_client())


def over_stdio(project, *arguments):
    command = ["-m", "orchestrator", "mcp", *map(str, arguments), "--backend", project.backend]
    return mcp.StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_another_agent_works_under_the_policy_the_judge_and_the_checks(project, mode):
    project.write("src/a.txt", "one\n")
    project.model.script(judge=[verdict(False, "Not asked for.")])
    path = project.manifests(
        inputs=[{"from": "src"}], checks=[{"command": "grep two a.txt"}], tools={"builtin": ["shell", "edit_file"]}
    )

    async def talk(call):
        return [
            await call("shell", command="cat a.txt"),
            await call("shell", command="sudo ls"),
            await call("shell", command="rm -rf src"),
            await call("write_file", path="b", content="b"),
            await call("finish", report="Too early."),
            await call("edit_file", path="a.txt", old="one", new="two"),
            await call("finish", report="Changed."),
        ]

    tools, (read, denied, judged, lacking, early, _, end) = converse(over_stdio(project, path), talk, mode=mode)
    assert tools == ["shell", "edit_file", "finish", "submit_run", "read_run"]
    assert (read, denied[:14], judged) == ("one\n", "ERROR Refused:", "ERROR Refused by the judge: Not asked for.")
    assert "has no tool 'write_file'" in lacking
    assert early.startswith("ERROR Not accepted: the check `grep two a.txt` failed")
    assert "Succeeded: verified by 1 check and the result judge" in end
    outcome = project.outcome()
    assert (outcome.status.refusals, "+two" in outcome.text("changes.patch"), project.model.requests["agent"]) == (
        3,
        True,
        [],
    )
    assert "Verified" in project.cli("verify", "job").out


def test_limits_hold_across_runs_and_a_client_that_leaves_loses_no_work(project):
    async def talk(call):
        return [await call("shell", command=f"echo {n} >> a") for n in range(5)]

    _, replies = converse(over_stdio(project, project.manifests(limits={"toolCalls": 1}), "--max-runs", 2), talk)
    assert ["ToolCallLimit" in reply for reply in replies] == [False, True, False, True, False]
    assert "used up" in replies[-1]

    converse(over_stdio(project), lambda call: call("write_file", path="kept", content="work\n"))
    eventually(lambda: project.outcome("mcp").status.phase.finished)
    assert (project.outcome("mcp").end, "+work" in project.outcome("mcp").text("changes.patch")) == (
        "Cancelled Cancelled",
        True,
    )


def test_a_hidden_check_is_refused_since_the_agent_would_read_it(project):
    assert (
        "no check can be hidden"
        in project.cli("mcp", project.manifests(checks=[{"command": "false", "hidden": True}]), code=2).err
    )


async def submit_and_read(call):
    run = await call("submit_run", task="Double it.", files={"n": "21"}, outputs=["out"], checks=["test -s out"])
    return [
        await call("read_run", id=run),
        await call("read_run", id=run, file="outputs/out"),
        await call("read_run", id="other"),
    ]


def test_over_http_it_needs_its_token_and_submits_runs(project):
    project.script("true", name="other")
    project.model.script(shell("expr $(cat n) '*' 2 > out"), finish("Doubled."))
    process = project.start("mcp", project.manifests(), "--port", 0, "--backend", project.backend)
    url, token = (process.stderr.readline().split()[-1] for _ in range(2))
    try:
        assert [Client(url, wrong).post(url, json={}).status_code for wrong in (None, "wrong")] == [401, 401]
        assert Client(url, token).post(url, json={}, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert Client(url, token).announce("/mcp", 2**30) == 413
        transport = streamable_http_client(
            url, http_client=httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120)
        )

        async def talk(call):
            return [*await submit_and_read(call), await call("shell", command="sudo ls")]

        _, (report, output, foreign, refused) = converse(transport, talk)
    finally:
        process.terminate()
    assert all(text in report for text in ("Succeeded", "Doubled.", "outputs/out"))
    assert (output, foreign[:5], refused[:13], process.wait(60)) == ("42\n", "ERROR", "ERROR Refused", 0)


def test_with_a_server_it_submits_there(served, project):
    project.model.script(shell("expr $(cat n) '*' 2 > out"), finish())
    tools, (_, output, _) = converse(over_stdio(project, "--server", served.url), submit_and_read)
    assert (tools, output, served.status("mcp")["phase"]) == (["submit_run", "read_run"], "42\n", "Succeeded")
