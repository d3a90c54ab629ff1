"""Follows Runs on a server, passes on what the user wants of them, and brings their results back."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from orchestrator.desk.desk import WAIT_SECONDS, Answer
from orchestrator.desk.download import download
from orchestrator.desk.remote import RemoteDesk
from orchestrator.errors import Conflict, NotFound, Phase, Stop
from orchestrator.record.events import Entry, RunEnded
from orchestrator.record.recorder import Listener
from orchestrator.record.status import StoredRun
from orchestrator.sandbox.backend import Say
from orchestrator.spec.data import Json

SUBMISSION_LABEL = "orchestrator.dev/submission"


class Courier:
    def __init__(self, desk: RemoteDesk, out: Path, listeners: Iterable[Listener], say: Say) -> None:
        self.desk, self.out, self.listeners, self.say = desk, out, list(listeners), say
        self.ends: dict[str, asyncio.Future[StoredRun]] = {}
        self.tasks: set[asyncio.Task[Any]] = set()

    def close(self) -> None:
        for task in self.tasks:
            task.cancel()

    def attend(self, runs: list[StoredRun], cursor: int) -> list[asyncio.Future[StoredRun]]:
        """One Run, or those of one submission. Their events come after the cursor."""
        self.ends = {run.status.id: asyncio.Future() for run in runs}
        following = asyncio.create_task(self.follow({run.status.id: run for run in runs}, cursor))
        self.tasks.add(following)
        return list(self.ends.values())

    async def follow(self, going: dict[str, StoredRun], cursor: int) -> None:
        first = next(iter(going.values()))
        only = first.status.id if len(going) == 1 else None
        selector = "" if only else f"{SUBMISSION_LABEL}={first.labels[SUBMISSION_LABEL]}"
        unheard = set(going)
        try:
            while going:
                lines, cursor = await asyncio.to_thread(self.desk.feed, cursor, only, selector, WAIT_SECONDS)
                for entry in (entry for entry in map(Entry.parse, lines) if entry.run_id in going):
                    unheard.discard(entry.run_id)
                    for listener in self.listeners:
                        listener(entry)
                    if isinstance(entry.event, RunEnded):
                        self.finish(going.pop(entry.run_id))
                if unheard and not lines:
                    await self.ask_after(unheard, going, selector)
        except Exception as error:  # A newer server may send what this version cannot read.
            problem = error if isinstance(error, Stop) else Stop("ServerUnavailable", f"cannot follow: {error!r:.200}")
            for run_id in going:
                how = f"the Run goes on, and `orchestrator resume {run_id} --server {self.desk.url}` follows it again"
                self.ends[run_id].set_exception(Stop(problem.reason, f"{problem.message}; {how}"))

    async def ask_after(self, unheard: set[str], going: dict[str, StoredRun], selector: str) -> None:
        """On a cluster, a Run can wait, end or be deleted before it has any event."""
        found = []
        with contextlib.suppress(NotFound):
            found = await asyncio.to_thread(
                lambda: self.desk.runs(selector) if selector else [self.desk.find(min(unheard))]
            )
        current = {run.status.id: run for run in found}
        for run_id in [run_id for run_id in unheard if run_id not in current or not current[run_id].number]:
            before, deleted = going[run_id], {"phase": Phase.Cancelled, "message": "its Run object was deleted"}
            now = going[run_id] = current.get(run_id) or before.model_copy(
                update={"status": before.status.model_copy(update={**deleted, "reason": "Cancelled"})}
            )
            if now.status.phase.finished:
                unheard.remove(run_id)
                self.ends[run_id].set_result(going.pop(run_id))
            elif now.status.reason != before.status.reason:
                self.say(f"{now.name}: {now.status.reason}: {now.status.message}")

    def finish(self, run: StoredRun) -> None:
        def fetch() -> StoredRun:
            ended = self.desk.find(run.status.id)
            ended.status.results = None
            with contextlib.suppress(NotFound):
                ended.status.results = str(download(self.desk, ended, self.out))
            return ended

        async def settle(end: asyncio.Future[StoredRun]) -> None:
            try:
                end.set_result(await asyncio.to_thread(fetch))
            except Exception as error:
                end.set_exception(error)

        self.tasks.add(asyncio.create_task(settle(self.ends[run.status.id])))

    def in_background(self, request: Callable[[], object]) -> None:
        async def make() -> None:
            try:
                await asyncio.to_thread(request)
            except Conflict:  # The Run's own events tell what came first.
                pass
            except Stop as problem:
                self.say(problem.message)

        self.tasks.add(asyncio.create_task(make()))

    def stop_all(self, stop: Stop) -> None:
        for run_id in (run_id for run_id, end in self.ends.items() if not end.done()):
            self.in_background(functools.partial(self.desk.cancel, run_id))

    def deliver(self, run_id: str, message: Json) -> None:
        answer = Answer(approved=message["approved"], scope=message["scope"])
        self.in_background(lambda: self.desk.answer(run_id, message["approval"], answer))
