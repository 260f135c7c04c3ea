"""A tenant's credentials, or a user's own. No route gives a secret back."""

from typing import Annotated

from litestar import Response, delete, get, post, put
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Meta, Struct

from skillyard.api.guards import Connection, caller_of
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.core.errors import Forbidden
from skillyard.core.permissions import tenant_and_user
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
    if not (caller.admin or caller.user) and (caller.allow is not None or not caller.may_approve):
        raise Forbidden("A key that was made with --allow or --no-approve cannot change credentials.")


@get("/v1/credentials", operation_id="listCredentials")
async def list_credentials(runtime: TheRuntime, caller: TheCaller) -> CredentialList:
    """List the credentials, without their secrets."""
    return CredentialList(await runtime.vault.credentials(caller.account))


@put(CREDENTIAL, operation_id="putCredential", guards=[may_change])
async def put_credential(
    runtime: TheRuntime, caller: TheCaller, provider: FromPath[str], data: JSONBody[NewSecret]
) -> CredentialInfo:
    """Store or replace a provider's API key."""
    return await runtime.vault.set_key(caller.account, provider, data.secret, data.scopes)


@delete(CREDENTIAL, operation_id="deleteCredential", guards=[may_change])
async def delete_credential(
    runtime: TheRuntime,
    caller: TheCaller,
    provider: FromPath[str],
    kind: Annotated[Kind | None, QueryParameter(description="Both kinds by default.")] = None,
) -> None:
    """Delete a provider's credentials. They are not revoked at the provider."""
    await runtime.vault.delete(caller.account, provider, kind)


@post(f"{CREDENTIAL}/connect", operation_id="connectCredential", status_code=200, guards=[may_change])
async def connect_credential(
    request: ApiRequest, caller: TheCaller, provider: FromPath[str], data: JSONBody[ConnectRequest]
) -> Connecting:
    """Begin an OAuth2 connection, or with client credentials make it at once."""
    return await request.runtime.vault.connect(caller.account, provider, data.scopes, request.service_url, caller.admin)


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
    account, made = await runtime.vault.finish_connecting(provider, {"state": proof, "code": code, "error": error})
    tenant, user = tenant_and_user(account)
    whom = f"a user of the tenant {tenant}" if user else f"the tenant {tenant}"
    text = f"{made.provider} is connected for {whom}. You can close this page.\n"
    return Response(text, headers={"cache-control": "no-store", "x-content-type-options": "nosniff"})


routes = [list_credentials, put_credential, delete_credential, connect_credential, finish_connecting]
