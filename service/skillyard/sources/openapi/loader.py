"""A document fetched and turned into skills. Whatever cannot be used becomes a problem."""

import asyncio
import re
from collections.abc import Iterator
from pathlib import Path

import httpx

from skillyard.core.errors import DefinitionError, SkillyardError
from skillyard.core.skills import Loaded, Problem, Skill
from skillyard.core.values import JsonObject
from skillyard.schema import Validator
from skillyard.sources.carrier import carrier_of
from skillyard.sources.openapi.document import Document, Unreadable, field, read_file
from skillyard.sources.openapi.operation import Api
from skillyard.sources.openapi.reader import Listed, NoServer, OperationReader
from skillyard.sources.openapi.settings import OpenApiSettings
from skillyard.sources.responses import check_headers, exchange, http_url, origin
from skillyard.sources.selection import Selection, check_prefix

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_FETCH_SECONDS = 15


async def load_openapi(name: str, settings: OpenApiSettings, client: httpx.AsyncClient) -> Loaded:
    source = f"openapi.{name}"
    try:
        check_prefix(name)
        check_headers(settings.headers)
        carrier = carrier_of(settings.credential)
        base_url = _url("base_url", settings.base_url) if settings.base_url is not None else None
        spec_url = _url("spec", settings.spec) if "://" in settings.spec else None
        if spec_url:
            # The headers are the API's credentials, and the document may be kept by someone else.
            is_the_api = base_url is not None and origin(base_url) == origin(spec_url)
            content = await _fetch(client, spec_url, settings.headers if is_the_api else {})
        else:
            content = await asyncio.to_thread(read_file, Path(settings.spec))
        document = await asyncio.to_thread(Document, content, None if spec_url else Path(settings.spec))
        paths = await asyncio.to_thread(document.resolve, field(document.root, "paths", dict), "`paths`")
        listed = await asyncio.to_thread(list, _listed(document, paths, source))
    except SkillyardError as error:
        return Loaded(problems=[Problem(source, error.message, error.line if isinstance(error, Unreadable) else None)])
    operations = [item for item in listed if isinstance(item, Listed)]
    methods: dict[str, set[str]] = {path: set() for path in paths if path[:1] == "/"}
    for operation in operations:
        methods[operation.template].add(operation.method)
    api = Api(client, settings.headers, methods, carrier)
    reader = OperationReader(document, api, source, base_url, spec_url)
    selection = Selection(name, settings.include, settings.exclude)
    selection.reserve(operation.id for operation in operations)
    found = await asyncio.to_thread(list, _skills(listed, reader, selection, source))
    problems = [*dict.fromkeys(item for item in found if isinstance(item, Problem)), *selection.problems(source)]
    if not found and not problems:
        problems.append(Problem(source, "The document has no operation to offer.", severity="warning"))
    return Loaded(skills=[item for item in found if isinstance(item, Skill)], problems=problems)


def _url(setting: str, text: str) -> httpx.URL:
    try:
        return http_url(text)
    except DefinitionError as error:
        raise DefinitionError(f"`{setting}` is wrong. {error}") from None


async def _fetch(client: httpx.AsyncClient, url: httpx.URL, headers: dict[str, str]) -> bytes:
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            reply = await exchange(client, httpx.Request("GET", url, headers=headers), idempotent=True)
        reply.raise_for_status(idempotent=True)
    except TimeoutError:
        raise Unreadable(f"The document did not arrive within {_FETCH_SECONDS} s.") from None
    except SkillyardError as error:
        raise Unreadable(f"The document was not fetched. {error}") from None
    return reply.content


def _listed(document: Document, paths: JsonObject, source: str) -> Iterator[Listed | Problem]:
    for template, entry in paths.items():
        if template.startswith("x-"):
            continue
        try:
            if not template.startswith("/"):
                raise DefinitionError("A path must start with '/'.")
            path_item = document.resolve(entry, "A path's entry")
        except DefinitionError as error:
            yield Problem(source, f"{template} is skipped. {error}")
            continue
        for method in (key for key in path_item if key in _METHODS):
            try:
                yield Listed(method.upper(), template, path_item, document.resolve(path_item[method], "An operation"))
            except DefinitionError as error:
                yield Problem(source, f"{method.upper()} {template} is skipped. {error}")


def _skills(
    listed: list[Listed | Problem], reader: OperationReader, selection: Selection, source: str
) -> Iterator[Skill | Problem]:
    for operation in listed:
        if isinstance(operation, Problem):
            yield operation
            continue
        own_name = operation.id or "_".join([operation.method.lower(), *re.findall(r"[\w.-]+", operation.template)])
        if not selection.wants(own_name, operation.label):
            continue
        try:
            skill = reader.skill(selection.claim(own_name, operation.label, is_derived=not operation.id), operation)
            Validator(skill.parameters)
        except NoServer as error:
            yield Problem(source, error.message)
        except (DefinitionError, RecursionError) as error:
            cause = "Its schema is nested too deeply." if isinstance(error, RecursionError) else error
            yield Problem(source, f"{operation.label} is skipped. {cause}")
        else:
            yield skill
