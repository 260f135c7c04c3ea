"""Every setting. The reference page and the JSON Schema are generated from this."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from skillyard.agent.settings import AgentSettings, SubAgentSettings
from skillyard.core.limits import Limits
from skillyard.egress.settings import EgressSettings
from skillyard.models.settings import EmbeddingSettings, ModelSettings
from skillyard.settings.mcp_server import McpServerSettings
from skillyard.settings.oidc import OidcSettings
from skillyard.settings.policies import PolicySettings
from skillyard.sources.code import CodeSettings
from skillyard.sources.knowledge.settings import KnowledgeSettings
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.openapi.settings import OpenApiSettings
from skillyard.sources.sandbox.settings import SandboxSettings
from skillyard.sources.web_search import WebSearchSettings
from skillyard.vault.settings import OAuthSettings, VaultSettings
from skillyard.webhooks.settings import WebhookSettings
from skillyard.workers import IsolationSettings


def _is(description: str) -> Meta:
    return Meta(description=description)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of skillyard.toml."""

    config: Annotated[str | None, _is("The settings file. By default skillyard.toml, if there is one.")] = None
    host: Annotated[str, _is("The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535, description="The port to listen on. 0 picks a free one.")] = 8000
    workers: Annotated[int, Meta(gt=0, description="Processes that serve the port. Several need PostgreSQL.")] = 1
    public_url: Annotated[str | None, _is("Where others reach the service, for OAuth2 and webhooks.")] = None
    api_key: Annotated[str | None, _is("An admin key that is not in the store, for containers.")] = None
    no_auth: Annotated[bool, _is("Listen beyond loopback with no API key.")] = False
    allowed_hosts: Annotated[tuple[str, ...], _is("Globs of further `Host` names to answer to.")] = ()
    allowed_origins: Annotated[tuple[str, ...], _is("Web origins that may call the service, through CORS.")] = ()
    data: Annotated[str, _is("The folder for the database and the artifacts.")] = ".skillyard"
    database: Annotated[str | None, _is("`postgresql://…` or `sqlite:///PATH`. By default in `data`.")] = None
    artifacts: Annotated[str | None, _is("`s3://BUCKET/PREFIX`, reached by `AWS_*`. By default in `data`.")] = None
    retention_days: Annotated[float, Meta(gt=0, description="Then finished tasks are deleted.")] | None = None
    idle_retention_days: Annotated[float, Meta(gt=0, description="Then idle tasks are deleted.")] | None = None
    skills: Annotated[tuple[str, ...] | None, _is("Skills directories. By default `skills`, if there is one.")] = None
    bundled: Annotated[bool, _is("Offer the bundled skills.")] = True
    reload: Annotated[bool, _is("Take up changes in the skills directories while serving.")] = False
    approval: Annotated[tuple[str, ...], _is("Globs of skills whose calls wait for a person's approval.")] = ()
    model: Annotated[str | None, _is("The default model: a spec, a name in `models`, or `none`.")] = None
    model_url: Annotated[str | None, _is("The default model's server, ending in `/v1`.")] = None
    fallback_model: Annotated[str | None, _is("A spec to use when no other model is set.")] = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _is("`debug` logs each request.")] = "info"
    log_format: Annotated[Literal["auto", "text", "json"], _is("`auto` is text on a terminal, else JSON.")] = "auto"
    limits: Limits = field(default_factory=Limits)
    agent: AgentSettings = field(default_factory=AgentSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    isolation: IsolationSettings = field(default_factory=IsolationSettings)
    code: CodeSettings = field(default_factory=CodeSettings)
    vault: VaultSettings = field(default_factory=VaultSettings)
    egress: EgressSettings = field(default_factory=EgressSettings)
    webhooks: WebhookSettings = field(default_factory=WebhookSettings)
    mcp_server: McpServerSettings = field(default_factory=McpServerSettings)
    oidc: OidcSettings | None = None
    web_search: WebSearchSettings | None = None
    embeddings: EmbeddingSettings | None = None
    models: dict[str, ModelSettings] = {}
    agents: dict[str, SubAgentSettings] = {}
    knowledge: dict[str, KnowledgeSettings] = {}
    oauth: dict[str, OAuthSettings] = {}
    openapi: dict[str, OpenApiSettings] = {}
    mcp: dict[str, McpSettings] = {}
    policy: dict[str, PolicySettings] = {}
