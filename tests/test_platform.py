"""The chart on a real cluster, with its own RBAC. The tests share one installation, and build on each other in order."""

import contextlib
import io
import json
import zipfile
from collections import Counter

import pytest
import yaml

from tests.conftest import require
from tests.support import cluster
from tests.support.cluster import HOST, apply, core, helm, items, kubectl, network_policy
from tests.support.project import OPEN, ROOT, eventually, manifest
from tests.support.servers import Model, finish, shell

pytestmark = [pytest.mark.platform, pytest.mark.timeout(900)]
HOME, SANDBOXES, RELEASE = "test-platform", "test-sandboxes", "test"
A, B, POOR, STRANGER = NAMESPACES = ("test-a", "test-b", "test-poor", "test-stranger")


class ObedientModel(Model):
    """Runs the lines of its task, one a step, and reports the last output. It keeps no state, so Runs can share it."""

    def next_reply(self, role, messages):
        if role != "agent":
            return super().next_reply(role, messages)
        lines, step = messages[1]["content"].split("\n\n")[0].splitlines(), len(messages) // 2 - 1
        return shell(lines[step]) if step < len(lines) else finish(messages[-1]["content"])


class Platform:
    def __init__(self, model):
        self.model = model
        price = {"input": 1, "output": 1}
        ask = {"name": "ask", "decision": "ask", "program": "tac"}
        self.values = {
            "leaseDuration": "8s",
            "sandboxes": {"namespace": SANDBOXES, "cpuRequest": "10m", "memoryRequest": "64Mi", "pools": [{"size": 1}]},
            "tenants": {
                A: {
                    "concurrency": 25,
                    "ceiling": "ceiling",
                    "models": ["default"],
                    "endpoints": [{"url": f"{model.url}/own", "price": price}],
                },
                B: {"concurrency": 2},
                POOR: {"budget": {"tokens": 300}},
            },
            "manifests": [
                manifest(
                    "Model",
                    "default",
                    baseUrl=model.url,
                    model="scripted",
                    price=price,
                    apiKey={"secretKeyRef": {"name": "platform", "key": "key"}},
                ),
                manifest("Model", "expensive", baseUrl=model.url, model="expensive"),
                manifest("Policy", "ceiling", extends="default", rules=[ask]),
            ],
        }

    def install(self, *options, check=True, **values):
        self.values |= values
        return helm(
            "upgrade",
            "--install",
            RELEASE,
            ROOT / "helm",
            "-n",
            HOME,
            "-f",
            "-",
            *options,
            text=yaml.safe_dump(self.values),
            check=check,
        )

    def ready(self):
        kubectl("rollout", "status", "-n", HOME, f"deploy/{RELEASE}", "--timeout", "300s")

    def replicas(self):
        pods = items("pods", "-n", HOME, "-l", "app.kubernetes.io/name=orchestrator")
        return [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]

    def cli(self, *arguments, **options):
        return kubectl(
            "exec", "-n", HOME, self.replicas()[0]["metadata"]["name"], "--", "orchestrator", *arguments, **options
        )


def clear_away():
    helm("uninstall", RELEASE, "-n", HOME, check=False)
    kubectl("delete", "namespace", HOME, SANDBOXES, *NAMESPACES, "--ignore-not-found")


@pytest.fixture(scope="module")
def platform():
    require("kubernetes")
    clear_away()
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply("default", *(core("Namespace", name, restricted) for name in (HOME, *NAMESPACES)))
    apply(HOME, core("Secret", "platform", stringData={"key": "canary-platform-key"}))
    with ObedientModel(host=HOST) as model:
        (platform := Platform(model)).install()
        platform.ready()
        yield platform
    print(kubectl("logs", "-n", HOME, "-l", "app.kubernetes.io/name=orchestrator", "--tail=100", check=False).stdout)
    helm("uninstall", RELEASE, "-n", HOME, check=False)


def status(namespace, name):
    return json.loads(kubectl("get", "run", name, "-n", namespace, "-o", "json")).get("status", {})


def when(namespace, name, **expected):
    def reached():
        found = status(namespace, name)
        assert expected.items() <= found.items() or "finishedAt" not in found, found
        return expected.items() <= found.items() and found

    return eventually(reached, 180)


def ended(namespace, name):
    kubectl("wait", "-n", namespace, f"run/{name}", "--for=condition=Finished", "--timeout=240s")
    return status(namespace, name)


def pods_of(run):
    return items("pods", "-n", SANDBOXES, "-l", f"orchestrator.dev/run={run['id']}")


def test_apply_wait_and_read_the_result(platform):
    apply(A, core("ConfigMap", "data", data={"a.txt": "from a map\n"}, binaryData={"b.bin": "/wA="}))
    inputs = [{"configMap": "data", "to": "in"}, {"content": "inline\n", "to": "c"}]
    apply(
        A,
        manifest(
            "Run",
            "first",
            task="sudo ls\ncat in/a.txt c | tee out; wc -c < in/b.bin",
            inputs=inputs,
            outputs=["out"],
            checks=[{"command": "test -s out"}],
            skills=["fix-bug@1.0.0"],
        ),
    )
    kubectl("wait", "-n", A, "run/first", "--for=condition=Succeeded", "--timeout=180s")
    run = status(A, "first")
    assert (run["report"], run["refusals"], run["usage"]["steps"], len(run["traceId"])) == (
        "from a map\ninline\n2\n",
        1,
        3,
        32,
    )
    assert kubectl("get", "orun", "-n", A).split()[:10] == [
        "NAME",
        "PHASE",
        "REASON",
        "STEPS",
        "COST",
        "AGE",
        "first",
        "Succeeded",
        "Completed",
        "3",
    ]
    assert "run.orchestrator.dev/first" in kubectl("get", "orchestrator", "-n", A, "-o", "name")
    assert "Replies of the acting model" in kubectl("explain", "run.spec.limits.steps")
    assert {"Running", "Completed"} <= {event["reason"] for event in items("events", "-n", A)}
    assert platform.model.seen[0].headers["Authorization"] == "Bearer canary-platform-key"
    bundle = zipfile.ZipFile(io.BytesIO(platform.cli("export", f"{A}/first", "--output=-", binary=True)))
    assert bundle.read("results/outputs/out") == b"from a map\ninline\n"
    assert b"canary-platform-key" not in bundle.read("events.jsonl")
    assert pods_of(run) == []
    metrics = kubectl("get", "--raw", f"/api/v1/namespaces/{HOME}/services/{RELEASE}:9090/proxy/metrics")
    assert f'orchestrator_runs_total{{phase="Succeeded",reason="Completed",tenant="{A}"}} 1' in metrics


def test_helm_test_and_the_example_manifests(platform):
    helm("test", RELEASE, "-n", HOME)
    kubectl("apply", "-n", A, "--dry-run=server", "-f", ROOT / "examples/kubernetes/cronjob.yaml")
    nightly = next(
        d for d in yaml.safe_load_all((ROOT / "examples/kubernetes/cronjob.yaml").read_text()) if "data" in d
    )
    kubectl("create", "-n", A, "--dry-run=server", "-f", "-", text=nightly["data"]["run.yaml"])
    kubectl(
        "apply",
        "-n",
        A,
        "--dry-run=server",
        "-f",
        ROOT / "policies",
        "-f",
        ROOT / "examples/compare-offers/run.yaml",
        "-f",
        ROOT / "examples/security-review/run.yaml",
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"task": "a", "script": ["b"]}, "give exactly one of task, script"),
        ({"task": "a", "limits": {"tokns": 1}}, "tokns"),
        ({"task": "a", "limits": {"time": "soon"}}, "spec.limits.time"),
        ({"task": "a", "checks": [{"file": "a", "command": "b"}]}, "one and only one"),
    ],
)
def test_a_bad_run_is_refused_when_it_is_applied(platform, spec, message):
    assert message in apply(A, manifest("Run", "bad", **spec), check=False).stderr


def test_limits_cancel_delete_approval_and_expiry(platform):
    long = {"task": "echo kept > a\nsleep 600"}
    apply(
        A,
        manifest("Run", "limited", **long, limits={"time": "3s"}),
        manifest("Run", "cancelled", **long),
        manifest("Run", "deleted", **long),
    )
    apply(
        A,
        manifest("Run", "asks", script=["echo x | tac"], policy="vet-package"),
        manifest("Run", "brief", script=["true"], ttlAfterFinished="1s"),
    )

    def patch(spec):
        return kubectl(
            "patch", "run", "cancelled", "-n", A, "--type=merge", "-p", json.dumps({"spec": spec}), check=False
        ).stderr

    assert all("cannot change" in patch(change) for change in ({"task": "other"}, {"limits": {"steps": 1}}))
    eventually(lambda: status(A, "cancelled").get("usage", {}).get("steps") == 2, 180)
    assert (patch({"cancel": True}), "cannot be taken back" in patch({"cancel": False})) == ("", True)
    assert "echo kept > a" in when(A, "cancelled", phase="Cancelled")["report"]
    deleted = when(A, "deleted", phase="Running")
    kubectl("delete", "run", "deleted", "-n", A)
    eventually(
        lambda: (
            "deleted" in platform.cli("show", deleted["id"]).splitlines()[0].partition(":")[2] and not pods_of(deleted)
        )
    )
    assert "echo x | tac" in when(A, "asks", phase="AwaitingApproval")["message"]
    platform.cli("approve", f"{A}/asks")
    assert (ended(A, "asks")["phase"], ended(A, "limited")["reason"]) == ("Succeeded", "TimeLimit")
    eventually(lambda: "brief" not in kubectl("get", "runs", "-n", A))


def test_a_run_waits_for_what_it_names_and_is_told_what_cannot_be(platform):
    apply(
        A,
        manifest("Run", "early", script=["true"], policy="late"),
        manifest("Run", "local", task="a", inputs=[{"from": "./src"}]),
    )
    apply(STRANGER, manifest("Run", "lost", script=["true"]))
    assert "no Policy is named 'late'" in when(A, "early", reason="Waiting")["message"]
    assert "kubectl create configmap" in when(A, "local", reason="InvalidInput")["message"]
    assert "not a tenant" in when(STRANGER, "lost", reason="NotATenant")["message"]
    apply(A, manifest("Policy", "late", **OPEN))
    assert ended(A, "early")["phase"] == "Succeeded"


def test_a_tenant_stays_within_its_bounds(platform):
    url, key = platform.model.url, {"secretKeyRef": {"name": "platform", "key": "key"}}
    apply(B, core("Secret", "theirs", stringData={"key": "canary-other-tenant"}))
    attempts = {
        "elsewhere": ({"baseUrl": f"{url}/other"}, "not at one of the endpoints"),
        "proxied": ({"proxy": url}, "cannot have a proxy"),
        "platform-key": ({"apiKey": key}, f"there is no Secret platform in {A}"),
        "other-tenant": (
            {"apiKey": {"secretKeyRef": {"name": f"../../{B}/secrets/theirs", "key": "key"}}},
            "there is no Secret",
        ),
        "variable": ({"apiKey": {"env": "POD_IP"}}, "not from env"),
        "file": ({"apiKey": {"file": "/var/lib/orchestrator/signing-key.pem"}}, "cannot see local paths"),
    }
    for name, (spec, _) in attempts.items():
        apply(
            A,
            manifest("Model", name, **{"baseUrl": f"{url}/own", "model": "own", **spec}),
            manifest("Run", name, task="true", model=name),
        )
    git = {"git": {"url": f"{url}/repository", "commit": "a" * 40}}
    apply(
        A,
        manifest("Run", "expensive", task="true", model="expensive"),
        manifest("Run", "git", task="true", inputs=[git]),
    )
    for name, (_, message) in {
        **attempts,
        "expensive": (None, "not among this tenant's"),
        "git": (None, "not at one of the endpoints"),
    }.items():
        assert message in eventually(lambda name=name: status(A, name).get("message"))
    kubectl("delete", "runs", *attempts, "-n", A)

    before = len(platform.model.seen)
    own = manifest("Model", "default", baseUrl=f"{url}/own", model="own", price={"input": 0, "output": 0})
    apply(
        A,
        own,
        manifest("Policy", "ceiling", **OPEN),
        manifest("Run", "lax", task="rm -rf x\nsudo ls", policy="ceiling"),
    )
    run = ended(A, "lax")
    kubectl("delete", "model/default", "policy/ceiling", "-n", A)
    calls = Counter(
        (request.path.startswith("/own"), request.headers.get("Authorization"))
        for request in platform.model.seen[before:]
    )
    assert calls == {(True, None): 3, (False, "Bearer canary-platform-key"): 2}  # Both judges are the platform's.
    assert (run["refusals"], run["usage"]["costUSD"]) == (1, pytest.approx(550 / 1e6))

    kubectl("create", "rolebinding", "edit", "-n", A, "--clusterrole=edit", "--user=someone")
    can = [
        kubectl("auth", "can-i", *what.split(), "--as=someone", check=False).stdout.strip()
        for what in (
            f"create runs -n {A}",
            f"list runs -n {A}",
            f"list runs -n {B}",
            f"patch runs --subresource=status -n {A}",
        )
    ]
    assert can == ["yes", "yes", "no", "no"]


def test_concurrency_and_budget(platform):
    apply(B, *(manifest("Run", f"wait-{n}", script=["sleep 600"]) for n in range(3)))
    apply(POOR, manifest("Run", "spender", task="echo 1\necho 2\nsleep 600"))
    eventually(
        lambda: (
            sorted(
                run.get("status", {}).get("reason") or run.get("status", {}).get("phase", "")
                for run in items("runs", "-n", B)
            )
            == ["Queued", "Running", "Running"]
        ),
        120,
    )
    assert ended(POOR, "spender")["reason"] == "BudgetLimit"
    kubectl("delete", "run", "spender", "-n", POOR)
    apply(POOR, manifest("Run", "more", task="true"))
    assert "has used its 300 tokens" in when(POOR, "more", reason="BudgetExhausted")["message"]
    kubectl("delete", "run", "wait-0", "-n", B)
    when(B, "wait-2", phase="Running")
    kubectl("delete", "runs", "--all", "-n", B)


def test_a_lost_pod_ends_the_run_with_the_work_so_far(platform):
    apply(A, manifest("Run", "evicted", script=["echo kept > a; sleep 600"], limits={"checkpoint": "500ms"}))
    run = when(A, "evicted", phase="Running")
    eventually(lambda: '"a":"added"' in platform.cli("events", run["id"]))
    kubectl("delete", "pods", "-n", SANDBOXES, "-l", f"orchestrator.dev/run={run['id']}")
    assert ended(A, "evicted")["reason"] == "SandboxLost"
    bundle = zipfile.ZipFile(io.BytesIO(platform.cli("export", run["id"], "--output=-", binary=True)))
    assert b"+kept" in bundle.read("results/changes.patch")


def test_where_the_network_is_open_no_task_starts_and_those_going_stop(platform):
    apply(A, manifest("Run", "going", task="sleep 600"))
    eventually(lambda: status(A, "going").get("usage", {}).get("steps"), 120)
    apply(SANDBOXES, network_policy("open", egress=[{}]))
    try:
        assert ended(A, "going")["reason"] == "ProtectionMissing"
        apply(A, manifest("Run", "exposed", script=["true"]))
        run = ended(A, "exposed")
    finally:
        kubectl("delete", "networkpolicy", "open", "-n", SANDBOXES)
    assert (run["reason"], run["usage"]["toolCalls"]) == ("ProtectionMissing", 0)
    assert "does not enforce" in run["message"]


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
