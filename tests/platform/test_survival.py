"""Upgrades, restarts and lost replicas."""

import contextlib
import json
from collections import Counter

import pytest

from tests.support import cluster
from tests.support.cluster import apply, core, helm, items, kubectl
from tests.support.platform import (
    HOME,
    RELEASE,
    SANDBOXES,
    A,
    ended,
    status,
)
from tests.support.project import eventually, manifest

pytestmark = [pytest.mark.xdist_group("platform"), pytest.mark.timeout(900)]


def test_an_old_crd_stops_the_controller_and_an_upgrade_mends_it(platform):
    drop = [
        {
            "op": "remove",
            "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/limits/properties/steps",
        }
    ]
    kubectl("patch", "crd", "runs.orchestrator.dev", "--type=json", "-p", json.dumps(drop))
    refused = platform.cli("serve", "--settings", "/etc/orchestrator/settings.json", check=False)
    assert "would drop spec.limits.steps" in refused.stderr
    unplaced = platform.cli("serve", "--settings", "/etc/orchestrator/settings.json", "--address=", check=False)
    assert "needs its own address" in unplaced.stderr
    assert "bearer" not in kubectl("logs", "-n", HOME, f"deploy/{RELEASE}").lower()
    platform.install("--force-conflicts")
    assert "steps" in kubectl("get", "crd", "runs.orchestrator.dev", "-o", "jsonpath={..limits.properties}")


def test_a_run_and_all_records_outlive_the_one_replica_and_an_uninstall(platform):
    apply(A, manifest("Run", "survivor", task="echo 1 >> log; sleep 8\necho 2 >> log; cat log"))
    eventually(lambda: status(A, "survivor").get("usage", {}).get("steps"), 120)
    kubectl("rollout", "restart", "-n", HOME, f"deploy/{RELEASE}")
    run = ended(A, "survivor")
    assert (run["report"], run["epoch"] > 2) == ("1\n2\n", True)
    helm("uninstall", RELEASE, "-n", HOME, "--wait")
    assert status(A, "first")["phase"] == "Succeeded"
    platform.install()
    platform.ready()
    assert "Verified" in platform.cli("verify", f"{A}/first")


def test_50_runs_outlive_a_killed_replica_a_database_restart_and_an_upgrade(platform):
    kubectl("delete", "runs", "--all", "-A")
    lines = [f"echo {n} >> log; sleep 2" for n in range(8)]
    with contextlib.closing(cluster.Postgres()) as database:
        apply(HOME, core("Secret", "database", stringData={"url": database.url}))
        platform.install(replicas=2, database={"secretName": "database"})
        platform.ready()
        apply(A, *(manifest("Run", f"many-{n}", task="\n".join([*lines, "cat log"])) for n in range(50)))

        def in_flight():
            """The replica that has most Runs in the middle of their commands."""
            going = {
                run["status"]["id"]
                for run in items("runs", "-n", A)
                if 0 < run.get("status", {}).get("usage", {}).get("steps", 0) < 6
            }
            holders = Counter(
                lease["spec"]["holderIdentity"]
                for lease in items("leases", "-n", HOME)
                if lease["metadata"]["name"][4:] in going
            )
            return next((holder.rpartition("-")[0] for holder, _ in holders.most_common(1)), None)

        victim = eventually(in_flight, 240)
        # Past its CPU limit the kernel sends it SIGKILL, which nothing inside its pod could. Deleting it would be polite.
        kubectl(
            "exec",
            "-n",
            HOME,
            victim,
            "--",
            "python3",
            "-c",
            "import resource; resource.prlimit(1, resource.RLIMIT_CPU, (1, 1))",
        )
        eventually(
            lambda: any(
                pod["status"].get("containerStatuses", [{}])[0].get("restartCount") for pod in platform.replicas()
            )
        )
        eventually(in_flight, 240)
        database.control("stop", "-m", "immediate")
        database.control("start")
        eventually(in_flight, 240)
        platform.install(podAnnotations={"upgraded": "yes"})
        kubectl("wait", "-n", A, "runs", "--all", "--for=condition=Finished", "--timeout=600s")
        runs = [run["status"] for run in items("runs", "-n", A)]
        assert Counter((run["phase"], run["report"]) for run in runs) == {("Succeeded", "0\n1\n2\n3\n4\n5\n6\n7\n"): 50}
        taken_over = [run for run in runs if run["epoch"] > 2]
        platform.ready()
        assert "Verified" in platform.cli("verify", taken_over[0]["id"])
        eventually(lambda: not items("pods", "-n", SANDBOXES, "-l", "orchestrator.dev/run"))
        eventually(lambda: not items("leases", "-n", HOME, "-l", "orchestrator.dev/lease=run"))
        print(f"{len(taken_over)} Runs were taken over")
