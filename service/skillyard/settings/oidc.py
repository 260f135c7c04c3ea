"""The `[oidc]` settings."""

from typing import Annotated

from msgspec import Meta, Struct


class OidcSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The OpenID provider whose access tokens sign users in. It turns authentication on."""

    issuer: Annotated[str, Meta(pattern=r"^https?://[^\s?#]+$", description="The provider's address, as in `iss`.")]
    audience: Annotated[str, Meta(min_length=1, description="What a token for this service has in `aud`.")]
    tenant_claim: Annotated[
        str | None, Meta(description="The claim that names a user's tenant. Without it, all are in `default`.")
    ] = None
    allow: Annotated[tuple[str, ...] | None, Meta(description="Globs of the skills that users may use.")] = None
    approve_scope: Annotated[
        str | None, Meta(description="The scope that lets a user approve their own calls, or `*` for every user.")
    ] = None
