"""Keeps a Run's work safe: at intervals while it goes on, and at its end."""

import asyncio
import contextlib
import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from orchestrator.agent.account import Account
from orchestrator.agent.work import Work
from orchestrator.controller.results import PATCH, REPORT, Results
from orchestrator.errors import Stop
from orchestrator.record.events import ResultsSaved
from orchestrator.record.recorder import Recorder, patiently
from orchestrator.record.store import in_batches
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.run import RunSpec
from orchestrator.tools.bench import Bench

T = TypeVar("T")
COLLECTION_SECONDS = 300


async def in_thread(work: Callable[[], T]) -> T:
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    finally:
        await asyncio.wait([working])  # A thread cannot be cancelled, and the next save must not meet it.


class Keeper:
    def __init__(
        self, folder: Path, spec: RunSpec, work: Work, recorder: Recorder, in_store: bool, saved: ResultsSaved | None
    ):
        self.folder, self.spec, self.work, self.recorder = folder, spec, work, recorder
        self.in_store, self.saved = in_store, saved
        self.writing = asyncio.Lock()
        self.outdated: Tree | None = None
        """What had been collected for the checks when the last whole checkpoint was taken."""

    async def keep_saving(self, sandbox: Sandbox, account: Account) -> None:
        seen, has_told = None, False
        while True:
            await asyncio.sleep(self.spec.limits.checkpoint)
            if seen == (state := (sandbox.calls, sandbox.is_busy)) and not sandbox.is_busy:
                continue
            # Files change under it, so an attempt may fail. The verified work is never touched.
            with contextlib.suppress(Stop), await sandbox.changes(self.work.wanted, live=True) as changes:
                handed_in = self.work.changes
                (draft := copy.copy(self.work)).take(changes)
                report = self.recorder.secrets.scrub(f"(Not finished.)\n\n{account.so_far()}")
                if not (errors := (await self.write(report, draft, is_last=False)).errors):
                    seen, self.outdated = state, handed_in
                elif not has_told:
                    self.recorder.note(f"a checkpoint could not be saved whole: {errors[0]}")
                has_told = bool(errors)

    async def collect(self, bench: Bench, restore: bool) -> None:
        """If that fails, the newer stays: the last checkpoint, or what was last handed in."""
        async with self.writing:
            self.work.is_collected &= self.work.changes is not self.outdated
        try:
            async with asyncio.timeout(COLLECTION_SECONDS):
                await bench.sandbox.end_processes()
                await bench.salvage()
                await self.work.collect(bench.sandbox, self.recorder, restore)
        except (Stop, TimeoutError) as problem:
            self.recorder.note(
                f"the latest changes could not be fetched: {str(problem) or 'the sandbox does not answer'}"
            )

    async def write(self, report: str, work: Work | None, is_last: bool = True) -> Results:
        """Without work, only the report changes, and the last checkpoint's files stay."""
        async with self.writing:
            await self.recorder.commit()  # A controller that has lost the Run stops here.
            results = Results(self.folder)
            saved = await in_thread(lambda: results.draft(report, work, self.saved, 2 * self.spec.sandbox.disk))
            if not is_last and not {REPORT, PATCH} <= results.digests.keys():
                await in_thread(results.discard)  # It would list changes that it does not hold.
            elif self.in_store:
                await in_thread(lambda: results.move_in(saved))
                await self.put_in_store(saved)
            else:
                await self.record(saved)
                await in_thread(lambda: results.move_in(saved))
            return results

    async def put_in_store(self, saved: ResultsSaved) -> None:
        """The new files, then the event, and only then away with the files that it no longer names."""
        store, run_id = self.recorder.store, self.recorder.status.id
        earlier = set(self.saved.digests.values() if self.saved else ())
        new = {digest: self.folder / name for name, digest in saved.digests.items() if digest not in earlier}
        for batch in in_batches(run_id, new):
            await patiently(functools.partial(store.put_pieces, batch))
            await asyncio.sleep(0)
        await self.record(saved.model_copy(update={"folder": ""}))
        await patiently(lambda: store.drop_results(run_id, self.recorder.epoch, earlier - set(saved.digests.values())))

    async def record(self, saved: ResultsSaved) -> None:
        if saved != self.saved:
            self.recorder.emit(saved)
        self.saved = saved
        await self.recorder.commit()

    async def finish(self, report: str) -> list[str]:
        """Returns what could not be saved."""
        has_newer = self.work.is_collected or not self.saved
        results = await self.write(report, self.work if has_newer else None)
        for note in results.notes * self.work.is_collected:
            self.recorder.note(note)
        return results.errors
