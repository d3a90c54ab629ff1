"""What one request has to work with. Through it, a Run of a tenant that the caller may not see does not exist."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request
from fastapi.concurrency import run_in_threadpool

from orchestrator.desk.local import LocalDesk
from orchestrator.errors import Denied
from orchestrator.record.status import StoredRun
from orchestrator.record.store import Store
from orchestrator.server.changes import Changes
from orchestrator.server.host import Caller, Host, Right

DOING = {"submit": "submit Runs", "approve": "answer approvals", "rework": "record rework"}


class Visit:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.host: Host = request.app.state.host
        self.changes: Changes = request.app.state.changes
        self.caller: Caller = request.state.caller
        tenants, store = self.caller.tenants, self.changes.store
        self.store: Store = store if tenants is None else store.within(tenants)
        self.desk = LocalDesk(self.store, self.caller.name, self.unrecorded)

    def unrecorded(self) -> list[StoredRun]:
        return [run for run in self.host.unrecorded() if self.caller.sees(run.tenant)]

    def require_sight(self, tenant: str | None) -> None:
        if (tenant and not self.caller.sees(tenant)) or self.caller.tenants == frozenset():
            raise Denied(f"{self.caller.name} may not list Runs in {tenant or 'any tenant'}")

    async def require(self, right: Right, tenant: str) -> None:
        if not await self.host.may(self.caller, right, tenant):
            raise Denied(f"{self.caller.name} may not {DOING[right]} in {tenant}")


Tenant = Annotated[str | None, Query(pattern=r"^[-.a-z0-9]{0,63}$", description="On a cluster, a namespace.")]
Selector = Annotated[str, Query(description="Labels: `key=value`, `key!=value`, `key` or `!key`, joined by commas.")]
Wait = Annotated[float, Query(ge=0, le=50, description="Seconds to wait, if there is nothing new yet.")]
After = Annotated[int, Query(ge=0, lt=2**63)]
PageStart = Annotated[
    str, Query(alias="page", pattern=r"^([rw]\d{1,18})?$", description="`next` from the page before.")
]


async def visit(request: Request, tenant: Tenant = None) -> Visit:
    (opened := Visit(request)).require_sight(tenant)
    return opened


Visiting = Annotated[Visit, Depends(visit)]


async def named_run(
    visit: Visiting,
    run: Annotated[str, Path(description="A Run's id, or a name for the latest Run of that name.")],
    tenant: Tenant = None,
    finished: Annotated[bool, Query(description="Take a name as the latest finished Run.")] = False,
) -> StoredRun:
    return await run_in_threadpool(visit.desk.find, f"{tenant}/{run}" if tenant else run, finished)


NamedRun = Annotated[StoredRun, Depends(named_run)]
