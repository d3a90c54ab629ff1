"""A replica's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from orchestrator.record import events
from orchestrator.record.status import opening


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.runs = Counter("orchestrator_runs", "Runs that ended", ["tenant", "phase", "reason"], registry=registry)
        self.tokens = Counter("orchestrator_tokens", "Tokens", ["tenant", "role"], registry=registry)
        self.cost = Counter("orchestrator_cost_usd", "Dollars", ["tenant", "role"], registry=registry)
        self.decisions = Counter(
            "orchestrator_decisions", "Of the gate", ["tenant", "decision", "allowed"], registry=registry
        )
        self.starts = Histogram("orchestrator_sandbox_start_seconds", "Until a sandbox is ready", registry=registry)
        self.active = Gauge("orchestrator_active_runs", "Runs in this replica", registry=registry)
        self.warm = Gauge("orchestrator_warm_pods", "Ready in this replica's pools", registry=registry)
        self.queued = Gauge("orchestrator_queued_runs", "The same on every replica", ["tenant"], registry=registry)
        self.tenants: dict[str, str] = {}

    def __call__(self, entry: events.Entry) -> None:
        match event := entry.event:
            case events.RunCreated() | events.Resumed():
                self.tenants[entry.run_id] = opening(entry)[0].get("namespace", "")
            case events.ModelReplied() | events.ModelFailed():
                self.tokens.labels(self.tenants[entry.run_id], event.role).inc(event.usage.tokens)
                self.cost.labels(self.tenants[entry.run_id], event.role).inc(event.usage.cost_usd or 0)
            case events.CallDecided():
                self.decisions.labels(self.tenants[entry.run_id], event.decision, str(event.allowed).lower()).inc()
            case events.SandboxStarted():
                self.starts.observe(event.seconds)
            case events.RunEnded():
                self.runs.labels(self.tenants.pop(entry.run_id), event.phase, event.reason).inc()
