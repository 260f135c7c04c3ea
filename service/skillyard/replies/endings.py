"""The finish reasons by which providers say that a reply is not whole."""

from skillyard.core.values import Json

_CUT_OFF = {
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "continuation"), "it reached the limit on its length"
    ),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "it filled the model's window"),
    "too_many_tool_calls": "it reached the limit on its calls",
}
_FILTERS = (
    *("content_filter", "content_filtered", "guardrail_intervened", "error_toxic", "sensitive"),
    *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor", "escalation"),
    *("image_safety", "image_prohibited_content", "image_recitation"),
)
_WITHHELD = {
    **dict.fromkeys(_FILTERS, "the provider's content filter stopped it"),
    **dict.fromkeys(("refusal", "pup_limited_disabled", "missing_thought_signature"), "the provider refused to go on"),
}
_BROKEN = (
    *("error", "abort", "timeout", "server_timeout", "network_error", "insufficient_system_resource"),
    *("other", "image_other", "no_image", "schema_enforcement_failed", "unexpected_tool_call"),
    *("malformed_function_call", "malformed_response", "malformed_model_output", "malformed_tool_use"),
)


def why_cut_off(reason: Json) -> str | None:
    return _CUT_OFF.get(_plain(reason))


def why_withheld(reason: Json) -> str | None:
    return _WITHHELD.get(_plain(reason))


def is_broken(reason: Json) -> bool:
    """The server gave up or the model wrote nonsense, and the same request may well succeed."""
    return _plain(reason) in _BROKEN


def _plain(reason: Json) -> str:
    """Gemini's and Cohere's reasons are in capitals."""
    return reason.lower() if isinstance(reason, str) else ""
