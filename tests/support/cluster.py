"""The test cluster: only ever the one in TEST_KUBECONFIG. TEST_HOST is this machine's address as pods see it."""

import contextlib
import functools
import json
import os
import secrets
import subprocess

import yaml

from orchestrator.locations import version
from tests.support import postgres
from tests.support.servers import Server

KUBECONFIG, HOST = os.environ.get("TEST_KUBECONFIG"), os.environ.get("TEST_HOST")
CONFORMANCE = "orchestrator-conformance"
SURVEYS = {}


def tool(*command, text=None, check=True, binary=False):
    assert KUBECONFIG
    done = subprocess.run(
        [command[0], "--kubeconfig", KUBECONFIG, *map(str, command[1:])],
        input=text,
        capture_output=True,
        text=not binary,
    )
    assert not (check and done.returncode), done.stderr
    return done.stdout if check else done


kubectl, helm = functools.partial(tool, "kubectl"), functools.partial(tool, "helm")


def apply(namespace, *documents, **options):
    return kubectl("apply", "-n", namespace, "-f", "-", text=yaml.safe_dump_all(documents), **options)


def items(*arguments):
    return json.loads(kubectl("get", *arguments, "-o", "json"))["items"]


def core(kind, name, /, labels=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def network_policy(name, **spec):
    return core(
        "NetworkPolicy",
        name,
        apiVersion="networking.k8s.io/v1",
        spec={"podSelector": {}, "policyTypes": ["Ingress", "Egress"], **spec},
    )


@functools.cache
def canary():
    for _ in range(2):  # Another worker may be making them at the same moment.
        namespace = core("Namespace", CONFORMANCE, {"pod-security.kubernetes.io/enforce": "restricted"})
        done = apply(CONFORMANCE, namespace, network_policy("deny-all"), check=False)
    assert not done.returncode, done.stderr
    return Server(host=HOST)


@contextlib.asynccontextmanager
async def backend(name):
    """What a controller in this process takes as its backend."""
    if name != "kubernetes":
        yield name
        return
    from orchestrator.sandbox.kubernetes.api import Api
    from orchestrator.sandbox.kubernetes.backend import KubernetesBackend
    from orchestrator.sandbox.kubernetes.pods import PodSettings

    api = await Api.open(KUBECONFIG)
    settings = PodSettings(
        namespace=CONFORMANCE, runtime_image=f"orchestrator:{version()}", image=f"orchestrator-sandbox:{version()}"
    )
    chosen = KubernetesBackend(api, settings, secrets.token_hex(4), f"{HOST}:{canary().port}")
    chosen.surveys = SURVEYS
    watching = await chosen.mirror.start()
    try:
        yield chosen
    finally:
        watching.cancel()
        await api.session.close()


class Postgres(postgres.Postgres):
    """On the address that pods reach."""

    def __init__(self):
        super().__init__(HOST)
