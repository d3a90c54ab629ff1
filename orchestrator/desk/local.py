"""The desk that has the record at hand."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TypeVar

from orchestrator.desk.desk import Answer, Answered, Desk, Spent
from orchestrator.errors import Conflict, NotFound, Phase
from orchestrator.record.events import ApprovalAnswered, ApprovalRequested, ResultsSaved
from orchestrator.record.status import Rework, StoredRun
from orchestrator.record.store import Store
from orchestrator.spec.selectors import terms
from orchestrator.text import one_line

T = TypeVar("T")
POLL_SECONDS, ANSWER_SECONDS = 0.05, 30


class LocalDesk(Desk):
    def __init__(
        self,
        store: Store,
        who: str,
        unrecorded: Callable[[], list[StoredRun]] = list,
        while_waiting: Callable[[], object] = object,
    ) -> None:
        """`unrecorded` gives the Run objects of a cluster that have not started, newest first."""
        self.store, self.who, self.unrecorded, self.while_waiting = store, who, unrecorded, while_waiting

    def runs(
        self,
        selector: str = "",
        phases: Collection[Phase] = (),
        tenant: str | None = None,
        limit: int | None = None,
        manifests: bool = False,
    ) -> list[StoredRun]:
        return self.page(selector, phases, tenant, limit, manifests, "")[0]

    def page(
        self, selector: str, phases: Collection[Phase], tenant: str | None, limit: int | None, manifests: bool, at: str
    ) -> tuple[list[StoredRun], str | None]:
        """With where the next page starts: `wN` after N waiting Runs, or `rN` before the record's Run number N."""
        store, number = self.store if tenant is None else self.store.within([tenant]), int(at[1:] or 0)
        before, skipped = (number, 0) if at.startswith("r") else (None, number)
        waiting = [] if before else self.waiting(selector, phases, tenant)[skipped:]
        found = [*waiting, *store.runs(selector, phases, limit and limit + 1, before)]
        shown = [
            run.model_copy(update={"manifest": (run.manifest or store.manifest(run.status.id)) if manifests else None})
            for run in found[:limit]
        ]
        if len(found) == len(shown):
            return shown, None
        return shown, f"r{shown[-1].number}" if shown[-1].number else f"w{skipped + len(shown)}"

    def waiting(self, selector: str = "", phases: Collection[Phase] = (), tenant: str | None = None) -> list[StoredRun]:
        wanted, found = terms(selector), self.unrecorded()
        recorded = self.store.known([run.status.id for run in found])
        return [
            run
            for run in found
            if run.status.id not in recorded and tenant in (None, run.tenant)
            if (not phases or run.status.phase in phases) and all(term.holds(run.labels) for term in wanted)
        ]

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """An id comes before any name, or a Run could be named to pass for another."""
        tenant, _, name = reference.rpartition("/")
        waiting = [] if finished or self.store.known([one_line(name)]) else self.waiting(tenant=tenant or None)
        by_id = (run for run in waiting if run.status.id == name)
        if found := next(by_id, None) or next((run for run in waiting if name in (run.name, run.asked_name)), None):
            return found
        run = self.store.find(reference, finished)
        run.manifest = self.store.manifest(run.status.id)
        return run

    def poll(self, read: Callable[[], T], is_news: Callable[[T], object], seconds: float) -> T:
        give_up = time.monotonic() + seconds
        while not is_news(found := read()) and time.monotonic() < give_up:
            time.sleep(POLL_SECONDS)
            self.while_waiting()
        return found

    def lines(self, run_id: str, after: int = 0, wait: float = 0) -> list[str]:
        return self.poll(lambda: self.store.lines(run_id, after), bool, wait)

    def feed(self, after: int, run_id: str | None = None, selector: str = "", wait: float = 0) -> tuple[list[str], int]:
        return self.poll(lambda: self.store.feed(after, run_id, selector), lambda found: found[0], wait)

    def unfinished(self, run_id: str) -> StoredRun:
        if (run := self.find(run_id)).status.phase.finished:
            raise Conflict(f"the Run {run_id} has already ended: {run.status.phase}")
        return run

    def cancel(self, run_id: str) -> None:
        self.store.send(self.unfinished(run_id).status.id, {"cancel": f"cancelled by {self.who}"})

    def answer(self, run_id: str, approval: int, answer: Answer) -> Answered:
        if approval not in (pending := self.unfinished(run_id).status.approvals_pending):
            raise Conflict(f"the Run {run_id} is not waiting for {'that' if pending else 'an'} approval")
        self.store.send(run_id, {**answer.dump(), "approval": approval, "by": self.who})
        action = ""
        for event in (entry.event for entry in self.follow(run_id, ANSWER_SECONDS)):
            if isinstance(event, ApprovalRequested) and event.approval == approval:
                action = event.action
            elif isinstance(event, ApprovalAnswered) and event.approval == approval:
                if (event.by, event.approved) != (self.who, answer.approved):
                    raise Conflict(f"too late: {event.comment if event.by == 'nobody' else f'{event.by} has answered'}")
                return Answered(**event.model_dump(), action=action)
        raise Conflict(f"the process that runs {run_id} has not taken the answer yet")

    def add_rework(self, run_id: str, spent: Spent) -> Rework:
        if not self.store.seal(run_id):
            raise Conflict(f"the Run {run_id} has no result yet")
        self.store.add_rework(run_id, entry := Rework(**spent.dump(), by=self.who, at=datetime.now(UTC)))
        return entry

    def seal(self, run_id: str) -> str:
        if not (seal := self.store.seal(run_id)):
            raise Conflict(f"the Run {run_id} has no signature; a Run is signed when it ends")
        return seal

    def public_key(self) -> str:
        from orchestrator.record import audit

        return audit.public_pem(audit.Signer(self.store.folder).public)

    def saved(self, run_id: str) -> ResultsSaved:
        if not (saved := self.store.latest(run_id, ResultsSaved)):
            raise NotFound(f"the Run {run_id} has saved no results")
        return saved

    def result(self, run_id: str, name: str, saved: ResultsSaved | None = None) -> IO[bytes]:
        """Only what the record names, and only while it is what the record says."""
        from orchestrator.record.audit import file_digest

        if name not in (saved := saved or self.saved(run_id)).digests:
            raise NotFound(f"the Run {run_id} has no result {name!r:.200}")
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            file = Path(saved.folder, name).open("rb") if saved.folder else scratch()  # noqa: SIM115
            on_failure.enter_context(file)
            if not saved.folder:
                file.writelines(self.store.result(run_id, saved.digests[name]))
            if file_digest(rewound(file)) == saved.digests[name]:
                on_failure.pop_all()
                return rewound(file)
        raise Conflict(f"the result {name!r:.200} is gone, or was changed after the Run saved it")

    def results(self, run_id: str) -> IO[bytes]:
        import tarfile

        saved = self.saved(run_id)
        executable = set(saved.executable)
        with tarfile.open(fileobj=(packed := scratch()), mode="w", copybufsize=2**20) as tar:  # type: ignore[call-overload]
            for name in saved.digests:
                with self.result(run_id, name, saved) as file:
                    member = tarfile.TarInfo(name)
                    member.size, member.mtime = os.fstat(file.fileno()).st_size, int(time.time())
                    member.mode = 0o755 if name in executable else 0o644
                    tar.addfile(member, file)
        return rewound(packed)

    def bundle(self, run_id: str) -> IO[bytes]:
        from orchestrator.record.bundle import write_bundle

        def intact() -> Iterator[tuple[str, IO[bytes]]]:
            if saved := self.store.latest(run_id, ResultsSaved):
                for name in saved.digests:
                    with contextlib.suppress(Conflict), self.result(run_id, name, saved) as file:
                        yield name, file

        seal = self.seal(run_id)
        write_bundle(packed := scratch(), self.store.lines(run_id), seal, intact())
        return rewound(packed)


def scratch() -> IO[bytes]:
    return tempfile.TemporaryFile()


def rewound(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    return file
