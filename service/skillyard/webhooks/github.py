"""A repository's hooks, through GitHub's REST API."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from skillyard.core.credentials import CredentialNeed, Vault
from skillyard.core.errors import Interrupted, InvalidRequest, SkillError, Unavailable
from skillyard.core.permissions import account_of
from skillyard.core.values import Json

if TYPE_CHECKING:
    import httpx

REPOSITORY = re.compile(r"[\w-]{1,100}/(?!\.\.?$)[\w.-]{1,100}", re.ASCII)

# No scope is named: several will do, and a fine-grained token has none. GitHub is the judge.
_NEED = CredentialNeed("github")
_HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
_SECONDS = 30


class HookUnknown(Unavailable):
    """GitHub did not answer, so the change may or may not have been made."""


class GitHubHooks:
    def __init__(self, api: str, vault: Vault, client: Callable[[], "httpx.AsyncClient"]) -> None:
        self._api, self._vault, self._client = api.rstrip("/"), vault, client

    async def add(self, tenant: str, repository: str, url: str, secret: str, events: Sequence[str]) -> None:
        names = sorted({glob.partition(".")[0] for glob in events})
        hook = {
            "name": "web",
            "active": True,
            "events": names if all(name.isidentifier() for name in names) else ["*"],
            "config": {"url": url, "content_type": "json", "secret": secret, "insecure_ssl": "0"},
        }
        await self._ask(tenant, "POST", f"{repository}/hooks", hook)

    async def remove(self, tenant: str, repository: str, url: str) -> None:
        """Found by its URL, so that a hook goes even if GitHub's answer to `add` never came."""
        page, ours = 1, list[int]()
        while hooks := await self._ask(tenant, "GET", f"{repository}/hooks?per_page=100&page={page}"):
            ours += [hook["id"] for hook in hooks if hook.get("config", {}).get("url") == url]
            if len(hooks) < 100:
                break
            page += 1
        for hook_id in ours:
            await self._ask(tenant, "DELETE", f"{repository}/hooks/{hook_id}")

    async def _ask(self, tenant: str, method: str, path: str, body: Json = None) -> Json:
        import httpx

        from skillyard.sources.responses import exchange

        try:
            credential = await self._vault.resolve(account_of(tenant), _NEED)
        except SkillError as error:
            raise InvalidRequest(error.message, error.code, details=error.details) from None
        request = httpx.Request(method, f"{self._api}/repos/{path}", headers=_HEADERS | credential.headers, json=body)
        try:
            async with asyncio.timeout(_SECONDS):
                # A renamed repository answers with a redirect, and has then done nothing.
                reply = await exchange(self._client(), request, idempotent=True)
            reply.raise_for_status(idempotent=False)
            return reply.json() if method == "GET" else None
        except (Interrupted, TimeoutError):
            raise HookUnknown("No answer came from GitHub.", "github_error") from None
        except SkillError as error:
            if error.retryable:
                raise Unavailable(error.message, "github_error", retryable=True) from None
            advice = "The github credential must be allowed to manage the repository's webhooks (admin:repo_hook)."
            raise InvalidRequest(f"{error.message} {advice}", "github_error", details=error.details) from None
