"""Starts Runs on a server."""

import contextlib
import functools
import secrets
from collections.abc import AsyncIterator

from orchestrator.desk.courier import SUBMISSION_LABEL, Courier
from orchestrator.desk.launch import Launch, Underway
from orchestrator.desk.parcel import Parcel
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.recorder import Listener
from orchestrator.record.status import StoredRun
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run


class There:
    def __init__(self, parcel: Parcel) -> None:
        self.parcel, self.desk, self.kept_out = parcel, parcel.desk, parcel.kept_out

    def digests(self, runs: list[Sourced[Run]]) -> list[str]:
        return [checked.digest for checked in self.parcel.check(runs)]

    def submit(self, runs: list[Sourced[Run]]) -> list[StoredRun]:
        """All or none: if some cannot be submitted, the others are cancelled. One label marks them all."""
        mark, started = {SUBMISSION_LABEL: secrets.token_hex(8)}, list[StoredRun]()
        runs = [Sourced(entry.manifest.labelled(mark), entry.source) for entry in runs]
        try:
            for body in list(self.parcel.bodies(list(zip(runs, self.parcel.check(runs), strict=True)))):
                reply = self.desk.post("/runs", {"tenant": self.parcel.tenant}, json=body)
                started += map(StoredRun.model_validate, reply["items"])
        except BaseException:
            for run in started:
                with contextlib.suppress(Stop):
                    self.desk.cancel(run.status.id)
            raise
        return started

    def launch(self, runs: list[Sourced[Run]]) -> Launch:
        try:
            self.parcel.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot write results to {self.parcel.out}: {error.strerror}") from None
        return functools.partial(self.attend, self.submit(runs), self.parcel.cursor)

    def resume(self, run: StoredRun) -> Launch:
        """A server goes on with its Runs by itself; what was lost is the client that followed one."""
        return functools.partial(self.attend, [run], 0)

    @contextlib.asynccontextmanager
    async def attend(self, runs: list[StoredRun], cursor: int, listeners: list[Listener]) -> AsyncIterator[Underway]:
        with contextlib.closing(Courier(self.desk, self.parcel.out, listeners, self.parcel.say)) as courier:
            yield courier, courier.attend(runs, cursor)
