"""A tenant's credentials. No route gives a secret back."""

from typing import Annotated

from litestar import Response, delete, get, post, put
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Meta, Struct

from skillyard.api.guards import Connection, caller_of
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.core.errors import Forbidden
from skillyard.vault.flows import CALLBACK_PATH
from skillyard.vault.records import CredentialInfo, Kind
from skillyard.vault.stored import Connecting

CREDENTIAL = "/v1/credentials/{provider:str}"


class CredentialList(Struct):
    credentials: list[CredentialInfo]


class NewSecret(Struct, forbid_unknown_fields=True):
    secret: str
    scopes: Annotated[list[str] | None, Meta(description="What it may do. If left out, no scope is checked.")] = None


class ConnectRequest(Struct, forbid_unknown_fields=True):
    scopes: Annotated[list[str], Meta(description="Added to those of the settings and those granted before.")] = []


async def may_change(connection: Connection, _: BaseRouteHandler) -> None:
    """A narrowed key is for something less trusted, and other keys' calls would act under what it stored."""
    caller = caller_of(connection)
    if not caller.admin and (caller.allow is not None or not caller.may_approve):
        raise Forbidden("A key that was made with --allow or --no-approve cannot change credentials.")


@get("/v1/credentials", operation_id="listCredentials")
async def list_credentials(runtime: TheRuntime, caller: TheCaller) -> CredentialList:
    """List the credentials, without their secrets."""
    return CredentialList(await runtime.vault.credentials(caller.tenant))


@put(CREDENTIAL, operation_id="putCredential", guards=[may_change])
async def put_credential(
    runtime: TheRuntime, caller: TheCaller, provider: FromPath[str], data: JSONBody[NewSecret]
) -> CredentialInfo:
    """Store or replace a provider's API key."""
    return await runtime.vault.set_key(caller.tenant, provider, data.secret, data.scopes)


@delete(CREDENTIAL, operation_id="deleteCredential", guards=[may_change])
async def delete_credential(
    runtime: TheRuntime,
    caller: TheCaller,
    provider: FromPath[str],
    kind: Annotated[Kind | None, QueryParameter(description="Both kinds by default.")] = None,
) -> None:
    """Delete a provider's credentials. They are not revoked at the provider."""
    await runtime.vault.delete(caller.tenant, provider, kind)


@post(f"{CREDENTIAL}/connect", operation_id="connectCredential", status_code=200, guards=[may_change])
async def connect_credential(
    request: ApiRequest, caller: TheCaller, provider: FromPath[str], data: JSONBody[ConnectRequest]
) -> Connecting:
    """Begin an OAuth2 connection, or with client credentials make it at once."""
    scope = request.scope
    own_url = f"{scope['scheme']}://{request.header_values.get('host', 'localhost')}{scope.get('root_path', '')}"
    return await request.runtime.vault.connect(caller.tenant, provider, data.scopes, own_url, admin=caller.admin)


@get(
    CALLBACK_PATH.format(provider="{provider:str}"),
    operation_id="finishConnecting",
    media_type="text/plain",
    public=True,
)
async def finish_connecting(
    runtime: TheRuntime,
    provider: FromPath[str],
    # Litestar keeps the name `state` for itself.
    proof: Annotated[str, QueryParameter(name="state")] = "",
    code: FromQuery[str] = "",
    error: FromQuery[str] = "",
) -> Response[str]:
    """Where a provider sends the browser back to. The single-use `state` stands in for a key."""
    tenant, credential = await runtime.vault.finish_connecting(provider, {"state": proof, "code": code, "error": error})
    text = f"{credential.provider} is connected for the tenant {tenant}. You can close this page.\n"
    return Response(text, headers={"cache-control": "no-store", "x-content-type-options": "nosniff"})


routes = [list_credentials, put_credential, delete_credential, connect_credential, finish_connecting]
