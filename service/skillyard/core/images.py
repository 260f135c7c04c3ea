"""Images in results, and what a model reads of a result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from skillyard.core.errors import DefinitionError
from skillyard.core.values import Json, is_id

# The formats that every provider takes.
EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}


@dataclass(frozen=True)
class Image:
    """A picture for a model to see. Return it from a skill, alone or anywhere inside the result.

    `path` names its file in the workspace. A file that already has these bytes is not stored again.
    """

    data: bytes = field(repr=False)
    media_type: str
    path: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise DefinitionError(f"An image's data must be bytes, not {type(self.data).__name__}.")
        if not (isinstance(self.media_type, str) and self.media_type.startswith("image/")):
            raise DefinitionError(f"An image's media type is such as 'image/png', not {self.media_type!r}.")


class StoredImage(Struct, frozen=True, tag="image", omit_defaults=True):
    """An image as it stands in a result. `data` is filled in only on the way to a model."""

    artifact_id: str
    path: str
    media_type: str
    data: bytes | None = None


@dataclass(frozen=True)
class Presented:
    """A result whose `value` is for programs. A model reads `text` in its place, and also sees `images`."""

    value: object
    text: str | None = None
    images: Sequence[Image] = ()


def images_in(value: Json) -> Iterator[StoredImage]:
    if isinstance(value, dict) and value.get("type") == "image":
        try:
            image = msgspec.convert(
                {name: value.get(name) for name in ("artifact_id", "path", "media_type")}, StoredImage
            )
        except msgspec.ValidationError:
            pass
        else:
            if is_id(image.artifact_id):
                yield image
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from images_in(inner)
