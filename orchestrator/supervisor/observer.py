"""Sees each exec and connection attempt of the task before the kernel acts on it."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import re
import select
import stat

from . import loop, processes
from .calls import PROCEED, Call
from .connections import Connections
from .identity import Identities
from .landlock import PROGRAMS
from .notices import Notices
from .protocol import RUNTIME
from .seccomp import NUMBERS
from .selftest import PROBE_ANSWER, PROBE_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Message

RECORDED_ARGUMENT_BYTES = 2048


class Observer:
    def __init__(self, notices: Notices, path: str, watched: list[str], execute: list[str] | None) -> None:
        self.notices = notices
        self.identities = Identities(path.split(":"))
        self.names = {name for name in watched if not set(name) & set("*?[")}
        self.matches = re.compile("|".join(map(fnmatch.translate, set(watched) - self.names)) or "(?!)").match
        self.executable = None if execute is None else tuple(f"{f.rstrip('/')}/" for f in (*PROGRAMS, *execute))
        self.held: dict[str, tuple[Call, Message]] = {}
        self.known: dict[int, int] = {}  # the start time of each process that has exec'd
        self.foreground = 0  # the session of the command that is being waited for
        self.workers: set[int] = set()
        self.blind = False  # some kernels let no process read another's memory
        self.connections = Connections(notices)

    def attach(self, listener: int) -> None:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        loop.watch(listener, lambda: self.on_ready(listener, poll))

    def on_ready(self, listener: int, poll: select.poll) -> None:
        ready = sum(flags for _, flags in poll.poll(0))
        if ready & select.POLLHUP:
            loop.forget(listener)
        elif not self.notices.room.is_set:  # The task waits rather than go unrecorded.
            loop.forget(listener)
            self.notices.room.waiting.append(lambda: self.attach(listener))
        elif ready & select.POLLIN:  # Receiving blocks if the caller has died since the loop's own poll.
            with contextlib.suppress(FileNotFoundError), contextlib.closing(Call(listener)) as call:
                if self.blind or call.pid in self.workers:
                    call.answer(PROCEED)
                elif call.number in (NUMBERS["execve"], NUMBERS["execveat"]):
                    self.on_exec(call)
                elif call.number == NUMBERS["bind"]:
                    self.connections.on_bind(call)
                else:
                    self.connections.on_attempt(call)

    def on_exec(self, call: Call) -> None:
        try:
            process = processes.Process(call.pid)
            if process.parent in self.workers and self.known.get(call.pid) != process.started:
                return self.on_shell(call, process)
            path, file, address = requested(call)
            # Every miss along PATH comes here. Answering for the kernel leaves no time to put a file there.
            if problem := not_runnable(file):
                return call.answer(problem)
            argv = call.texts(address)
        except (OSError, OverflowError, IndexError):
            refusal = "its arguments could not be read"
            self.notices.add({"kind": "exec", "pid": call.pid, "parent": 0, "file": "", "argv": [], "barred": refusal})
            return call.answer(errno.EPERM)
        return self.consider(call, process, path, file, argv)

    def on_shell(self, call: Call, process: processes.Process) -> None:
        """The worker's own child, whose memory is still hidden. The filter lets nobody else become its child."""
        self.known[call.pid] = process.started
        with contextlib.suppress(OSError):
            if call.text(call.arguments[0]) == PROBE_PATH:
                return call.answer(PROBE_ANSWER)
        return call.answer(PROCEED)

    def consider(self, call: Call, process: processes.Process, path: str, file: str, argv: list[str]) -> None:
        views = self.identities.views(path, file, argv, f"/proc/{call.pid}/cwd")
        notice = {"kind": "exec", "pid": call.pid, "parent": self.ancestor(process), "file": views[0][0]}
        notice["argv"] = shortened(argv)
        if barred := next((real for real, _ in views if not self.may_execute(real)), None):
            self.notices.add({**notice, "barred": f"the policy's files.execute does not cover {barred}"})
            call.answer(errno.EACCES)
        elif watched := [view for _, view in views if view[0] in self.names or self.matches(view[0])]:
            notice.update(question=str(call.id), views=watched, cwd=os.path.realpath(f"/proc/{call.pid}/cwd"))
            notice.update(session=process.session, foreground=process.session == self.foreground)
            self.held[str(call.id)] = call, notice
            self.notices.add(notice)
        else:
            self.notices.add(notice, urgent=False)
            call.answer(PROCEED)
        self.known[call.pid] = process.started

    def may_execute(self, real: str) -> bool:
        """Landlock misses a file that the loader is asked to run, and one that lives only in memory."""
        return not real.startswith(RUNTIME + "/") and (not self.executable or f"{real}/".startswith(self.executable))

    def ancestor(self, process: processes.Process) -> int:
        """The nearest process that has exec'd: this one if it replaces itself, and for an orphan its shell."""
        session = process.session
        with contextlib.suppress(OSError, IndexError):
            while self.known.get(process.pid) != process.started:
                process = processes.Process(process.parent)
            return process.pid
        return session

    def holds_up_command(self) -> bool:
        return any(notice["session"] == self.foreground for _, notice in self.held.values())

    def decide(self, question: str, allowed: bool) -> None:
        if held := self.held.pop(question, None):
            held[0].answer(PROCEED if allowed else errno.EACCES)


def requested(call: Call) -> tuple[str, str, int]:
    """The path as given, a path by which the supervisor reaches the same file, and where the arguments are."""
    own = f"/proc/{call.pid}"
    arguments, base = call.arguments, f"{own}/cwd"
    if call.number == NUMBERS["execveat"]:
        descriptor, *arguments = arguments
        if descriptor & 0xFFFFFFFF < 2**31:  # else AT_FDCWD
            base = f"{own}/fd/{descriptor & 0xFFFFFFFF}"
    path = call.text(arguments[0])
    file = re.sub(r"^/+(proc/+(thread-)?self|dev(?=/+fd/))", own, path)
    return path, os.path.join(base, file) if file else base, arguments[1]


def not_runnable(file: str) -> int | None:
    try:
        return None if stat.S_ISREG(mode := os.stat(file).st_mode) and mode & 0o111 else errno.EACCES
    except OSError as error:
        return error.errno


def shortened(argv: list[str]) -> list[str]:
    """Drops whole words or lines, since half of a secret could not be recognised and redacted."""
    room = RECORDED_ARGUMENT_BYTES
    for index, word in enumerate(argv):
        if len(word) > room:
            return [*argv[:index], word[: max(room, 0)].rpartition("\n")[0] + "…"]
        room -= len(word) + 1
    return argv
