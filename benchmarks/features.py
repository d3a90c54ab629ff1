"""Times single features, small and ten times as large, through each interface on Docker.

Usage: python -m benchmarks.features [FILE_OF_SHELL_COMMANDS]
"""

import asyncio
import functools
import itertools
import os
import signal
import statistics
import sys
import time
from pathlib import Path

import mcp

from benchmarks.timing import report, timed, workplace
from orchestrator.gate.rules import Policies
from orchestrator.sandbox.backend import DEFAULT_IMAGE
from orchestrator.spec.catalog import Catalog
from tests.support.images import docker
from tests.support.project import OPEN, eventually
from tests.support.served import Served
from tests.support.servers import Server


def gate(path):
    policy, times = Policies([Catalog().policy("default")]), []
    for line in filter(None, Path(path).read_text().split("\n")):
        started = time.perf_counter()
        policy.decide_command(line)
        times.append((time.perf_counter() - started) * 1000)
    report(f"the gate on {len(times):,} commands, median", statistics.median(times), "ms")
    report("the same, slowest", max(times), "ms")


def downloads(host="127.0.0.1"):
    """Answers /N with so many megabytes."""
    return Server(lambda request: request.reply(bytes(int(request.path[1:]) * 10**6)), host=host)


def execs(count):
    return f"seq {count} | xargs -n1 true"


def jobs(project, web):
    """Each with its one command, and the rest of its Run's spec."""
    yield "one command", "true", {}
    for count in (5_000, 50_000):
        for number in range(count):
            project.write(f"{count}/{number // 100}/{number}.py", f"x = {number}\n" * 100)
        yield f"{count:,} files in, 100 changed", "sed -i s/x/y/ 1/*", {"inputs": [{"from": str(count)}]}
        yield f"{count:,} files in and out", "true", {"inputs": [{"from": str(count)}], "outputs": ["**"]}
    for megabytes in (100, 1000):
        project.write("input", os.urandom(megabytes * 10**6))
        yield f"a {megabytes:,} MB input", "true", {"inputs": [{"from": "input"}]}
    for count in (1_000, 10_000):
        yield f"{count:,} execs", execs(count), {}
    network = {
        "policy": {**OPEN, "network": {"allow": [web.url.removeprefix("http://")]}},
        "tools": {"programs": ["curl"]},
    }
    for megabytes in (50, 500):
        yield f"{megabytes} MB through the proxy", f"set -o pipefail; curl -sf {web.url}/{megabytes} | wc -c", network


async def over_mcp(path, commands):
    """From the first call to the end of the Run."""
    arguments = ["-m", "orchestrator", "mcp", str(path), "--backend", "docker"]
    async with mcp.Client(
        mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    ) as client:
        times = [time.monotonic()]
        for name, given in [
            *(("shell", {"command": command}) for command in commands),
            ("finish", {"report": "Done."}),
        ]:
            assert not (result := await client.call_tool(name, given)).is_error, result
            times.append(time.monotonic())
    return times


def through_each_interface(project, served, web):
    project.model_spec = None
    project.cli("run", project.manifests(script=["true"], tools={"programs": ["curl"]}))
    for label, line, spec in jobs(project, web):
        path = project.manifests(script=[line], **{"policy": OPEN, **spec})
        timed(f"{label}: run", functools.partial(project.cli, "run", path))
        timed(f"{label}: run --server", functools.partial(served.cli, "run", path))
        times = asyncio.run(over_mcp(project.manifests(review={"judge": False}, **{"policy": OPEN, **spec}), [line]))
        report(f"{label}: mcp", times[-1] - times[0])
    for user in ("0", "1000"):
        plain = ("run", "--rm", "--network=none", f"--user={user}", DEFAULT_IMAGE, "sh", "-c", execs(10_000))
        timed(f"10,000 execs: in a plain container, as user {user}", functools.partial(docker, *plain))
    times = asyncio.run(over_mcp(project.manifests(review={"judge": False}), [f"echo {n}" for n in range(200)]))
    report("one more call: mcp", 1000 * statistics.median(b - a for a, b in itertools.pairwise(times)), "ms")


def stopping(project):
    project.model.times = []
    process = project.start("run", project.manifests(task="sleep 600"))
    eventually(lambda: project.model.times)
    time.sleep(0.5)
    timed("from Ctrl-C in mid-command to the exit", lambda: process.send_signal(signal.SIGINT) or process.communicate())


def main():
    for path in sys.argv[1:]:
        gate(path)
    with workplace() as project, downloads() as web:
        stopping(project)
        for command in (["--help"], ["list"], ["policy", "check", "default", "ls"]):
            timed(" ".join(command), functools.partial(project.cli, *command), 5)
        served = Served(project)
        try:
            through_each_interface(project, served, web)
        finally:
            served.stop()


if __name__ == "__main__":
    main()
