"""Spans under the GenAI conventions. With no tracer provider set, none is made at all."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import msgspec
from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.skills import Skill
from skillyard.core.values import Json

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_NO_SPAN = nullcontext(trace.INVALID_SPAN)
_tracer = trace.get_tracer("skillyard")
_seen_tracing = False


def is_tracing() -> bool:
    """Looking costs more than a quick call does, so it is done for each request and step, and spans go by that."""
    global _seen_tracing
    _seen_tracing = _seen_tracing or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return _seen_tracing


def span(
    name: str, attributes: Mapping[str, str | int], kind: SpanKind = SpanKind.INTERNAL
) -> AbstractContextManager[Span]:
    if not _seen_tracing:
        return _NO_SPAN
    # An exception's text may hold arguments, so only error codes are recorded.
    return _tracer.start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    )


def step_span(attributes: Mapping[str, str]) -> AbstractContextManager[Span]:
    return span("step", attributes) if is_tracing() else _NO_SPAN


def note_error(span: Span, error: Error | None) -> None:
    if error is not None:
        span.set_attribute("error.type", error.code)
        span.set_status(StatusCode.ERROR, error.code)


def note_content(span: Span, attribute: str, content: Json) -> None:
    if span.is_recording() and os.environ.get(CAPTURE_VARIABLE, "").lower() in {"true", "span_only", "span_and_event"}:
        span.set_attribute(attribute, msgspec.json.encode(content).decode())


def note_call(span: Span, skill: Skill | None, arguments: Json, entry: CallResult) -> None:
    if not span.is_recording():
        return
    # A name that is no skill's came from a model, and would give spans unbounded names.
    if skill is not None:
        span.update_name(f"execute_tool {skill.name}")
        span.set_attributes({"gen_ai.tool.name": skill.name, "gen_ai.tool.type": "function"})
    span.set_attribute("skillyard.call.status", entry.status)
    note_error(span, entry.error)
    note_content(span, "gen_ai.tool.call.arguments", arguments)
    note_content(span, "gen_ai.tool.call.result", entry.result)


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers
