"""A sandbox as the rest of the controller uses it, the same on every backend."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import TASK_HOME, WORKSPACE
from orchestrator.record.events import Process, SandboxStarted
from orchestrator.sandbox.backend import Address, Backend, Blueprint
from orchestrator.sandbox.stream import Channel, DiskFull, Frame, Stream, distrust
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.data import Data, Json
from orchestrator.spec.globs import alternatives
from orchestrator.spec.units import format_size
from orchestrator.supervisor.channels import MAX_OPEN
from orchestrator.supervisor.protocol import Refused

ENVIRONMENT = {
    "HOME": TASK_HOME,
    "USER": "agent",
    "LOGNAME": "agent",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
    # Bytecode is dated to the second, so a quick edit of the same length would otherwise go unnoticed.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
MAX_CONNECTIONS = 4 * MAX_OPEN  # Those that the supervisor has closed take a moment to end here.


@dataclass(frozen=True)
class Confinement:
    read: list[str] | None = None
    write: list[str] | None = None
    execute: list[str] | None = None
    watched: list[str] = field(default_factory=list)
    """Globs for the programs whose execs wait for a decision."""
    landlock_abi: int = 99
    """The newest Landlock to use, so that older kernels' can be tested."""


class Exec(Process):
    """With a `question`, the exec waits; `views` are the command lines by which a rule could know it."""

    question: str = ""
    views: list[list[str]] = []
    cwd: str = WORKSPACE
    foreground: bool = False
    barred: str = ""


class Attempt(Data):
    via: Literal["direct", "dns"]
    host: str
    port: int | None
    allowed: bool


class Completed(Data):
    exit: int
    size: int
    cwd: str
    output: bytes
    """All of it, or with `path` its start and its end, of equal length."""
    path: str | None = None
    background: str | None = None
    ended: str | None = None


class Watcher:
    """Hears what goes on in a sandbox. This one lets nothing out and keeps no notes."""

    def on_execs(self, sandbox: "Sandbox", execs: list[Exec]) -> None:
        """Each that has a `question` waits for `Sandbox.decide`."""

    def on_attempt(self, attempt: Attempt) -> None:
        """A connection or a name lookup that did not go through the proxy."""

    async def on_proxy_connection(self, channel: Channel) -> None:
        await channel.close()

    def on_stop(self, stop: Stop) -> None:
        """The sandbox has passed a limit, or is lost."""


class Sandbox:
    def __init__(
        self, backend: Backend, blueprint: Blueprint, watcher: Watcher, epoch: int = 1, address: Address | None = None
    ) -> None:
        self.backend, self.blueprint, self.spec, self.watcher = backend, blueprint, blueprint.spec, watcher
        self.instance = backend.instance(blueprint, address)
        self.stream = Stream(self.instance, self._on_notices, watcher.on_stop, epoch)
        self.key: str | None = None
        """The id of the call that is being made. The supervisor gives each key its effect only once."""
        self.calls, self.is_busy = 0, False
        self._exporting = asyncio.Lock()
        self.cwd = self.spec.workdir
        self.proxy_port = 0
        self.stopped: Stop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._connections = 0
        self._created = time.monotonic()

    async def start(self) -> None:
        await self.stream.open(is_running=False)
        self._attend()
        self.proxy_port = await self.stream.number("port", "listen")

    async def attach(self) -> None:
        """To a sandbox that an earlier controller has set up."""
        await self.stream.open(is_running=True)
        with distrust():
            self.cwd = str((await self.stream.ask("attach", canary=self.backend.canary))[0]["cwd"])
        self._attend()

    def _attend(self) -> None:
        self.spawn(self._listen())
        self.spawn(self._watch_backend())

    async def confine(self, confinement: Confinement, env: dict[str, str], purpose: str) -> SandboxStarted:
        """After the inputs, since file rules attach to folders that exist."""
        spec, image_env = self.spec, self.blueprint.image.env
        path = f"{image_env.get('PATH', DEFAULT_PATH)}:{TASK_HOME}/.local/bin"
        anywhere = ["/"] if spec.writable_root else [WORKSPACE]
        try:
            reply, _ = await self.stream.ask(
                "confine",
                env={"LC_CTYPE": "C.UTF-8", **image_env, **ENVIRONMENT, "PATH": path, **env, **spec.env},
                rlimits=self.instance.rlimits,
                resources={
                    "memory": spec.memory,
                    "disk": spec.disk,
                    "pids": spec.pids,
                    "ceiling": self.blueprint.memory_ceiling,
                },
                read=confinement.read,
                write=anywhere if confinement.write is None else confinement.write,
                execute=confinement.execute,
                ownFileRules=(confinement.read, confinement.write, confinement.execute) != (None, None, None),
                watched=[option for glob in confinement.watched for option in alternatives(glob)],
                landlockAbi=confinement.landlock_abi,
                workdir=spec.workdir,
                proxyPort=self.proxy_port,
            )
        except Refused as error:
            raise Stop("SandboxUnavailable", f"the sandbox could not be set up: {error}") from None
        if reply.get("exposed"):
            raise self._limit("ProtectionMissing")
        await self._await_services()
        seconds = time.monotonic() - self._created
        with distrust():
            return SandboxStarted(
                purpose=purpose, protections=reply["protections"], landlock_abi=reply["landlockAbi"], seconds=seconds
            )

    async def _await_services(self) -> None:
        for service in self.spec.services:
            give_up = time.monotonic() + (service.readiness.timeout if service.readiness else 0)
            while service.readiness and not await self.stream.number("open", "probe", port=service.readiness.port):
                if (problem := await self.instance.diagnose(service.name)) or time.monotonic() > give_up:
                    problem = problem or f"nothing listens on port {service.readiness.port}"
                    raise Stop("SandboxUnavailable", f"the service {service.name} did not get ready: {problem}")
                await asyncio.sleep(0.05)

    async def aclose(self) -> None:
        try:
            await self.detach(for_good=True)
        finally:
            await self.instance.remove()

    async def detach(self, for_good: bool = False) -> None:
        for task in self._tasks:
            task.cancel()
        await self.stream.close(for_good)  # First, so that no task waits for a last answer from a sandbox that hangs.
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Work that lasts at most as long as the sandbox. If it fails, the Run ends."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.watcher.on_stop(error if isinstance(error, Stop) else Stop("InternalError", repr(error)))

    async def _listen(self) -> None:
        while True:
            await self.stream.tell("watch")

    async def _watch_backend(self) -> None:
        raise await self.instance.watch()

    def _on_notices(self, notices: list[Json]) -> None:
        if execs := [Exec.model_validate(notice) for notice in notices if notice["kind"] == "exec"]:
            self.watcher.on_execs(self, execs)
        for notice in notices:
            if notice["kind"] == "connect":
                self.watcher.on_attempt(Attempt.model_validate(notice))
            elif notice["kind"] == "accept":
                if self._connections >= MAX_CONNECTIONS:
                    raise ValueError("more connections than it can have open")
                self._connections += 1
                self.spawn(self._serve(Channel(self.stream, notice["channel"])))
            elif notice["kind"] == "limit":
                self.stopped = self._limit(notice["reason"])
                self.watcher.on_stop(self.stopped)

    async def _serve(self, channel: Channel) -> None:
        try:
            await self.watcher.on_proxy_connection(channel)
        finally:
            self._connections -= 1

    def _limit(self, reason: str) -> Stop:
        passed = {
            "MemoryLimit": f"used more than {format_size(self.spec.memory)} of memory (sandbox.memory)",
            "DiskLimit": f"wrote more than {format_size(self.spec.disk)} of files (sandbox.disk)",
            "ProcessLimit": f"ran more than {self.spec.pids} processes and threads (sandbox.pids)",
            "ProtectionMissing": "could reach the platform's canary: this cluster does not enforce the sandbox "
            "namespace's deny-all NetworkPolicy, or another policy there opens it",
            "TimeLimit": "ran past the sandbox's deadline (limits.time)",
        }
        return Stop(reason, f"the task {passed[reason]}")

    async def set_deadline(self, seconds: float) -> None:
        """Holds even if the controller hangs."""
        await self.stream.tell("deadline", seconds=seconds)

    async def run(self, command: str, timeout: float, cwd: str | None = None, **options: int) -> Completed:
        """Without `cwd` it starts where the last command left off."""
        limit, self.calls, self.is_busy = self.blueprint.output_limit, self.calls + 1, True
        with distrust():
            try:
                reply, output = await self.stream.ask(
                    "run", command=command, timeout=timeout, cwd=cwd, outputLimit=limit, key=self.key, **options
                )
            except Refused as error:
                raise self.stopped or error from None
            completed = Completed.model_validate({**reply, "output": output})
        self.cwd, self.is_busy = completed.cwd, bool(completed.background)
        return completed

    async def open_stdio(self) -> Channel:
        """Pass its number to `run` as `stdio`."""
        return Channel(self.stream, await self.stream.number("channel", "pair"))

    async def file(self, op: str, data: bytes = b"", /, **fields: Any) -> Frame:
        """Raises Refused, with a reason that the model can be told."""
        key = self.key if op in ("write", "edit") else None
        self.calls += bool(key)
        return await self.stream.ask("file", data, request={"op": op, **fields}, key=key)

    async def peek(self, path: str, size: int) -> Frame:
        """The start of a file in the workspace or /tmp, even while a command runs. Raises Refused."""
        return await self.stream.ask("peek", path=path, line=1, size=size)

    async def decide(self, question: str, allowed: bool) -> None:
        await self.stream.tell("decide", question=question, allowed=allowed)

    async def end_processes(self) -> int:
        return await self.stream.number("count", "end_processes")

    async def put(self, tree: Tree, is_input: bool = False) -> None:
        """What is put as input is what `changes` compares with."""
        try:
            for entries, data in tree.batches():
                await self.stream.ask("put", data, entries=entries, input=is_input)
        except DiskFull:
            if is_input:
                raise InvalidInput(f"the inputs do not fit sandbox.disk ({format_size(self.spec.disk)})") from None
            raise self._limit("DiskLimit") from None
        except Refused as error:
            raise Stop("SandboxUnavailable", f"files could not be copied in: {error}") from None

    async def clear(self) -> None:
        await self.stream.tell("clear")

    async def changes(self, wanted: list[str] | None = None, live: bool = False) -> Tree:
        """`wanted` names by-product folders, such as node_modules, to bring all the same."""
        async with self._exporting:
            return await self._export(changes=True, wanted=wanted or [], live=live)

    async def snapshot(self) -> Tree:
        async with self._exporting:
            return await self._export(changes=False)

    async def _export(self, **selection: Any) -> Tree:
        tree, room = Tree(), self.blueprint.scratch_sizes[WORKSPACE]
        with distrust(), contextlib.ExitStack() as on_failure:
            on_failure.enter_context(tree)
            await self.stream.ask("export", room=room, **selection)
            while (batch := await self.stream.ask("next_batch"))[0]["entries"]:
                tree.receive(batch[0]["entries"], batch[1], room)
            on_failure.pop_all()
        return tree
