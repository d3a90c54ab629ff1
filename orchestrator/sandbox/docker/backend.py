"""Starts supervisors in hardened containers."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Self

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import (
    DEFAULT_IMAGE,
    SHARED_MEMORY,
    SPARE_PIDS,
    SUPERVISOR,
    Address,
    Blueprint,
    Image,
    Say,
    Streams,
)
from orchestrator.sandbox.docker import images
from orchestrator.sandbox.docker.engine import HARDENED, LABEL, Engine
from orchestrator.sandbox.docker.volumes import ENV, Volumes, mount
from orchestrator.sandbox.pool import Pool, Wanted, Warm
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.run import Limits, SandboxSpec, Service
from orchestrator.spec.units import format_size
from orchestrator.supervisor.protocol import STDIO
from orchestrator.supervisor.toolbox import DECLARED

# What package managers and the entry scripts of database images need in order to own files and change user.
OWNER_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "KILL"]
LAYER_WATCH_SECONDS = 2
TAG_SECONDS = 30  # after which a tag is looked up anew, for a server that runs for weeks
WARM_SHAPES = 3
log = logging.getLogger(__name__)


def needs_dockers_network(spec: SandboxSpec) -> bool:
    """Before version 28, Docker runs a copy of its whole daemon to set up even an empty network.

    Without it there is a loopback all the same, but /etc is ours to fill. Ours is read-only, and no service sees it.
    """
    return bool(spec.services or spec.writable_root)


def shape(blueprint: Blueprint) -> str:
    """Variables and the working folder reach a sandbox only later, over its stream."""
    spec = blueprint.spec.changed(env={}, workdir="/")
    return sha256(repr((spec, blueprint.image, blueprint.output_limit, blueprint.skills)).encode())


class DockerBackend:
    name, canary = "docker", ""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.prepared: dict[str, tuple[float, Image]] = {}
        self.preparing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.pool = Pool(shape, lambda blueprint: Container(engine, blueprint, None))
        self.recent: dict[str, Blueprint] = {}

    @classmethod
    async def open(cls) -> Self:
        return cls(await Engine.open())

    async def prepare(self, spec: SandboxSpec, programs: list[str] | None, say: Say) -> Image:
        key = repr((spec.image, programs, needs_dockers_network(spec), [service.image for service in spec.services]))
        async with self.preparing[key]:
            if key not in self.prepared or time.monotonic() - self.prepared[key][0] > TAG_SECONDS:
                image = await self.stage(spec, programs, say)
                self.prepared[key] = time.monotonic(), image
        return self.prepared[key][1]

    async def stage(self, spec: SandboxSpec, programs: list[str] | None, say: Say) -> Image:
        engine, volumes, name = self.engine, Volumes(self.engine, spec.runtime_class_name), spec.image or DEFAULT_IMAGE
        image = await images.obtain(engine, name, say)
        config = image["Config"] or {}
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        if programs is None:
            programs = env.get(DECLARED, "").split()
        ours = image if name == DEFAULT_IMAGE else await images.obtain(engine, DEFAULT_IMAGE, say)
        if not (runtime := await engine.call(volumes.find, f"runtime {ours['Id']}")):
            runtime = await engine.see_through(volumes.stage_runtime, ours["Id"])
        toolbox: Json = {"volumes": {}, "masks": []}
        if "*" not in programs:
            key = f"{image['Id']} {sorted(programs)}"
            staged = await engine.call(volumes.find, key)
            toolbox = staged or await engine.see_through(
                volumes.stage_toolbox, key, image["Id"], name, programs, runtime
            )
        settings = {} if needs_dockers_network(spec) else await engine.see_through(volumes.settings, image["Id"])
        layout = {
            "volumes": runtime["volumes"] | settings | toolbox["volumes"],
            # A volume that the image declares would be a writable folder of no size limit.
            "masks": [*toolbox["masks"], *(config.get("Volumes") or ())],
            "services": {s.image: (await images.obtain(engine, s.image, say)) for s in spec.services},
        }
        return Image(name, image["Id"], programs, env, layout)

    def instance(self, blueprint: Blueprint, address: Address | None = None) -> "Container":
        if address or blueprint.spec.services:
            return Container(self.engine, blueprint, address)
        self.recent.pop(key := shape(blueprint), None)
        self.recent = dict([*self.recent.items(), (key, blueprint)][-WARM_SHAPES:])
        return self.pool.take(blueprint) or Container(self.engine, blueprint, None)

    async def keep_warm(self, size: int) -> None:
        """So many of each kind that was last asked for, and at first of the default kind."""

        async def wanted() -> Wanted:
            if not self.recent:
                image = await self.prepare(spec := SandboxSpec(), None, log.info)
                return [(Blueprint("pool", spec, image, Limits().command_output), size)]
            return [(replace(blueprint, run_id="pool"), size) for blueprint in self.recent.values()]

        try:
            await self.pool.keep_filled(wanted)
        finally:
            await self.pool.fill([])

    async def sweep(self, run_ids: Collection[str], spare: Address | None = None) -> None:
        for found in await self.engine.call(self.engine.api.containers, all=True, filters={"label": f"{LABEL}.run"}):
            if found["Labels"][f"{LABEL}.run"] in run_ids and not (
                spare and found["Names"][0].startswith(f"/{spare.name}")
            ):
                await self.engine.call(self.engine.remove, found["Id"])


class Container(Warm):
    def __init__(self, engine: Engine, blueprint: Blueprint, address: Address | None) -> None:
        self.engine, self.blueprint, self.spec = engine, blueprint, blueprint.spec
        self.address, self.was_started = address or Address.new(blueprint.run_id), bool(address)
        self.name = self.address.name
        self.services = {service.name: f"{self.name}-{service.name}" for service in self.spec.services}
        self.rlimits: dict[str, int] = {}
        self.errors = bytearray()

    async def start(self) -> None:
        engine, labels = self.engine, {"Labels": {f"{LABEL}.run": self.blueprint.run_id}}

        def create() -> None:
            image, files = self.blueprint.image.digest, self.blueprint.skills
            engine.create(self.name, self.config(Volumes(engine).skills(image, files) if files else {}) | labels)

        def start_all() -> None:
            engine.api.start(self.name)
            for service in self.spec.services:
                engine.create(name := self.services[service.name], self.service_config(service) | labels)
                engine.api.start(name)

        if not self.was_started:
            self.was_started = True
            await engine.see_through(create)
            # Before the start, since Docker drops what nobody is attached to hear: an error, or the stream's end.
            self.opened = await engine.attach(self.name, self.errors)
            await engine.see_through(start_all)

    async def warm_up(self) -> None:
        await self.start()

    def host_config(self, memory: int, pids: int) -> Json:
        # A quota, unlike NanoCpus, may be larger than the machine.
        cpu = {"CpuPeriod": 100_000, "CpuQuota": round(self.spec.cpu * 100_000)}
        limits = {"Memory": memory, "MemorySwap": memory, "PidsLimit": pids, "ShmSize": SHARED_MEMORY, **cpu}
        return {**HARDENED, **limits, "Runtime": self.spec.runtime_class_name or "", "IpcMode": "private"}

    def config(self, skills: dict[str, str]) -> Json:
        spec, layout = self.spec, self.blueprint.image.layout
        owned = f"exec,nosuid,nodev,uid={spec.user},gid={spec.user}"
        scratch = {folder: f"{owned},size={size}" for folder, size in self.blueprint.scratch_sizes.items()}
        masks = {folder: "ro,size=4k" for folder in layout["masks"] if folder not in layout["volumes"]}
        host = self.host_config(self.blueprint.memory_ceiling, spec.pids + SPARE_PIDS) | {
            "ReadonlyRootfs": not spec.writable_root,
            "CapAdd": [] if spec.user else [*OWNER_CAPABILITIES, "SYS_PTRACE"],
            "Mounts": [mount(volume, folder) for folder, volume in (layout["volumes"] | skills).items()],
            "Tmpfs": masks | scratch,
            "AutoRemove": True,
            "Init": False,
            "LogConfig": {"Type": "none"},
            "Dns": ["127.0.0.1"],  # The host's resolver and search domains are none of the task's business.
            "DnsSearch": ["."],
        }
        return {
            "Image": self.blueprint.image.digest,
            "Entrypoint": [*SUPERVISOR, "serve", self.address.digest, STDIO],
            "User": f"{spec.user}:{spec.user}",
            "WorkingDir": "/",
            "Hostname": "localhost",
            "Env": ENV,
            "NetworkDisabled": not needs_dockers_network(spec),
            "OpenStdin": True,
            "StdinOnce": True,  # So the supervisor hears when its controller is gone.
            "HostConfig": host,
        }

    def service_config(self, service: Service) -> Json:
        image = self.blueprint.image.layout["services"][service.image]
        host = self.host_config(service.memory, self.spec.pids) | {
            "NetworkMode": f"container:{self.name}",
            "CapAdd": [*OWNER_CAPABILITIES, "NET_BIND_SERVICE"],
            "Tmpfs": dict.fromkeys((image["Config"] or {}).get("Volumes") or (), f"size={service.memory}"),
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
        }
        return {
            "Image": image["Id"],
            "Entrypoint": service.command,
            "Cmd": service.args,
            "User": service.user,
            "Env": [f"{name}={value}" for name, value in service.env.items()],
            "HostConfig": host,
        }

    async def connect(self) -> Streams:
        """The container's own streams serve only once, since half a frame could be left in them."""
        opened, self.opened = self.opened, None
        try:
            return opened or await self.engine.exec(self.name, [*SUPERVISOR, "relay"], self.errors)
        except Stop as problem:
            self.errors[:] = problem.message.encode()
            raise ConnectionError from None

    async def watch(self) -> Stop:
        """Docker cannot limit the size of a writable layer on most file systems."""
        writable = [*self.services.values(), *([self.name] if self.spec.writable_root else [])]
        if not writable:
            await asyncio.Future()
        while True:
            await asyncio.sleep(LAYER_WATCH_SECONDS)
            found = await self.engine.call(self.engine.api.containers, size=True, filters={"name": writable})
            if sum(container.get("SizeRw", 0) for container in found) > self.spec.disk:
                return Stop("DiskLimit", f"more than {format_size(self.spec.disk)} was written (sandbox.disk)")

    async def diagnose(self, service: str | None = None) -> str:
        if not service:
            errors = self.errors.decode(errors="replace").strip()
            return errors if errors and "ontainer" not in errors else "its container was stopped or removed"
        state = (await self.engine.call(self.engine.api.inspect_container, self.services[service]))["State"]
        if state["Running"]:
            return ""
        log = await self.engine.call(self.engine.api.logs, self.services[service], tail=5)
        return f"it exited with {state['ExitCode']}: {log[-1000:].decode(errors='replace').strip()}"

    async def remove(self) -> None:
        if self.opened:
            self.opened[1].close()
        if not self.was_started:
            return
        with contextlib.suppress(Stop):  # With the daemon gone, the sandbox ends by itself or at the next sweep.
            await asyncio.gather(
                *(self.engine.call(self.engine.remove, n) for n in (*self.services.values(), self.name))
            )
