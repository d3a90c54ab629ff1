"""One replica of the controller, from its start to its handing over."""

import asyncio
import base64
import contextlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import generate_latest

from orchestrator.controller.controller import Controller
from orchestrator.controller.models import load_clients
from orchestrator.errors import HandedOver, InvalidInput, Stop
from orchestrator.locations import home
from orchestrator.platform import crds
from orchestrator.platform.access import Cluster
from orchestrator.platform.metrics import Metrics
from orchestrator.platform.reconciler import Reconciler
from orchestrator.platform.settings import Settings
from orchestrator.record.audit import new_key
from orchestrator.record.recorder import Listener
from orchestrator.record.store import Store
from orchestrator.sandbox.egress.upstream import authority
from orchestrator.sandbox.kubernetes.api import Api
from orchestrator.sandbox.kubernetes.backend import KubernetesBackend
from orchestrator.sandbox.kubernetes.pods import REPLICA_LABEL, RUN_LABEL
from orchestrator.server.app import listen, open_doors, until_signal

KEY_SECRET = "orchestrator-signing-key"
STUCK_SECONDS, HANDOVER_SECONDS = 300, 20
log = logging.getLogger(__name__)


async def require_current_crds(api: Api) -> None:
    for kind, plural in crds.PLURALS.items():
        served = await api.attempt(
            "GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{crds.GROUP}"
        )
        if dropped := crds.dropped_fields(kind, served) if served else ["everything"]:
            raise InvalidInput(
                f"the cluster's CRD for {kind} is out of date, and would drop {dropped[0]}; upgrade the chart"
            )


async def share_signing_key(api: Api, namespace: str) -> None:
    """Unless one is supplied, the first replica makes it. A template cannot: it must render the same twice."""
    if os.environ.get("ORCHESTRATOR_SIGNING_KEY"):
        return
    path = f"/api/v1/namespaces/{namespace}/secrets"
    await api.attempt(
        "POST",
        path,
        {"metadata": {"name": KEY_SECRET}, "immutable": True, "stringData": {"key.pem": new_key().decode()}},
    )
    (file := home() / "signing-key.pem").touch(0o600)
    file.write_bytes(base64.b64decode((await api.call("GET", f"{path}/{KEY_SECRET}"))["data"]["key.pem"]))


@contextlib.asynccontextmanager
async def listening(port: int, reconciler: Reconciler, metrics: Metrics) -> AsyncIterator[None]:
    """Health and metrics. The same port is the canary that no sandbox may reach."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(status=200 if time.monotonic() - reconciler.passed < STUCK_SECONDS else 503)

    async def figures(_: web.Request) -> web.Response:
        metrics.active.set(len(reconciler.active))
        metrics.warm.set(len(reconciler.backend.pool))
        for tenant, count in reconciler.queued.items():
            metrics.queued.labels(tenant).set(count)
        return web.Response(body=generate_latest(metrics.registry), content_type="text/plain")

    (app := web.Application()).add_routes([web.get("/healthz", health), web.get("/metrics", figures)])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, port=port, backlog=1024).start()
    try:
        yield
    finally:
        await runner.cleanup()


async def serve(settings: Settings, address: str, kubeconfig: str | None, listeners: list[Listener]) -> None:
    api, store, metrics = await Api.open(kubeconfig), Store(home()), Metrics()
    await require_current_crds(api)
    await share_signing_key(api, settings.namespace)
    load_clients()
    replica = f"{os.uname().nodename[-40:].strip('-.')}-{secrets.token_hex(4)}"
    backend = KubernetesBackend(
        api, settings.sandboxes, replica, authority(address, settings.metrics_port, always_port=True)
    )
    leaving = asyncio.create_task(until_signal())

    async with Controller(store, backend, 2**30, [metrics, *listeners]) as controller:
        reconciler = Reconciler(api, settings, controller, backend)
        leases = reconciler.leases
        await leases.renew()
        mirrors = (leases.mirror, backend.mirror, *reconciler.others.values(), reconciler.runs)
        background = [await mirror.start() for mirror in mirrors] + [asyncio.create_task(leases.keep_renewing())]
        async with (
            listening(settings.metrics_port, reconciler, metrics),
            open_doors(Cluster(reconciler), home(), listen("::" if ":" in address else "0.0.0.0", settings.port)),
        ):
            log.info("the replica %s serves %s", replica, ", ".join(settings.tenants) or "no tenant")
            working = [
                asyncio.create_task(work)
                for work in (reconciler.keep_reconciling(), backend.pool.keep_filled(backend.wanted))
            ]
            done, _ = await asyncio.wait([*background, *working, leaving], return_when=asyncio.FIRST_COMPLETED)
            for task in working:
                task.cancel()
            await hand_over(reconciler)
            done.pop().result()


async def hand_over(reconciler: Reconciler) -> None:
    """The sandboxes stay, and with this replica's Lease gone the others take its Runs at once."""
    backend = reconciler.backend
    give_up = time.monotonic() + HANDOVER_SECONDS
    while reconciler.active and time.monotonic() < give_up:
        reconciler.controller.stop_all(HandedOver())
        await asyncio.sleep(0.05)
    with contextlib.suppress(Stop):
        await reconciler.leases.resign(backend.replica)
        unclaimed = f"{REPLICA_LABEL}={backend.replica},!{RUN_LABEL}"
        await backend.api.call("DELETE", backend.path, labelSelector=unclaimed, gracePeriodSeconds="0")
