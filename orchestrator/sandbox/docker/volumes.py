"""The supervisor's runtime, each toolbox and each /etc, staged once into volumes. No host folder is ever mounted.

A set of volumes is filled under new names and then published by one more, empty volume whose label describes it.
So processes that stage at the same time, or die half way, leave nothing that another would take for finished.
"""

import functools
import io
import json
import secrets
import tarfile
from collections.abc import Callable
from datetime import datetime

from docker.errors import APIError

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import CLEAN_ENV, NAME_FILES, SUPERVISOR, Files, require_programs, supervisor_sources
from orchestrator.sandbox.docker.engine import HARDENED, LABEL, Engine
from orchestrator.spec.data import Json, sha256
from orchestrator.supervisor.protocol import RUNTIME, SKILLS
from orchestrator.supervisor.toolbox import STAGING

ENV = [f"{name}={value}" for name, value in CLEAN_ENV.items()]


def mount(volume: str, target: str, read_only: bool = True, from_image: bool = False) -> Json:
    """With `from_image`, Docker fills an empty volume with all that the image has there."""
    return {
        "Type": "volume",
        "Source": volume,
        "Target": target,
        "ReadOnly": read_only,
        "VolumeOptions": {"NoCopy": not from_image},
    }


def archive(files: Files) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, (content, runs) in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if runs else 0o644
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Volumes:
    """Blocking; call it through `Engine.call`."""

    def __init__(self, engine: Engine, runtime_class: str | None = None) -> None:
        self.engine, self.api, self.runtime_class = engine, engine.api, runtime_class or ""
        self.version = sha256(b"".join(supervisor_sources().values()))

    @functools.cached_property
    def present(self) -> dict[str, dict[str, str]]:
        return {v["Name"]: v["Labels"] for v in self.api.volumes({"label": f"{LABEL}.cache"})["Volumes"] or []}

    def find(self, key: str) -> Json | None:
        for _, labels in sorted(self.present.items()):
            if labels[f"{LABEL}.cache"] == sha256(f"{self.version} {key}".encode()):
                layout: Json = json.loads(labels[f"{LABEL}.layout"])
                if all(volume in self.present for volume in layout["volumes"].values()):
                    return layout
        return None

    def stale(self, before: datetime) -> list[str]:
        """Those that no container has, of another supervisor or of an image that is gone."""
        usable = {f"{self.version} {image}" for image in self.api.images(all=True, quiet=True)}
        return [
            volume["Name"]
            for volume in self.api.volumes({"label": f"{LABEL}.cache", "dangling": True})["Volumes"] or []
            if volume["Labels"].get(f"{LABEL}.origin") not in usable
            if datetime.fromisoformat(volume["CreatedAt"]) < before
        ]

    def remove(self, name: str) -> bool:
        """False if it has been taken, or removed, meanwhile."""
        try:
            self.api.remove_volume(name)
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
            return False
        return True

    def create(self, kind: str, image: str, labels: dict[str, str] | None = None) -> str:
        name, origin = f"orchestrator-{kind}-{secrets.token_hex(6)}", f"{self.version} {image}"
        self.api.create_volume(name, labels={f"{LABEL}.cache": "", f"{LABEL}.origin": origin, **(labels or {})})
        return name

    def publish(self, key: str, image: str, layout: Json) -> Json:
        labels = {f"{LABEL}.cache": sha256(f"{self.version} {key}".encode()), f"{LABEL}.layout": json.dumps(layout)}
        self.create("index", image, labels)
        return layout

    def stage_runtime(self, image: str) -> Json:
        volume = self.create("runtime", image)
        sources = archive({f"source/{name}": (content, False) for name, content in supervisor_sources().items()})
        command = ["env", "-C", f"{RUNTIME}/source", "python3", "-SBm", "supervisor.runtime", RUNTIME]
        mounts = [mount(volume, RUNTIME, read_only=False)]
        self.run(image, command, mounts, lambda name: self.api.put_archive(name, RUNTIME, sources))
        return self.publish(f"runtime {image}", image, {"volumes": {RUNTIME: volume}})

    def skills(self, image: str, files: Files) -> dict[str, str]:
        return self.folder(image, SKILLS, files, from_image=False)

    def settings(self, image: str) -> dict[str, str]:
        """The image's /etc, with the files that Docker supplies only to a container whose network it sets up."""
        return self.folder(image, "/etc", {name: (text, False) for name, text in NAME_FILES.items()}, from_image=True)

    def folder(self, image: str, path: str, files: Files, from_image: bool) -> dict[str, str]:
        """Only a container gives a way into a volume, but it need not start."""
        if not (layout := self.find(key := f"{path} {image * from_image} {sha256(packed := archive(files))}")):
            volume, name = self.create(path.strip("/"), image), f"orchestrator-staging-{secrets.token_hex(6)}"
            host = {**HARDENED, "Mounts": [mount(volume, path, read_only=False, from_image=from_image)]}
            try:
                self.engine.create(name, {"Image": image, "Entrypoint": ["true"], "HostConfig": host})
                self.api.put_archive(name, path, packed)
            finally:
                self.engine.remove(name)
            layout = self.publish(key, image, {"volumes": {path: volume}})
        return dict(layout["volumes"])

    def stage_toolbox(self, key: str, image: str, name: str, programs: list[str], runtime: Json) -> Json:
        mounts = [mount(runtime["volumes"][RUNTIME], RUNTIME)]
        plan = json.loads(self.run(image, [*SUPERVISOR, "plan", *programs], mounts))
        require_programs(plan["missing"], f"the image {name}")
        volumes = {folder: self.create("toolbox", image) for folder in plan["folders"]}
        mounts += [
            mount(volume, f"{STAGING}/{index}", read_only=False) for index, volume in enumerate(volumes.values())
        ]
        self.run(image, [*SUPERVISOR, "fill", *programs], mounts)
        return self.publish(key, image, {"volumes": volumes, "masks": plan["masks"]})

    def run(self, image: str, command: list[str], mounts: list[Json], before: Callable[[str], object] = str) -> bytes:
        name = f"orchestrator-staging-{secrets.token_hex(6)}"
        host = {**HARDENED, "ReadonlyRootfs": True, "Mounts": mounts, "LogConfig": {"Type": "json-file"}}
        config = {"Image": image, "Entrypoint": command, "User": "0", "WorkingDir": "/", "Env": ENV}
        try:
            self.engine.create(
                name,
                {**config, "HostConfig": {**host, "Memory": 2**29, "PidsLimit": 64, "Runtime": self.runtime_class}},
            )
            before(name)
            self.api.start(name)
            if self.api.wait(name, timeout=120)["StatusCode"]:
                errors = self.api.logs(name, tail=3).decode(errors="replace").strip()
                raise Stop("SandboxUnavailable", f"programs could not be staged from the image: {errors}")
            return bytes(self.api.logs(name, stderr=False))
        finally:
            self.engine.remove(name)
