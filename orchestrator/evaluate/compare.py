"""How two Runs differ: in what was pinned, and in the first step at which they part."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.record import events
from orchestrator.spec.data import Json

IGNORED = (events.ProcessesStarted, events.Prompted, events.Routed)  # frequent, and no part of a comparison
Moves = list[tuple[str, str]]
TIMES = re.compile(r"\b\d{1,9}\.\d{1,9} ?m?s\b|\b\d\d:\d\d(:\d\d(\.\d{1,9})?)?\b")


class Step(NamedTuple):
    number: int
    left: Moves
    right: Moves
    differs: bool


def flattened(value: object, prefix: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flattened(item, f"{prefix}.{name}".lstrip("."))
    else:
        yield prefix, value


def pins(entries: list[events.Entry]) -> Json:
    found: Json = {}
    for event in (entry.event for entry in entries):
        match event:
            case events.RunCreated():
                spec = event.manifest["spec"]
                found |= {
                    name: spec.get(name)
                    for name in ("task", "script", "setup", "checks", "review", "outputs", "sandbox")
                }
            case events.RunPinned():
                found |= event.dump(exclude={"policies", "models", "skills", "inputs_digest"}) | {
                    "inputs": event.inputs_digest
                }
                found["model"] = {job: {**pin, "source": None} for job, pin in event.models.items()}
                found["skill"] = {name.partition("@")[0]: f"{name} {digest}" for name, digest in event.skills.items()}
                for label, policy in zip(("policy", "ceiling"), event.policies, strict=False):
                    found[label] = f"{policy['name']} {policy['digest']}"
            case events.ToolsPinned():
                found.setdefault("mcp", {}).update(
                    {name: events.digest(json.dumps(d)) for name, d in event.definitions.items()}
                )
    return dict(flattened(found, ""))


def moves(entries: list[events.Entry]) -> Iterator[tuple[int, str, str]]:
    """The step, what kind of thing happened, and what exactly."""
    step = 0
    for event in (entry.event for entry in entries):
        match event:
            case events.ModelReplied(role="agent"):
                step += 1
                # A model's prose differs from one day to the next; its calls are what it does.
                yield step, "call", "\n".join(f"{call.name} {canonical(call)}" for call in event.calls) or "(no call)"
            case events.CallDecided() if event.origin != "check":
                if event.origin == "script":
                    yield (step := step + 1), "call", event.summary
                yield step, "decision", f"{'allowed' if event.allowed else 'refused'} {event.summary}"
            case events.ToolReturned() if event.ran and not event.is_of_a_check:
                yield step, "result", event.output
            case events.CheckRan():
                yield step, "check", f"{'passed' if event.passed else 'failed'} {event.check}"
            case events.Reviewed():
                yield step, "review", "approved" if event.approved else "rejected"
            case events.RunEnded():
                yield step, "end", f"{event.phase} {event.reason}"


def canonical(call: events.ToolCall) -> str:
    try:
        return (
            "" if call.name == "finish" else json.dumps(json.loads(call.arguments), sort_keys=True, ensure_ascii=False)
        )
    except (ValueError, RecursionError):
        return call.arguments


def differing_pins(first: list[events.Entry], second: list[events.Entry]) -> dict[str, list[object]]:
    before, after = pins(first), pins(second)
    return {name: [before.get(name), after.get(name)] for name in before | after if before.get(name) != after.get(name)}


def shown(pin: object) -> str:
    return "(none)" if pin is None else pin if isinstance(pin, str) else json.dumps(pin, ensure_ascii=False)


def essence(moves: Moves) -> Moves:
    """Without durations and times of day, which differ between any two Runs."""
    return [(kind, TIMES.sub("", text) if kind == "result" else text) for kind, text in moves]


def steps(first: list[events.Entry], second: list[events.Entry]) -> list[Step]:
    """What each of two Runs did at each step."""
    sides: dict[int, tuple[Moves, Moves]] = defaultdict(lambda: ([], []))
    for side, entries in enumerate((first, second)):
        for step, kind, text in moves(entries):
            sides[step][side].append((kind, text))
    return [
        Step(number, left, right, left != right and essence(left) != essence(right))
        for number, (left, right) in sorted(sides.items())
    ]


def difference(first: list[events.Entry], second: list[events.Entry]) -> Json:
    differing = differing_pins(first, second)
    for a, b in itertools.zip_longest(moves(first), moves(second)):
        if not (a and b and a[0] == b[0] and essence([a[1:]]) == essence([b[1:]])):
            sides = [move and {"kind": move[1], "text": move[2]} for move in (a, b)]
            return {"pins": differing, "parting": {"step": min(move[0] for move in (a, b) if move), "sides": sides}}
    return {"pins": differing, "parting": None}
