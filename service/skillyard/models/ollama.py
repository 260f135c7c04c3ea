"""Ollama cuts a prompt that is too long without saying so, and a request cannot set its window. So we ask for it."""

import msgspec

from skillyard.models.endpoint import Endpoint
from skillyard.models.settings import ModelSettings

PORT = 11434
FINGERPRINT = "fp_ollama"
DEFAULT_WINDOW = 4096


class _Loaded(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded]


async def loaded_window(endpoint: Endpoint, settings: ModelSettings) -> int | None:
    """The window of a model that has just replied. A cloud model always has its largest, which is given as None."""
    name = settings.model.lower()
    try:
        running = msgspec.json.decode(await endpoint.get("/api/ps"), type=_Running).models
    except msgspec.DecodeError:
        running = []
    for model in running:
        if model.name.lower() in (name, f"{name}:latest") and model.context_length > 0:
            return model.context_length
    is_cloud = name.endswith((":cloud", "-cloud")) or endpoint.url.host == "ollama.com"
    return settings.window or (None if is_cloud else DEFAULT_WINDOW)
