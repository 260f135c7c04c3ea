"""The `[mcp_server]` settings."""

from typing import Annotated

from msgspec import Meta, Struct


class McpServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    ask_in_console: Annotated[
        bool, Meta(description="A question that the client cannot put to a person waits in the console.")
    ] = False
    resource_links: Annotated[
        bool, Meta(description="Give a written file as a `resource_link` block. Otherwise a line of text names it.")
    ] = True
    task_only: Annotated[
        tuple[str, ...], Meta(description="Globs of skills that only a client with the tasks extension may call.")
    ] = ()
