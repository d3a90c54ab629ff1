"""Which process on this machine runs which Runs, so that those of a killed one are noticed, and no others."""

import contextlib
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.errors import InvalidInput, Phase, Stop
from orchestrator.record.events import Interrupted, RunEnded, RunPinned
from orchestrator.record.past import Past
from orchestrator.record.recorder import Recorder
from orchestrator.record.redact import Secrets
from orchestrator.record.store import Store
from orchestrator.spec.units import parse_duration
from orchestrator.supervisor.protocol import ALONE_SECONDS

TEMPORARY = Path(tempfile.gettempdir())


@contextlib.contextmanager
def writing_to(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Stop("RecordUnavailable", f"cannot write to {error.filename or home}: {error.strerror}") from None


def scratch_of(owner: Path) -> Path:
    return TEMPORARY / f"orchestrator-{owner.name}"


@contextlib.contextmanager
def taking_turns(home: Path) -> Iterator[Path]:
    with writing_to(home):
        (folder := home / "owners").mkdir(exist_ok=True)
        lock = (home / "owners.lock").open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def owned(folder: Path) -> tuple[set[str], dict[Path, list[str]]]:
    """The Runs of living processes, and the files of dead ones."""
    living, dead = set[str](), {}
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                dead[path] = file.read().split()
            except BlockingIOError:
                living.update(file.read().split())
    return living, dead


class Owner:
    """A file of Run ids, locked for as long as this process lives.

    Meanwhile the process keeps its temporary files in one folder, which a sweep can remove if it is killed.
    """

    def __init__(self, home: Path) -> None:
        with taking_turns(home) as folder, writing_to(home):
            self.home, self.path = home, folder / secrets.token_hex(8)
            self.file = self.path.open("xb", buffering=0)
            fcntl.flock(self.file, fcntl.LOCK_EX)
            (scratch := scratch_of(self.path)).mkdir(0o700)
            self.scratch, tempfile.tempdir = os.open(scratch, os.O_RDONLY), str(scratch)
            fcntl.flock(self.scratch, fcntl.LOCK_SH)  # systemd's cleaner spares a locked folder, however old.

    def claim(self, run_id: str) -> None:
        with writing_to(self.home):
            unwritten = f"{run_id}\n".encode()
            while unwritten:
                unwritten = unwritten[self.file.write(unwritten) :]

    def adopt(self, run_id: str) -> None:
        with taking_turns(self.home) as folder:
            living, dead = owned(folder)
            if run_id in living or not any(run_id in run_ids for run_ids in dead.values()):
                raise InvalidInput(f"the Run {run_id} is still in the hands of a controller")
            self.claim(run_id)

    def close(self, is_clean: bool) -> None:
        tempfile.tempdir = str(TEMPORARY)
        shutil.rmtree(scratch_of(self.path), ignore_errors=True)
        os.close(self.scratch)
        if is_clean:
            self.path.unlink()
        self.file.close()


async def sweep(store: Store) -> None:
    """Marks the Runs of killed processes as interrupted. Once their sandboxes have given up, ends and clears them."""
    with taking_turns(store.folder) as folder:
        living, dead = owned(folder)
        for path, run_ids in dead.items():
            shutil.rmtree(scratch_of(path), ignore_errors=True)
            with contextlib.suppress(Stop):  # The daemon is down, and the file stays for a later sweep.
                over = {
                    run_id: backend
                    for run_id in set(run_ids) - living
                    if (backend := await settle(store, run_id)) is not None
                }
                for name in set(over.values()) & {"docker", "local"}:
                    from orchestrator.sandbox.choose import choose_backend

                    await (await choose_backend("docker" if name == "docker" else "local")).sweep(over)
                if len(over) == len(set(run_ids) - living):
                    path.unlink()


async def settle(store: Store, run_id: str) -> str | None:
    """Returns the Run's backend if the Run is over, and None if it can still be resumed."""
    entries = store.entries(run_id)
    backend = next((entry.event.backend for entry in entries if isinstance(entry.event, RunPinned)), "")
    if not entries or isinstance(entries[-1].event, RunEnded):
        return backend
    recorder = Recorder(store, run_id, Secrets())
    if not isinstance(entries[-1].event, Interrupted):
        recorder.take_over()
        recorder.emit(Interrupted())
        recorder.close()
        await recorder.commit(status=True)
    # When the process died is not known. It was before it was missed, and within the Run's time of its last event.
    limit = max((parse_duration(e.event.limits["time"]) for e in entries if isinstance(e.event, RunPinned)), default=0)
    died_by = min(
        entry.time + timedelta(seconds=0 if isinstance(entry.event, Interrupted) else limit) for entry in entries[-2:]
    )
    if datetime.now(UTC) < died_by + timedelta(seconds=ALONE_SECONDS):
        return None
    await end_orphan(Recorder(store, run_id, Secrets()), "the process that ran it was killed, and it was not resumed")
    return backend


async def end_orphan(recorder: Recorder, message: str) -> None:
    from orchestrator.agent.account import Account
    from orchestrator.controller.results import Results
    from orchestrator.record.audit import Signer

    account = Account()
    for entry in (entries := recorder.take_over()):
        account(entry)
    if (saved := Past(entries).saved) and saved.folder:
        Results(Path(saved.folder)).complete(saved)
    ended = RunEnded(phase=Phase.Error, reason="ControllerLost", message=message, report=account.so_far())
    await recorder.end(ended, Signer(recorder.store.folder).seal)
