"""Each tenant's triggers, and the deliveries that they receive."""

from collections.abc import Callable, Mapping
from typing import Literal
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from skillyard.core.errors import Forbidden, InvalidRequest, NotFound, SkillError, SkillyardError
from skillyard.core.permissions import Caller, Grants
from skillyard.core.store import SERVICE_TENANT, Entries, RequestKey
from skillyard.core.values import Json, is_id, new_id, now
from skillyard.engine import Engine, Request, has_batch
from skillyard.vault.stored import StoredVault
from skillyard.webhooks.github import REPOSITORY, GitHubHooks, HookUnknown
from skillyard.webhooks.mapping import (
    NewTrigger,
    StoredTrigger,
    Trigger,
    arguments_from,
    check_markers,
    check_timing,
    decode_stored,
    event_name,
    task_request,
    tick_payload,
    wants,
)
from skillyard.webhooks.schedules import SCHEDULES, Schedules, next_tick
from skillyard.webhooks.signatures import checked_secret, new_secret, verify

DELIVERY_PATH = "/v1/hooks/{trigger_id}"

# A delivery names no tenant, so all triggers are kept together, each with its owner.
_SPACE = "triggers"


class CreatedTrigger(Trigger, kw_only=True):
    """`secret` is shown only here, and only when it was made for you to give to the sender."""

    secret: str | None


class Receipt(Struct):
    """A repeated delivery gets the task of the first."""

    status: Literal["accepted", "ignored"]
    task_id: str | None = None


async def stored_triggers(entries: Entries) -> list[StoredTrigger]:
    """Every tenant's, oldest first."""
    found = [entry for space in (_SPACE, SCHEDULES) for entry in await entries.list(SERVICE_TENANT, space)]
    return [decode_stored(entry.value) for entry in sorted(found, key=lambda entry: entry.key)]


def require_whole_tenant(caller: Caller, action: str) -> None:
    """What acts for the whole tenant is beyond a key that was narrowed."""
    if not caller.admin and (caller.allow is not None or not caller.may_approve):
        raise Forbidden(f"A key that was made with --allow or --no-approve cannot {action}.")


class Triggers:
    def __init__(self, engine: Engine, vault: StoredVault, github: GitHubHooks, public_url: str | None) -> None:
        self._engine, self._vault, self._github = engine, vault, github
        self._entries = engine.services.entries
        self._public_url = (public_url or "").rstrip("/")
        self.schedules = Schedules(engine)

    async def create(self, caller: Caller, new: NewTrigger) -> CreatedTrigger:
        self._check(caller, new)
        fields, trigger_id = msgspec.structs.asdict(new), new_id()
        given = fields.pop("secret")
        trigger = Trigger(**fields, trigger_id=trigger_id, url=None, allow=caller.allow, created_at=now())
        stored = StoredTrigger(caller.tenant, trigger, caller.name)
        if new.scheme == "schedule":
            await self._schedule(stored)
            return CreatedTrigger(**msgspec.structs.asdict(trigger), secret=None)
        secret = new_secret() if given is None else checked_secret(new.scheme, given)
        url = trigger.url = self._public_url + DELIVERY_PATH.format(trigger_id=trigger_id)
        # Stored before GitHub is asked, since GitHub delivers as soon as it has the hook.
        await self._vault.put_secret(caller.tenant, _secret_name(trigger_id), secret)
        await self._entries.put(SERVICE_TENANT, _SPACE, trigger_id, msgspec.json.encode(stored))
        if new.repository:
            await self._register(caller.tenant, trigger, new.repository, url, secret)
        shown = secret if given is None and not new.repository else None
        return CreatedTrigger(**msgspec.structs.asdict(trigger), secret=shown)

    async def list(self, caller: Caller) -> list[Trigger]:
        return [stored.trigger for stored in await stored_triggers(self._entries) if stored.tenant == caller.tenant]

    async def get(self, caller: Caller, trigger_id: str) -> Trigger:
        stored = await self._find(trigger_id)
        if stored.tenant != caller.tenant:
            raise _not_found(trigger_id)
        return stored.trigger

    async def delete(self, caller: Caller, trigger_id: str, keep_hook: bool = False) -> None:
        trigger = await self.get(caller, trigger_id)
        if trigger.repository or trigger.allow != caller.allow:
            require_whole_tenant(caller, "delete a trigger that was made with other grants")
        if trigger.scheme == "schedule":
            await self._entries.delete(SERVICE_TENANT, SCHEDULES, trigger_id)
            return
        if trigger.repository and trigger.url and not keep_hook:
            try:
                await self._github.remove(caller.tenant, trigger.repository, trigger.url)
            except SkillyardError as error:
                error.message += " The trigger was kept. With ?keep_hook=true it is deleted without asking GitHub."
                raise
        await self._forget(caller.tenant, trigger_id)

    async def receive(
        self, trigger_id: str, headers: Mapping[str, str], body: bytes, parse: Callable[[bytes], Json]
    ) -> Receipt:
        """Returns once the task is stored. `parse` sees only a body whose signature is good."""
        stored = await self._find(trigger_id)
        trigger = stored.trigger
        secret = await self._vault.secret(stored.tenant, _secret_name(trigger_id))
        if secret is None or trigger.scheme == "schedule":
            raise _not_found(trigger_id)
        identity = verify(trigger.scheme, secret, headers, body)
        # A hook that is added by hand on GitHub sends a form, unless its content type is changed.
        is_form = trigger.scheme == "github" and body.startswith(b"payload=")
        payload = parse(unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" ")) if is_form else body)
        event = event_name(trigger.scheme, headers, payload)
        if not wants(trigger, event):
            return Receipt("ignored")
        key = RequestKey(DELIVERY_PATH.format(trigger_id=trigger_id), identity, digest="")
        task = await self._engine.create_task(stored.caller, task_request(trigger, event, payload), key, run=True)
        return Receipt("accepted", task.task_id)

    def _check(self, caller: Caller, new: NewTrigger) -> None:
        """Whatever can be known to fail is refused now, while someone is there to read why."""
        services = self._engine.services
        if bool(new.skill) == bool(new.input):
            raise InvalidRequest('Give either "skill", the one to call, or "input", which tells the agent what to do.')
        if has_batch(new.additional_input):
            raise InvalidRequest('A trigger\'s additional_input takes no calls. Name a "skill", which may be a flow.')
        if new.skill:
            snapshot, grants = services.catalog.snapshot, Grants().only_skills(caller.allow)
            found = snapshot.find(new.skill)
            if found is None or not grants.allows("skills", found.skill.name):
                error = snapshot.unknown(new.skill, grants)
                raise InvalidRequest(error.message, error.code, details=error.details)
        elif not services.models:
            raise InvalidRequest("A trigger for the agent needs a model. Start the service with --model.", "no_model")
        check_timing(new)
        check_markers(new)
        self._engine.check_task(caller, Request("", new.additional_input))
        if new.repository is not None:
            require_whole_tenant(caller, "use the tenant's GitHub credential")
            if new.scheme != "github" or not REPOSITORY.fullmatch(new.repository):
                raise InvalidRequest('"repository" must be OWNER/NAME, and goes with the scheme "github".')
            if not self._public_url:
                raise InvalidRequest("GitHub must be told where to deliver. The operator has to set public_url.")

    async def _schedule(self, stored: StoredTrigger) -> None:
        trigger = stored.trigger
        trigger.next_at = next_tick(trigger, trigger.created_at, trigger.created_at)
        if trigger.next_at is None:
            raise InvalidRequest(f'"cron" is {trigger.cron!r}, and such a day never comes.')
        # Every tick has the same payload but for its time, so arguments that would fail each one show now.
        arguments = arguments_from(trigger, tick_payload(trigger.next_at))
        if trigger.skill and (found := self._engine.services.catalog.snapshot.find(trigger.skill)):
            try:
                found.parameters.accept(arguments)
            except SkillError as error:
                raise InvalidRequest(error.message, error.code, details=error.details) from None
        await self.schedules.add(stored)

    async def _register(self, tenant: str, trigger: Trigger, repository: str, url: str, secret: str) -> None:
        try:
            await self._github.add(tenant, repository, url, secret, trigger.events)
        except HookUnknown as error:
            error.message += " The hook may exist, so the trigger was kept: delete it before you try again."
            error.details = {"trigger_id": trigger.trigger_id}
            raise
        except SkillyardError:
            await self._forget(tenant, trigger.trigger_id)
            raise

    async def _find(self, trigger_id: str) -> StoredTrigger:
        for space in (_SPACE, SCHEDULES) if is_id(trigger_id) else ():
            if entry := await self._entries.get(SERVICE_TENANT, space, trigger_id):
                return decode_stored(entry.value)
        raise _not_found(trigger_id)

    async def _forget(self, tenant: str, trigger_id: str) -> None:
        await self._entries.delete(SERVICE_TENANT, _SPACE, trigger_id)
        await self._vault.delete_secret(tenant, _secret_name(trigger_id))


def _secret_name(trigger_id: str) -> str:
    return f"trigger.{trigger_id}"


def _not_found(trigger_id: str) -> NotFound:
    return NotFound(f"There is no trigger {trigger_id!r}.")
