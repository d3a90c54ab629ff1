"""What a server needs from the place where it runs: one machine, or a cluster."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from orchestrator.controller.plan import Plan
from orchestrator.record.status import StoredRun
from orchestrator.spec.base import Manifest, Spec
from orchestrator.spec.load import Sourced
from orchestrator.spec.units import Size

Right = Literal["submit", "approve", "rework"]


class UploadLimits(Spec):
    max_size: Size = 2 * 2**30
    quota: Size = 8 * 2**30
    """For each tenant."""


@dataclass(frozen=True)
class Caller:
    name: str
    token: str = field(repr=False)
    tenants: frozenset[str] | None = None
    """Those whose Runs the caller may see. None stands for all."""

    def sees(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants


class Host(Protocol):
    sign_in_hint: str
    uploads: UploadLimits

    async def identify(self, token: str) -> Caller | None: ...

    async def may(self, caller: Caller, right: Right, tenant: str) -> bool: ...

    def tenant_for(self, caller: Caller, named: str | None) -> str:
        """Where something that is submitted goes."""

    async def plan(self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]]) -> list[Plan]:
        """One for each Run. Nothing is changed."""

    async def start(
        self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]], plans: list[Plan]
    ) -> list[StoredRun]: ...

    async def cancel(self, caller: Caller, run: StoredRun) -> None: ...

    def unrecorded(self) -> list[StoredRun]:
        """Runs that have not started and so may have no record, newest first. Called from any thread."""

    def needed_uploads(self) -> set[str]: ...
