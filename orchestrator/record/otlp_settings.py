"""What the OTEL_* variables ask for, read without loading the SDK."""

import contextlib
import os
from collections.abc import Callable, Iterator

from orchestrator.errors import InvalidInput
from orchestrator.record.events import Entry


def setting(signal: str, name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def endpoint(signal: str) -> str | None:
    """Where TRACES, METRICS or LOGS go. Unlike the SDK, we send nothing unless a variable asks for it."""
    exporter = os.environ.get(f"OTEL_{signal}_EXPORTER", "")
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or (exporter and "otlp" not in exporter):
        return None
    return setting(signal, "ENDPOINT") or ("http://localhost:4318" if exporter else None)


def captures_content() -> bool:
    choice = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return choice.upper() in ("SPAN_ONLY", "SPAN_AND_EVENT", "TRUE")


@contextlib.contextmanager
def exporting(warn: Callable[[str], None]) -> Iterator[list[Callable[[Entry], None]]]:
    """The listeners that send traces and metrics, if any are asked for."""
    if not (endpoint("TRACES") or endpoint("METRICS")):
        yield []
        return
    from orchestrator.record.otlp import Telemetry

    try:
        telemetry = Telemetry()
    except ValueError as error:
        raise InvalidInput(f"the OTEL_* variables: {error}") from None
    try:
        yield [telemetry.listener]
    finally:
        if problem := telemetry.close():
            hint = " Only http/protobuf is spoken, not gRPC." * (setting("TRACES", "PROTOCOL") == "grpc")
            warn(f"Some telemetry was not exported; the record is whole. {problem:.200}{hint}")
