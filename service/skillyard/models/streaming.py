"""What the providers share: a request, sent again with less when the server refuses a part of it."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from msgspec.structs import replace

from skillyard.agent.sizes import prompt_size
from skillyard.core.errors import ContextOverflow, ModelError
from skillyard.core.models import (
    Completion,
    Message,
    ModelInfo,
    Prompt,
    TextListener,
    Usage,
    estimate_tokens,
    leave_out_images,
)
from skillyard.core.values import JsonObject
from skillyard.models import ollama
from skillyard.models.draft import Draft, mended, read_into
from skillyard.models.endpoint import Endpoint
from skillyard.models.profiles import Profile
from skillyard.models.settings import ModelSettings, extra_headers
from skillyard.replies import structured_calls

logger = logging.getLogger(__name__)

_ABOUT_IMAGES = re.compile(r"image|\bvision|multi-?modal", re.IGNORECASE)
_IMAGES_TRIED_SINGLY = 4
_REMEMBERED_IMAGES = 4096


class StreamingModel(ABC):
    """A subclass writes one API's requests and reads its replies."""

    path: str
    # Fields that a request can do without, each with a pattern for the errors that refuse it.
    optional_fields: ClassVar[dict[str, str]] = {}
    # A pattern for the errors that refuse the reasoning in a history.
    refused_reasoning = ""

    def __init__(self, name: str, settings: ModelSettings, profile: Profile, url: str, key: str) -> None:
        self._settings = settings
        self._profile = profile = profile.with_settings(settings)
        headers = extra_headers(settings)
        self._endpoint = Endpoint(
            url,
            self._path(url),
            secrets=[key, *(value.rpartition(" ")[2] for value in headers.values())],
            headers=self._headers(key) | headers,
            timeout=profile.timeout,
            retries=settings.retries,
        )
        self._omitted_fields: set[str] = set()
        self._refused_images: dict[str, None] = {}
        self.name = name
        self.provider = profile.provider
        self.prompt_window = profile.window - profile.reply_tokens
        self.max_tools = profile.max_tools
        address = self._endpoint.url
        port = address.port or (443 if address.scheme == "https" else 80)
        self.info = ModelInfo(settings.model, profile.image_bytes, (address.host, port))

    @abstractmethod
    def _body(self, prompt: Prompt) -> JsonObject: ...

    @abstractmethod
    def _draft(self, body: JsonObject) -> Draft: ...

    def _path(self, url: str) -> str:
        return self.path

    def _headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _adapt(self, refusal: str) -> None:
        """Learn from the words of a refused request, so that later requests differ."""
        self._omitted_fields |= {name for name, words in self.optional_fields.items() if re.search(words, refusal)}

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        restarts = [n for n, message in enumerate(prompt.messages) if self._reasoning_of(message).get("restart")]
        prompt = _without_images(_without_reasoning(prompt, max(restarts, default=0)), self._refused_images)
        return await self._endpoint.retrying(lambda: self._attempt_with_images(prompt, on_text))

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _reasoning_of(self, message: Message) -> JsonObject:
        """A name may have been given to another model since the message was stored."""
        stored = message.opaque.get(self.name)
        return stored if isinstance(stored, dict) and stored.get("spec") == self._settings.spec else {}

    def _request(self, prompt: Prompt, restart: bool) -> JsonObject:
        body = self._body(prompt) | dict.fromkeys(self._omitted_fields) | self._settings.extra_body
        return {key: value for key, value in body.items() if value is not None}

    async def _attempt_with_images(self, prompt: Prompt, on_text: TextListener) -> Completion:
        """A refusal seldom says which image it means, so the newest are left out one by one, and then all."""
        images = [image.artifact_id for message in prompt.messages for image in message.images]
        singly = [[image] for image in images[::-1][:_IMAGES_TRIED_SINGLY]] if len(images) > 1 else []
        for left_out in [], *singly, images:
            try:
                completion = await self._attempt(_without_images(prompt, left_out), on_text)
            except ModelError as error:
                if left_out == images or not _may_refuse_images(error):
                    raise
            else:
                break
        self._refused_images = dict.fromkeys([*self._refused_images, *left_out][-_REMEMBERED_IMAGES:])
        return completion

    async def _attempt(self, prompt: Prompt, on_text: TextListener, restart: bool = False) -> Completion:
        """With `restart`, the provider has refused the history's reasoning, which is then left out for good."""
        body = self._request(prompt, restart)
        draft = self._draft(body)
        pieces: list[str] = []

        def show(text: str) -> None:
            if text:
                pieces.append(text)
                on_text(mended(text))

        try:
            async with self._endpoint.post(body) as (response, still_alive):
                await read_into(self._endpoint, response, draft, show, still_alive)
            if draft.fingerprint == ollama.FINGERPRINT or self._endpoint.url.port == ollama.PORT:
                await self._check_ollama_window(prompt)
        except ModelError as error:
            if pieces:
                on_text("", replace=True)
            if error.details["reason"] != "status" or error.details["status"] not in (400, 422):
                raise
            self._adapt(error.message.lower())
            about_reasoning = self.refused_reasoning and re.search(self.refused_reasoning, error.message.lower())
            if about_reasoning and self._request(prompt, restart) == body:
                prompt, restart = _without_reasoning(prompt, len(prompt.messages)), True
            if self._request(prompt, restart) == body:
                raise
            return await self._attempt(prompt, on_text, restart)
        text = mended("".join(pieces))
        if text != "".join(map(mended, pieces)):
            on_text(text, replace=True)
        return self._completion(prompt, draft, text, restart)

    async def _check_ollama_window(self, prompt: Prompt) -> None:
        profile, before = self._profile, self.prompt_window
        window = await ollama.loaded_window(self._endpoint, self._settings) or profile.window
        self.prompt_window = min(profile.window - profile.reply_tokens, window - min(profile.reply_tokens, window // 4))
        problem = f"Ollama gives {self.info.id} a window of {window} tokens. Set OLLAMA_CONTEXT_LENGTH there for more."
        if self.prompt_window < before:
            logger.warning("%s", problem)
        if prompt_size(prompt) > window:
            raise ContextOverflow(f"The prompt is too long. {problem}", details={"reason": "context_overflow"})

    def _completion(self, prompt: Prompt, draft: Draft, text: str, restart: bool) -> Completion:
        raw = [
            (mended(id), mended(name), mended(arguments) if isinstance(arguments, str) else arguments)
            for id, name, arguments in draft.calls()
        ]
        reasoning = draft.reasoning() | ({"restart": True} if restart else {})
        usage = Usage(
            draft.input_tokens or prompt_size(prompt),
            draft.output_tokens or estimate_tokens(f"{text}{raw or ''}{reasoning or ''}"),
        )
        message, error = Message("assistant", text), draft.why_unusable(text, self._profile.reply_tokens)
        if error is None:
            calls, error = structured_calls(raw, False)
        if error is None:
            opaque = {self.name: {"spec": self._settings.spec, **reasoning}} if reasoning else {}
            message = Message("assistant", text, calls, opaque=opaque)
        return Completion(message, usage, error, draft.stop_reason, draft.model, draft.id)


def _without_reasoning(prompt: Prompt, end: int) -> Prompt:
    bare = [replace(message, opaque={}) for message in prompt.messages[:end]]
    return replace(prompt, messages=bare + prompt.messages[end:])


def _without_images(prompt: Prompt, refused: Collection[str]) -> Prompt:
    why = "the provider refused it"
    messages = [
        leave_out_images(message, [why if image.artifact_id in refused else None for image in message.images])
        for message in prompt.messages
    ]
    return replace(prompt, messages=messages)


def _may_refuse_images(error: ModelError) -> bool:
    status = error.details.get("status")
    if error.details["reason"] != "status":
        return bool(status == 413)
    # The message begins with the server's address, which says nothing about the request.
    return status in (400, 404, 415, 422, 500) and bool(_ABOUT_IMAGES.search(error.message.partition(": ")[2]))
