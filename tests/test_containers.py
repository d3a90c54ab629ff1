"""What only containers can do."""

import json
import time

import pytest
from docker import APIClient

from orchestrator.sandbox.docker.images import TAGS
from tests.faults.sandboxes import Sandboxes
from tests.support.images import bundled_image, containers_of, docker, image
from tests.support.project import OPEN
from tests.support.servers import Server, call, shell

REDIS_TEST = """
import socket

def test_redis():
    with socket.create_connection(("localhost", 6380)) as redis:
        redis.sendall(b"INCRBY visits 41\\r\\n")
        assert redis.recv(99) == b":41\\r\\n"
"""


def test_tests_talk_to_a_real_redis_that_comes_and_goes_with_the_sandbox(on_docker):
    redis = {
        "name": "redis",
        "image": image("redis"),
        "command": ["sh", "-c", "redis-server --port $PORT"],
        "env": {"PORT": "6380"},
    }
    run = on_docker.script(
        "pytest -q",
        inputs=[{"content": REDIS_TEST, "to": "test_redis.py"}],
        sandbox={"services": [{**redis, "readiness": {"port": 6380}}]},
        checks=[{"command": "pytest -q"}, {"refusals": {"max": 0}}],
    )
    assert (run.end, containers_of(run.status.id)) == ("Succeeded", [])


def test_a_service_that_dies_says_why(on_docker):
    service = {
        "name": "db",
        "image": bundled_image(),
        "command": ["sh", "-c", "echo no config; exit 7"],
        "readiness": {"port": 1},
    }
    run = on_docker.script("true", sandbox={"services": [service]})
    assert run.status.message == "the service db did not get ready: it exited with 7: no config"
    assert containers_of(run.status.id) == []


@pytest.mark.parametrize(
    "sandbox", [{"services": [{"name": "a", "image": "a"}]}, {"image": "a"}, {"runtimeClassName": "runsc"}]
)
def test_local_refuses_what_needs_containers(on_local, sandbox):
    run = on_local.script("true", sandbox=sandbox)
    assert run.status.exit_code == 2
    assert f"sandbox.{next(iter(sandbox))} needs containers" in run.status.message


def test_an_image_with_neither_python_nor_bash(on_docker):
    on_docker.model.script(
        call("write_file", path="d/a", content="x\n"),
        shell("cd d; cat a\ncommand -v bash python3 wget busybox"),
        shell("pwd; sh -c 'tac a'; cp /bin/ls /tmp/busybox; /tmp/busybox tac a"),
    )
    rule = {"name": "r", "decision": "deny", "program": "tac", "args": ["a"], "examples": {}}
    run = on_docker.run(
        policy={**OPEN, "rules": [{**rule, "program": "rev"}]},
        sandbox={"image": image("busybox")},
        checks=[{"command": "test -s d/a"}],
    )
    assert (run.end, run.outputs[1], run.outputs[2]) == ("Succeeded", "x\n[exit 127]", "/workspace/d\nx\nx\n")
    hidden = on_docker.script(
        "echo 'cp /bin/ls /tmp/busybox; /tmp/busybox tac a' > s; sh s",
        policy={**OPEN, "rules": [rule]},
        sandbox={"image": image("busybox")},
    )
    assert "refused inside this command" in hidden.outputs[0]


@pytest.mark.parametrize("writable", [False, True])
def test_an_images_settings_stay_as_they_are_and_localhost_is_known(on_docker, writable):
    run = on_docker.script(
        "cat /etc/app.conf /etc/app.key; ls -A /etc/app/state; cat /etc/hostname",
        "python3 -c 'import socket; print(socket.gethostbyname(\"localhost\"))'",
        policy={**OPEN, "permit": {"writableRoot": True}},
        sandbox={"image": image("settings"), "writableRoot": writable},
    )
    assert run.outputs == ["own\ncat: /etc/app.key: Permission denied\nlocalhost\n", "127.0.0.1\n"]
    assert run.status.hosts_tried == []


def test_someone_who_attaches_and_leaves_does_not_strand_the_run(on_docker):
    on_docker.write("keys", b"\x10\x11" * 3)  # which end an attachment to a terminal
    path = on_docker.manifests(
        script=["sleep 1; echo once >> log", "cat log; od -An -tx1 keys"], policy=OPEN, inputs=[{"from": "keys"}]
    )
    process = on_docker.start("run", path)
    on_docker.wait_for('"argv":["sleep"')
    [container] = containers_of(on_docker.outcome().status.id)
    assert Sandboxes("docker", "").close_stdin(container)
    assert process.wait(60) == 0
    assert on_docker.outcome().outputs[1] == "once\n 10 11 10 11 10 11\n"


def test_nor_does_someone_who_does_so_just_as_it_starts(on_docker, monkeypatch):
    def start(api, name):
        real(api, name)
        if not name.startswith("orchestrator-staging"):
            assert Sandboxes("docker", "").close_stdin(name)
            time.sleep(1)

    real = APIClient.start
    monkeypatch.setattr(APIClient, "start", start)
    assert on_docker.script("true").end == "Succeeded"


def test_the_minimal_image_has_the_core_set_alone(on_docker):
    run = on_docker.script(
        "command -v python3 git perl; echo a | sed s/a/b/ | awk 1 | gzip | zcat",
        sandbox={"image": bundled_image(TAGS["minimal"])},
    )
    assert run.outputs == ["b\n"]


def test_root_with_a_writable_root_and_all_programs(on_docker):
    policy = {
        **OPEN,
        "permit": {"root": True, "writableRoot": True, "allPrograms": True},
        "require": ["unprivileged", "readOnlyRoot"],
    }
    run = on_docker.script(
        "id -u; mkdir /new && echo x > /new/marker; cp /bin/true /usr/bin/mine; mine; setpriv --reuid 5 id -u",
        "head -c1 /proc/1/mem; kill -9 1; touch /.orchestrator/x; echo alive",
        "head -c 40M /dev/zero > /opt/big; sleep 60",
        policy=policy,
        sandbox={"user": 0, "writableRoot": True, "disk": "16Mi"},
        tools={"programs": ["*"]},
    )
    assert run.outputs[0] == "0\n5\n"
    assert "Permission denied" in run.outputs[1]
    assert run.outputs[1].endswith("alive\n")
    assert run.end == "Stopped DiskLimit"


def test_the_container_has_no_host_mounts_logs_or_client_settings(on_docker, monkeypatch):
    settings = on_docker.write(
        "docker/config.json", json.dumps({"proxies": {"default": {"httpProxy": "http://canary@localhost"}}})
    )
    monkeypatch.setenv("DOCKER_CONFIG", str(settings.parent))
    seen = []

    def inspect(_, entry):
        if type(entry.event).__name__ == "ToolReturned":
            seen.extend(json.loads(docker("inspect", *containers_of(entry.run_id))))

    on_docker.run(script=["true"], sandbox={"runtimeClassName": "runc", "cpu": "500m"}, during=inspect)
    host = seen[0]["HostConfig"]
    assert {(mount["Type"], mount["RW"]) for mount in seen[0]["Mounts"]} == {("volume", False)}
    assert (host["NetworkMode"], host["LogConfig"]["Type"], host["Runtime"], host["CpuQuota"]) == (
        "none",
        "none",
        "runc",
        50_000,
    )
    assert "canary" not in json.dumps(seen)


def test_a_runtime_that_the_daemon_lacks_is_never_replaced_by_a_weaker_one(on_docker):
    run = on_docker.script("true", sandbox={"runtimeClassName": "no-such-runtime"})
    assert (run.end, run.outputs) == ("Error SandboxUnavailable", [])
    assert "no-such-runtime" in run.status.message


def test_an_image_that_cannot_be_had(on_docker):
    with Server(lambda request: request.reply(status=404)) as registry:
        run = on_docker.script("true", sandbox={"image": f"127.0.0.1:{registry.port}/absent:1"})
    assert run.status.exit_code == 2
    assert "is not on this machine and cannot be pulled" in run.status.message
