import importlib.metadata
import json
import re
import socket
import subprocess
import sys
import tarfile

import pytest
from packaging.requirements import Requirement

from tests.support.project import OPEN, ROOT, eventually, manifest
from tests.support.servers import call, shell

HTTP_SERVER = """
import sys
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("notes")

@server.tool()
def whoami(context: Context) -> str:
    return str(context.request_context.request.headers.get("x-token") == "canary-token")

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
"""


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The reference servers from PyPI with all that they need, as installed for these tests."""
    pending, files = ["mcp-server-git", "mcp-server-time"], {}
    for name in pending:
        package = importlib.metadata.distribution(name)
        files |= {str(path): path.locate() for path in package.files if ".." not in path.parts}
        needed = (
            r.name
            for r in map(Requirement, package.requires or ())
            if not r.marker or r.marker.evaluate({"extra": "crypto"})
        )
        pending += [name for name in needed if name not in pending]
    with tarfile.open(path := tmp_path_factory.mktemp("site") / "site.tar", "w", dereference=True) as archive:
        for name, source in files.items():
            archive.add(source, name)
    return {"inputs": [{"archive": str(path), "to": "site"}], "sandbox": {"env": {"PYTHONPATH": "/workspace/site"}}}


def awkward(**spec):
    source = {"from": str(ROOT / "tests/support/mcp_server.py")}
    return manifest("McpServer", "odd", command=["python3", "mcp_server.py"], inputs=[source], **spec)


def offered(model):
    return [tool["function"]["name"] for tool in model.requests["agent"][-1]["tools"]]


def test_the_reference_servers_each_in_a_sandbox_of_its_own(each, site):
    time = manifest(
        "McpServer", "time", command=["python3", "-m", "mcp_server_time", "--local-timezone", "UTC"], **site
    )
    git = manifest("McpServer", "git", command=["python3", "-m", "mcp_server_git"], **site)
    git["spec"]["setup"] = ["git init -q repo && git -C repo commit -q --allow-empty -m 'the first commit'"]
    rules = [
        {"name": "only-repo", "decision": "allow", "tool": "git/*", "arguments": {"repo_path": "/workspace/repo"}},
        {"name": "rest", "decision": "allow", "tool": "{time/*,shell}"},
    ]
    each.model.script(
        call("time__get_current_time", timezone="UTC"),
        call("git__git_log", repo_path="/workspace/repo"),
        call("git__git_log", repo_path="/workspace/site"),
        call("git__git_reset", repo_path="/workspace/repo"),
        shell("ls"),
    )
    tools = {
        "builtin": ["shell"],
        "mcp": [{"server": "time", "tools": ["get_current_time"]}, {"server": "git", "tools": ["git_log"]}],
    }
    run = each.run(time, git, tools=tools, policy={"default": "deny", "rules": rules})
    assert run.end == "Succeeded"
    assert offered(each.model) == ["shell", "time__get_current_time", "git__git_log", "finish"]
    now, log, elsewhere, unlisted, listing = each.model.results
    assert json.loads(now)["timezone"] == "UTC"
    assert "the first commit" in log
    assert (elsewhere[:7], unlisted[:7], listing) == ("Refused", "Refused", "[exit 0]")
    assert [started.purpose for started in run.events("SandboxStarted")] == ["task", "mcp-time", "mcp-git"]


def test_a_server_has_its_own_secrets_and_egress(each, web, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-token")
    server = awkward(secrets={"SERVER_TOKEN": {"env": "TOKEN"}}, network={"allow": [f"127.0.0.1:{web.port}"]})
    each.model.script(
        call("odd__env", value="SERVER_TOKEN"),
        call("odd__fetch", value=web.url),
        shell(f"echo $SERVER_TOKEN; curl -s {web.url}"),
    )
    run = each.run(
        server, policy=OPEN, tools={"programs": ["curl"], "mcp": [{"server": "odd", "tools": ["env", "fetch"]}]}
    )
    assert each.model.results[:2] == ["[redacted]", "hello from the host"]
    assert (each.model.results[2][0], len(web.seen)) == ("\n", 1)
    assert "canary" not in run.record


def test_awkward_tools_are_aliased_or_set_aside_alone_and_results_are_bounded(project):
    project.model.script(
        call("odd__flood", value="1000000"), call("odd__flood", value="20000000"), call("odd__env", value="USER")
    )
    run = project.run(awkward(), policy=OPEN, tools={"builtin": [], "mcp": [{"server": "odd", "tools": ["*"]}]})
    assert len(offered(project.model)) == 7
    assert all(re.fullmatch(r"[-\w]{1,64}", name) for name in offered(project.model))
    assert "set aside the tool odd/broken" in run.notes
    assert len(project.model.results[0]) < 25_000
    assert "more than 8 MiB" in project.model.results[1]
    assert project.model.results[2] == "agent"
    assert len(run.events("ToolsPinned")[0].definitions) == 6


def test_a_crashed_server_is_started_again_and_a_write_is_not_repeated(each):
    each.model.script(call("odd__write"), call("odd__count"))
    each.run(awkward(), policy=OPEN, tools={"mcp": [{"server": "odd", "tools": ["write", "count"]}]})
    assert "crashed after writing" in each.model.results[0]
    assert "may or may not have taken effect" in each.model.results[0]
    assert each.model.results[1] == "1"


def test_a_server_that_cannot_start_or_lacks_a_tool(project):
    wanted = {"mcp": [{"server": "odd", "tools": ["cont"]}]}
    assert "has no tool 'cont'; did you mean 'count'?" in project.run(awkward(), tools=wanted).status.message
    run = project.run(manifest("McpServer", "odd", command=["absent"]), tools=wanted)
    assert (run.end, project.model.seen) == ("Error ToolUnavailable", [])
    assert "absent: not found" in run.status.message


def test_a_streamable_http_server_across_a_restart(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    processes = []

    def is_up():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    def stop(request=None):
        processes[-1].kill()
        processes[-1].wait()
        return request and project.model.respond(request)

    def start(request=None):
        processes.append(subprocess.Popen([sys.executable, "-c", HTTP_SERVER, str(port)], stderr=subprocess.DEVNULL))
        eventually(is_up)
        return request and project.model.respond(request)

    monkeypatch.setenv("TOKEN", "canary-token")
    server = manifest(
        "McpServer", "notes", url=f"http://127.0.0.1:{port}/mcp", secretHeaders={"X-Token": {"env": "TOKEN"}}
    )
    project.model.script(call("notes__whoami"), stop, call("notes__whoami"), start, call("notes__whoami"))
    start()
    try:
        project.run(server, policy=OPEN, tools={"mcp": [{"server": "notes", "tools": ["whoami"]}]})
    finally:
        stop()
    assert [result[:24] for result in project.model.results] == ["True", "Error: the server failed", "True"]
