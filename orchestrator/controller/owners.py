"""Which process on this machine runs which Runs, so that those of a killed one are noticed, and no others."""

import contextlib
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.store import Store

MAX_STALE = 100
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
def taking_turns(home: Path, waits: bool = True) -> Iterator[Path]:
    with writing_to(home):
        (folder := home / "owners").mkdir(exist_ok=True)
        lock = (home / "owners.lock").open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB * (not waits))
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

    A process that is all ours meanwhile keeps its temporary files in one folder, which a sweep can remove.
    """

    def __init__(self, home: Path, owns_process: bool) -> None:
        self.owns_process, self.claimed = owns_process, 0
        with taking_turns(home) as folder, writing_to(home):
            self.home, self.path = home, folder / secrets.token_hex(8)
            self.file = self.path.open("xb", buffering=0)
            fcntl.flock(self.file, fcntl.LOCK_EX)
            (scratch := scratch_of(self.path)).mkdir(0o700)
            self.scratch = os.open(scratch, os.O_RDONLY)
            tempfile.tempdir = str(scratch) if owns_process else tempfile.tempdir
            fcntl.flock(self.scratch, fcntl.LOCK_SH)  # systemd's cleaner spares a locked folder, however old.

    def claim(self, run_id: str) -> None:
        self.claimed += 1
        with writing_to(self.home):
            unwritten = f"{run_id}\n".encode()
            while unwritten:
                unwritten = unwritten[self.file.write(unwritten) :]

    def keep_only(self, run_ids: Collection[str]) -> None:
        """Now and then, or a server's file would grow for ever. A kill half way leaves ids too many, never too few."""
        if self.claimed > 2 * len(run_ids) + MAX_STALE:
            with contextlib.suppress(Stop, OSError), taking_turns(self.home, waits=False):
                kept = "".join(f"{run_id}\n" for run_id in run_ids).encode()
                if os.pwrite(self.file.fileno(), kept, 0) == len(kept):
                    self.file.seek(self.file.truncate(len(kept)))
                    self.claimed = len(run_ids)

    def adopt(self, run_id: str) -> None:
        with taking_turns(self.home) as folder:
            living, dead = owned(folder)
            if run_id in living or not any(run_id in run_ids for run_ids in dead.values()):
                raise InvalidInput(f"the Run {run_id} is still in the hands of a controller")
            self.claim(run_id)

    def close(self, is_clean: bool) -> None:
        tempfile.tempdir = str(TEMPORARY) if self.owns_process else tempfile.tempdir
        shutil.rmtree(scratch_of(self.path), ignore_errors=True)
        os.close(self.scratch)
        if is_clean:
            self.path.unlink()
        self.file.close()


def sweep(store: Store) -> None:
    """Marks the Runs of killed processes as interrupted. Once their sandboxes have given up, ends and clears them.

    It holds a lock throughout, so an event loop must call it in a thread.
    """
    with taking_turns(store.folder) as folder:
        living, dead = owned(folder)
        for path, run_ids in dead.items():
            import asyncio

            from orchestrator.controller.orphans import see_to

            shutil.rmtree(scratch_of(path), ignore_errors=True)
            with contextlib.suppress(Stop):  # The daemon is down, and the file stays for a later sweep.
                if asyncio.run(see_to(store, set(run_ids) - living)):
                    path.unlink()
