"""Who may use a route. Each needs a key or a user's access token, unless it is declared `public=True`."""

from typing import Any, TypeAlias, cast

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from skillyard.api.requests import ApiRequest
from skillyard.core.errors import Forbidden
from skillyard.core.permissions import Caller

Connection: TypeAlias = ASGIConnection[Any, Any, Any, Any]


async def authenticate(connection: Connection, handler: BaseRouteHandler) -> None:
    request = cast(ApiRequest, connection)
    if handler.opt.get("public") or request.method == "OPTIONS":
        return
    keys, headers = request.runtime.keys, request.header_values
    if handler.opt.get("takes_token") and (token := request.query_params.get("token")):
        request.api_key = await keys.authenticate_token(token, request.path_params["task_id"])
        return
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    presented = bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    request.api_key = await keys.authenticate([secret.strip() for secret in presented if secret])


def caller_of(connection: Connection) -> Caller:
    return cast(ApiRequest, connection).caller


async def admin_only(connection: Connection, _: BaseRouteHandler) -> None:
    if not caller_of(connection).admin:
        raise Forbidden("This needs an admin key.")


async def keys_only(connection: Connection, _: BaseRouteHandler) -> None:
    if caller_of(connection).user:
        raise Forbidden("This acts for the whole tenant, so it needs an API key and is closed to users.")
