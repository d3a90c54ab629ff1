"""A Run's folder of results. Only regular files are made in it, so nothing can lead outside."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

from orchestrator.agent.work import MAX_PATCHED_FILE, Work
from orchestrator.errors import InvalidInput
from orchestrator.record.audit import file_digest
from orchestrator.record.events import Change, ResultsSaved
from orchestrator.sandbox.history import new_commits
from orchestrator.sandbox.patch import fits_a_patch
from orchestrator.text import inert, listing

REPORT, PATCH, DRAFTS = "report.md", "changes.patch", ".saving"
FOLDERS = ("outputs", "large-files", "withheld", "commits")
MAX_LISTED_CHANGES = 10_000


def holds_results(folder: str, out: str) -> bool:
    return os.path.dirname(folder) == out and all(os.path.exists(f"{folder}/{n}") for n in (REPORT, PATCH))


def claim_folder(out: Path, name: str, run_id: str) -> Path:
    """At the start, so that a Run never does work that it cannot keep."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        try:
            (folder := out / name).mkdir()
        except FileExistsError:
            folder = folder if os.path.exists(folder / DRAFTS / run_id) else out / f"{name}-{run_id}"
        # Until the first saving, this tells a resumed Run that the folder is its own.
        (folder / DRAFTS / run_id).mkdir(parents=True, exist_ok=True)
        for file in (REPORT, PATCH):
            (folder / file).touch()
    except OSError as error:
        raise InvalidInput(f"cannot write results to {os.path.relpath(out)}: {error.strerror}") from None
    return folder


def create_file(path: str, executable: bool) -> IO[bytes]:
    """With its folders. Exclusive, since two names can be one file on a disk that ignores case."""
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
    try:
        return open(os.open(path, flags, mode), "wb")
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return open(os.open(path, flags, mode), "wb")


class Results:
    """One saving. Files are written aside, then recorded, and only then moved in.

    So a saving that fails half way spoils no earlier one, and one that is on the record can always be completed.
    """

    def __init__(self, folder: Path) -> None:
        self.target, self.folder = folder, folder / DRAFTS
        self.digests: dict[str, str] = {}
        self.executable: list[str] = []
        self.notes: list[str] = []
        self.errors: list[str] = []

    def draft(self, report: str, work: Work | None, earlier: ResultsSaved | None, room: int) -> ResultsSaved:
        """Each part is tried whatever became of the others."""
        if earlier:
            Results(self.target).complete(earlier)
        self.discard()
        self.write(REPORT, [inert(report).strip().encode() + b"\n"])
        changes = self.save_work(work, room) if work else earlier.changes if earlier else {}
        kept = earlier.digests if earlier and (self.errors or not work) else {}
        carried = [
            name for name in (earlier.executable if earlier else ()) if name in kept and name not in self.digests
        ]
        return ResultsSaved(
            folder=str(self.target), changes=changes, digests=kept | self.digests, executable=self.executable + carried
        )

    def complete(self, saved: ResultsSaved) -> None:
        """The last saving on the record, if it or a later one was interrupted."""
        if os.path.exists(self.folder):
            self.move_in(saved)

    def move_in(self, saved: ResultsSaved) -> None:
        try:
            self.remove_all_but(saved.digests)
            moved = tuple(f"{name}/" for name in FOLDERS if self.move_whole(name))
            for name, digest in saved.digests.items():
                if not name.startswith(moved) and (name in self.digests or self.has_draft(name, digest)):
                    (self.target / name).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(self.folder / name, self.target / name)
        except OSError as error:
            self.errors.append(f"{self.target}: {error.strerror}")
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def move_whole(self, name: str) -> bool:
        """One rename in place of thousands, if the draft holds just what was recorded and nothing is in its way."""
        is_sound = bool(self.digests and not self.errors)
        if can := is_sound and (self.folder / name).is_dir() and not os.path.lexists(self.target / name):
            os.rename(self.folder / name, self.target / name)
        return can

    def has_draft(self, name: str, digest: str) -> bool:
        with contextlib.suppress(OSError), (self.folder / name).open("rb") as file:
            return file_digest(file) == digest
        return False

    def remove_all_but(self, names: Collection[str]) -> None:
        found = [self.target / name for name in FOLDERS if (self.target / name).is_dir()]
        for path in found:  # It grows meanwhile. os.walk would recurse as deep as the task's folders go.
            found += path.iterdir() if path.is_dir() and not path.is_symlink() else ()
        for path in reversed(found):
            if path.is_symlink() or not path.is_dir():
                if str(path.relative_to(self.target)) not in names:
                    path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()

    def save_work(self, work: Work, room: int) -> dict[str, Change]:
        outputs, large, withheld = work.outputs(), work.too_large_to_patch(), work.in_withheld_places()
        files = {f"outputs/{path}": node for path, node in outputs.items()}
        files |= {
            f"large-files/{path}": work.changes[path] for path in large if path not in outputs and fits_a_patch(path)
        }
        files |= {f"withheld/{path}": node for path in withheld if (node := work.changes.file(path))}
        left_out = [path for path, node in work.changes.items() if node.kind == "oversized"]
        for name, node in files.items():
            if node.size > room:  # Links can name one file many times.
                left_out.append(name)
            else:
                room -= node.size
                self.write(name, node.chunks(), executable=bool(node.mode & 0o100))
        try:
            with (self.folder / PATCH).open("w+b") as patch:
                work.write_patch(patch)
                patch.seek(0)
                self.digests[PATCH] = file_digest(patch)
        except OSError as error:
            self.errors.append(f"{PATCH}: {error}")
        for history in sorted(work.changed_histories()):
            try:
                if bundle := new_commits(work.inputs, work.files, history):
                    self.write(f"commits/{history.removesuffix('.git')}new.bundle", [bundle])
            except OSError as error:
                self.notes.append(f"the new commits in {history} could not be saved: {error}")
        changed = work.changed()
        about = {
            f"saved as files and not in the patch, being over {MAX_PATCHED_FILE >> 20} MiB": large,
            "not saved, being larger than sandbox.disk": left_out,
            "not in the patch, as by-products": work.byproducts(),
            "not in the patch, since git refuses the name": [p for p in changed if not fits_a_patch(p)],
            "saved as files and not in the patch, since the inputs are withheld there": withheld,
            "no output matches": [glob for glob in work.output_globs if not work.matching([glob])],
        }
        self.notes += [f"{what}: {listing(paths)}" for what, paths in about.items() if paths]
        return {inert(path): state for path, state in list(changed.items())[:MAX_LISTED_CHANGES]}

    def write(self, name: str, chunks: Iterable[bytes], executable: bool = False) -> None:
        name = re.sub(r"[\n\t]", " ", inert(name))
        total = hashlib.sha256()
        try:
            with create_file(f"{self.folder}/{name}", executable) as file:
                for chunk in chunks:
                    file.write(chunk)
                    total.update(chunk)
            self.digests[name] = f"sha256:{total.hexdigest()}"
            self.executable += [name] * executable
        except OSError as error:
            self.errors.append(f"{name:.200}: {error.strerror}")
