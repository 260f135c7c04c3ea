"""One operation, called: arguments become a request, and the reply becomes a result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import httpx

from skillyard.core.values import Json, JsonObject
from skillyard.sources.carrier import Carrier
from skillyard.sources.openapi import paths
from skillyard.sources.openapi.bodies import Bodies, is_text
from skillyard.sources.openapi.parameters import Parameter
from skillyard.sources.outcomes import is_idempotent, saved, unsendable
from skillyard.sources.responses import HEADER_VALUE, READ_METHODS, Reply, exchange_for, is_json

if TYPE_CHECKING:
    from skillyard.context import Context


@dataclass(frozen=True)
class Api:
    """What a document's operations share. `methods` has each path template, with the methods that it takes."""

    client: httpx.AsyncClient
    headers: Mapping[str, str]
    methods: Mapping[str, Collection[str]]
    carrier: Carrier | None


@dataclass(frozen=True)
class Operation:
    api: Api
    method: str
    server: httpx.URL
    template: str
    parameters: Mapping[str, Parameter]
    body: Bodies | None
    accept: str
    downloads: bool

    @property
    def idempotent(self) -> bool:
        return self.method in READ_METHODS

    @cached_property
    def _rivals(self) -> list[str]:
        return paths.narrower(self.template, (path for path, taken in self.api.methods.items() if self.method in taken))

    async def run(self, arguments: JsonObject, ctx: "Context") -> Json:
        try:
            request = await self._request(arguments, ctx)
        except (UnicodeEncodeError, httpx.InvalidURL) as error:
            raise unsendable(f"The arguments cannot be sent: {error}.") from None
        reply = await exchange_for(ctx, self.api.client, request, self.api.carrier, idempotent=self.idempotent)
        return await self._result(reply, ctx)

    async def _request(self, arguments: JsonObject, ctx: "Context") -> httpx.Request:
        url = self._url(arguments)
        headers = httpx.Headers({"accept": self.accept, **ctx.trace_headers()}, encoding="utf-8")
        if not self.idempotent:
            headers["idempotency-key"] = ctx.idempotency_key
        for parameter, value in self._given("header", arguments):
            headers[parameter.name] = text = parameter.in_header(value)
            if not HEADER_VALUE.fullmatch(text):
                raise unsendable(f"The header {parameter.name!r} cannot hold a control character or an outer space.")
        content = None
        if self.body and "body" in arguments:
            headers["content-type"], content = await self.body.encode(arguments["body"], ctx)
        headers.update(self.api.headers)
        if cookies := self._pairs("cookie", arguments, headers.get("cookie", "").split(";")):
            headers["cookie"] = "; ".join(cookies)
        return httpx.Request(self.method, url, headers=headers, content=content)

    def _url(self, arguments: JsonObject) -> httpx.URL:
        values = {
            parameter.name: "" if arguments.get(name) in (None, "", [], {}) else parameter.in_path(arguments[name])
            for name, parameter in self.parameters.items()
            if parameter.location == "path"
        }
        prefix, _, server_query = self.server.raw_path.decode().partition("?")
        path = prefix.rstrip("/") + paths.fill(self.template, values, self.api.methods, self._rivals)
        template_query = quote(fixed_query(self.template), safe="=&%")
        query = "&".join(self._pairs("query", arguments, f"{server_query}&{template_query}".split("&")))
        return self.server.copy_with(raw_path=(f"{path}?{query}" if query else path).encode(), fragment=None)

    def _given(self, location: str, arguments: JsonObject) -> list[tuple[Parameter, Json]]:
        return [
            (parameter, arguments[name])
            for name, parameter in self.parameters.items()
            if parameter.location == location and arguments.get(name) is not None
        ]

    def _pairs(self, location: str, arguments: JsonObject, fixed: list[str]) -> list[str]:
        """An exploded object names its own keys, which must not stand in for a configured or declared one."""
        pairs = [pair.strip() for pair in fixed if pair.strip()]
        taken = {unquote(pair.partition("=")[0]) for pair in pairs}
        taken |= {parameter.name for parameter in self.parameters.values() if parameter.location == location}
        for parameter, value in self._given(location, arguments):
            for key, text in parameter.in_pairs(value):
                if unquote(key) != parameter.name and unquote(key) in taken:
                    raise unsendable(f"{parameter.name!r} cannot set the {location} parameter {unquote(key)!r}.")
                pairs.append(f"{key}={text}")
        return pairs

    async def _result(self, reply: Reply, ctx: "Context") -> Json:
        created_elsewhere = reply.status == 303 and not self.idempotent
        if "location" in reply.headers and (created_elsewhere or (reply.status in (201, 202) and not reply.content)):
            return {"location": reply.headers["location"]}
        reply.raise_for_status(idempotent=is_idempotent(ctx))
        if self.method == "HEAD" or reply.status == 204:
            return None
        disposition = Message()
        disposition["content-disposition"] = reply.headers.get("content-disposition", "")
        # APIs mark JSON as an attachment to keep browsers from showing it, so there only the document decides.
        attached = disposition.get_content_disposition() == "attachment" and not is_json(reply.media_type)
        if not (self.downloads or attached):
            if not reply.content:
                return None
            if is_json(reply.media_type):
                return reply.json()
            if is_text(reply.media_type) or not reply.media_type:
                try:
                    return reply.text
                except ValueError:
                    pass
        name = _file_name(disposition) or reply.url.path
        return await saved(ctx, reply.content, name, reply.media_type or "application/octet-stream")


def fixed_query(template: str) -> str:
    """The pairs that a path template spells out after a `?`, without those that are left to parameters."""
    return "&".join(pair for pair in template.partition("#")[0].partition("?")[2].split("&") if "{" not in pair)


def _file_name(disposition: Message) -> str:
    """`filename*`, which parses to a tuple, wins over the plain name that is sent beside it for old clients."""
    names = [value for key, value in disposition.get_params([], "content-disposition") if key == "filename"]
    return collapse_rfc2231_value(max(names, key=lambda name: isinstance(name, tuple), default=""))
