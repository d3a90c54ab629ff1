"""Which of a past Run's decisions another policy would have made differently."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.gate.programs import identify
from orchestrator.gate.rules import Policies, strictest
from orchestrator.gate.words import Word
from orchestrator.locations import WORKSPACE
from orchestrator.record import events
from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.globs import PathGlobs
from orchestrator.spec.policy import PolicySpec


@dataclass(frozen=True)
class Comparison:
    seq: int
    kind: str
    subject: str
    before: str
    after: str
    reason: str


class Judgement:
    """What a set of policies says of recorded events."""

    def __init__(self, policies: list[ResolvedPolicy]) -> None:
        self.rules = Policies(policies)
        self.protected = PathGlobs(glob for policy in policies for glob in policy.spec.files.protect)
        self.destinations = Destinations([policy.spec.network for policy in policies])

    def call(self, event: events.CallDecided) -> tuple[str, str]:
        path = str(event.arguments.get("path", "")).removeprefix(f"{WORKSPACE}/")
        if event.tool in ("write_file", "edit_file") and not path.startswith("/") and path in self.protected:
            return "deny", "files.protect"
        verdict = strictest(self.rules.explain(event.tool, event.arguments, event.cwd, event.origin == "check")[0])
        return verdict.decision, verdict.explanation

    def process(self, process: events.Process) -> tuple[str, str]:
        names = {posixpath.basename(name) for name in (process.file, *process.argv[:1])}
        verdicts = self.rules.explain_exec([identify([Word(w) for w in (name, *process.argv[1:])]) for name in names])
        return (strictest(verdicts).decision, strictest(verdicts).explanation) if verdicts else ("allow", "")

    def connection(self, event: events.ConnectionTried) -> tuple[str, str]:
        self.destinations.in_setup = "setup-" in event.call_id
        is_open = self.destinations.allows_host(event.host, event.port or 0, with_credential=bool(event.request))
        return "allow" if is_open else "deny", "network.allow"


def compare(entries: Iterable[events.Entry], policy: ResolvedPolicy, as_ceiling: bool) -> Iterator[Comparison]:
    """Every decision, changed or not. The policy replaces the Run's own, or its ceiling."""
    for entry in entries:
        match event := entry.event:
            case events.RunPinned():
                pinned = [ResolvedPolicy(p["name"], PolicySpec.model_validate(p["spec"]), []) for p in event.policies]
                old, new = Judgement(pinned), Judgement([pinned[0], policy] if as_ceiling else [policy, *pinned[1:]])
            case events.CallDecided() if event.origin != "exec" and event.rule != events.UNKNOWN_TOOL:
                yield Comparison(entry.seq, "call", event.summary, event.decision, *new.call(event))
            case events.ProcessesStarted() if not event.sandbox.startswith("mcp-"):
                for process in event.processes:
                    yield Comparison(
                        entry.seq, "exec", " ".join(process.argv), old.process(process)[0], *new.process(process)
                    )
            case events.ConnectionTried(via="proxy") if not event.sandbox.startswith("mcp-"):
                yield Comparison(
                    entry.seq, "connection", event.target, old.connection(event)[0], *new.connection(event)
                )
