"""Commands for those who keep or check the record."""

import io
import json
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path
from typing import Annotated, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cyclopts import Parameter

from orchestrator.cli.common import (
    AsJson,
    Follow,
    RunName,
    Selector,
    ServerUrl,
    Whole,
    open_desk,
    open_store,
    print_json,
    say,
    warn,
)
from orchestrator.desk.desk import WAIT_SECONDS
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record import audit, otlp_settings
from orchestrator.record.atif import trajectory
from orchestrator.record.bundle import saved_digests, verify_bundle
from orchestrator.spec.data import sha256
from orchestrator.text import inert

RETRY_SECONDS = 2
MAX_BATCH_BYTES = 2 * 2**20


def events(
    run: str | None = None,
    /,
    *,
    follow: Follow = False,
    after: Whole | None = None,
    selector: Selector = "",
    otlp: bool = False,
    server: ServerUrl = None,
    as_json: AsJson = True,
) -> None:
    """Print events as JSON lines, each with its cursor, or forward them as OTLP logs.

    Parameters
    ----------
    run: Only this Run's.
    after: Start after this cursor.
    otlp: Send them to the collector that the OTEL_* variables name, going on from the last one that it took.
    """
    desk = open_desk(server)
    run_id = desk.find(run).status.id if run else None
    forwarder = Forwarder(f"{server or ''} {run_id or ''} {selector}", follow) if otlp else None
    cursor = after if after is not None else forwarder.store.cursor(forwarder.name) if forwarder else 0
    while True:
        will_wait = follow and not (run_id and desk.find(run_id).status.phase.finished)
        lines, cursor = desk.feed(cursor, run_id, selector, WAIT_SECONDS * will_wait)
        if lines:
            forwarder.send(lines) if forwarder else print("\n".join(map(inert, lines)), flush=True)
        elif not will_wait:
            return


class Forwarder:
    """Delivers at least once: the cursor, which is kept on this machine, moves only when a batch has been taken."""

    def __init__(self, scope: str, is_patient: bool) -> None:
        from orchestrator.record.otlp import LogExport

        if not (endpoint := otlp_settings.endpoint("LOGS")):
            raise InvalidInput("--otlp needs OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
        self.store, self.is_patient, self.export = open_store(), is_patient, LogExport()
        self.name = sha256(f"{endpoint} {scope}".encode())

    def send(self, lines: list[str]) -> None:
        if len(lines) > 1 and sum(map(len, lines)) > MAX_BATCH_BYTES:
            self.send(lines[: len(lines) // 2])
            return self.send(lines[len(lines) // 2 :])
        rows = [without_cursor(line) for line in lines]
        while not self.export.send(rows):
            if not self.is_patient:
                problem = self.export.troubles.first
                raise Stop("CollectorUnavailable", f"the collector did not take the events: {problem:.200}")
            warn("The collector did not take the events; trying again.")
            time.sleep(RETRY_SECONDS)
        return self.store.advance(self.name, rows[-1][0])


def without_cursor(line: str) -> tuple[int, str]:
    """The cursor, and the line as it is signed."""
    cursor, _, rest = line.removeprefix('{"cursor":').partition(",")
    return int(cursor), "{" + rest


def export(
    run: RunName,
    /,
    *,
    format: Literal["bundle", "atif"] = "bundle",
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Write a Run's signed record and results to a bundle, or its trajectory as ATIF.

    Parameters
    ----------
    output: Default: ID.zip, or ID.atif.json. With =-, standard output.
    """
    status = (desk := open_desk(server)).find(run).status
    desk.seal(run_id := status.id)
    path, left_out = output or Path(os.path.basename(run_id) + (".zip" if format == "bundle" else ".atif.json")), []
    if format == "bundle":
        held = set(zipfile.ZipFile(content := desk.bundle(run_id)).namelist())
        left_out = [name for name in saved_digests(desk.lines(run_id)) if f"results/{name}" not in held]
    else:
        content = io.BytesIO(json.dumps(trajectory(desk.entries(run_id), status), indent=2).encode())
    try:
        with sys.stdout.buffer if str(path) == "-" else path.open("xb") as file:
            content.seek(0)
            shutil.copyfileobj(content, file)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    if left_out:
        warn(f"Left out, being gone or changed since the Run: {', '.join(left_out)}")
    if str(path) != "-":
        print_json({"run": run_id, "file": str(path), "leftOut": left_out}) if as_json else say(str(path))


def verify(
    target: str,
    /,
    *,
    key: Path | None = None,
    record_only: bool = False,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> int:
    """Check a bundle or a stored Run against its signature. Exits with 1 if anything was changed.

    Parameters
    ----------
    target: A bundle's path, or a Run.
    key: The signer's public key, in PEM form. Default: this machine's, or the server's.
    record_only: Accept a bundle that lacks some of the Run's result files.
    """
    public = audit.read_public_key(key) if key else own_key(server)
    try:
        if Path(target).is_file() or target.endswith(".zip"):
            run_id, count, absent = verify_bundle(Path(target), public)
            if absent and not record_only:
                raise audit.Tampered(f"{absent[0]} was dropped; the events are as signed (see --record-only)")
        else:
            seal = (desk := open_desk(server)).seal(run_id := desk.find(target).status.id)
            count, absent = audit.verify_lines(run_id, desk.lines(run_id), seal, public), []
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


def own_key(server: str | None) -> Ed25519PublicKey:
    return audit.parse_public_key(open_desk(server).public_key(), f"the key of {server}")


def key(*, server: ServerUrl = None, as_json: AsJson = False) -> None:
    """Print the public key that verifies the records."""
    pem = audit.public_pem(public := own_key(server))
    print_json({"fingerprint": audit.fingerprint(public), "pem": pem}) if as_json else say(pem.strip())
