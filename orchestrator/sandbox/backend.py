"""What a backend is: it starts a supervisor and hands over its stream. All else happens over that."""

import asyncio
import functools
import hashlib
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from orchestrator import supervisor
from orchestrator.errors import InvalidInput, Stop
from orchestrator.spec.run import MIB, SandboxSpec
from orchestrator.supervisor.protocol import DISK_FOLDERS, OUTPUTS, RUNTIME, START

BackendName = Literal["auto", "docker", "local"]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Files = dict[str, tuple[bytes, bool]]
"""The content of each path, and whether it is executable."""
Say = Callable[[str], None]

DEFAULT_IMAGE = "orchestrator-sandbox:local"
SHARED_MEMORY = 64 * MIB
SUPERVISOR_MEMORY = 96 * MIB
SPARE_PIDS = 32
# In a container the supervisor brings its own loader, libraries and interpreter.
INTERPRETER = [f"{RUNTIME}/lib/ld.so", "--library-path", f"{RUNTIME}/lib", f"{RUNTIME}/bin/python"]
SUPERVISOR = [*INTERPRETER, "-IS", f"{RUNTIME}/{START}"]
# The image's variables are for the task; these would reach into the supervisor.
CLEAN_ENV = {"LD_PRELOAD": "", "LD_AUDIT": "", "LC_ALL": "C"}
NAME_FILES = {  # in /etc
    "hostname": b"localhost\n",
    "hosts": b"127.0.0.1 localhost\n::1 localhost\n",
    "resolv.conf": b"nameserver 127.0.0.1\n",
}


@dataclass(frozen=True)
class Image:
    """An image with its toolbox staged, ready to start."""

    name: str
    digest: str
    programs: list[str]
    """Beside the core set."""
    env: dict[str, str] = field(default_factory=dict)
    layout: Any = None
    """The backend's own notes on what to mount."""


@dataclass(frozen=True)
class Blueprint:
    run_id: str
    spec: SandboxSpec
    image: Image
    output_limit: int
    skills: Files = field(default_factory=dict)
    """Mounted read-only under /skills."""

    @property
    def scratch_sizes(self) -> dict[str, int]:
        """Each may hold a little more than the limit, so that the supervisor sees it passed."""
        outputs = min(self.output_limit, self.spec.disk) + 16 * MIB
        return {**dict.fromkeys(DISK_FOLDERS, self.spec.disk + MIB), OUTPUTS: outputs}

    @property
    def memory_ceiling(self) -> int:
        """Files are kept in memory, so the kernel's limit covers both."""
        return self.spec.memory + self.spec.disk + self.scratch_sizes[OUTPUTS] + SHARED_MEMORY + SUPERVISOR_MEMORY


class Address(NamedTuple):
    """How to find a sandbox, and be let in."""

    name: str
    secret: str

    @classmethod
    def new(cls, owner: str) -> "Address":
        return cls(f"orchestrator-{owner}-{secrets.token_hex(5)}", secrets.token_hex(32))

    @property
    def digest(self) -> str:
        """All that the supervisor is told of the secret."""
        return hashlib.blake2b(self.secret.encode()).hexdigest()


class Instance(Protocol):
    address: Address
    rlimits: dict[str, int]
    """What the supervisor must enforce because the backend cannot."""

    async def start(self) -> None: ...

    async def connect(self) -> Streams:
        """A new connection to the supervisor. Raises OSError if it is gone."""

    async def watch(self) -> Stop:
        """Returns if the backend sees a limit passed that the supervisor cannot see."""

    async def diagnose(self, service: str | None = None) -> str:
        """What is known of why the sandbox, or a service, has ended; empty if a service still runs."""

    async def remove(self) -> None:
        """Leaves nothing behind, however far `start` came."""


class Backend(Protocol):
    name: str
    canary: str
    """An address that no sandbox may reach, where the backend cannot simply take the network away."""

    async def prepare(self, spec: SandboxSpec, programs: list[str] | None, say: Say) -> Image: ...

    def instance(self, blueprint: Blueprint, address: Address | None = None) -> Instance:
        """With an address, one that is running already."""

    async def sweep(self, run_ids: Collection[str], spare: Address | None = None) -> None:
        """Removes what these Runs have left, but for one sandbox and its services."""


@functools.cache
def supervisor_sources() -> dict[str, bytes]:
    folder = Path(supervisor.__file__).parent
    return {f"supervisor/{path.name}": path.read_bytes() for path in sorted(folder.glob("*.py"))}


def require_programs(missing: list[str], place: str) -> None:
    if missing:
        raise InvalidInput(f"tools.programs: {place} has no {', '.join(missing)}")
