"""Who a request is from. API keys are kept as hashes, and checked against a copy that is at most a moment old."""

import asyncio
import hashlib
import hmac
import math
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from skillyard.core.errors import Conflict, InvalidRequest, NotFound, Overloaded, Unauthorized, Unavailable
from skillyard.core.permissions import NAME, Account, Caller, tenant_and_user
from skillyard.core.store import SERVICE_TENANT, Entries
from skillyard.core.values import now

if TYPE_CHECKING:
    from skillyard.runtime.oidc import Issuer

PLACE = (SERVICE_TENANT, "access", "keys")
USERS_SECRET_PLACE = (SERVICE_TENANT, "access", "users")
PREFIX = "sky_"
FRESH_SECONDS = 0.25
STREAM_CHECK_SECONDS = 0.5
TOKEN_SECONDS = 300

# When it expires and its signature. A user's goes on with when their access token expires, and their account in hex.
_TOKEN = re.compile(r"([0-9]{1,12})\.([0-9a-f]+)(\.([0-9]{1,12})\.([0-9a-f]+))?")
_LAST_SECOND = 10**11


class Key(Struct, frozen=True):
    """`rate` is requests a minute. A revoked key is kept, so that revoking the last one does not open the service."""

    name: str
    hash: str
    caller: Caller
    rate: int | None
    created_at: datetime
    revoked_at: datetime | None = None

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "caller", msgspec.structs.replace(self.caller, name=self.name))


class UserKey(Key, frozen=True):
    """What a user's access token amounts to. It is never stored, and `hash` is one secret for all users."""

    expires: int = 0


def _hash(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keys:
    def __init__(self, entries: Entries, admin_key: str | None = None, issuer: "Issuer | None" = None) -> None:
        self.issuer = issuer
        self._users_secret = ""
        self._entries = entries
        self._given = [Key("SKILLYARD_API_KEY", _hash(admin_key.strip()), Caller(), None, now())] if admin_key else []
        self._active = {key.hash: key for key in self._given}
        self._version: str | None = None
        self._read_at = -math.inf
        self._reading = asyncio.Lock()
        self._allowances: dict[str, tuple[float, float]] = {}
        self._streams: dict[asyncio.Timeout, Key | None] = {}
        self.required = bool(self._given or issuer)

    async def all(self) -> list[Key]:
        entry = await self._entries.get(*PLACE)
        return msgspec.json.decode(entry.value, type=list[Key]) if entry else []

    async def create(self, name: str, caller: Caller, rate: int | None = None) -> str:
        for label, text in ("name", name), ("tenant", caller.tenant):
            if not NAME.fullmatch(text):
                raise InvalidRequest(f"A key's {label} is 1 to 128 letters, digits and '._@-', which {text!r} is not.")
        secret = PREFIX + secrets.token_urlsafe(32)

        def add(keys: list[Key]) -> list[Key]:
            if any(key.name == name and not key.revoked_at for key in keys):
                raise Conflict(f"There is already a key named {name}. Revoke it, or choose another name.")
            return [*keys, Key(name, _hash(secret), caller, rate, now())]

        await self._change(add)
        return secret

    async def revoke(self, name: str, again: bool = False) -> None:
        """With `again`, it is no error that the key was revoked before."""

        def mark(keys: list[Key]) -> list[Key]:
            doomed = [key for key in keys if key.name == name and not key.revoked_at]
            if not doomed and not (again and any(key.name == name for key in keys)):
                raise NotFound(f"There is no key in use named {name!r}. See `skillyard keys list`.")
            return [msgspec.structs.replace(key, revoked_at=now()) if key in doomed else key for key in keys]

        await self._change(mark)

    async def refresh(self, newer_than: float | None = None) -> None:
        newer_than = time.monotonic() - FRESH_SECONDS if newer_than is None else newer_than
        if self._read_at >= newer_than:
            return
        async with self._reading:
            if self._read_at >= newer_than:
                return
            began = time.monotonic()
            entry = await self._entries.get(*PLACE)
            if entry and entry.version != self._version:
                keys = [*msgspec.json.decode(entry.value, type=list[Key]), *self._given]
                self._active = {key.hash: key for key in keys if not key.revoked_at}
                self._version, self.required = entry.version, True
            self._read_at = began

    async def authenticate(self, presented: Sequence[str]) -> Key | None:
        """None while the service has no key, when whatever a client sends as one is ignored."""
        # A key that was made a moment ago must act as itself, even if it is the first.
        is_new = any(secret.startswith(PREFIX) and _hash(secret) not in self._active for secret in presented)
        await self.refresh(time.monotonic() if is_new else None)
        if not self.required:
            return None
        if not presented:
            other = " A user sends their access token as the former." if self.issuer else ""
            raise Unauthorized(f"This needs an API key, in `Authorization: Bearer KEY` or `X-API-Key`.{other}")
        for secret in presented:
            if key := self._active.get(_hash(secret)):
                return self._charged(key)
            # A user whose token is refused must not go on as a key that a proxy has added.
            if self.issuer and secret.count(".") == 2:
                return await self._user_key(*await self.issuer.user(secret))
        other = " A user's access token must be a JWT." if self.issuer else ""
        raise Unauthorized(f"The API key is wrong, or was revoked.{other}")

    def token(self, key: Key | None, task_id: str) -> tuple[str, datetime]:
        """Lets its holder follow one task's events. It is signed with the key's hash, and so dies with the key."""
        expires, holder = int(time.time()) + TOKEN_SECONDS, ""
        if isinstance(key, UserKey):
            expires, holder = min(expires, key.expires), f".{key.expires}.{key.caller.account.encode().hex()}"
        signature = _signature(key.hash if key else "", f"{task_id}.{expires}{holder}")
        return f"{expires}.{signature}{holder}", datetime.fromtimestamp(expires, UTC)

    async def authenticate_token(self, token: str, task_id: str) -> Key | None:
        await self.refresh()
        if not self.required:
            return None
        if (parts := _TOKEN.fullmatch(token)) and int(parts[1]) > time.time():
            expires, signature, holder, user_expires, account = parts.groups("")
            signed = f"{task_id}.{expires}{holder}"
            for key in self._active.values():
                if hmac.compare_digest(signature, _signature(key.hash, signed)):
                    return self._charged(key)
            if holder and self.issuer and hmac.compare_digest(signature, _signature(await self._secret(), signed)):
                tenant, user = tenant_and_user(Account(bytes.fromhex(account).decode()))
                return await self._user_key(Caller(tenant, (), False, False, user=user), int(user_expires))
        raise Unauthorized("The token has expired, or is not for this task.")

    @asynccontextmanager
    async def while_valid(self, key: Key | None) -> AsyncIterator[asyncio.Timeout]:
        """Breaks a stream off, with `TimeoutError`, once its key is revoked or its user's access token expires."""
        async with asyncio.timeout(key.expires - time.time() if isinstance(key, UserKey) else None) as lifetime:
            if not isinstance(key, UserKey):
                self._streams[lifetime] = key
            try:
                yield lifetime
            finally:
                self._streams.pop(lifetime, None)

    async def end_revoked_streams(self) -> None:
        while True:
            await asyncio.sleep(STREAM_CHECK_SECONDS)
            if self._streams:
                with suppress(Unavailable):
                    await self.refresh()
            if self.required:
                for lifetime, key in list(self._streams.items()):
                    if key is None or key.hash not in self._active:
                        del self._streams[lifetime]
                        lifetime.reschedule(0)

    async def _user_key(self, user: Caller, expires: float) -> UserKey:
        return UserKey(user.name or "", await self._secret(), user, None, now(), None, int(min(expires, _LAST_SECOND)))

    async def _secret(self) -> str:
        """It signs users' task tokens, and is in the store so that every replica takes them."""
        while not self._users_secret:
            if entry := await self._entries.get(*USERS_SECRET_PLACE):
                self._users_secret = msgspec.json.decode(entry.value, type=str)
            else:
                await self._entries.swap(*USERS_SECRET_PLACE, msgspec.json.encode(secrets.token_hex(32)), None)
        return self._users_secret

    def _charged(self, key: Key) -> Key:
        if key.rate:
            moment = time.monotonic()
            left, at = self._allowances.get(key.hash, (key.rate, moment))
            left = min(key.rate, left + (moment - at) * key.rate / 60)
            if left < 1:
                details = {"retry_after": math.ceil((1 - left) * 60 / key.rate)}
                raise Overloaded(f"This key may make {key.rate} requests a minute.", "rate_limited", True, details)
            self._allowances[key.hash] = left - 1, moment
        return key

    async def _change(self, change: Callable[[list[Key]], list[Key]]) -> None:
        while True:
            entry = await self._entries.get(*PLACE)
            keys = change(msgspec.json.decode(entry.value, type=list[Key]) if entry else [])
            if await self._entries.swap(*PLACE, msgspec.json.encode(keys), entry.version if entry else None):
                return


def _signature(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), text.encode(errors="replace"), "sha256").hexdigest()
