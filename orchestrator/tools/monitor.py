"""Puts what happens inside a sandbox before the gate and on the record."""

import contextlib
from collections.abc import Callable
from functools import partial

from orchestrator.errors import Stop
from orchestrator.gate.gate import Call, Gate
from orchestrator.record.events import ConnectionTried, Process, ProcessesStarted
from orchestrator.record.recorder import Recorder
from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.sandbox.egress.proxy import Egress
from orchestrator.sandbox.egress.upstream import Allowance
from orchestrator.sandbox.sandbox import Attempt, Exec, Sandbox, Watcher
from orchestrator.sandbox.stream import Channel
from orchestrator.supervisor.protocol import Refused

MAX_NOTES = 5
SCRIPT_BYTES = 8000


class Monitor(Watcher):
    def __init__(
        self,
        purpose: str,
        gate: Gate,
        destinations: Destinations,
        allowance: Allowance,
        count: Callable[[int], None],
        on_stop: Callable[[Stop], None],
    ) -> None:
        self.purpose, self.gate, self.count, self.stop = purpose, gate, count, on_stop
        self.recorder: Recorder = gate.recorder
        self.egress = Egress(destinations, allowance, self.recorder, self.on_proxy_request)
        self.call_id = ""
        self.notes: list[str] = []
        self.reported: set[tuple[str, str, int | None]] = set()

    def begin(self, call_id: str) -> None:
        self.call_id = call_id
        self.reported.clear()

    def take_notes(self) -> list[str]:
        """What was refused below the call itself. The program may have swallowed the error."""
        notes, self.notes = self.notes, []
        return notes

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)

    def on_stop(self, stop: Stop) -> None:
        self.stop(stop)

    def on_execs(self, sandbox: Sandbox, execs: list[Exec]) -> None:
        self.count(len(execs))
        for attempt in execs:
            if attempt.barred:
                attempt.refused, command = True, " ".join(attempt.argv) or "a program"
                self.gate.refuse(
                    Call(self.call_id, "exec", {"command": command}, "exec", attempt.cwd),
                    "files.execute",
                    attempt.barred,
                )
                self.note(f"refused to start `{command:.200}`: {attempt.barred}")
            elif attempt.question:
                sandbox.spawn(self.answer(sandbox, attempt))
        self.record([attempt for attempt in execs if not attempt.question])

    async def answer(self, sandbox: Sandbox, attempt: Exec) -> None:
        outcome = await self.gate.admit_exec(
            self.call_id, attempt.views, attempt.cwd, attempt.foreground, partial(read_script, sandbox, self.recorder)
        )
        if not outcome.allowed:
            attempt.refused = True
            self.note(f"refused inside this command: {outcome.reason}")
        self.record([attempt])
        await sandbox.decide(attempt.question, outcome.allowed)

    def record(self, execs: list[Exec]) -> None:
        if execs:
            processes = [
                Process(pid=e.pid, parent=e.parent, file=e.file, argv=e.argv, refused=e.refused) for e in execs
            ]
            self.recorder.emit(ProcessesStarted(call_id=self.call_id, sandbox=self.purpose, processes=processes))

    def on_attempt(self, attempt: Attempt) -> None:
        if (key := (attempt.via, attempt.host, attempt.port)) not in self.reported:
            self.reported.add(key)
            reason = "" if attempt.allowed else "nothing outside the sandbox can be reached except through its proxy"
            self.connection(
                ConnectionTried(call_id=self.call_id, sandbox=self.purpose, reason=reason, **attempt.model_dump())
            )

    def on_proxy_request(
        self, host: str, port: int, allowed: bool, reason: str, address: str | None, request: str | None
    ) -> None:
        place = {
            "host": host,
            "port": port,
            "address": address,
            "request": request and self.recorder.secrets.redact(request)[:300],
        }
        self.connection(
            ConnectionTried(
                call_id=self.call_id, sandbox=self.purpose, via="proxy", allowed=allowed, reason=reason, **place
            )
        )

    def connection(self, event: ConnectionTried) -> None:
        self.count(1)
        self.recorder.emit(event)
        if not event.allowed:
            self.note(f"refused a connection to {event.target}: {event.reason}")

    async def on_proxy_connection(self, channel: Channel) -> None:
        await self.egress.serve(channel)


async def read_script(sandbox: Sandbox, recorder: Recorder, path: str) -> str | None:
    with contextlib.suppress(Refused):
        reply, data = await sandbox.peek(path, 2 * SCRIPT_BYTES)
        if b"\0" not in data:
            text = recorder.secrets.redact(data.decode(errors="replace"))
            return text[:SCRIPT_BYTES] + f"\n[cut here; it has {reply.get('size')} bytes]" * (len(text) > SCRIPT_BYTES)
    return None
