"""Tasks in Harbor's format, in which SWE-bench and Terminal-Bench come."""

import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InvalidInput
from orchestrator.locations import WORKSPACE
from orchestrator.spec.base import read_text
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.data import Json
from orchestrator.spec.load import from_options
from orchestrator.spec.policy import Policy
from orchestrator.supervisor.protocol import DISK_FOLDERS

CONFIG = "task.toml"
TESTS, REWARDS = f"{WORKSPACE}/.harbor-tests", "/logs/verifier"
# Whatever the agent has left in either place goes first.
VERIFY = f"rm -rf /tests {REWARDS} && mkdir -p {REWARDS} && mv {TESTS} /tests && {{ bash /tests/test.sh; true; }}"


@dataclass(frozen=True)
class HarborTask:
    folder: Path
    config: Json

    @classmethod
    def read(cls, folder: Path) -> "HarborTask":
        try:
            task = cls(folder, tomllib.loads(read_text(folder / CONFIG)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInput(f"{folder / CONFIG}: {error}") from None
        environment, verifier = task.table("environment"), task.table("verifier")
        unsupported = {
            "several steps": task.config.get("steps"),
            "a compose file": any(folder.glob("environment/*compose.y*ml")),
            "a separate verifier environment": verifier.get("environment")
            or verifier.get("environment_mode") == "separate",
            "GPUs": environment.get("gpus"),
            "MCP servers or skills of its own": environment.get("mcp_servers") or environment.get("skills_dir"),
            "a user other than root": {str(task.table(name).get("user", "root")) for name in ("agent", "verifier")}
            - {"root", "0"},
            "variables from the host": "${" in str([environment.get("env"), verifier.get("env")]),
        }
        if feature := next((name for name, is_used in unsupported.items() if is_used), None):
            raise InvalidInput(f"{folder}: Harbor tasks with {feature} are not supported")
        if not isinstance(verifier.get("env", {}), dict):
            raise InvalidInput(f"{folder / CONFIG}: verifier.env must be a table")
        for needed in ("tests/test.sh", *["environment/Dockerfile"] * (not environment.get("docker_image"))):
            if not (folder / needed).is_file():
                raise InvalidInput(f"{folder}: has no {needed}")
        return task

    def table(self, name: str) -> Json:
        if not isinstance(table := self.config.get(name, {}), dict):
            raise InvalidInput(f"{self.folder / CONFIG}: [{name}] must be a table")
        return table

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z0-9.]+", "-", self.folder.resolve().name.lower())[:63].strip("-.")

    @property
    def build_context(self) -> Path | None:
        """A Dockerfile wins over a named image, since it needs no registry."""
        return context if ((context := self.folder / "environment") / "Dockerfile").is_file() else None

    def spec(self, image: str, image_workdir: str) -> Json:
        """A Run's spec. The task's own tests are the judge of it."""
        environment, verifier = self.table("environment"), self.table("verifier")
        workdir = environment.get("workdir") or image_workdir or "/"
        recipe = read_text(self.build_context / "Dockerfile") if self.build_context else ""
        if f"{workdir}/".startswith(tuple(f"{folder}/" for folder in DISK_FOLDERS)) or WORKSPACE in recipe:
            raise InvalidInput(
                f"{self.folder}: its image keeps files in {', '.join(DISK_FOLDERS)}, which start empty here"
            )

        def size(name: str, default: int) -> object:
            return environment.get(name) or f"{environment.get(f'{name}_mb', default)}Mi"

        exports = "".join(
            f"export {shlex.quote(f'{name}={value}')}; " for name, value in verifier.get("env", {}).items()
        )
        check = {
            "name": "the task's tests",
            "command": exports + VERIFY,
            "hidden": True,
            "inPlace": True,
            "reward": REWARDS,
        }
        check |= {
            "inputs": [{"from": str(self.folder / "tests"), "to": TESTS}],
            "timeout": verifier.get("timeout_sec", 600),
        }
        return {
            "task": read_text(self.folder / "instruction.md"),
            "policy": "benchmark",
            "tools": {"programs": ["*"]},
            "sandbox": {
                "image": image,
                "user": 0,
                "writableRoot": True,
                "workdir": workdir,
                "env": environment.get("env", {}),
                "cpu": environment.get("cpus", 1),
                "memory": size("memory", 2048),
                "disk": size("storage", 10240),
                "pids": 4096,
            },
            "limits": {"time": self.table("agent").get("timeout_sec", 3600)},
            "checks": [check],
            "review": {"judge": False},
        }

    def narrowing(self) -> ResolvedPolicy | None:
        """A policy that only closes the network as far as the task asks."""
        environment = self.table("environment")
        mode = environment.get("network_mode") or (
            "public" if environment.get("allow_internet", True) else "no-network"
        )
        if mode == "public":
            return None
        hosts = environment.get("allowed_hosts", []) if mode == "allowlist" else []
        permit = {"root": True, "writableRoot": True, "allPrograms": True}
        spec = {"default": "allow", "permit": permit, "network": {"allow": hosts, "maxBytes": "20Gi"}}
        entry = from_options(Policy, "task-network", spec, str(self.folder / CONFIG))
        return ResolvedPolicy(entry.manifest.name, entry.manifest.spec, [entry])
