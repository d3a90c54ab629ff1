"""The task's side of the sandbox: its confinement, its commands and its limits."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable

from . import landlock, loop, processes
from .notices import Notices
from .observer import Observer
from .output import SHOWN_WHOLE, Files, Output
from .protocol import WORKSPACE, Refused
from .resources import Resources
from .worker import Worker, WorkerLost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Frame, Message

WATCH_SECONDS = 0.05
# The next shell starts while the model thinks, and waits on descriptor 4 until its command is in descriptor 3.
WAIT_FOR_COMMAND = 'read -r _ <&4; IFS= read -r _command <&3; exec 3<&- 4<&-; eval "$_command"'
REPORT_CWD = f"{{ command pwd -P 1<>{landlock.CWD_FILE}; }} 2>/dev/null"


def quoted(text: str) -> str:
    """One line of POSIX shell that spells the text. The third character of IFS is a newline."""
    return "'" + text.replace("'", "'\\''").replace("\n", "'\"${IFS#??}\"'") + "'"


class Shell:
    """A shell that has started, and waits for its one command."""

    pid = 0

    def __init__(self, stdio: int | None = None) -> None:
        self.script = os.memfd_create("command")
        waiting, self.go = os.pipe()
        self.output, printed = os.pipe()
        empty = os.open(os.devnull, os.O_RDONLY)
        self.descriptors = [empty, printed, printed] if stdio is None else [stdio, stdio, printed]
        self.descriptors += [self.script, waiting]
        self.theirs = [waiting, printed, empty]

    async def spawn(self, worker: Worker, file: str, env: dict[str, str]) -> Shell:
        # Called by its bare name, bash would search PATH for itself. The last word is its name in messages.
        request = {"op": "spawn", "argv": [file, "-c", WAIT_FOR_COMMAND, os.path.basename(file)], "env": env}
        try:
            self.pid = (await worker.ask(request, descriptors=self.descriptors))[0]["pid"]
        except Refused:
            self.discard()
            raise
        finally:
            for descriptor in self.theirs:
                os.close(descriptor)
        return self

    @property
    def waiting(self) -> bool:
        with contextlib.suppress(OSError, IndexError):
            return processes.Process(self.pid).alive
        return False

    def start(self, command: str, cwd: str) -> None:
        line = f"unset _command; cd {quoted(cwd)}; trap {quoted(REPORT_CWD)} EXIT; eval {quoted(command)}\n"
        os.pwrite(self.script, os.fsencode(line), 0)
        os.close(self.script)
        os.close(self.go)

    def discard(self) -> None:
        for descriptor in (self.script, self.go, self.output):
            os.close(descriptor)


class Task:
    worker: Worker

    def __init__(self, notices: Notices, settings: Message) -> None:
        self.notices, self.env, self.rlimits = notices, settings["env"], settings["rlimits"]
        self.shell_file = next(filter(os.path.exists, ("/usr/bin/bash", "/bin/bash", "/usr/local/bin/bash")), "/bin/sh")
        self.env.setdefault("SHELL", self.shell_file)  # or bash would look the user up, for each command
        self.resources = Resources(**settings["resources"])
        self.observer = Observer(notices, self.env["PATH"], settings["watched"], settings["execute"])
        self.observer.connections.served.add(settings["proxyPort"])
        self.outputs, self.commands = Files(), 0
        self.cwd = self.workdir = settings["workdir"]
        if not os.path.isdir(self.workdir):
            raise Refused(f"sandbox.workdir: there is no folder {self.workdir}")
        self.cwd_file = os.open(landlock.CWD_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        os.pwrite(self.cwd_file, f"{self.workdir}\n".encode(), 0)
        self.abi = min(landlock.abi(), settings["landlockAbi"])
        rules = settings["read"], settings["write"], settings["execute"]
        self.ruled = [path for paths in rules for path in paths or ()]
        # The first Landlock cannot let a file move between folders, which breaks git and most builds.
        needed = self.abi >= 2 or (self.abi == 1 and settings["ownFileRules"])
        self.ruleset = landlock.build_ruleset(self.abi, *rules) if needed else None
        self.next_shell: loop.Task | None = None
        self.idle_pid = 0
        self.background: dict[int, processes.Process] = {}
        self.running, self.stopped = False, ""
        self.watcher: loop.Timer | None = None

    async def start(self) -> Message:
        self.start_worker()
        protections, _ = await self.worker.ask({"op": "selftest"})
        protections["resourceLimits"] = self.resources.held_by_cgroup()
        self.observer.blind = not protections["execTracking"]
        self.next_shell = loop.Task(self.spawn_shell())
        await self.next_shell
        return {"protections": protections, "landlockAbi": self.abi, "shell": self.shell_file}

    def start_worker(self) -> None:
        self.infrastructure = processes.ours()
        self.worker = Worker(self.ruleset, self.infrastructure, self.rlimits)
        self.observer.workers = {self.worker.pid}
        if self.worker.listener is not None:
            self.observer.attach(self.worker.listener)

    async def ask(self, request: Message, data: bytes = b"") -> Frame:
        if not self.worker.alive:
            self.start_worker()
        return await self.worker.ask(request, data)

    async def spawn_shell(self, stdio: int | None = None) -> Shell:
        if not self.worker.alive:
            self.start_worker()
        shell = await Shell(stdio).spawn(self.worker, self.shell_file, self.env)
        self.idle_pid = shell.pid
        with contextlib.suppress(OSError):  # If the kernel must kill, let it be the task and not the supervisor.
            score = os.open(f"{shell.pid}/oom_score_adj", os.O_WRONLY, dir_fd=processes.proc())
            with open(score, "wb", buffering=0) as file:
                file.write(b"1000")
        return shell

    async def take_shell(self, stdio: int | None) -> Shell:
        prepared, self.next_shell = self.next_shell, None
        with contextlib.suppress(Refused):
            if prepared:
                shell: Shell = await prepared
                if stdio is None and self.worker.alive and shell.waiting:
                    return shell
                shell.discard()
                await self.worker.ask({"op": "wait", "pid": shell.pid})
        return await self.spawn_shell(stdio)

    async def run(self, request: Message, stdio: int | None = None) -> Frame:
        while self.running:  # The last command has been killed, and is not reaped yet.
            await loop.sleep(0.005)
        if self.stopped:
            raise Refused(self.stopped)
        self.running = True
        try:
            return await self.run_in(await self.take_shell(stdio), request)
        finally:
            self.running = False
            self.check_limits()
            if not self.stopped:
                self.next_shell = loop.Task(self.spawn_next_shell())

    async def spawn_next_shell(self) -> Shell:
        await loop.sleep(0)  # The reply goes out first.
        return await self.spawn_shell()

    async def run_in(self, shell: Shell, request: Message) -> Frame:
        self.commands += 1
        self.idle_pid, self.observer.foreground = 0, shell.pid
        reply: Message = {"pid": shell.pid}
        is_own = processes.started_since(self.background, self.worker.pid)

        def end(cause: str) -> None:
            reply.setdefault("ended", cause)
            processes.kill(is_own, self.worker.pid)

        limits = request.get("whole", SHOWN_WHOLE), request["outputLimit"]
        output = Output(self.outputs, shell.output, str(self.commands), limits, lambda: end("output"))
        timer = Countdown(request["timeout"], lambda: end("time"), self.observer.holds_up_command)
        shell.start(request["command"], request.get("cwd") or self.cwd)
        self.watcher = self.watcher or loop.Timer(WATCH_SECONDS, self.check_limits)
        try:
            status = (await self.worker.ask({"op": "wait", "pid": shell.pid}))[0]["exit"]
        except WorkerLost:
            end("killed")
            status = -signal.SIGKILL
        timer.cancel()
        if status == -signal.SIGKILL:  # What was killed with it holds the pipe for a moment longer.
            await output.closing()
        self.observer.foreground = 0
        summary, data = output.finish()
        if not request.get("cwd"):
            reported = os.fsdecode(os.pread(self.cwd_file, 4096, 0)).partition("\n")[0]
            if not reported == self.cwd == WORKSPACE:
                self.cwd = (
                    os.path.realpath(reported) if reported[:1] == "/" and os.path.isdir(reported) else self.workdir
                )
        return {**reply, **summary, "exit": status if status >= 0 else 128 - status, "cwd": self.cwd}, data

    def check_limits(self) -> None:
        if self.watcher:
            self.watcher.cancel()
        found = processes.table({*self.infrastructure, self.worker.pid, self.idle_pid})
        found = {pid: process for pid, process in found.items() if process.parent}
        if not self.running:
            self.background = found
            if not found:  # Until then, something of the task may yet open a port that it has tried.
                self.observer.connections.settle()
        self.watcher = None
        if not self.stopped and (reason := self.resources.exceeded(found)):
            self.stop(reason)
        elif not self.stopped and (found or self.running):
            self.watcher = loop.Timer(WATCH_SECONDS, self.check_limits)

    def stop(self, reason: str) -> None:
        self.stopped = reason
        self.notices.add({"kind": "limit", "reason": reason})
        processes.kill(lambda *_: True, self.worker.pid)

    async def end_processes(self) -> int:
        """Returns, once nothing of the task runs any more, how many processes there were."""
        if self.next_shell:
            with contextlib.suppress(Refused, OSError):
                await self.next_shell
        count = processes.kill(lambda process, _: process.pid != self.idle_pid, self.worker.pid)
        while count and processes.kill(lambda process, _: process.pid != self.idle_pid, self.worker.pid):
            await loop.sleep(0.005)
        self.background, self.observer.held = {}, {}
        self.observer.connections.settle()
        return count


class Countdown:
    """A command's time, which stands still while one of its execs waits for a decision."""

    TICK = 0.1

    def __init__(self, seconds: float, expire: Callable[[], None], paused: Callable[[], bool]) -> None:
        self.left, self.expire, self.paused = seconds, expire, paused
        self.timer = loop.Timer(self.TICK, self.tick)
        self.last = time.monotonic()

    def tick(self) -> None:
        self.left -= 0 if self.paused() else time.monotonic() - self.last
        self.last = time.monotonic()
        if self.left <= 0:
            self.expire()
        else:
            self.timer = loop.Timer(self.TICK, self.tick)

    def cancel(self) -> None:
        self.timer.cancel()
