"""The console's pages."""

import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote, urlencode

import jinja2
from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, Response
from markupsafe import Markup

from orchestrator.desk import timeline
from orchestrator.errors import InvalidInput, Phase
from orchestrator.evaluate import compare
from orchestrator.evaluate.figures import dollars
from orchestrator.record.events import ApprovalRequested
from orchestrator.record.past import Past
from orchestrator.record.status import Status, StoredRun
from orchestrator.server.console.figures import Costs, duration, gauges
from orchestrator.server.console.story import Story
from orchestrator.server.visit import After, NamedRun, PageStart, Selector, Tenant, Visit, Visiting
from orchestrator.text import excerpt, inert, one_line

T = TypeVar("T")
RUNS_SHOWN, ROWS_SHOWN, LIVE_SECONDS = 50, 100, 10
Paging = Annotated[int | None, Query(ge=1)]
router = APIRouter()


def ago(moment: datetime) -> str:
    seconds, units = (datetime.now(UTC) - moment).total_seconds(), (("d", 86400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")


def as_text(value: Any) -> Any:
    """Escaping keeps markup out. This also shows the marks that would reorder a command before an approver's eyes."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {"ago": ago, "duration": duration, "dollars": dollars, "line": one_line, "excerpt": excerpt}
templates.filters |= {
    "cost": timeline.cost,
    "totals": timeline.totals,
    "shown": compare.shown,
    "quote": quote,
    "number": "{:,.0f}".format,
}
templates.filters["first_line"] = lambda text: one_line(text.strip().partition("\n")[0])
templates.filters["about"] = lambda reason, subject: reason.removeprefix(f"`{subject}`: ")
templates.globals |= {"count": timeline.count, "pins": timeline.pins, "Phase": Phase}


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
    def link(**changes: object) -> str:
        """To this page, with other parameters."""
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in (*changes, "after", "page")]
        return "?" + urlencode([*kept, *((key, value) for key, value in changes.items() if value)])

    return HTMLResponse(templates.get_template(name).render({"visit": None, "link": link, **values}), status)


def page(visit: Visit, name: str, /, **values: Any) -> Response:
    return render(visit.request, name, visit=visit, waiting=visit.store.count(Phase.AwaitingApproval), **values)


def paged(items: list[T], size: int, number: int) -> tuple[list[T], tuple[int, int]]:
    """The items on that page, or on the last, with its number and how many pages there are."""
    pages = max(-(-len(items) // size), 1)
    number = min(number, pages)
    return items[(number - 1) * size : number * size], (number, pages)


def error_page(request: Request, status: int, message: str) -> Response:
    return render(request, "error.html", status, status=status, message=message)


@router.get("/")
def runs(
    visit: Visiting,
    tenant: Tenant = None,
    phase: Phase | None = None,
    selector: Selector = "",
    start: PageStart = "",
) -> Response:
    by_tenant: dict[str, Counter[Phase]] = defaultdict(Counter)
    for name, found, count in visit.store.counts(selector):
        by_tenant[name][found] += count
    for run in visit.desk.waiting(selector):
        by_tenant[run.tenant][run.status.phase] += 1
    phases = by_tenant.get(tenant, Counter()) if tenant else sum(by_tenant.values(), Counter[Phase]())
    tenants = {name: counts[phase] if phase else counts.total() for name, counts in sorted(by_tenant.items()) if name}
    shown, following = visit.desk.page(selector, [phase] if phase else (), tenant or None, RUNS_SHOWN, False, start)
    chosen = {"tenant": tenant, "phase": phase, "selector": selector, "start": start}
    return page(visit, "runs.html", runs=shown, following=following, phases=phases, tenants=tenants, **chosen)


@router.get("/runs/{run}")
async def one_run(
    visit: Visiting,
    run: NamedRun,
    number: Annotated[Paging, Query(alias="page")] = None,
    only: Literal["attention"] | None = None,
    after: After | None = None,
) -> Response:
    """With `after`, it waits until the Run has a later event."""
    run_id = run.status.id
    if after is not None:
        wait = LIVE_SECONDS if run.number else 1
        await visit.changes.news(lambda: visit.store.lines(run_id, after, 1), bool, run_id, wait)
    may_approve = not run.status.phase.finished and await visit.host.may(visit.caller, "approve", run.tenant)
    return await run_in_threadpool(run_page, visit, run_id, number, bool(only), may_approve)


def run_page(visit: Visit, run_id: str, number: int | None, only_attention: bool, may_approve: bool) -> Response:
    # In this order, so that a Run which is shown as ended has all its events.
    run, entries = visit.desk.find(run_id), visit.desk.entries(run_id)
    story, is_live = Story(entries), not run.status.phase.finished
    if entries and is_live:  # The stored status can be half a second behind them.
        run.status = Status.new(run_id)
        for entry in entries:
            run.status.apply(entry)
        is_live = not run.status.phase.finished
    attention = [row for row in story.rows if row.needs_attention]
    # A live Run opens at its last page.
    rows, paging = paged(
        attention if only_attention else story.rows, ROWS_SHOWN, number or (sys.maxsize if is_live else 1)
    )
    times = [time for row in rows for time in (row.at, *(edge for span in row.spans for edge in span[1:]))] or [0]
    return page(
        visit,
        "run.html",
        run=run,
        story=story,
        rows=rows,
        attention=len(attention),
        only_attention=only_attention,
        paging=paging,
        window=(max(min(times), 0), max(max(times) - max(min(times), 0), 0.001)),
        gauges=gauges(run.status, story.pinned, Past(entries).seconds) if story.pinned else [],
        hosts=list(timeline.hosts(entries)),
        seq=len(entries) if is_live else None,
        may_approve=may_approve,
    )


@router.get("/approvals")
async def approvals(visit: Visiting) -> Response:
    def asked() -> list[tuple[StoredRun, ApprovalRequested]]:
        waiting = visit.store.runs(phases=[Phase.AwaitingApproval])[::-1][:RUNS_SHOWN]
        found = ((run, visit.store.latest(run.status.id, ApprovalRequested)) for run in waiting)
        return [(run, event) for run, event in found if event and event.approval in run.status.approvals_pending]

    found = await run_in_threadpool(asked)
    rights = {name: await visit.host.may(visit.caller, "approve", name) for name in {run.tenant for run, _ in found}}
    return await run_in_threadpool(page, visit, "approvals.html", asked=found, rights=rights)


@router.get("/compare")
def side_by_side(
    visit: Visiting, run: Annotated[list[str], Query()], number: Annotated[Paging, Query(alias="page")] = None
) -> Response:
    if len(run) != 2:
        raise InvalidInput("choose two Runs to compare")
    pair = sorted((visit.desk.find(reference) for reference in run), key=lambda found: found.number)
    first, second = (visit.store.entries(found.status.id, compare.IGNORED) for found in pair)
    steps = compare.steps(first, second)
    parting = next((index for index, step in enumerate(steps) if step.differs), None)
    shown, paging = paged(steps, RUNS_SHOWN, number or (parting or 0) // RUNS_SHOWN + 1)
    return page(
        visit,
        "compare.html",
        pair=pair,
        differing=compare.differing_pins(first, second),
        parting=None if parting is None else steps[parting].number,
        steps=shown,
        paging=paging,
    )


@router.get("/costs")
def costs(
    visit: Visiting, tenant: Tenant = None, selector: Selector = "", days: Annotated[int, Query(ge=1, le=366)] = 30
) -> Response:
    store = visit.store.within([tenant]) if tenant else visit.store
    found = Costs(lambda since: store.outcomes(selector, since), store.rework(), days)
    groups = {"Model": found.by(lambda run: run.model or "(scripts)"), "Tenant": found.by(lambda run: run.namespace)}
    return page(visit, "costs.html", costs=found, groups=groups, days=days, tenant=tenant, selector=selector)
