"""Where a client learns how to sign a user in."""

from litestar import get
from msgspec import Struct

from skillyard.api.requests import ApiRequest
from skillyard.core.errors import NotFound

METADATA_PATH = "/.well-known/oauth-protected-resource"


class ProtectedResource(Struct):
    """The metadata of RFC 9728."""

    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str]
    bearer_methods_supported: list[str]


@get(METADATA_PATH, operation_id="getProtectedResource", public=True, can_be_off=True)
async def get_protected_resource(request: ApiRequest) -> ProtectedResource:
    """Name the OpenID provider whose access tokens sign users in."""
    if (issuer := request.runtime.keys.issuer) is None:
        raise NotFound("This service has no users. Add the table [oidc] to its settings.")
    scope = issuer.settings.approve_scope
    scopes = [scope] if scope and scope != "*" else []
    return ProtectedResource(request.service_url, [issuer.name], scopes, ["header"])


routes = [get_protected_resource]
