"""Times the platform on the test cluster (TEST_KUBECONFIG, TEST_HOST). Usage: python -m benchmarks.cluster"""

import asyncio
import contextlib
import re
import statistics
import time

from benchmarks.timing import TimedModel
from orchestrator.platform.crds import collection
from orchestrator.sandbox.kubernetes.api import Api
from tests.support.cluster import HOST, KUBECONFIG, Postgres, apply, core, helm, kubectl
from tests.support.platform import HOME, NAMESPACES, RELEASE, A, Platform, clear_away, ended
from tests.support.project import eventually, manifest

LIVE, STEPS = 20, 300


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


def measure(model):
    for label, spec in (("warm", {}), ("cold", {"sandbox": {"memory": "1Gi"}})):
        times = []
        for number in range(7 if label == "warm" else 3):
            eventually(lambda: metric("orchestrator_warm_pods"))
            time.sleep(2)
            times.append(asyncio.run(to_first_request(model, f"{label}-{number}", **spec)))
            ended(A, f"{label}-{number}")
        print(
            f"to the first model request, {label}: median {statistics.median(times):.3f} s, slowest {max(times):.3f} s"
        )

    cpu, model.times = metric("process_cpu_seconds_total"), []
    apply(A, manifest("Run", "long", task="\n".join(f"echo {n}" for n in range(STEPS))))
    ended(A, "long")
    step = statistics.median(b - a for a, b in zip(model.times, model.times[1:], strict=False))
    print(
        f"a step: {step * 1000:.1f} ms, with {(metric('process_cpu_seconds_total') - cpu) / STEPS * 1000:.1f} ms of CPU"
    )

    memory, cpu, model.times = metric("process_resident_memory_bytes"), metric("process_cpu_seconds_total"), []
    apply(A, *(manifest("Run", f"live-{n}", task="sleep 600") for n in range(LIVE)))
    eventually(lambda: len(model.times) == LIVE, 240)
    started = metric("process_cpu_seconds_total")
    time.sleep(10)
    idle = (metric("process_cpu_seconds_total") - started) / 10
    growth = (metric("process_resident_memory_bytes") - memory) / LIVE
    print(f"the replica: {memory / 1e6:.0f} MB, and {growth / 1e6:.2f} MB a live Run")
    print(f"CPU: {(started - cpu) / LIVE * 1000:.0f} ms to start a Run; {idle * 1000:.1f} ms/s with {LIVE} waiting")


def main():
    clear_away()
    apply("default", *(core("Namespace", name) for name in (HOME, *NAMESPACES)))
    with TimedModel(host=HOST) as model, contextlib.closing(Postgres()) as database:
        apply(
            HOME,
            core("Secret", "platform", stringData={"key": "none"}),
            core("Secret", "database", stringData={"url": database.url}),
        )
        (platform := Platform(model)).install(database={"secretName": "database"})
        try:
            platform.ready()
            measure(model)
        finally:
            helm("uninstall", RELEASE, "-n", HOME)


if __name__ == "__main__":
    main()
