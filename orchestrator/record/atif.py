"""A Run as a trajectory in ATIF, the format that Harbor's tools read."""

import json

from orchestrator.record import events
from orchestrator.record.status import Status
from orchestrator.spec.data import Json


def arguments_of(call: events.ToolCall) -> Json:
    try:
        return dict(**json.loads(call.arguments))
    except (ValueError, TypeError, RecursionError):
        return {"unparsed": call.arguments}


def agent_step(reply: events.ModelReplied) -> Json:
    usage = reply.usage
    metrics = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
    }
    step = {
        "source": "agent",
        "model_name": reply.model,
        "message": reply.text,
        "metrics": {**metrics, "cost_usd": usage.cost_usd},
    }
    if reply.reasoning:
        step["reasoning_content"] = next(iter(reply.reasoning.values()))
    calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": arguments_of(c)} for c in reply.calls]
    return step | ({"tool_calls": calls} if calls else {})


def trajectory(entries: list[events.Entry], status: Status) -> Json:
    """The format refuses unknown keys, so the gate's decisions and the checks go under `extra`."""
    steps: list[Json] = []
    by_call: dict[str, Json] = {}
    agent, verification = {"name": "orchestrator", "version": "unknown", "model_name": status.model}, []
    for entry in entries:
        step: Json | None = None
        match event := entry.event:
            case events.RunPinned():
                agent["version"] = event.version
            case events.Prompted():
                step = {"source": event.role, "message": event.text}
            case events.Condensed():
                step = {"source": "system", "message": event.text.strip(), "extra": {"condensed": True}}
            case events.ModelReplied(role="agent"):
                by_call |= dict.fromkeys((call.id for call in event.calls), step := agent_step(event))
            case events.CallDecided():
                if event.origin == "script":
                    call = {"tool_call_id": event.call_id, "function_name": event.tool, "arguments": event.arguments}
                    step = by_call[event.call_id] = {"source": "agent", "message": "", "tool_calls": [call]}
                decision = event.dump(include={"call_id", "tool", "decision", "allowed", "by", "reason"})
                by_call.get(event.call_id, {}).setdefault("extra", {}).setdefault("decisions", []).append(decision)
            case events.ToolReturned():
                results = by_call.get(event.call_id, {}).setdefault("observation", {"results": []})["results"]
                results.append({"source_call_id": event.call_id, "content": event.output})
            case events.CheckRan() | events.Reviewed():
                verification.append(event.dump())
        if step:
            step |= {"step_id": len(steps) + 1, "timestamp": entry.time.isoformat()}
            steps.append(step)
    usage = status.usage
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": status.id,
        "agent": agent,
        "steps": steps or [{"step_id": 1, "source": "system", "message": status.message}],  # The format needs one.
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_tokens,
            "total_cost_usd": usage.cost_usd,
            "total_steps": len(steps),
        },
        "extra": {**status.dump(include={"phase", "reason", "solved", "replay"}), "verification": verification},
    }
