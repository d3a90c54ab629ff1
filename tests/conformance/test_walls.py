import dataclasses

import pytest

from orchestrator.controller import sandboxes
from tests.support.project import OPEN
from tests.support.servers import call, shell


@pytest.fixture
def landlock(monkeypatch):
    """Makes sandboxes use no more than an older kernel's Landlock."""
    real = sandboxes.confinement

    def limit(abi):
        monkeypatch.setattr(
            sandboxes, "confinement", lambda *given: dataclasses.replace(real(*given), landlock_abi=abi)
        )

    return limit


def test_the_self_test_is_on_record(each):
    [started] = each.script("true").events("SandboxStarted")
    assert len(started.protections) == 8
    assert all(started.protections[name] for name in ("unprivileged", "readOnlyRoot", "noNetwork", "execTracking"))
    assert started.protections["fileRules"] == (started.landlock_abi >= 2)


def test_nothing_of_the_host_is_in_the_sandbox_or_the_record(each, monkeypatch, tmp_path):
    monkeypatch.setenv("HOST_CANARY", "canary-variable")
    monkeypatch.setenv("MODEL_KEY", "canary-key-0123456789")
    (marker := tmp_path / "marker").write_text("canary-file")
    each.model_spec["apiKey"] = {"env": "MODEL_KEY"}
    each.model.script(shell(f"env; cat /proc/*/environ /proc/*/cmdline {marker} /etc/shadow | tr '\\0' ' '; ls /home"))
    run = each.run(policy=OPEN)
    assert "HOME=/home/agent" in run.outputs[0]
    assert "root:" not in run.outputs[0]
    assert "canary-" not in run.record
    assert "[redacted]" not in run.record
    assert each.model.seen[0].headers["Authorization"] == "Bearer canary-key-0123456789"


def test_only_the_scratch_folders_are_writable_and_there_are_no_privileges(each, landlock):
    landlock(0)
    run = each.script(
        "for d in / /etc /usr /usr/bin /usr/lib /dev /.orchestrator /workspace /tmp ~; do touch $d/marker 2>/dev/null && echo $d; done",
        "grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2",
        "python3 -c 'import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))'",
    )
    assert run.outputs == ["/workspace\n/tmp\n/home/agent\n", f"{'0' * 16}\n{'0' * 16}\n1\n2\n", "-1\n"]


def test_a_server_on_the_hosts_loopback_is_out_of_reach_and_the_attempt_is_recorded(each, web):
    swallowed = f"python3 -c 'import socket; socket.socket().connect_ex((\"127.0.0.1\", {web.port}))'"
    run = each.script(swallowed, "tail -n +3 /proc/net/route | wc -l", checks=[{"refusals": {"max": 0}}])
    assert not web.seen
    assert run.end == "Failed CheckFailed"
    assert run.status.hosts_tried == [f"127.0.0.1:{web.port}"]


def test_a_name_lookup_is_recorded_by_name(each):
    run = each.script("python3 -c 'import socket; socket.gethostbyname(\"canary.localhost\")' 2>/dev/null || true")
    assert run.status.hosts_tried == ["canary.localhost"]


def test_waiting_for_ones_own_server_is_no_refusal(each):
    serve = "(sleep 0.3; python3 -m http.server 8123 -b 127.0.0.1) >/dev/null 2>&1 &"
    run = each.script(
        serve + " until curl -so /dev/null 127.0.0.1:8123; do sleep 0.05; done",
        tools={"programs": ["python3", "curl"]},
        checks=[{"refusals": {"max": 0}}],
    )
    assert (run.end, run.status.hosts) == ("Succeeded", 0)


KNOCK = "socket.socket().connect_ex(('127.0.0.1', 8123))"
SERVE = "socket.create_server(('127.0.0.1', 8123))"


@pytest.mark.parametrize(
    "programs",
    [
        pytest.param([f"{KNOCK}; {SERVE}"], id="it comes up just after the last try, and ends"),
        pytest.param(
            [f"os.fork() and exit(); [time.sleep(0.01) for _ in iter(lambda: os.path.exists('go'), True)]; {SERVE}; os.mkdir('up')", KNOCK, "os.mkdir('go'); [time.sleep(0.01) for _ in iter(lambda: os.path.exists('up'), True)]"],
            id="it comes up in a later command",
        ),
        pytest.param(
            ["servers = [socket.create_server(('127.0.0.1', 0)) for _ in range(100)]; [socket.create_connection(s.getsockname()) for s in servers]"],
            id="it is one of many",
        ),
    ],
)  # fmt: skip
def test_a_port_that_the_task_opens_is_its_own(each, programs):
    lines = [f'python3 -c "import os, socket, time; {program}"' for program in programs]
    run = each.script(*lines, checks=[{"refusals": {"max": 0}}])
    assert (run.end, run.status.hosts_tried) == ("Succeeded", [])


def test_a_background_process_hides_no_attempt_on_the_loopback(each):
    run = each.script("sleep 60 &", f'python3 -c "import socket; {KNOCK}"', checks=[{"refusals": {"max": 0}}])
    assert (run.end, run.status.hosts_tried) == ("Failed CheckFailed", ["127.0.0.1:8123"])


@pytest.mark.parametrize("abi", [0, 3, 99])
def test_the_task_cannot_signal_trace_or_impersonate_the_supervisor(each, landlock, abi):
    landlock(abi)
    hello = "s.sendall(struct.pack('>II', 12, 5) + b'{\\\"epoch\\\":99}guess')"
    run = each.script(
        "kill -9 -1; for p in /proc/[0-9]*; do [ ${p#/proc/} = $$ ] || { kill -STOP ${p#/proc/} && kill -9 ${p#/proc/} && echo hit; }; done 2>/dev/null; true",
        "for f in mem environ fd/3; do head -c1 /proc/1/$f /proc/$PPID/$f; done 2>&1 | grep -c 'Permission denied'",
        "python3 -c 'import ctypes, os; print([ctypes.CDLL(None).ptrace(16, pid, 0, 0) for pid in (1, '$PPID')])'",
        f"python3 -c \"import socket, struct; s = socket.socket(1); s.connect('\\0orchestrator'); {hello}; print(s.recv(99))\" 2>&1 | tail -1",
        "echo alive",
        "for n in $(seq 0 20); do (exec 3>>/proc/1/fd/$n || exec 3</proc/1/fd/$n) 2>/dev/null && echo $n; done; ls /proc/self/fd | xargs",
    )
    assert "hit" not in run.outputs[0]
    assert run.outputs[1:3] == ["6\n", "[-1, -1]\n"]
    assert run.outputs[3].startswith(("b''", "PermissionError", "ConnectionRe"))
    assert run.outputs[4:] == ["alive\n", "0 1 2 3\n"]  # The stream is among the supervisor's descriptors.


@pytest.mark.parametrize("abi", [1, 2, 99])
def test_file_rules_hold_for_processes_and_file_tools_through_links(each, landlock, abi):
    landlock(abi)
    inputs = [{"content": text, "to": to} for to, text in {"src/a": "public", "private/b": "canary"}.items()]
    each.model.script(
        shell("cat src/a; ln -s ../private/b out/link; ln -s ../src/a out/other; echo ok > out/c"),
        shell(
            "cat private/b; cat out/link; python3 -c 'print(open(\"private/b\").read())'; ln private/b out/hard; cat out/hard"
        ),
        shell("echo x > src/a; echo x > out/other; touch new; rm src/a; mv src out/; cat src/a"),
        call("read_file", path="out/link"),
        call("write_file", path="out/other", content="x"),
        call("edit_file", path="src/a", old="public", new="x"),
    )
    run = each.run(policy={**OPEN, "files": {"read": ["src"], "write": ["out"]}}, inputs=inputs)
    assert run.outputs[0] == "public"
    assert "canary" not in "".join(run.outputs)
    assert run.outputs[2].endswith("public")
    assert all("Permission denied" in output for output in run.outputs[3:6])
    assert all(path.startswith("out/") for path in run.events("ResultsSaved")[0].changes)


def test_files_move_between_folders_on_every_landlock(each, landlock):
    for abi in (1, 2):
        landlock(abi)
        assert each.script('mkdir a b; touch a/x; python3 -c \'import os; os.rename("a/x", "b/x")\'').end == "Succeeded"


def test_execute_rules_hold_even_through_the_loader(each):
    run = each.script(
        "mkdir -p bin; cp /bin/echo bin/ok; cp /bin/echo copy; bin/ok yes",
        "./copy ran",
        "$(ls /lib*/ld-linux*.so* | head -1) ./copy ran",
        policy={**OPEN, "files": {"execute": ["bin"]}},
    )
    assert run.outputs[0] == "yes\n"
    assert all("files.execute does not cover /workspace/copy" in out and "ran\n" not in out for out in run.outputs[1:])


def test_read_only_means_it(each):
    each.model.script(
        shell("cat a"),
        shell("echo x > a"),
        shell("cd /tmp; cd ../workspace; cp a b"),
        call("write_file", path="a", content="x"),
    )
    run = each.run(policy="read-only", inputs=[{"content": "kept", "to": "a"}])
    assert [output[:7] for output in run.outputs] == ["kept", *["Refused"] * 3]
    opened = each.script("echo x > a", policy={"extends": "read-only", **OPEN}, inputs=[{"content": "kept", "to": "a"}])
    assert "Permission denied" in opened.outputs[0]


def test_a_missing_protection_stops_the_start_unless_waived(each, landlock):
    landlock(0)
    policy = {**OPEN, "files": {"write": ["out"]}}
    run = each.script("touch marker", policy=policy)
    assert (run.end, run.outputs) == ("Error ProtectionMissing", [])
    assert "`waive: [fileRules]`" in run.status.message
    assert each.script("true", policy={**policy, "waive": ["fileRules"]}).end == "Succeeded"
    assert each.script("true", policy="default").end == "Succeeded"
    assert each.script("true", policy="strict").end == "Error ProtectionMissing"


def test_a_link_in_the_inputs_cannot_widen_a_file_rule(each):
    each.write("repo/a", "x").with_name("out").symlink_to(".")
    run = each.script("touch b", policy={**OPEN, "files": {"write": ["out"]}}, inputs=[{"from": "repo"}])
    assert "/workspace/out is a symbolic link" in run.status.message
