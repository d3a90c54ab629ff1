"""Brings a Run's results into a folder. What a server sends is trusted no more than what a sandbox does."""

import shutil
import tarfile
from pathlib import Path

from orchestrator.controller.results import create_file
from orchestrator.desk.desk import Desk
from orchestrator.errors import Stop
from orchestrator.record.status import StoredRun
from orchestrator.sandbox.tree import is_plain


def download(desk: Desk, run: StoredRun, out: Path) -> Path:
    """Into a new folder, never over earlier results."""
    name, run_id = run.asked_name, run.status.id
    if not is_plain(name) or "/" in name or not run_id.isalnum():
        raise Stop("ResultsNotSaved", f"{name!r:.100} cannot be the name of a Run")
    with desk.results(run_id) as packed:
        folder = out / name
        try:
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                (folder := out / f"{name}-{run_id}").mkdir()
            with tarfile.open(fileobj=packed, mode="r:") as tar:
                for member in tar:
                    if not (is_plain(member.name) and member.isreg() and (content := tar.extractfile(member))):
                        raise tarfile.TarError(f"{member.name!r:.100} is not a file inside the folder")
                    with create_file(f"{folder}/{member.name}", bool(member.mode & 0o100)) as file:
                        shutil.copyfileobj(content, file, 2**20)
        except (OSError, tarfile.TarError) as error:
            raise Stop("ResultsNotSaved", f"the results of {run_id} could not be saved in {folder}: {error}") from None
    return folder.absolute()
