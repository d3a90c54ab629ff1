import resource

import pytest

from orchestrator.sandbox.local import cgroups
from tests.support.project import OPEN, manifest

SMALL = {"memory": "128Mi", "disk": "32Mi", "pids": 40, "cpu": "500m"}
RUNAWAYS = {
    "MemoryLimit": "python3 -c 'import time\nheld = []\nwhile True: held.append(b\"x\" * 2**22); time.sleep(0.005)'",
    "DiskLimit": "cat /dev/zero > /tmp/fill; sleep 60",
    "ProcessLimit": "python3 -c 'import os, time\nfor _ in range(8):\n try: os.fork()\n except OSError: pass\ntime.sleep(60)'",
}


@pytest.mark.parametrize("reason", RUNAWAYS)
def test_a_runaway_ends_at_its_limit_with_its_work_and_spares_its_neighbour(each, reason):
    neighbour = manifest("Run", "neighbour", script=["sleep 1; echo fine"], policy="own", sandbox=SMALL)
    run = each.run(
        neighbour,
        script=["echo kept > notes", RUNAWAYS[reason], "echo never"],
        policy=OPEN,
        sandbox=SMALL,
        outputs=["notes"],
    )
    assert run.end == f"Stopped {reason}"
    assert run.text("outputs/notes") == "kept\n"
    assert "never\n" not in run.outputs
    assert each.outcome("neighbour").outputs == ["fine\n"]


def test_one_allocation_past_the_kernels_limit_is_a_memory_limit_too(each):
    run = each.script("echo kept > notes", "python3 -c 'b\"x\" * 2**29'; sleep 5", sandbox=SMALL, outputs=["notes"])
    assert (run.end, run.text("outputs/notes")) == ("Stopped MemoryLimit", "kept\n")


@pytest.mark.parametrize("reason", RUNAWAYS)
def test_limits_hold_without_a_cgroup(on_local, monkeypatch, reason):
    monkeypatch.setattr(cgroups, "parents", dict)
    run = on_local.script("ulimit -u; ulimit -d", RUNAWAYS[reason], sandbox=SMALL)
    assert run.end == f"Stopped {reason}"
    assert run.outputs[0].split() == ["72", str((128 + 32 + 48 + 64 + 96) * 1024)]
    assert not run.events("SandboxStarted")[0].protections["resourceLimits"]


def test_endless_output_ends_the_command_and_costs_the_controller_nothing(each):
    each.script("true")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run = each.script("yes", "yes", "echo after", limits={"commandOutput": "200Mi"})
    assert "ended after 200Mi of output" in run.outputs[1]
    assert run.outputs[2] == "after\n"
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 50_000


def test_endless_execs_cannot_flood_the_record(each):
    run = each.script("while :; do /bin/true; done", limits={"execs": 100})
    assert run.end == "Stopped ProcessLimit"
    assert len(run.processes) < 2000


def test_a_cgroup_v2_goes_beside_our_own(tmp_path):
    (parent := tmp_path / "user.slice").mkdir()
    (tmp_path / "cgroup.controllers").touch()
    (membership := tmp_path / "self").write_text("0::/user.slice/terminal.scope\n")
    (parent / "cgroup.subtree_control").write_text("cpu\n")
    assert cgroups.parents(tmp_path, membership) == {}
    (parent / "cgroup.subtree_control").write_text("memory pids\n")
    cgroups.Cgroup("box", cgroups.parents(tmp_path, membership)).create(2**30, 50, 0.5)
    written = {path.name: path.read_text() for path in (parent / "box").iterdir()}
    assert written == {"memory.max": "1073741824", "memory.swap.max": "0", "pids.max": "50", "cpu.max": "50000 100000"}
