"""The ports for language models, in terms that belong to no provider."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.errors import Error
from skillyard.core.images import StoredImage
from skillyard.core.values import JsonObject

# The `details` of a completion's error when the provider refused, so that asking again is of no use.
REFUSAL = {"reason": "refusal"}
NO_IMAGES = "this model cannot see images"


class Usage(Struct, frozen=True):
    """Tokens that a model read and wrote."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


class Message(Struct, omit_defaults=True):
    """One message of a history. A `tool` message answers the call `call_id`.

    `opaque` holds reasoning fields by the name of the model that wrote them; only that model gets them back.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[Call] = []
    call_id: str = ""
    is_error: bool = False
    opaque: JsonObject = {}
    images: list[StoredImage] = []


class Tool(Struct, frozen=True):
    """A skill as a model is offered it: under its alias, with a simplified schema."""

    name: str
    description: str
    parameters: JsonObject


class Prompt(Struct):
    system: str
    messages: list[Message]
    tools: list[Tool] = []


class Completion(Struct):
    """A model's whole reply. With an `error` it was cut off or ambiguous, and `message` holds no calls.

    `finish_reason`, `model` and `id` are as the provider reported them, or empty.
    """

    message: Message
    usage: Usage
    error: Error | None = None
    finish_reason: str = ""
    model: str = ""
    id: str = ""


class TextListener(Protocol):
    def __call__(self, text: str, *, replace: bool = False) -> None:
        """Take the next piece of a reply. With `replace`, as after a retry, it stands for all so far."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def provider(self) -> str: ...

    @property
    def prompt_window(self) -> int:
        """Tokens left for the prompt, once room is kept for the reply."""

    @property
    def max_tools(self) -> int:
        """How many skills one turn should offer."""

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        """Raises `ModelError` once retries are spent, and `ContextOverflow` for a prompt that is too long."""

    async def aclose(self) -> None: ...


class ModelInfo(Struct, frozen=True):
    """What a model may tell of itself as its `info`: the provider's name for it, its largest image, and its server."""

    id: str
    image_bytes: int = 15_000_000
    server: tuple[str, int] | None = None


def info_of(model: Model) -> ModelInfo:
    return getattr(model, "info", None) or ModelInfo(model.name)


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Vectors stored under another name are not comparable."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector of unit length for each text. Raises `ModelError`."""


class Reranker(Protocol):
    async def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score for each text, higher for a better match. Raises `ModelError`."""


def estimate_tokens(text: str) -> int:
    """A cautious count for any tokenizer: three bytes a token is about right for JSON and CJK, and high for prose."""
    return len(text.encode("utf-8", "replace")) // 3 + 1


def leave_out_images(message: Message, reasons: Sequence[str | None]) -> Message:
    """Each image that is given a reason is replaced by a line that names its file."""
    if not any(reasons):
        return message
    pairs = list(zip(message.images, reasons, strict=True))
    lines = [f"[The image {image.path} is not shown: {reason}.]" for image, reason in pairs if reason]
    kept = [image for image, reason in pairs if not reason]
    return replace(message, text="\n".join(filter(None, [message.text, *lines])), images=kept)
