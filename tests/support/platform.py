"""The chart, installed on the test cluster."""

import contextlib
import json
import re
import subprocess
import tempfile

import yaml

from tests.support import cluster
from tests.support.cluster import helm, items, kubectl
from tests.support.project import ROOT, eventually, manifest
from tests.support.servers import Model, finish, shell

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

    @contextlib.contextmanager
    def forwarded(self):
        """The URL of the API."""
        command = [
            "kubectl",
            "--kubeconfig",
            cluster.KUBECONFIG,
            "port-forward",
            "-n",
            HOME,
            f"service/{RELEASE}",
            ":8080",
        ]
        with tempfile.TemporaryFile("a+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield "http://" + eventually(lambda: log.seek(0) or re.search(r"127.0.0.1:\d+", log.read()))[0]
            finally:
                process.terminate()

    def cli(self, *arguments, **options):
        return kubectl(
            "exec", "-n", HOME, self.replicas()[0]["metadata"]["name"], "--", "orchestrator", *arguments, **options
        )


def clear_away():
    helm("uninstall", RELEASE, "-n", HOME, check=False)
    kubectl("delete", "namespace", HOME, SANDBOXES, *NAMESPACES, "--ignore-not-found")


def token(namespace, name, *roles):
    """Of a new service account, with these ClusterRoles in its namespace."""
    kubectl("create", "serviceaccount", name, "-n", namespace)
    for role in roles:
        kubectl(
            "create",
            "rolebinding",
            f"{name}-{role}",
            "-n",
            namespace,
            "--clusterrole",
            role,
            "--serviceaccount",
            f"{namespace}:{name}",
        )
    return kubectl("create", "token", name, "-n", namespace).strip()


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
