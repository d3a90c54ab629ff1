"""Commands for those who keep or check the record."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from orchestrator.cli.common import (
    AsJson,
    Follow,
    RunName,
    Selector,
    Whole,
    open_store,
    print_json,
    say,
    wait_for,
    warn,
)
from orchestrator.controller.owners import sweep
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record import audit, otlp_settings
from orchestrator.record.atif import trajectory
from orchestrator.record.store import Store
from orchestrator.spec.base import sha256

POLL_SECONDS, RETRY_SECONDS = 0.2, 2
MAX_BATCH_BYTES = 2 * 2**20


def events(
    run: str | None = None,
    /,
    *,
    follow: Follow = False,
    after: Whole | None = None,
    selector: Selector = "",
    otlp: bool = False,
    as_json: AsJson = True,
) -> None:
    """Print events as JSON lines, each with its cursor, or forward them as OTLP logs.

    Parameters
    ----------
    run: Only this Run's.
    after: Start after this cursor.
    otlp: Send them to the collector that the OTEL_* variables name, going on from the last one that it took.
    """
    store = open_store()
    run_id = store.find(run).status.id if run else None
    forwarder = Forwarder(store, f"{run_id or ''} {selector}", follow) if otlp else None
    cursor = after if after is not None else store.cursor(forwarder.name) if forwarder else 0
    while True:
        has_ended = run_id and store.find(run_id).status.phase.finished
        if rows := store.feed(cursor, run_id, selector):
            cursor = forwarder.send(rows) if forwarder else print_rows(rows)
        elif has_ended or not follow:
            return
        else:
            time.sleep(POLL_SECONDS)
            wait_for(sweep(store))


def print_rows(rows: list[tuple[int, str]]) -> int:
    print("\n".join(f'{{"cursor":{cursor},{line[1:]}' for cursor, line in rows), flush=True)
    return rows[-1][0]


class Forwarder:
    """Delivers at least once: the cursor moves only when the collector has taken a batch."""

    def __init__(self, store: Store, scope: str, is_patient: bool) -> None:
        from orchestrator.record.otlp import LogExport

        if not (endpoint := otlp_settings.endpoint("LOGS")):
            raise InvalidInput("--otlp needs OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
        self.store, self.is_patient, self.export = store, is_patient, LogExport()
        self.name = sha256(f"{endpoint} {scope}".encode())

    def send(self, rows: list[tuple[int, str]]) -> int:
        while len(rows) > 1 and sum(len(line) for _, line in rows) > MAX_BATCH_BYTES:
            rows = rows[: len(rows) // 2]
        while not self.export.send(rows):
            if not self.is_patient:
                raise Stop(
                    "CollectorUnavailable", f"the collector did not take the events: {self.export.troubles.first:.200}"
                )
            warn("The collector did not take the events; trying again.")
            time.sleep(RETRY_SECONDS)
        self.store.advance(self.name, rows[-1][0])
        return rows[-1][0]


def sealed(store: Store, reference: str) -> tuple[str, list[str], str]:
    run_id = store.find(reference).status.id
    if not (seal := store.seal(run_id)):
        raise InvalidInput(f"the Run {run_id} has no signature; a Run is signed when it ends")
    return run_id, store.lines(run_id), seal


def export(
    run: RunName,
    /,
    *,
    format: Literal["bundle", "atif"] = "bundle",
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    as_json: AsJson = False,
) -> None:
    """Write a Run's signed record and results to a bundle, or its trajectory as ATIF.

    Parameters
    ----------
    output: Default: ID.zip, or ID.atif.json. With =-, standard output.
    """
    run_id, lines, seal = sealed(store := open_store(), run)
    path, left_out = output or Path(run_id + (".zip" if format == "bundle" else ".atif.json")), []
    try:
        with (
            sys.stdout.buffer if str(path) == "-" else path.open("xb") as file,
            tempfile.TemporaryDirectory() as stored,
        ):
            if format == "bundle":
                store.get_results(run_id, Path(stored))
                left_out = audit.write_bundle(file, lines, seal, Path(stored))
            else:
                file.write(json.dumps(trajectory(store.entries(run_id), store.find(run_id).status), indent=2).encode())
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    if left_out:
        warn(f"Left out, being gone or changed since the Run: {', '.join(left_out)}")
    if str(path) != "-":
        print_json({"run": run_id, "file": str(path), "leftOut": left_out}) if as_json else say(str(path))


def verify(target: str, /, *, key: Path | None = None, record_only: bool = False, as_json: AsJson = False) -> int:
    """Check a bundle or a stored Run against its signature. Exits with 1 if anything was changed.

    Parameters
    ----------
    target: A bundle's path, or a Run.
    key: The signer's public key, in PEM form. Default: this machine's.
    record_only: Accept a bundle that lacks some of the Run's result files.
    """
    public = audit.read_public_key(key) if key else audit.Signer(open_store().folder).public
    try:
        if Path(target).is_file() or target.endswith(".zip"):
            run_id, count, absent = audit.verify_bundle(Path(target), public)
            if absent and not record_only:
                raise audit.Tampered(f"{absent[0]} was dropped; the events are as signed (see --record-only)")
        else:
            run_id, lines, seal = sealed(open_store(), target)
            count, absent = audit.verify_lines(run_id, lines, seal, public), []
    except audit.Tampered as problem:
        print_json({"verified": False, "problem": str(problem)}) if as_json else say(f"Not verified: {problem}", "bad")
        return 1
    if as_json:
        print_json(
            {"verified": True, "run": run_id, "events": count, "key": audit.fingerprint(public), "absent": absent}
        )
    else:
        say(f"Verified: the {count} events of the Run {run_id} are as signed by {audit.fingerprint(public)}", "good")
        if absent:
            warn(f"The bundle lacks these result files: {', '.join(absent)}")
    return 0


def key(*, as_json: AsJson = False) -> None:
    """Print the public key that verifies this machine's records."""
    public = audit.Signer(open_store().folder).public
    pem = audit.public_pem(public)
    print_json({"fingerprint": audit.fingerprint(public), "pem": pem}) if as_json else say(pem.strip())
