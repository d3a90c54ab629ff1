"""Searches the agent's own earlier steps in the record, for what its note has dropped."""

import json
from collections.abc import Iterable, Iterator

from pydantic import Field

from orchestrator.record import events
from orchestrator.tools.tool import Arguments

MOST_HITS, AROUND = 8, 150


class RecallArguments(Arguments):
    """Search all your earlier calls and their results for words, or show one step by its number."""

    tool = "recall"
    query: str = Field(min_length=1, max_length=500)


def steps_in(entries: Iterable[events.Entry]) -> Iterator[tuple[int, str]]:
    step, asked = 0, {}
    for event in (entry.event for entry in entries):
        if isinstance(event, events.ModelReplied) and event.role == "agent":
            step += 1
            asked = {call.id: call for call in event.calls if call.name != RecallArguments.tool}
            if event.text:
                yield step, event.text
        elif isinstance(event, events.ToolReturned) and (call := asked.get(event.call_id)):
            yield step, f"{call.name} {call.arguments}\n{event.output}"


def recall(entries: Iterable[events.Entry], query: str, room: int) -> str:
    steps, words = list(steps_in(entries)), query.lower().split()
    number = query.lower().removeprefix("step").strip()
    if whole := [f"step {step}: {text}" for step, text in steps if str(step) == number]:
        return "\n".join(whole)[:room]
    lowered = [text.lower() for _, text in steps]
    # A word counts for more the fewer steps have it.
    weights = {word: 1 / count for word in words if (count := sum(word in text for text in lowered))}
    scores = [sum(weight for word, weight in weights.items() if word in text) for text in lowered]
    hits = sorted((index for index, score in enumerate(scores) if score), key=lambda index: -scores[index])
    lines = []
    for index in hits[:MOST_HITS]:
        step, text = steps[index]
        rarest = max((word for word in weights if word in lowered[index]), key=weights.__getitem__)
        at, (call, _, _) = lowered[index].rfind(rarest), text.partition("\n")
        found = text[max(at - AROUND, 0) : at + 2 * AROUND]
        lines.append(f"step {step}: " + f"{call:.100} … " * (at > AROUND) + found)
    more = [f"[{len(hits) - MOST_HITS} more steps match]"] * (len(hits) > MOST_HITS)
    return "\n".join(lines + more)[:room] or f"No earlier step mentions {json.dumps(query)}."
