"""Spans under the GenAI conventions. With no tracer provider set, none is made at all."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import msgspec
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.models import Completion, Message, Model, Prompt, info_of
from skillyard.core.skills import Skill
from skillyard.core.values import Json, JsonObject

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

# The conventions' names for the providers' finish reasons, as an output message gives them.
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_use"), "tool_call"),
    **dict.fromkeys(("max_tokens", "max_output_tokens"), "length"),
    "refusal": "content_filter",
}
_NO_SPAN = nullcontext(trace.INVALID_SPAN)
_tracer = trace.get_tracer("skillyard")
_seen_tracing = False


def is_tracing() -> bool:
    """Looking costs more than a quick call does, so it is done for each request and step, and spans go by that."""
    global _seen_tracing
    _seen_tracing = _seen_tracing or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return _seen_tracing


def span(
    name: str, attributes: Mapping[str, str | int], kind: SpanKind = SpanKind.INTERNAL, parent: Context | None = None
) -> AbstractContextManager[Span]:
    if not _seen_tracing:
        return _NO_SPAN
    # An exception's text may hold arguments, so only error codes are recorded.
    return _tracer.start_as_current_span(
        name, parent, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    )


def step_span(attributes: Mapping[str, str]) -> AbstractContextManager[Span]:
    return span("step", attributes) if is_tracing() else _NO_SPAN


def note_error(span: Span, error: Error | None) -> None:
    if error is not None:
        span.set_attribute("error.type", error.code)
        span.set_status(StatusCode.ERROR, error.code)


def note_content(span: Span, attribute: str, content: Json) -> None:
    if _captures_content(span):
        span.set_attribute(attribute, msgspec.json.encode(content).decode())


def _captures_content(span: Span) -> bool:
    return span.is_recording() and os.environ.get(CAPTURE_VARIABLE, "").lower() in {
        "true",
        "span_only",
        "span_and_event",
    }


def model_attributes(model: Model) -> dict[str, str | int]:
    return {"gen_ai.provider.name": model.provider, "gen_ai.request.model": info_of(model).id}


def chat_span(model: Model) -> AbstractContextManager[Span]:
    info, attributes = info_of(model), model_attributes(model) | {"gen_ai.operation.name": "chat"}
    if info.server:
        attributes["server.address"], attributes["server.port"] = info.server
    return span(f"chat {info.id}", attributes, SpanKind.CLIENT)


def note_prompt(span: Span, prompt: Prompt) -> None:
    if _captures_content(span):
        note_content(span, "gen_ai.input.messages", [_message(message) for message in prompt.messages])
        if prompt.system:
            note_content(span, "gen_ai.system_instructions", [{"type": "text", "content": prompt.system}])


def note_completion(span: Span, completion: Completion, redact: Callable[[Json], Json]) -> None:
    if not span.is_recording():
        return
    message, usage = completion.message, completion.usage
    reason = completion.finish_reason or ("error" if completion.error else "tool_call" if message.calls else "stop")
    span.set_attribute("gen_ai.response.finish_reasons", [reason])
    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
    reported = {"gen_ai.response.model": completion.model, "gen_ai.response.id": completion.id}
    span.set_attributes({name: value for name, value in reported.items() if value})
    if _captures_content(span):
        output = _message(message) | {"finish_reason": _FINISH_REASONS.get(reason, reason)}
        note_content(span, "gen_ai.output.messages", [redact(output)])


def _message(message: Message) -> JsonObject:
    """Reasoning and its signatures are left out, and an image is only named."""
    parts: list[JsonObject] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id, "response": message.text})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for call in message.calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    for image in message.images:
        parts.append({"type": "file", "modality": "image", "mime_type": image.media_type, "file_id": image.artifact_id})
    return {"role": message.role, "parts": parts}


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
