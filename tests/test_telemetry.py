import json
import socket

import pytest

from tests.support.project import eventually
from tests.support.servers import Collector, finish, shell


@pytest.fixture
def collector(monkeypatch):
    with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def run_with_content(project):
    project.model.script(
        shell("echo canary-output"), shell("rm -rf canary-path"), shell("sudo canary"), finish("canary-report")
    )
    return project.json("run", project.manifests(task="canary-task", checks=[{"command": "echo canary-check"}]))[0][
        "status"
    ]


def test_one_trace_per_run_with_no_content(project, collector):
    status = run_with_content(project)
    spans = {span.span_id: span for span in collector.spans}
    assert {span.trace_id.hex() for span in spans.values()} == {status["traceId"]}
    pairs = {(spans[span.parent_span_id].name if span.parent_span_id else None, span.name) for span in spans.values()}
    children = ["chat scripted", "execute_tool shell", "check", "review", "start_sandbox task", "start_sandbox check"]
    assert pairs == {
        (None, "invoke_agent job"),
        ("execute_tool shell", "gate shell"),
        *(("invoke_agent job", name) for name in children),
    }
    chats = [attributes(span) for span in spans.values() if span.name == "chat scripted"]
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == status["usage"]["inputTokens"] == 600
    assert {chat["orchestrator.role"] for chat in chats} == {"agent", "commandJudge", "resultJudge"}
    gates = [attributes(span)["orchestrator.gate.decision"] for span in spans.values() if span.name == "gate shell"]
    assert gates == ["allow", "judge", "deny", "allow"]
    totals = {
        name: sum(p.as_double or p.as_int for p in metric.sum.data_points) for name, metric in collector.metrics.items()
    }
    assert (totals["orchestrator.cost"], totals["orchestrator.gate.decisions"]) == (pytest.approx(0.0012), 4)
    assert {
        "gen_ai.client.token.usage",
        "gen_ai.client.operation.duration",
        "gen_ai.invoke_agent.duration",
    } <= totals.keys()
    assert not any(b"canary" in request.body for request in collector.seen)


def test_content_goes_out_on_opt_in_but_secrets_never(project, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    monkeypatch.setenv("OPENAI_API_KEY", "canary-output")
    run_with_content(project)
    sent = b"".join(request.body for request in collector.seen)
    assert all(text in sent for text in (b"canary-task", b"canary-report", b"echo [redacted]"))
    assert b"canary-output" not in sent


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "hangs"])
def test_a_collector_that_is_down_does_not_hold_up_or_fail_a_run(project, monkeypatch, listens):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{dead.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100000")  # The test would time out if this were waited for.
        assert "Some telemetry was not exported" in project.cli("run", project.manifests(script=["true"])).err


def test_logs_resume_from_the_record_after_an_outage(project, collector):
    first = project.script("true")
    project.cli("events", "--otlp")
    collector.is_down = True
    second = project.script("sudo ls", policy="default")
    project.cli("events", "--otlp", code=4)
    forwarder = project.start("events", "--otlp", "--follow")
    try:
        assert "trying again" in forwarder.stderr.readline()
        collector.is_down = False
        eventually(lambda: len(collector.logs) >= len(first.entries) + len(second.entries))
    finally:
        forwarder.kill()
        forwarder.communicate()
    assert [log.body.string_value for log in collector.logs] == [entry.line for entry in first.entries + second.entries]
    assert {log.trace_id.hex() for log in collector.logs} == {first.status.trace_id, second.status.trace_id}
    assert [json.loads(log.body.string_value)["type"] for log in collector.logs if log.severity_number == 13] == [
        "CallDecided"
    ]
