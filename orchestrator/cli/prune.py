"""The prune command."""

import contextlib
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.cli.common import AsJson, Namespace, Selector, open_store, print_json, say, wait_for
from orchestrator.controller.results import DRAFTS
from orchestrator.desk.timeline import count
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.status import StoredRun
from orchestrator.record.store import Store
from orchestrator.sandbox.docker.engine import Engine
from orchestrator.sandbox.docker.volumes import Volumes
from orchestrator.spec.units import parse_duration


def prune(
    *,
    older_than: str,
    selector: Selector = "",
    namespace: Namespace = None,
    dry_run: bool = False,
    as_json: AsJson = False,
) -> None:
    """Delete Runs that ended long ago from the record, and Docker volumes that this version cannot use again.

    Parameters
    ----------
    older_than: An age, such as 30d or 12h.
    dry_run: Only say what would go.
    """
    if os.environ.get("ORCHESTRATOR_SERVER"):
        raise InvalidInput(
            "prune works on this machine's record: run it where the server is, without ORCHESTRATOR_SERVER"
        )
    store, before = open_store(), moment(older_than)
    chosen = (store.within([namespace]) if namespace else store).runs(selector)
    runs = [run for run in chosen if run.status.finished_at and run.status.finished_at < before]
    if runs and not dry_run:
        remove(store, runs)
    volumes = [] if selector or namespace else wait_for(stale_volumes(before, dry_run))
    if as_json:
        return print_json({"runs": [run.status.id for run in runs], "volumes": volumes, "dryRun": dry_run})
    return say(
        f"{'Would delete' if dry_run else 'Deleted'} {count(len(runs), 'Run')} and {count(len(volumes), 'volume')}"
    )


def moment(age: str) -> datetime:
    """A bare number is seconds elsewhere, but whoever types 30 here means days, and would lose nearly all."""
    with contextlib.suppress(ValueError, OverflowError):
        if age.strip()[-1:].isalpha():
            return datetime.now(UTC) - timedelta(seconds=parse_duration(age.strip()))
    raise InvalidInput(f"--older-than {age:.80}: write an age with its unit, such as 30d or 12h")


def remove(store: Store, runs: list[StoredRun]) -> None:
    """With the results that a server keeps. Those that `run` has handed to the user are theirs."""
    doomed = {run.status.id for run in runs}
    # A folder that was deleted by hand can have gone to a later Run of the same name.
    in_use = {run.status.results for run in store.runs() if run.status.id not in doomed}
    for run in runs:
        folder = Path(run.status.results or "")
        if folder.parent == store.folder / "results" and str(folder) not in in_use and not (folder / DRAFTS).exists():
            shutil.rmtree(folder, ignore_errors=True)
        store.remove(run.status.id)


async def stale_volumes(before: datetime, dry_run: bool) -> list[str]:
    try:
        engine = await Engine.open()
    except Stop:  # This machine does without Docker.
        return []
    stale = await engine.call((volumes := Volumes(engine)).stale, before)
    return stale if dry_run else [name for name in stale if await engine.call(volumes.remove, name)]
