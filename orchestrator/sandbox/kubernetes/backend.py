"""Starts supervisors in pods of the platform's deny-all namespace, and keeps some warm."""

import asyncio
import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable, Collection
from weakref import WeakValueDictionary

from orchestrator.errors import InvalidInput, Stop
from orchestrator.sandbox.backend import (
    CLEAN_ENV,
    SUPERVISOR,
    Address,
    Blueprint,
    Image,
    Say,
    Streams,
    require_programs,
)
from orchestrator.sandbox.kubernetes.api import BROKEN, Api, Mirror
from orchestrator.sandbox.kubernetes.pods import (
    CONTAINER,
    REPLICA_LABEL,
    RUN_LABEL,
    Pods,
    PodSettings,
    service_container,
    skills_map,
)
from orchestrator.sandbox.pool import Pool, Wanted, Warm
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.run import Limits, SandboxSpec
from orchestrator.supervisor.toolbox import DECLARED

START_SECONDS = 1800  # A full cluster makes a pod wait.
SURVEY_SECONDS = 600  # after which a tag is looked up anew
HOPELESS = (
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
)
log = logging.getLogger(__name__)


def container_states(pod: Json) -> dict[str, Json]:
    status = pod.get("status", {})
    return {
        found["name"]: found
        for found in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }


def trouble(pod: Json | None) -> str:
    """Why the pod will not run, or not any more."""
    if not pod or pod["metadata"].get("deletionTimestamp"):
        return "its pod was deleted"
    for name, found in container_states(pod).items():
        waiting, ended = found["state"].get("waiting", {}), found["state"].get("terminated", {})
        if waiting.get("reason") in HOPELESS:
            return f"{waiting['reason']}: {waiting.get('message', '')}"
        if ended.get("exitCode") and not name.startswith("service-"):
            return f"its container {name} ended ({ended.get('reason')}): {ended.get('message', ''):.500}".rstrip(": ")
    return pod["status"].get("message", "its pod failed") if pod["status"].get("phase") == "Failed" else ""


def is_running(pod: Json) -> bool:
    return "running" in container_states(pod).get(CONTAINER, {}).get("state", {})


class KubernetesBackend:
    name = "kubernetes"

    def __init__(self, api: Api, settings: PodSettings, replica: str, canary: str) -> None:
        self.api, self.settings, self.replica, self.canary, self.shapes = api, settings, replica, canary, Pods(settings)
        self.path = f"/api/v1/namespaces/{settings.namespace}/pods"
        self.changed = WeakValueDictionary[str, asyncio.Event]()
        self.mirror = Mirror(api, self.path, self.on_change, REPLICA_LABEL)
        self.surveys: dict[str, tuple[float, asyncio.Task[Image]]] = {}
        self.pool = Pool(self.shape, lambda blueprint: Pod(self, blueprint, None))

    def on_change(self, pod: Json) -> None:
        if event := self.changed.get(pod["metadata"]["name"]):
            event.set()

    def find(self, name: str) -> Json | None:
        return self.mirror.items.get(f"{self.settings.namespace}/{name}")

    async def launch(
        self,
        name: str,
        spec: Json,
        labels: dict[str, str],
        is_ready: Callable[[Json], bool],
        config_map: Callable[[Json], Json] | None = None,
    ) -> Json:
        """`config_map` is made from the pod, which waits for it."""
        self.changed[name] = changed = asyncio.Event()
        metadata = {"name": name, "labels": {REPLICA_LABEL: self.replica, **labels}}
        made = await self.api.attempt("POST", self.path, {"metadata": metadata, "spec": spec})
        if config_map:
            made = made or await self.api.call("GET", f"{self.path}/{name}")  # The first answer was lost.
            await self.api.attempt("POST", self.path.removesuffix("pods") + "configmaps", config_map(made))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while await changed.wait():
                    changed.clear()
                    if problem := trouble(pod := self.find(name)):
                        raise Stop("SandboxUnavailable", f"the sandbox did not start: {problem}")
                    if pod and is_ready(pod):
                        return pod
        conditions = (self.find(name) or {}).get("status", {}).get("conditions", ())
        raise Stop(
            "SandboxUnavailable", f"the pod did not start in time. {' '.join(c.get('message', '') for c in conditions)}"
        )

    async def delete(self, name: str) -> None:
        await self.api.attempt("DELETE", f"{self.path}/{name}", gracePeriodSeconds="0")

    async def prepare(self, spec: SandboxSpec, programs: list[str] | None, say: Say) -> Image:
        if spec.user == 0 or spec.writable_root or "*" in (programs or ()):
            raise InvalidInput('root, writableRoot and programs: ["*"] cannot be had on Kubernetes')
        key = repr((spec.image, programs, spec.runtime_class_name))
        began, survey = self.surveys.get(key, (0, None))
        if not survey or (survey.done() and (survey.exception() or time.monotonic() - began > SURVEY_SECONDS)):
            self.surveys[key] = time.monotonic(), (survey := asyncio.create_task(self.survey(spec, programs)))
        return await asyncio.shield(survey)

    async def survey(self, spec: SandboxSpec, programs: list[str] | None) -> Image:
        name, image = Address.new("survey").name, spec.image or self.settings.image
        try:
            pod = await self.launch(
                name, self.shapes.survey(spec, image, programs), {}, lambda p: p["status"].get("phase") == "Succeeded"
            )
            plan = json.loads(await self.api.text("GET", f"{self.path}/{name}/log", limitBytes=str(2**20)))
        except ValueError:
            raise Stop("SandboxUnavailable", f"the image {image} could not be looked into") from None
        finally:
            await self.delete(name)
        require_programs(plan["missing"], f"the image {image}")
        env = {
            n: value
            for n, value in plan["env"].items()
            if n not in (*CLEAN_ENV, "HOSTNAME") and not n.startswith("KUBERNETES_")
        }
        repository, _, digest = container_states(pod)[CONTAINER]["imageID"].rpartition("@")
        # An image that was loaded onto the node, and not pulled, cannot be asked for by its digest.
        is_pullable = repository and "/import-" not in repository
        layout = {
            "reference": f"{repository}@{digest}" if is_pullable else image,
            "folders": plan["folders"],
            "masks": plan["masks"],
        }
        return Image(image, digest, env.get(DECLARED, "").split() if programs is None else programs, env, layout)

    def shape(self, blueprint: Blueprint) -> str:
        return sha256(json.dumps([self.shapes.sandbox(blueprint, "", self.canary), blueprint.image.digest]).encode())

    def instance(self, blueprint: Blueprint, address: Address | None = None) -> "Pod":
        return (not address and self.pool.take(blueprint)) or Pod(self, blueprint, address)

    async def sweep(self, run_ids: Collection[str], spare: Address | None = None) -> None:
        for metadata in [pod["metadata"] for pod in self.mirror.items.values()]:
            if metadata["labels"].get(RUN_LABEL) in run_ids and metadata["name"] != (spare and spare.name):
                await self.delete(metadata["name"])

    async def wanted(self) -> Wanted:
        found = []
        for pool in (pool for pool in self.settings.pools if pool.size):
            image = await self.prepare(pool.sandbox, pool.programs, log.info)
            found.append((Blueprint("pool", pool.sandbox, image, Limits().command_output), pool.size))
        return found


class Pod(Warm):
    def __init__(self, backend: KubernetesBackend, blueprint: Blueprint, address: Address | None) -> None:
        self.backend, self.blueprint, self.address = backend, blueprint, address or Address.new(blueprint.run_id)
        self.path = f"{backend.path}/{self.address.name}"
        self.rlimits: dict[str, int] = {}  # A limit on processes would be shared by all pods of one user on the node.

    async def launch(self, labels: dict[str, str]) -> None:
        backend, blueprint = self.backend, self.blueprint
        skills = functools.partial(skills_map, blueprint.skills, self.address.digest) if blueprint.skills else None
        spec = backend.shapes.sandbox(blueprint, self.address.digest, backend.canary)
        pod = await backend.launch(self.address.name, spec, labels, is_running, skills)
        if not container_states(pod)[CONTAINER]["imageID"].endswith(blueprint.image.digest):
            backend.surveys.clear()
            raise Stop("SandboxUnavailable", f"the image {blueprint.image.name} has changed since the Run was pinned")

    async def warm_up(self) -> None:
        await self.launch({})
        self.opened = await self.connect()

    @property
    def is_usable(self) -> bool:
        pod = self.backend.find(self.address.name)
        return bool(pod and not trouble(pod) and is_running(pod) and super().is_usable)

    async def start(self) -> None:
        labels = {RUN_LABEL: self.blueprint.run_id}
        if self.opened:
            await self.backend.api.call("PATCH", self.path, {"metadata": {"labels": labels}})
        else:
            await self.launch(labels)

    async def connect(self) -> Streams:
        opened, self.opened = self.opened, None
        while not opened:  # The caller's patience bounds this.
            pod = await self.backend.api.attempt("GET", self.path)
            if not pod or trouble(pod) or not is_running(pod):
                raise ConnectionError
            try:
                opened = await self.backend.api.exec(self.path, CONTAINER, [*SUPERVISOR, "relay"])
            except BROKEN:
                await asyncio.sleep(0.5)
        return opened

    async def watch(self) -> Stop:
        self.backend.changed[self.address.name] = changed = asyncio.Event()
        while not (problem := trouble(self.backend.find(self.address.name))):
            await changed.wait()
            changed.clear()
        if "OOMKilled" in problem:  # With cgroup v2 the kernel ends the whole container.
            return Stop("MemoryLimit", "the task used more memory than its pod may have (sandbox.memory)")
        return Stop("SandboxLost", f"the sandbox is gone: {problem}")

    async def diagnose(self, service: str | None = None) -> str:
        pod = self.backend.find(self.address.name)
        if not service or not pod:
            return trouble(pod) or "its container has ended"
        ended = container_states(pod).get(service_container(service), {}).get("state", {}).get("terminated")
        return (
            f"it exited with {ended['exitCode']}: {ended.get('message', '').strip():.1000}" if ended else trouble(pod)
        )

    async def remove(self) -> None:
        if self.opened:
            self.opened[1].close()
        with contextlib.suppress(Stop):  # A later sweep gets it.
            await self.backend.delete(self.address.name)
