"""What `run` shows while Runs go on: a line for each event, and on a terminal a live footer and prompts."""

import asyncio
import contextlib
import os
import shutil
import sys
import termios
import time
from collections.abc import Callable

from orchestrator.cli.common import styled
from orchestrator.desk.timeline import count, describe, totals
from orchestrator.locations import whoami
from orchestrator.record import events
from orchestrator.record.status import Status, opening
from orchestrator.spec.data import Json

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
CLEAR_LINE = "\r\x1b[K"
PROMPT = "Allow it? [y] once, [a] for the rest of the Run, [n] no: "


class Progress:
    deliver: Callable[[str, Json], None]

    def __init__(self, is_batch: bool, quiet: bool) -> None:
        self.is_batch, self.quiet = is_batch, quiet
        self.is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.names: dict[str, str] = {}
        self.active: dict[str, Status] = {}
        self.questions: list[tuple[str, events.ApprovalRequested]] = []
        self.started = time.monotonic()

    def __call__(self, entry: events.Entry) -> None:
        event, run_id = entry.event, entry.run_id
        if isinstance(event, events.RunCreated | events.Resumed):
            metadata, self.active[run_id] = opening(entry)
            self.names[run_id] = metadata["name"]
        if self.is_live and not self.is_batch:  # for the footer
            self.active[run_id].apply(entry)
        if isinstance(event, events.RunEnded):
            del self.active[run_id]
        if (not self.quiet or isinstance(event, events.ApprovalRequested)) and (line := describe(entry)):
            self.print(f"{self.names[run_id]}  " * self.is_batch + str(line), line.style)
        if isinstance(event, events.ApprovalRequested) and can_prompt():
            self.questions.append((run_id, event))
            if len(self.questions) == 1:
                self.ask()
        elif isinstance(event, events.ApprovalAnswered):
            self.withdraw(run_id, event.approval)

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A Run goes on when its reader has left.
            sys.stderr.write(text)
            sys.stderr.flush()

    def print(self, text: str, style: str | None = None) -> None:
        self.write(f"{CLEAR_LINE * self.is_live}{styled(text, style, sys.stderr)}\n{PROMPT * bool(self.questions)}")

    def clear(self) -> None:
        self.write(CLEAR_LINE * self.is_live)

    async def animate(self) -> None:
        while self.is_live:
            await asyncio.sleep(0.1)
            if self.active and not self.questions:
                elapsed = time.monotonic() - self.started
                state = count(len(self.active), "Run") + " left" if self.is_batch else totals(*self.active.values())
                footer = f"{SPINNER[int(elapsed * 10) % len(SPINNER)]} {elapsed:.0f} s, {state}"
                self.write(CLEAR_LINE + styled(footer[: shutil.get_terminal_size().columns - 1], "dim", sys.stderr))

    def ask(self) -> None:
        """Shows the whole call, and drops what was typed before it was shown."""
        run_id, question = self.questions[0]
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self.print(f"{self.names[run_id]} wants to run:\n{question.action}", "bold")
        asyncio.get_running_loop().add_reader(sys.stdin, self.read_answer)

    def read_answer(self) -> None:
        typed = os.read(sys.stdin.fileno(), 1024)
        if typed and (word := typed.strip().lower()) not in (b"y", b"yes", b"a", b"n", b"no"):
            return self.write(PROMPT)
        run_id, question = self.questions[0]
        approved, scope = bool(typed) and word[:1] != b"n", "run" if typed.strip().lower() == b"a" else "once"
        self.deliver(run_id, {"approval": question.approval, "approved": approved, "scope": scope, "by": whoami()})
        return self.withdraw(run_id, question.approval)

    def withdraw(self, run_id: str, approval: int) -> None:
        shown = self.questions[:1]
        self.questions = [(run, asked) for run, asked in self.questions if (run, asked.approval) != (run_id, approval)]
        if self.questions[:1] != shown:
            asyncio.get_running_loop().remove_reader(sys.stdin)
            self.ask() if self.questions else self.clear()


def can_prompt() -> bool:
    """A job in the background that touched its terminal would be suspended."""
    with contextlib.suppress(OSError, ValueError):
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False
