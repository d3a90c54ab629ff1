"""What kubectl shows of a Run."""

import hashlib
import logging
from datetime import UTC, datetime

from orchestrator.errors import Phase
from orchestrator.platform.crds import collection
from orchestrator.record.status import Status
from orchestrator.sandbox.kubernetes.api import Api, ApiError
from orchestrator.spec.base import API_VERSION
from orchestrator.spec.data import Json
from orchestrator.text import inert

MAX_REPORT, MAX_MESSAGE = 32_000, 2000
log = logging.getLogger(__name__)


def run_id_of(item: Json) -> str:
    """The same on every replica, and new if a Run of the same name is applied again."""
    return hashlib.sha256(item["metadata"]["uid"].encode()).hexdigest()[:16]


def unstarted(item: Json, phase: Phase, reason: str, message: str) -> Status:
    ended = datetime.now(UTC) if phase.finished else None
    return Status.new(run_id_of(item)).model_copy(
        update={"phase": phase, "reason": reason, "message": message, "finished_at": ended}
    )


def object_status(item: Json, status: Status, epoch: int) -> Json:
    """A condition keeps its time for as long as it keeps its value."""
    before = {condition["type"]: condition for condition in item.get("status", {}).get("conditions", ())}
    succeeded = str(status.phase is Phase.Succeeded) if status.phase.finished else "Unknown"
    conditions = [
        {
            "type": kind,
            "status": value,
            "reason": status.reason or str(status.phase),
            "lastTransitionTime": before[kind]["lastTransitionTime"]
            if before.get(kind, {}).get("status") == value
            else timestamp(),
        }
        for kind, value in {"Finished": str(status.phase.finished), "Succeeded": succeeded}.items()
    ]
    cut = "\n[cut here; the whole report is in the record]" * (len(status.report) > MAX_REPORT)
    texts = {"report": inert(status.report[:MAX_REPORT]) + cut, "message": inert(status.message[:MAX_MESSAGE])}
    return {
        **status.dump(),
        **texts,
        "conditions": conditions,
        "epoch": epoch,
        "observedGeneration": item["metadata"]["generation"],
    }


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def publish(api: Api, item: Json, status: Status, epoch: int, replica: str) -> None:
    """The CRD's own rules refuse a status from an earlier epoch, so a replica that has lost a Run cannot write one."""
    metadata, before, after = item["metadata"], item.get("status", {}), object_status(item, status, epoch)
    if before == after:
        return
    path = f"{collection('Run', metadata['namespace'])}/{metadata['name']}/status"
    try:
        written = await api.attempt("PATCH", path, {"metadata": {"uid": metadata["uid"]}, "status": after})
        if written and any(before.get(name) != after[name] for name in ("phase", "reason")):
            item["status"] = written["status"]
            await api.attempt(
                "POST", f"/api/v1/namespaces/{metadata['namespace']}/events", event(metadata, after, replica)
            )
    except ApiError as error:
        if error.status not in (403, 422):  # Refused by those rules, or the namespace is being deleted.
            raise
        log.info("the status of %s was not written: %s", path, error)


def event(metadata: Json, status: Json, replica: str) -> Json:
    about = {name: metadata[name] for name in ("name", "namespace", "uid")}
    is_bad = status["phase"] in ("Failed", "Stopped", "Error") or status["reason"] == "Waiting"
    return {
        "metadata": {"generateName": f"{metadata['name']}."},
        "involvedObject": {"apiVersion": API_VERSION, "kind": "Run", **about},
        "type": "Warning" if is_bad else "Normal",
        "reason": status["reason"] or status["phase"],
        "message": status["message"][:1000] or f"the Run is {status['phase']}",
        "source": {"component": "orchestrator", "host": replica},
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
    }
