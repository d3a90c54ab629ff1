"""Times single features through the command line. Usage: python -m benchmarks.features [FILE_OF_SHELL_COMMANDS]"""

import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.gate.rules import Policies
from orchestrator.spec.catalog import Catalog
from tests.support.project import OPEN, Project, eventually
from tests.support.servers import Model, Server, endless, shell


def timed(label, action):
    started = time.monotonic()
    action()
    print(f"{label:<50}{time.monotonic() - started:6.2f} s", flush=True)


def gate(path):
    policy, times = Policies([Catalog().policy("default")]), []
    for line in filter(None, Path(path).read_text().split("\n")):
        started = time.perf_counter()
        policy.decide_command(line)
        times.append((time.perf_counter() - started) * 1000)
    print(f"gate: {len(times)} commands, median {statistics.median(times):.2f} ms, slowest {max(times):.1f} ms")


def stopping(project, label, reply):
    asked = len(project.model.seen)
    project.model.script(reply)
    process = project.start("run", project.manifests())
    eventually(lambda: len(project.model.seen) > asked)
    time.sleep(0.5)
    timed(
        f"{project.backend}: Ctrl-C in {label}, to exit",
        lambda: process.send_signal(signal.SIGINT) or process.communicate(),
    )


def features(project, web):
    def script(label, line, **spec):
        path = project.manifests(script=[line], **{"policy": OPEN, **spec})
        timed(f"{project.backend}: {label}", lambda: project.cli("run", path))

    project.cli("run", project.manifests(script=["true"], tools={"programs": ["curl"]}))
    project.cli("run", project.manifests(script=["true"]))
    script("a Run of one command", "true")
    script("5,000 files in, 100 changed", "sed -i s/x/y/ 1/*", inputs=[{"from": "small"}])
    script("50,000 files in, 100 changed", "sed -i s/x/y/ 1/*", inputs=[{"from": "large"}])
    script("a 500 MB input", "true", inputs=[{"from": "big"}])
    script("5,000 execs", "seq 5000 | xargs -n1 true")
    policy = {**OPEN, "network": {"allow": [f"127.0.0.1:{web.port}"]}}
    script("200 MB through the proxy", f"curl -sf {web.url} | wc -c", policy=policy, tools={"programs": ["curl"]})
    stopping(project, "mid-command", shell("sleep 600"))
    stopping(project, "mid-reply", endless({"content": "."}))


def main():
    for path in sys.argv[1:]:
        gate(path)
    with (
        tempfile.TemporaryDirectory() as folder,
        Model() as model,
        Server(lambda r: r.reply(bytes(200 * 10**6))) as web,
    ):
        os.chdir(folder)
        os.environ["ORCHESTRATOR_HOME"] = f"{folder}/home"
        projects = [Project(Path(folder), model, lambda name=name: name) for name in ("docker", "local")]
        for name, count in (("small", 5000), ("large", 50_000)):
            for number in range(count):
                projects[0].write(f"{name}/{number // 100}/{number}.py", f"x = {number}\n" * 100)
        projects[0].write("big", os.urandom(500 * 10**6))
        for project in projects:
            features(project, web)
        for command in (["--help"], ["list"], ["policy", "check", "default", "ls"]):
            timed(" ".join(command), lambda command=command: projects[0].cli(*command))


if __name__ == "__main__":
    main()
