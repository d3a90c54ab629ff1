"""Times the platform on the test cluster (TEST_KUBECONFIG, TEST_HOST). Usage: python -m benchmarks.cluster"""

import asyncio
import contextlib
import functools
import itertools
import os
import re
import statistics
import subprocess
import tempfile
import time

import yaml

from benchmarks.features import downloads, jobs
from benchmarks.timing import TimedModel, report, timed, workplace
from orchestrator.platform.crds import collection
from orchestrator.sandbox.kubernetes.api import Api
from tests.support.cluster import HOST, KUBECONFIG, Postgres, apply, core, kubectl
from tests.support.platform import HOME, NAMESPACES, RELEASE, A, B, Platform, clear_away, ended, token, when
from tests.support.project import OPEN, eventually, manifest
from tests.support.served import Client

LIVE, STEPS, QUEUED = 20, 300, 1000
NUMBERS = itertools.count()


def metric(name):
    text = kubectl("get", "--raw", f"/api/v1/namespaces/{HOME}/services/{RELEASE}:9090/proxy/metrics")
    return float(re.search(rf"(?m)^{name} (\S+)", text)[1])


async def to_first_request(model, name, **spec):
    """From the request that creates the object, which is where kubectl's own start-up ends."""
    api = await Api.open(KUBECONFIG)
    await api.call("GET", "/version")
    model.times, started = [], time.monotonic()
    await api.call("POST", collection("Run", A), manifest("Run", name, task="true", **spec))
    await api.session.close()
    return eventually(lambda: model.times)[0] - started


def starts(model, label, count, **spec):
    times = []
    for _ in range(count):
        eventually(lambda: metric("orchestrator_warm_pods"))
        time.sleep(2)
        times.append(asyncio.run(to_first_request(model, name := f"start-{next(NUMBERS)}", **spec)))
        ended(A, name)
    report(f"to the first model request, {label}: median", statistics.median(times))
    report("the same, slowest", max(times))


def run(**spec):
    apply(A, manifest("Run", name := f"run-{next(NUMBERS)}", **spec))
    assert (status := ended(A, name))["phase"] == "Succeeded", status


def uploaded(client, path):
    with tempfile.TemporaryFile() as packed:
        subprocess.run(
            ["tar", "-c", *(["-C", path, "."] if os.path.isdir(path) else [path])], stdout=packed, check=True
        )
        packed.seek(0)
        return {"upload": client.post("/v1/uploads", content=packed).raise_for_status().json()["upload"]}


def through_kubectl(platform, web):
    """The features of one machine. An object holds no large input, so those are uploaded before the clock starts."""
    with workplace() as project, platform.forwarded() as url, Client(url, token(A, "sender", "edit")) as client:
        for label, line, spec in jobs(project, web):
            apply(A, manifest("Policy", "own", **spec.get("policy", OPEN)))
            inputs = [uploaded(client, source["from"]) for source in spec.get("inputs", ())]
            given = {**spec, "script": [line], "policy": "own", "inputs": inputs}
            eventually(lambda: metric("orchestrator_warm_pods"))
            timed(f"{label}: kubectl apply, wait and get", functools.partial(run, **given))


def steps(model):
    cpu, model.times = metric("process_cpu_seconds_total"), []
    run(task="\n".join(f"echo {n}" for n in range(STEPS)))
    report("a step", 1000 * statistics.median(b - a for a, b in itertools.pairwise(model.times)), "ms")
    report("the replica's CPU for it", 1000 * (metric("process_cpu_seconds_total") - cpu) / STEPS, "ms")


def idle_cpu():
    before = metric("process_cpu_seconds_total")
    time.sleep(10)
    return 100 * (metric("process_cpu_seconds_total") - before)


def live_runs(model):
    report("the replica's CPU with no Run", idle_cpu(), "ms/s")
    memory, cpu, model.times = metric("process_resident_memory_bytes"), metric("process_cpu_seconds_total"), []
    apply(A, *(manifest("Run", f"live-{n}", task="sleep 600") for n in range(LIVE)))
    eventually(lambda: len(model.times) == LIVE, 240)
    report("to start one", 1000 * (metric("process_cpu_seconds_total") - cpu) / LIVE, "ms")
    report(f"with {LIVE} that wait for a command", idle_cpu(), "ms/s")
    report("its memory with no Run", memory / 1e6, "MB")
    report("more for each live Run", (metric("process_resident_memory_bytes") - memory) / LIVE / 1e6, "MB")
    kubectl("delete", "runs", "--all", "-n", A)


def queued_runs(model):
    runs = yaml.safe_dump_all(manifest("Run", f"queued-{n}", script=["sleep 600"]) for n in range(QUEUED))
    timed(f"kubectl create of {QUEUED:,} Runs", lambda: kubectl("create", "-n", B, "-f", "-", text=runs))
    timed("until the last says Queued", lambda: when(B, f"queued-{QUEUED - 1}", reason="Queued"))
    report("the replica's CPU while they wait", idle_cpu(), "ms/s")
    starts(model, "another tenant's meanwhile", 3)
    kubectl("delete", "--raw", collection("Run", B))


def measure(model):
    starts(model, "from the pool", 7)
    starts(model, "with a new pod", 3, sandbox={"memory": "1Gi"})
    for part in (steps, live_runs, queued_runs):
        part(model)


def main():
    clear_away()
    apply("default", *(core("Namespace", name) for name in (HOME, *NAMESPACES)))
    with TimedModel(host=HOST) as model, contextlib.closing(Postgres()) as database, downloads(HOST) as web:
        apply(
            HOME,
            core("Secret", "platform", stringData={"key": "none"}),
            core("Secret", "database", stringData={"url": database.url}),
        )
        platform = Platform(model)
        platform.values["manifests"][-1]["spec"]["network"] = {"allow": [f"{HOST}:{web.port}"]}  # the ceiling
        platform.install(database={"secretName": "database"})
        try:
            platform.ready()
            measure(model)
            through_kubectl(platform, web)
        finally:
            clear_away()


if __name__ == "__main__":
    main()
