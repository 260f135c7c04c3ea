"""How models are chosen and reached."""

import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from skillyard.core.errors import SettingsError

OPENAI_URL = "https://api.openai.com/v1"

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Retries = Annotated[int, Meta(ge=0)]


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A language model. A limit that is left out takes the default of the spec's provider."""

    spec: str
    url: str | None = None
    api_key_env: str | None = None
    text_mode: bool = False
    window: Count | None = None
    reply_tokens: Count | None = None
    max_tools: Count | None = None
    timeout: Seconds | None = None
    retries: Retries = 3
    extra_body: dict[str, Any] = {}
    headers: dict[str, str] = {}
    images: bool = True

    @property
    def model(self) -> str:
        """The provider's own name for it."""
        return self.spec.partition(":")[2] or self.spec


class EmbeddingSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A model that turns texts into vectors."""

    spec: str = "local"
    url: str | None = None
    api_key_env: str | None = None
    timeout: Seconds = 60
    retries: Retries = 3


def base_url(settings: ModelSettings | EmbeddingSettings, default: str) -> str:
    if not settings.url:
        return default
    try:
        parts = urlsplit(settings.url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not settings.url.isprintable() or " " in settings.url:
        raise SettingsError(f"The url of {settings.spec} must be an HTTP address such as http://127.0.0.1:11434/v1.")
    return settings.url


def api_key(settings: ModelSettings | EmbeddingSettings, default_variable: str) -> str:
    """Empty for a server of the user's own that is given no key, or whose `api_key_env` is empty."""
    if settings.url and settings.api_key_env == "":
        return ""
    variable = settings.api_key_env or default_variable
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"{variable} holds characters that no API key has. Copy the key again.")
    if key or (settings.url and not settings.api_key_env):
        return key
    if not (variable.isidentifier() and variable.isupper()):
        # The key itself may have been pasted here, so it is not repeated.
        raise SettingsError(f"api_key_env of {settings.spec} must be the name of an environment variable that is set.")
    advice = "" if settings.api_key_env else ", or give the url of a server that needs none"
    raise SettingsError(f"{settings.spec} needs an API key. Set the environment variable {variable}{advice}.")


def extra_headers(settings: ModelSettings) -> dict[str, str]:
    for name, value in settings.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise SettingsError(f"The headers of {settings.spec} have a name that HTTP does not allow.")
        if not (value.isascii() and value.strip().isprintable()):
            raise SettingsError(f"The header {name} of {settings.spec} must be one line of ASCII text.")
    return {name.lower(): value.strip() for name, value in settings.headers.items()}
