"""All that can be asked of recorded Runs. The command line, the HTTP API and the console use nothing else."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import IO, Literal

from pydantic import ConfigDict, Field

from orchestrator.errors import Phase
from orchestrator.record.events import Entry, RunEnded
from orchestrator.record.status import Rework, StoredRun
from orchestrator.spec.data import Data

WAIT_SECONDS = 5
EVENTS_AT_ONCE = 2000  # in one reply of a server


class Request(Data):
    model_config = ConfigDict(extra="forbid")


class Answer(Request):
    approved: bool = Field(strict=True)
    scope: Literal["once", "run"] = Field("once", description="`run`: also whenever the same rules ask again.")
    comment: str = Field("", max_length=4000, description="Goes to the model and into the record.")


class Answered(Data):
    approval: int
    action: str
    approved: bool
    by: str
    scope: str
    comment: str


class Spent(Request):
    """By a person, on a Run's result."""

    cost_usd: float = Field(0, ge=0, lt=1e18, alias="costUSD")
    minutes: float | None = Field(None, ge=0)
    solved: bool | None = Field(None, description="Overrides whether the Run counts as solved.")
    comment: str = Field("", max_length=4000)


class Desk(ABC):
    @abstractmethod
    def runs(
        self,
        selector: str = "",
        phases: Collection[Phase] = (),
        tenant: str | None = None,
        limit: int | None = None,
        manifests: bool = False,
    ) -> list[StoredRun]:
        """Newest first."""

    @abstractmethod
    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """With its manifest: by id, by the start of one, or the latest of a NAME or TENANT/NAME."""

    @abstractmethod
    def lines(self, run_id: str, after: int = 0, wait: float = 0) -> list[str]:
        """A Run's events after a sequence number, exactly as they are signed. If there are none, it waits so long."""

    @abstractmethod
    def feed(self, after: int, run_id: str | None = None, selector: str = "", wait: float = 0) -> tuple[list[str], int]:
        """The next events of all Runs, each with its cursor, and the cursor to go on from."""

    @abstractmethod
    def cancel(self, run_id: str) -> None:
        """Asks the Run to stop. `follow` shows when it has."""

    @abstractmethod
    def answer(self, run_id: str, approval: int, answer: Answer) -> Answered:
        """Returns once the answer is on the record."""

    @abstractmethod
    def add_rework(self, run_id: str, spent: Spent) -> Rework: ...

    @abstractmethod
    def seal(self, run_id: str) -> str: ...

    @abstractmethod
    def public_key(self) -> str:
        """In PEM form."""

    @abstractmethod
    def result(self, run_id: str, name: str) -> IO[bytes]:
        """One result file, such as `changes.patch` or `outputs/PATH`."""

    @abstractmethod
    def results(self, run_id: str) -> IO[bytes]:
        """A tar file of the result files, as last saved."""

    @abstractmethod
    def bundle(self, run_id: str) -> IO[bytes]:
        """A zip file of the signed record, and of the result files that are still as they were saved."""

    def entries(self, run_id: str) -> list[Entry]:
        return [Entry.parse(line) for line in self.lines(run_id)]

    def follow(self, run_id: str, seconds: float = float("inf")) -> Iterator[Entry]:
        """A Run's events until it ends, or until so many seconds have passed."""
        seq, give_up, has_ended = 0, time.monotonic() + seconds, False
        while True:
            lines = self.lines(run_id, seq, max(min(give_up - time.monotonic(), WAIT_SECONDS * (not has_ended)), 0))
            for entry in map(Entry.parse, lines):
                seq = entry.seq
                yield entry
                if isinstance(entry.event, RunEnded):
                    return
            if has_ended or time.monotonic() >= give_up:
                return
            # On a cluster, a Run can end before it has a record.
            has_ended = not seq and self.find(run_id).status.phase.finished
