"""An image as each provider's input. One that cannot be shown becomes text that names its file."""

from base64 import b64encode

from skillyard.core.images import EXTENSIONS, StoredImage
from skillyard.core.values import JsonObject

_GEMINI_TYPES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")
_OLLAMA_TYPES = ("image/png", "image/jpeg", "image/webp")


def image_line(image: StoredImage) -> str:
    return f"[The image {image.path} ({image.media_type}) is in the workspace, but is not shown here.]"


def chat_image(image: StoredImage) -> JsonObject:
    """A part of a user message. Chat Completions takes no image in a tool message."""
    if url := _data_url(image):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text", "text": image_line(image)}


def responses_image(image: StoredImage) -> JsonObject:
    if url := _data_url(image):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_text", "text": image_line(image)}


def anthropic_image(image: StoredImage) -> JsonObject:
    if data := _encoded(image):
        return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": data}}
    return {"type": "text", "text": image_line(image)}


def gemini_image(image: StoredImage) -> JsonObject:
    if data := _encoded(image, _GEMINI_TYPES):
        return {"inlineData": {"mimeType": image.media_type, "data": data}}
    return {"text": image_line(image)}


def bedrock_image(image: StoredImage) -> JsonObject:
    if data := _encoded(image):
        return {"image": {"format": image.media_type.removeprefix("image/"), "source": {"bytes": data}}}
    return {"text": image_line(image)}


def ollama_image(image: StoredImage) -> str | None:
    """An entry of a message's `images`, or None if the image cannot be shown."""
    return _encoded(image, _OLLAMA_TYPES)


def _data_url(image: StoredImage) -> str | None:
    data = _encoded(image)
    return data and f"data:{image.media_type};base64,{data}"


def _encoded(image: StoredImage, taken: tuple[str, ...] = tuple(EXTENSIONS)) -> str | None:
    return b64encode(image.data).decode() if image.data and image.media_type in taken else None
