"""What differs between providers and can be said as data."""

import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from skillyard.core.errors import SettingsError
from skillyard.models.settings import ModelSettings


@dataclass(frozen=True)
class Profile:
    """The defaults suit an unknown server that follows OpenAI. `provider` is its name in the GenAI conventions."""

    provider: str = "openai"
    window: int = 32_768
    reply_tokens: int = 4096
    max_tools: int = 32
    timeout: float = 120
    # The largest image that it takes, or 0 if it takes none.
    image_bytes: int = 15_000_000
    # Ollama ignores the newer name without an error, so unknown servers get it only after refusing the older one.
    length_field: str = "max_tokens"
    # It refuses a history with a reply that lacks `reasoning_content`, or with a call that lacks a thought signature.
    needs_reasoning: bool = False
    needs_signatures: bool = False

    def with_settings(self, settings: ModelSettings) -> "Profile":
        window = settings.window or self.window
        reply_tokens = settings.reply_tokens or min(self.reply_tokens, max(1, window // 4))
        if reply_tokens >= window:
            raise SettingsError(
                f"reply_tokens ({reply_tokens}) leaves no room for a prompt in the window ({window}) "
                f"of {settings.spec}. Lower it, or raise window."
            )
        return replace(
            self,
            window=window,
            reply_tokens=reply_tokens,
            max_tools=settings.max_tools or self.max_tools,
            timeout=settings.timeout or self.timeout,
            image_bytes=self.image_bytes if settings.images else 0,
        )


OPENAI = Profile(window=128_000, reply_tokens=16_384, timeout=300, length_field="max_completion_tokens")
# Its limit is 5 MB of base64.
ANTHROPIC = Profile("anthropic", window=200_000, reply_tokens=8192, timeout=300, image_bytes=5 * 2**20 * 3 // 4)
LOCAL = Profile("local", window=8192, reply_tokens=1024, max_tools=6, timeout=600, image_bytes=0)

_BY_HOST = {
    r"([\w-]+\.)?api\.openai\.com": OPENAI,
    r"generativelanguage\.googleapis\.com": Profile("gcp.gemini", needs_signatures=True),
    r"api\.deepseek\.com": Profile("deepseek", needs_reasoning=True),
}
# Gateways pass these models' rules on.
_BY_MODEL = {
    r"gemini-(?![12]\b)": Profile(needs_signatures=True),
    r"deepseek-(v[4-9]|reasoner)": Profile(needs_reasoning=True),
}


def compatible_profile(url: str, model: str) -> Profile:
    """The profile of a server that speaks one of OpenAI's APIs."""
    host = urlsplit(url).hostname or ""
    matches = [profile for pattern, profile in _BY_HOST.items() if re.fullmatch(pattern, host)]
    matches += [profile for pattern, profile in _BY_MODEL.items() if re.search(pattern, model.lower())]
    return matches[0] if matches else Profile()
