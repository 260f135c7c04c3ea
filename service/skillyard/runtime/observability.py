"""Sets up logs and the export of spans."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from opentelemetry import trace

from skillyard.core.errors import SettingsError
from skillyard.core.redaction import redact_log
from skillyard.core.telemetry import is_tracing
from skillyard.settings import Settings


class LogFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            fields |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps({name: redact_log(text) for name, text in fields.items()})
        line = f"{fields['level']:7} {fields['message']}" + (f" trace_id={fields['trace_id']}" if span.is_valid else "")
        return redact_log(f"{line}\n{fields['exception']}" if record.exc_info else line)


def configure_logs(settings: Settings, *, for_people: bool = False) -> None:
    as_json = settings.log_format == "json" or (
        settings.log_format == "auto" and not (for_people or sys.stderr.isatty())
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(LogFormatter(as_json))
    # Libraries stay at warnings: at lower levels some of them log whole addresses and bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("skillyard").setLevel(settings.log_level.upper())


def configure_tracing() -> None:
    """Export spans if the standard variables ask for it, unless the program has a tracer provider of its own."""
    has_endpoint = _variable("OTEL_EXPORTER_OTLP_ENDPOINT") or _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    exporters = set((_variable("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")).split(",")) - {"none"}
    if not exporters or _variable("OTEL_SDK_DISABLED") == "true" or is_tracing():
        return
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if exporters - {"otlp", "console"} or protocol not in {"", "http/protobuf"}:
        raise SettingsError("Spans are exported by otlp, with the protocol http/protobuf, or to the console.")

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    is_named = _variable("OTEL_SERVICE_NAME") or "service.name" in _variable("OTEL_RESOURCE_ATTRIBUTES")
    provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": "skillyard"}))
    for name in exporters:
        exporter = OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter(out=sys.stderr)
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


def flush_spans() -> None:
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        flush(3000)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
