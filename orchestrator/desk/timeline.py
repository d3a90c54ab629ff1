"""Events and statuses as lines for people."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.record import events
from orchestrator.record.status import Status
from orchestrator.text import one_line


class Line(NamedTuple):
    label: str
    text: str
    style: str | None = None

    def __str__(self) -> str:
        return f"{self.label:<9}{self.text}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cost(status: Status) -> str:
    usage = status.usage
    if usage.cost_usd is None:
        return "unknown" if usage.tokens else "-"
    return f"${usage.cost_usd:.4f}" + "+" * bool(usage.unpriced_tokens)


def totals(status: Status) -> str:
    usage = status.usage
    parts = [count(usage.steps, "step")] * bool(usage.steps) + [count(usage.tool_calls, "call")]
    parts += [count(status.refusals, "refusal")] * bool(status.refusals)
    parts += ["~" * usage.estimated + count(usage.tokens, "token"), f"cost {cost(status)}"] * bool(usage.tokens)
    return ", ".join(parts + [f"{status.seconds or 0:.1f} s"] * bool(status.seconds))


def headline(name: str, status: Status) -> str:
    reason = f" ({status.reason})" * (status.reason not in ("", "Completed", status.phase))
    return f"{name}: {status.phase}{reason}" + " [replay]" * status.replay


def last_lines(output: str) -> str:
    return one_line(" ".join(output.strip().splitlines()[-2:]))


def describe(entry: events.Entry) -> Line | None:
    event = entry.event
    return about_calls(event) or about_the_run(event, entry.run_id)


def about_calls(event: events.Event) -> Line | None:
    match event:
        case events.CallDecided(allowed=False):
            reason = event.reason.removeprefix(f"`{event.summary}`: ")
            return Line("refused", f"{one_line(event.summary, 120)}  ← {one_line(reason, 400)}", "warn")
        case events.CallDecided() if event.origin != "check":
            why = f"  ← {'the judge: ' * (event.by == 'judge')}{one_line(event.reason)}" * (event.by != "policy")
            return Line("call" if event.origin in ("agent", "script") else event.origin, one_line(event.summary) + why)
        case events.ToolReturned(failed=True) if event.ran and event.tool != "finish" and not event.is_of_a_check:
            return Line("", last_lines(event.output), "dim")
        case events.ToolReturned() if event.output.startswith("Error") and not event.ran:
            return Line("bad call", one_line(f"{event.tool}: {event.output}"), "dim")
        case events.ConnectionTried(allowed=False):
            return Line("refused", one_line(f"connection to {event.target}  ← {event.reason}", 400), "warn")
        case events.ConnectionTried(via="proxy"):
            return Line("connect", one_line(f"{event.target} {event.request or ''} {event.reason}"), "dim")
        case events.ModelReplied(role="agent") if event.text.strip():
            return Line("agent", one_line(event.text), "dim")
        case events.Routed(fallback=True):
            return Line("model", f"falling back to {event.tier}: {event.reason}", "warn")
        case events.Condensed():
            return Line("journal", f"condensed from {event.before:,} to {event.after:,} tokens", "dim")
        case events.ModelFailed():
            return Line("model", one_line(event.error, 400), "dim")
    return None


def about_the_run(event: events.Event, run_id: str) -> Line | None:
    match event:
        case events.RunPinned():
            model = "replay" if event.replay else event.models.get("agent", {}).get("model", "none")
            policies = " under ".join(policy["name"] for policy in event.policies)
            return Line("start", f"{run_id} on {event.backend}, policy {policies}, model {model}", "dim")
        case events.SandboxStarted() if missing := [name for name, held in event.protections.items() if not held]:
            return Line("sandbox", f"{event.purpose}, without {', '.join(missing)}", "warn")
        case events.Resumed():
            return Line("resumed", f"{run_id}, by another controller", "dim")
        case events.Noted():
            return Line("note", one_line(event.text, 2000), "dim")
        case events.ApprovalRequested():
            how = f"answer with `orchestrator approve {run_id} --id {event.approval}`, or reject"
            return Line("ask", f"{one_line(event.action, 2000)}  ← {one_line(event.reason, 400)}; {how}", "warn")
        case events.ChangesUndone():
            return Line("undone", one_line(f"changes to protected paths: {', '.join(event.paths)}"), "warn")
        case events.CheckRan():
            detail = f": {last_lines(event.detail)}" * bool(event.detail)
            return Line(
                "check",
                f"{'passed' if event.passed else 'FAILED'}  {one_line(event.check)}{detail}",
                "good" if event.passed else "bad",
            )
        case events.Reviewed():
            return Line(
                "review",
                f"{'approved' if event.approved else 'REJECTED'}  {one_line(event.reason, 400)}",
                "good" if event.approved else "bad",
            )
    return None


def process_tree(processes: list[events.Process]) -> Iterator[tuple[int, events.Process]]:
    """Each with its depth. A process that replaces itself is shown as its own child."""
    children: dict[int | None, list[int]] = defaultdict(list)
    latest: dict[int, int] = {}
    for index, process in enumerate(processes):
        children[latest.get(process.parent)].append(index)
        if not process.refused:
            latest[process.pid] = index
    pending = [(0, index) for index in reversed(children[None])]
    while pending:
        depth, index = pending.pop()
        yield depth, processes[index]
        pending += [(depth + 1, child) for child in reversed(children[index])]


def pins(event: events.Event) -> Iterator[Line]:
    if isinstance(event, events.RunPinned):
        yield Line("image", f"{event.image} {event.image_digest:.19} on {event.backend}")
        yield from (Line("policy", f"{policy['name']} {policy['digest']:.19}") for policy in event.policies)
        yield from (Line("skill", f"{name} {digest:.19}") for name, digest in event.skills.items())
        for role, model in event.models.items():
            place = f"{model['model']} at {model['baseUrl']}" if "model" in model else "replay"
            yield Line("model", f"{role}: {place}")
        yield Line("tools", f"{', '.join(event.tools)}; programs: {', '.join(event.programs) or 'the core set'}")
        yield Line("limits", ", ".join(f"{name} {value}" for name, value in event.limits.items()))
    elif isinstance(event, events.SandboxStarted) and event.purpose == "task":
        yield Line("tested", ", ".join(name for name, held in event.protections.items() if held))


def hosts(entries: list[events.Entry]) -> Iterator[Line]:
    attempts: dict[tuple[str, str, bool], int] = defaultdict(int)
    carried: dict[tuple[str, int | None], int] = defaultdict(int)
    places = {}
    for event in (entry.event for entry in entries):
        if type(event) is events.ConnectionTried:
            attempts[event.target, event.via, event.allowed] += 1
            places[event.target] = event.host, event.port
        elif type(event) is events.ConnectionClosed:
            carried[event.host, event.port] += event.sent + event.received
    for (target, via, allowed), times in attempts.items():
        how = {"proxy": "through the proxy", "dns": "a name lookup"}.get(via, "inside the sandbox" if allowed else via)
        volume = f", {carried[places[target]]:,} bytes" * (allowed and via == "proxy")
        text = f"{one_line(target, 300)}  ({how}, {times}x{volume})"
        yield Line("allowed", text) if allowed else Line("refused", text, "warn")
