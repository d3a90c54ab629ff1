"""What becomes of the Runs of a process that was killed."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.agent.account import Account
from orchestrator.controller.results import Results
from orchestrator.errors import Phase
from orchestrator.record.audit import Signer
from orchestrator.record.events import ApprovalRequested, Interrupted, RunEnded, RunPinned
from orchestrator.record.past import Past
from orchestrator.record.recorder import Recorder
from orchestrator.record.redact import Secrets
from orchestrator.record.store import Store
from orchestrator.sandbox.choose import choose_backend
from orchestrator.spec.units import parse_duration
from orchestrator.supervisor.protocol import ALONE_SECONDS


async def see_to(store: Store, run_ids: Collection[str]) -> bool:
    """Whether they are all over, with nothing left of them."""
    over = {run_id: backend for run_id in run_ids if (backend := await settle(store, run_id)) is not None}
    for name in set(over.values()) & {"docker", "local"}:
        await (await choose_backend("docker" if name == "docker" else "local")).sweep(over)
    return len(over) == len(run_ids)


async def settle(store: Store, run_id: str) -> str | None:
    """Returns the Run's backend if the Run is over, and None if it can still be resumed."""
    entries = store.entries(run_id)
    pins = next((entry.event for entry in entries if isinstance(entry.event, RunPinned)), None)
    backend = pins.backend if pins else ""
    if not entries or isinstance(entries[-1].event, RunEnded):
        return backend
    recorder = Recorder(store, run_id, Secrets())
    if not isinstance(entries[-1].event, Interrupted):
        recorder.take_over()
        recorder.emit(Interrupted())
        recorder.close()
        await recorder.commit(status=True)
    # When the process died is not known. It was before it was missed, and, unless the Run was waiting for its turn
    # or for a person, within the Run's time of its last event.
    last = next(entry for entry in reversed(entries) if not isinstance(entry.event, Interrupted))
    died_by = entries[-1].time if last is not entries[-1] else datetime.now(UTC)
    if pins and not isinstance(last.event, ApprovalRequested):
        died_by = min(died_by, last.time + timedelta(seconds=parse_duration(pins.limits["time"])))
    if datetime.now(UTC) < died_by + timedelta(seconds=ALONE_SECONDS):
        return None
    await end_orphan(Recorder(store, run_id, Secrets()), "the process that ran it was killed, and it was not resumed")
    return backend


async def end_orphan(recorder: Recorder, message: str) -> None:
    account = Account()
    for entry in (entries := recorder.take_over()):
        account(entry)
    if (saved := Past(entries).saved) and saved.folder:
        Results(Path(saved.folder)).complete(saved)
    message = "; ".join(filter(None, [message, recorder.damage]))
    ended = RunEnded(phase=Phase.Error, reason="ControllerLost", message=message, report=account.so_far())
    await recorder.end(ended, Signer(recorder.store.folder).seal)
