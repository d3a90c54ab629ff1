"""Runs as kubectl's users meet them."""

import io
import json
import zipfile
from collections import Counter

import pytest
import yaml

from tests.support.cluster import apply, core, helm, items, kubectl, network_policy
from tests.support.platform import (
    HOME,
    POOR,
    RELEASE,
    SANDBOXES,
    STRANGER,
    A,
    B,
    ended,
    pods_of,
    status,
    when,
)
from tests.support.project import OPEN, ROOT, eventually, manifest

pytestmark = [pytest.mark.xdist_group("platform"), pytest.mark.timeout(900)]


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
