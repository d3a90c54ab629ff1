"""What a sandbox's pod looks like. Each fits the `restricted` Pod Security Standard."""

import base64

from pydantic import Field

from orchestrator.errors import InvalidInput
from orchestrator.sandbox.backend import CLEAN_ENV, DEFAULT_IMAGE, SUPERVISOR, Blueprint, Files
from orchestrator.spec.base import Name, Spec
from orchestrator.spec.data import Json
from orchestrator.spec.run import MIB, Program, SandboxSpec, Service
from orchestrator.spec.units import Cores, Size
from orchestrator.supervisor.protocol import DISK_FOLDERS, OUTPUTS, RUNTIME, SKILLS
from orchestrator.supervisor.toolbox import STAGING

CONTAINER = "sandbox"
RUN_LABEL, REPLICA_LABEL = "orchestrator.dev/run", "orchestrator.dev/replica"
BUILT_RUNTIME = "/opt/orchestrator/runtime"  # in the controller's image
MAX_SKILL_BYTES = MIB  # a ConfigMap's limit


class Pool(Spec):
    size: int = Field(ge=0, description="Warm pods for each replica.")
    sandbox: SandboxSpec = Field(default_factory=lambda: SandboxSpec())
    programs: list[Program] | None = None


class PodSettings(Spec):
    namespace: Name
    runtime_image: str
    """The controller's own."""
    image: str = DEFAULT_IMAGE
    pull_policy: str = "IfNotPresent"
    pull_secrets: list[str] = []
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    cpu_request: Cores = 0.05
    memory_request: Size = 256 * MIB
    pools: list[Pool] = []


def mount(volume: str, path: str, sub_path: str = "", read_only: bool = False) -> Json:
    return {"name": volume, "mountPath": path, "subPath": sub_path, "readOnly": read_only}


def skills_name(secret_digest: str) -> str:
    return f"skills-{secret_digest[:24]}"


def skills_map(files: Files, secret_digest: str, pod: Json) -> Json:
    """It belongs to the pod, so that Kubernetes deletes it with that."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    data = {str(index): base64.b64encode(content).decode() for index, (content, _) in enumerate(files.values())}
    metadata = {"name": skills_name(secret_digest), "ownerReferences": [owner]}
    return {"metadata": metadata, "immutable": True, "binaryData": data}


class Pods:
    def __init__(self, settings: PodSettings) -> None:
        self.settings = settings

    def container(self, name: str, image: str, cpu: float, memory: int, **more: object) -> Json:
        asked = {"cpu": min(cpu, self.settings.cpu_request), "memory": min(memory, self.settings.memory_request)}
        hardened = {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        return {
            "name": name,
            "image": image,
            "imagePullPolicy": self.settings.pull_policy,
            "resources": {"limits": {"cpu": cpu, "memory": memory}, "requests": asked},
            "securityContext": hardened,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            **more,
        }

    def supervisor(
        self, name: str, image: str, arguments: list[str], mounts: list[Json], cpu: float = 1, memory: int = 256 * MIB
    ) -> Json:
        env = [{"name": variable, "value": value} for variable, value in CLEAN_ENV.items()]
        volumes = [mount("runtime", RUNTIME, read_only=True), *mounts]
        return self.container(
            name, image, cpu, memory, command=[*SUPERVISOR, *arguments], env=env, volumeMounts=volumes, workingDir="/"
        )

    def pod(
        self, spec: SandboxSpec, init: list[Json], containers: list[Json], volumes: list[Json], scratch: int
    ) -> Json:
        settings = self.settings
        # The task's user makes its folders itself, because git refuses a repository that someone else owns.
        prepare = (
            f"cp -R {BUILT_RUNTIME}/. /runtime && cd /scratch && mkdir {' '.join(map(str, range(len(DISK_FOLDERS))))}"
        )
        mounts = [mount("runtime", "/runtime"), mount("scratch", "/scratch")]
        first = self.container(
            "runtime", settings.runtime_image, 1, 256 * MIB, command=["sh", "-c", prepare], volumeMounts=mounts
        )
        user = {"runAsNonRoot": True, "runAsUser": spec.user, "runAsGroup": spec.user}
        return {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 0,
            "hostname": "localhost",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {**user, "seccompProfile": {"type": "RuntimeDefault"}},
            "runtimeClassName": spec.runtime_class_name,
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "initContainers": [first, *init],
            "containers": containers,
            "volumes": [{"name": "runtime", "emptyDir": {}}, in_memory("scratch", scratch), *volumes],
        }

    def survey(self, spec: SandboxSpec, image: str, programs: list[str] | None) -> Json:
        """Prints what the image holds, and where."""
        arguments = ["plan", *(["--declared"] if programs is None else programs)]
        return self.pod(spec, [], [self.supervisor(CONTAINER, image, arguments, [])], [], MIB)

    def sandbox(self, blueprint: Blueprint, secret_digest: str, canary: str) -> Json:
        spec, image, sizes = blueprint.spec, blueprint.image, blueprint.scratch_sizes
        name, folders, masks = image.layout["reference"], image.layout["folders"], image.layout["masks"]
        mounts = [mount("scratch", folder, str(index)) for index, folder in enumerate(DISK_FOLDERS)]
        mounts += [mount("toolbox", folder, str(index), read_only=True) for index, folder in enumerate(folders)]
        mounts += [mount("nothing", folder, read_only=True) for folder in masks] + [mount("outputs", OUTPUTS)]
        volumes = [
            {"name": "toolbox", "emptyDir": {}},
            in_memory("nothing", 4096),
            in_memory("outputs", sizes[OUTPUTS]),
        ]
        if files := blueprint.skills:
            if sum(len(content) for content, _ in files.values()) > MAX_SKILL_BYTES:
                raise InvalidInput("on Kubernetes, the skills of a Run hold at most 1 MiB together")
            items = [
                {"key": str(i), "path": path, "mode": 0o555 if runs else 0o444}
                for i, (path, (_, runs)) in enumerate(files.items())
            ]
            volumes.append({"name": "skills", "configMap": {"name": skills_name(secret_digest), "items": items}})
            mounts += [
                mount("skills", f"{SKILLS}/{skill}", skill, read_only=True)
                for skill in sorted({path.split("/")[0] for path in files})
            ]
        fill = [self.supervisor("toolbox", name, ["fill", *image.programs], [mount("toolbox", STAGING)])] * bool(
            folders
        )
        main = self.supervisor(
            CONTAINER, name, ["serve", secret_digest, "", canary], mounts, spec.cpu, blueprint.memory_ceiling
        )
        services = [self.service(service, spec) for service in spec.services]
        return self.pod(spec, fill, [main, *services], volumes, sizes[DISK_FOLDERS[0]])

    def service(self, service: Service, spec: SandboxSpec) -> Json:
        user, _, group = (service.user or str(spec.user)).partition(":")
        if not (user + group).isdigit() or not int(user):
            raise InvalidInput(f"the service {service.name}: on Kubernetes its user is a number other than 0")

        def literal(text: str) -> str:
            return text.replace("$", "$$")  # Kubernetes would expand $(NAME).

        words = {
            name: list(map(literal, given))
            for name, given in (("command", service.command), ("args", service.args))
            if given
        }
        env = [{"name": name, "value": literal(value)} for name, value in service.env.items()]
        container = self.container(
            service_container(service.name), service.image, spec.cpu, service.memory, env=env, **words
        )
        (
            container["resources"]["limits"]["ephemeral-storage"],
            container["resources"]["requests"]["ephemeral-storage"],
        ) = spec.disk, 0
        container["securityContext"] |= {
            "readOnlyRootFilesystem": False,
            "runAsUser": int(user),
            "runAsGroup": int(group or user),
        }
        return container


def service_container(name: str) -> str:
    return f"service-{name.replace('.', '-')}"[:63].rstrip("-")


def in_memory(name: str, size: int) -> Json:
    return {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}
