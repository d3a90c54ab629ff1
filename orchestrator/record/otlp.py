"""Export over OTLP, set up by the standard OTEL_* variables. A collector that is down never holds up a Run."""

import json
import logging
import os
import threading
import time
from collections.abc import Sequence
from datetime import datetime

from opentelemetry._logs import LogRecord, SeverityNumber
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import ReadableLogRecord
from opentelemetry.sdk._logs.export import LogRecordExportResult
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from orchestrator.record.otlp_settings import captures_content, endpoint
from orchestrator.record.spans import RunIds, Spans
from orchestrator.record.status import Status

SCOPE = "orchestrator"
FLUSH_SECONDS = 1.0


def resource() -> Resource:
    found = Resource.create()
    is_named = not str(found.attributes["service.name"]).startswith("unknown_service")
    return found if is_named else found.merge(Resource({"service.name": SCOPE}))


class Troubles(logging.Handler):
    """Keeps the SDK's complaints off the terminal, and remembers the first."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.first = ""
        logger = logging.getLogger("opentelemetry")
        logger.addHandler(self)
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        if "exporter" in record.name:
            self.first = self.first or record.getMessage()


class Telemetry:
    def __init__(self) -> None:
        self.troubles, ids = Troubles(), RunIds()
        self.tracers = TracerProvider(resource=resource(), id_generator=ids, shutdown_on_exit=False)
        if endpoint("TRACES"):
            queue = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else 20_000
            self.tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queue))
        readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if endpoint("METRICS") else []
        self.meters = MeterProvider(readers, resource(), shutdown_on_exit=False)
        self.listener = Spans(self.tracers.get_tracer(SCOPE), ids, self.meters.get_meter(SCOPE), captures_content())

    def close(self) -> str:
        """Sends what is left, and gives up at the first failure or after a second. Returns what went wrong."""
        threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in (self.tracers, self.meters)]
        give_up = time.monotonic() + FLUSH_SECONDS
        for thread in threads:
            thread.start()
        # Traces get their chance even where the receiver takes no metrics.
        while (
            threads[0].is_alive()
            if "metrics" in self.troubles.first
            else not self.troubles.first and any(t.is_alive() for t in threads)
        ):
            if time.monotonic() > give_up:
                return f"the collector did not answer within {FLUSH_SECONDS:g} s"
            time.sleep(0.005)
        return self.troubles.first


class LogExport:
    """Stored events as OTLP logs: the body is the event's line."""

    def __init__(self) -> None:
        self.troubles, self.exporter, self.resource = Troubles(), OTLPLogExporter(), resource()

    def send(self, rows: Sequence[tuple[int, str]]) -> bool:
        records = [ReadableLogRecord(log_record(*row), self.resource, InstrumentationScope(SCOPE)) for row in rows]
        return self.exporter.export(records) is LogRecordExportResult.SUCCESS


def log_record(cursor: int, line: str) -> LogRecord:
    fields = json.loads(line)
    is_refusal = fields["data"].get("allowed") is False
    record = LogRecord(
        timestamp=round(datetime.fromisoformat(fields["time"]).timestamp() * 1e9),
        severity_number=SeverityNumber.WARN if is_refusal else SeverityNumber.INFO,
        event_name=f"orchestrator.{fields['type']}",
        body=line,
        attributes={
            "orchestrator.run.id": fields["run"],
            "orchestrator.seq": fields["seq"],
            "orchestrator.cursor": cursor,
        },
    )
    record.trace_id = int(Status.new(fields["run"]).trace_id, 16)
    return record
