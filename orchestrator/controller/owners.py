"""Which process runs which Runs, so that those of a killed one are ended and cleared away, and no others."""

import contextlib
import fcntl
import secrets
from pathlib import Path

from orchestrator.errors import Phase, Stop
from orchestrator.record.events import RunEnded, RunPinned
from orchestrator.record.recorder import Recorder
from orchestrator.record.redact import Secrets
from orchestrator.record.store import Store


class Owner:
    """A file of Run ids, locked for as long as this process lives."""

    def __init__(self, home: Path) -> None:
        (folder := home / "owners").mkdir(exist_ok=True)
        draft = folder / f"{secrets.token_hex(8)}.new"
        self.file = draft.open("x", buffering=1)
        fcntl.flock(self.file, fcntl.LOCK_EX)
        self.path = draft.rename(draft.with_suffix(".runs"))

    def claim(self, run_id: str) -> None:
        self.file.write(f"{run_id}\n")

    def close(self, is_clean: bool) -> None:
        if is_clean:
            self.path.unlink()
        self.file.close()


async def sweep(store: Store) -> None:
    for path in (store.folder / "owners").glob("*.runs"):
        # Stop: the daemon is down, and the file stays for a later sweep.
        with contextlib.suppress(BlockingIOError, FileNotFoundError, Stop), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            from orchestrator.sandbox.choose import choose_backend

            run_ids = file.read().split()
            for backend in {backend for run_id in run_ids if (backend := end_orphan(store, run_id))}:
                await (await choose_backend("docker" if backend == "docker" else "local")).sweep(run_ids)
            path.unlink()


def end_orphan(store: Store, run_id: str) -> str | None:
    """Returns the backend that the Run used."""
    from orchestrator.agent.account import Account
    from orchestrator.record.audit import Signer

    recorder, account = Recorder(store, run_id, Secrets()), Account()
    entries = recorder.reopen()
    if entries and not recorder.status.phase.finished:
        for entry in entries:
            account(entry)
        message = "the process that ran it was killed"
        ended = RunEnded(phase=Phase.Error, reason="ControllerLost", message=message, report=account.so_far())
        recorder.end(ended, Signer(store.folder).seal)
    return next((entry.event.backend for entry in entries if isinstance(entry.event, RunPinned)), None)
