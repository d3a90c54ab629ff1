"""Turns events into OpenTelemetry spans and metrics. All names that we export are in this module."""

import json
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode

from orchestrator.errors import Phase
from orchestrator.record import events
from orchestrator.record.status import Status, opening
from orchestrator.spec.data import Json

SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600]
TOKENS = [4**power for power in range(12)]


class RunIds(RandomIdGenerator):
    """Gives a Run's trace the id that its status names."""

    trace_id = span_id = 0

    def generate_span_id(self) -> int:
        span_id, self.span_id = self.span_id, 0
        return span_id or super().generate_span_id()

    def generate_trace_id(self) -> int:
        return self.trace_id


@dataclass
class Trace:
    root: Span
    name: str
    status: Status
    models: dict[str, Json] = field(default_factory=dict)
    tools: dict[str, Span] = field(default_factory=dict)
    unsent: list[Json] = field(default_factory=list)
    """Messages that the agent's next request adds."""


def nanoseconds(entry: events.Entry, earlier: float = 0) -> int:
    return round((entry.time.timestamp() - earlier) * 1e9)


def present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}


def usage_attributes(usage: events.Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "orchestrator.cost_usd": usage.cost_usd,
    }


class Spans:
    def __init__(self, tracer: trace.Tracer, ids: RunIds, meter: Meter, with_content: bool) -> None:
        self.tracer, self.ids, self.with_content = tracer, ids, with_content
        self.traces: dict[str, Trace] = {}

        def histogram(name: str, unit: str = "s") -> Any:
            bounds = SECONDS if unit == "s" else TOKENS
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        self.run_duration = histogram("gen_ai.invoke_agent.duration")
        self.tool_duration = histogram("gen_ai.execute_tool.duration")
        self.model_duration = histogram("gen_ai.client.operation.duration")
        self.tokens = histogram("gen_ai.client.token.usage", "{token}")
        self.cost = meter.create_counter("orchestrator.cost", "{USD}")
        self.decisions = meter.create_counter("orchestrator.gate.decisions", "{decision}")
        self.runs = meter.create_counter("orchestrator.runs", "{run}")

    def __call__(self, entry: events.Entry) -> None:
        if isinstance(event := entry.event, events.RunCreated | events.Resumed):
            self.begin(entry)
        run = self.traces[entry.run_id]
        run.status.apply(entry)
        if handler := getattr(self, f"on_{type(event).__name__}", None):
            handler(run, entry, event)

    def content(self, attributes: Json) -> Json:
        """Anything that a user, a model or a sandbox wrote."""
        if not self.with_content:
            return {}
        return {name: value if isinstance(value, str) else json.dumps(value) for name, value in attributes.items()}

    def start(self, parent: Span, name: str, at: int, attributes: Json, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        return self.tracer.start_span(name, trace.set_span_in_context(parent), kind, present(attributes), start_time=at)

    def end(self, span: Span, entry: events.Entry, error: str | None = None) -> None:
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(nanoseconds(entry))

    def begin(self, entry: events.Entry) -> None:
        metadata, status = opening(entry)
        # The root's id is fixed too, so that a controller which takes over completes the same trace.
        self.ids.trace_id, self.ids.span_id = int(status.trace_id, 16), int(status.trace_id[:16], 16)
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": metadata["name"],
            "gen_ai.conversation.id": entry.run_id,
            **{f"orchestrator.label.{key}": value for key, value in metadata.get("labels", {}).items()},
        }
        root = self.tracer.start_span(
            f"invoke_agent {metadata['name']}",
            Context(),
            attributes=attributes,
            start_time=round((status.created_at or entry.time).timestamp() * 1e9),
        )
        self.traces[entry.run_id] = Trace(root, metadata["name"], status)

    def on_RunPinned(self, run: Trace, entry: events.Entry, event: events.RunPinned) -> None:
        run.models = event.models
        pins = {
            "gen_ai.request.model": event.models.get("agent", {}).get("model"),
            "orchestrator.backend": event.backend,
            "orchestrator.image.digest": event.image_digest,
            "orchestrator.policy.digest": event.policies[0]["digest"],
            "orchestrator.replay": event.replay,
            "orchestrator.skills": list(event.skills) or None,
        }
        run.root.set_attributes(present(pins))

    def on_SandboxStarted(self, run: Trace, entry: events.Entry, event: events.SandboxStarted) -> None:
        attributes = {f"orchestrator.protection.{name}": held for name, held in event.protections.items()}
        self.end(
            self.start(run.root, f"start_sandbox {event.purpose}", nanoseconds(entry, event.seconds), attributes), entry
        )

    def on_Prompted(self, run: Trace, entry: events.Entry, event: events.Prompted) -> None:
        run.unsent.append({"role": event.role, "parts": [{"type": "text", "content": event.text}]})

    def on_ModelReplied(self, run: Trace, entry: events.Entry, event: events.ModelReplied | events.ModelFailed) -> None:
        error = "model_error" if isinstance(event, events.ModelFailed) else None
        labels = present(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "replay" if "replay" in run.models.get(event.role, {}) else "openai",
                "gen_ai.request.model": event.model,
                "orchestrator.role": event.role,
                "orchestrator.tier": getattr(event, "tier", None),
            }
        )
        attributes = {**labels, "gen_ai.conversation.id": entry.run_id, **usage_attributes(event.usage)}
        if isinstance(event, events.ModelReplied):
            calls = [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in event.calls]
            parts = [{"type": "text", "content": event.text}] * bool(event.text) + calls
            messages = {
                "gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": event.finish_reason}]
            }
            if event.role == "agent":
                messages["gen_ai.input.messages"], run.unsent = run.unsent, []
            attributes |= {
                "gen_ai.response.id": event.response_id,
                "gen_ai.response.finish_reasons": [event.finish_reason],
            }
            attributes |= self.content(messages)
        span = self.start(
            run.root, f"chat {event.model}", nanoseconds(entry, event.seconds), attributes, SpanKind.CLIENT
        )
        self.end(span, entry, error)
        self.model_duration.record(event.seconds, labels | present({"error.type": error}))
        self.tokens.record(event.usage.input_tokens, {**labels, "gen_ai.token.type": "input"})
        self.tokens.record(event.usage.output_tokens, {**labels, "gen_ai.token.type": "output"})
        if event.usage.cost_usd is not None:
            self.cost.add(event.usage.cost_usd, labels)

    on_ModelFailed = on_ModelReplied

    def on_CallDecided(self, run: Trace, entry: events.Entry, event: events.CallDecided) -> None:
        started = nanoseconds(entry, event.seconds)
        tool = "unknown" if event.rule == events.UNKNOWN_TOOL else event.tool  # a name that the model made up
        if event.origin != "exec":
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": tool,
                "gen_ai.tool.type": "extension" if "/" in tool else "function",
                "gen_ai.tool.call.id": event.call_id,
                "gen_ai.agent.name": run.name,
                "gen_ai.conversation.id": entry.run_id,
                **self.content({"gen_ai.tool.call.arguments": event.arguments}),
            }
            run.tools[event.call_id] = self.start(run.root, f"execute_tool {tool}", started, attributes)
        labels = {
            "orchestrator.gate.decision": event.decision,
            "orchestrator.gate.allowed": event.allowed,
            "orchestrator.gate.by": event.by if event.by in ("policy", "judge", "gate") else "person",
            "orchestrator.gate.origin": event.origin,
        }
        details = {
            **labels,
            "orchestrator.gate.rule": event.rule,
            **self.content({"orchestrator.gate.reason": event.reason}),
        }
        self.end(self.start(run.tools.get(event.call_id, run.root), f"gate {tool}", started, details), entry)
        self.decisions.add(1, labels)

    def on_ToolReturned(self, run: Trace, entry: events.Entry, event: events.ToolReturned) -> None:
        if self.with_content:
            run.unsent.append(
                {
                    "role": "tool",
                    "parts": [{"type": "tool_call_response", "id": event.call_id, "response": event.output}],
                }
            )
        if span := run.tools.pop(event.call_id, None):
            span.set_attributes(
                present(
                    {"process.exit.code": event.exit_code, **self.content({"gen_ai.tool.call.result": event.output})}
                )
            )
            self.end(span, entry, "refused" if not event.ran else "tool_error" if event.failed else None)
            if event.ran:
                self.tool_duration.record(event.seconds, {"gen_ai.tool.name": event.tool})

    def on_CheckRan(self, run: Trace, entry: events.Entry, event: events.CheckRan) -> None:
        text = self.content({"orchestrator.check.name": event.check, "orchestrator.check.detail": event.detail})
        span = self.start(
            run.root, "check", nanoseconds(entry, event.seconds), {"orchestrator.check.passed": event.passed, **text}
        )
        self.end(span, entry, None if event.passed else "CheckFailed")

    def on_Reviewed(self, run: Trace, entry: events.Entry, event: events.Reviewed) -> None:
        attributes = {
            "orchestrator.review.approved": event.approved,
            **self.content({"orchestrator.review.reason": event.reason}),
        }
        span = self.start(run.root, "review", nanoseconds(entry, event.seconds), attributes)
        self.end(span, entry, None if event.approved else "ReviewRejected")

    def on_RunEnded(self, run: Trace, entry: events.Entry, event: events.RunEnded) -> None:
        for span in run.tools.values():
            self.end(span, entry, "interrupted")
        labels = {"orchestrator.phase": str(event.phase), "orchestrator.reason": event.reason}
        text = self.content({"orchestrator.message": event.message, "orchestrator.report": event.report})
        run.root.set_attributes(present({**labels, **usage_attributes(run.status.usage), **text}))
        self.end(run.root, entry, None if event.phase is Phase.Succeeded else event.reason)
        self.run_duration.record(run.status.seconds, labels)
        self.runs.add(1, labels)
        del self.traces[entry.run_id]
