"""What an A2A client sends: the parameters of each method, and a message as a task's input."""

import re
from datetime import datetime
from mimetypes import guess_extension
from typing import Annotated, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from skillyard.api.bodies import from_base64
from skillyard.api.routes.waits import AnswerRequest
from skillyard.core.errors import InvalidRequest
from skillyard.core.paths import clean_path
from skillyard.core.values import Json, JsonObject, encode, new_id
from skillyard.engine import Decision, Input, Name, has_batch, one_chunk, read_as

Shape = TypeVar("Shape")
HistoryLength = Annotated[int, Meta(ge=0)] | None


class UnsupportedContent(InvalidRequest):
    """A part is of a kind that the service does not take."""


class Part(Struct, rename="camel"):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Json | UnsetType = UNSET
    filename: str = ""
    media_type: str = ""


class Message(Struct, rename="camel"):
    message_id: Annotated[Name, Meta(min_length=1)]
    role: Literal["ROLE_USER"]
    parts: Annotated[list[Part], Meta(min_length=1, max_length=256)]
    context_id: Name = ""
    task_id: str = ""


class AnswerPart(AnswerRequest, kw_only=True, forbid_unknown_fields=True):
    """An edit under a wrong name is refused, since the call would otherwise run unedited."""

    interaction_id: str


class Configuration(Struct, rename="camel", frozen=True):
    history_length: HistoryLength = None
    return_immediately: bool = False
    task_push_notification_config: JsonObject | None = None


class Sending(Struct):
    message: Message
    configuration: Configuration = Configuration()


class OneTask(Struct, rename="camel"):
    id: str
    history_length: HistoryLength = None


class Listing(Struct, rename="camel"):
    context_id: Name = ""
    status: str = "TASK_STATE_UNSPECIFIED"
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: Name = ""
    history_length: HistoryLength = 0
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool = False


def read_params(params: Json, shape: type[Shape]) -> Shape:
    return read_as(_canonical(params), shape, "parameter object")


def _canonical(value: Json) -> Json:
    """Protobuf's JSON also allows a field's snake_case name, and null for its default. `data` is the client's own."""
    if isinstance(value, list):
        return list(map(_canonical, value))
    if not isinstance(value, dict):
        return value
    return {
        re.sub(r"_([a-z])", lambda found: found[1].upper(), key): inner if key == "data" else _canonical(inner)
        for key, inner in value.items()
        if inner is not None or key == "data"
    }


def as_input(message: Message) -> Input:
    texts, files, answers = [], {}, {}
    batch: JsonObject = {}
    for number, part in enumerate(message.parts, 1):
        data = part.data if isinstance(part.data, dict) else {}
        if part.text is not None:
            texts.append(part.text)
        elif part.raw is not None:
            path = clean_path(part.filename or f"part-{number}{guess_extension(part.media_type) or ''}")
            if path in files:
                raise InvalidRequest(f"Two parts have the filename {path!r}. Nothing ran.")
            files[path] = one_chunk(from_base64(part.raw.encode(), f"The `raw` of part {number}"))
        elif part.url is not None:
            raise UnsupportedContent("The service fetches no file by its `url`. Send its bytes as `raw`.")
        elif part.data is UNSET:
            raise InvalidRequest(f"Part {number} needs one of `text`, `data` and `raw`.")
        elif has_batch(data):
            if batch:
                raise InvalidRequest("A message may hold one batch. Nothing ran.")
            batch = data
        elif "interaction_id" in data:
            answer = read_as(data, AnswerPart, "answer")
            decision = Decision(answer.action, answer.values, answer.reason or None, answer.arguments or None)
            answers[answer.interaction_id] = decision
        else:
            texts.append(encode(part.data).decode())
    if batch and answers:
        raise InvalidRequest("A message may hold a batch or answers, not both. Nothing ran.")
    context = dict.fromkeys(("conversation", "shared_workspace", "memory"), message.context_id or new_id())
    additional_input = batch if message.task_id else context | batch | {"conversation": context["conversation"]}
    return Input("\n\n".join(texts), additional_input, list(files.items()), answers)
