"""The keys that this process holds."""

import hmac
import logging
import os
import secrets
from pathlib import Path

from skillyard.core.errors import SettingsError
from skillyard.core.text import decode_unicode
from skillyard.vault.settings import VaultSettings

GENERATED_FILE = "vault.key"
MIN_CHARACTERS = 32
NAME_BYTES = 8
_NONCE_BYTES = 12

logger = logging.getLogger("skillyard.vault")


class Key:
    """What it seals starts with its `name`, so a missing key is told from damage without decrypting anything."""

    def __init__(self, text: str, where: str) -> None:
        material = text.strip().encode(errors="replace")
        # With a comma it could not be listed among the old keys when its time comes.
        if len(material) < MIN_CHARACTERS or b"," in material:
            raise SettingsError(
                f"{where} needs at least {MIN_CHARACTERS} characters and no comma. Try `openssl rand -base64 32`."
            )
        self.name = hmac.digest(material, b"skillyard vault name", "sha256")[:NAME_BYTES]
        self._secret = hmac.digest(material, b"skillyard vault aes-256-gcm", "sha256")

    def seal(self, content: bytes, place: str) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_BYTES)
        return self.name + nonce + AESGCM(self._secret).encrypt(nonce, content, place.encode())

    def unseal(self, sealed: bytes, place: str) -> bytes | None:
        """None if it was changed, or was sealed for another place."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        end = NAME_BYTES + _NONCE_BYTES
        try:
            return AESGCM(self._secret).decrypt(sealed[NAME_BYTES:end], sealed[end:], place.encode())
        except (InvalidTag, ValueError):
            return None


class KeyRing:
    def __init__(self, settings: VaultSettings, data: Path) -> None:
        self._settings = settings
        self.generated_file = data / GENERATED_FILE
        self.is_generated = settings.key is None and settings.key_file is None
        self._keys = self._load()

    def find(self, name: bytes) -> Key | None:
        if name not in self._keys:
            # A rotation in another process may have added it to a file.
            self._keys |= self._load()
        return self._keys.get(name)

    def newest(self) -> Key | None:
        keys = self._load()
        self._keys |= keys
        return next(iter(keys.values()), None)

    def generate(self) -> Key:
        """Earlier keys stay in the file: a backup, or a rotation that was cut short, still needs them."""
        from filelock import FileLock

        path, text = self.generated_file, secrets.token_urlsafe(32)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                earlier = _lines(path) if path.exists() else []
                _write_durably(path, "\n".join([text, *earlier, ""]))
        except OSError as error:
            raise SettingsError(f"A vault key cannot be written to {path}: {error.strerror}.") from None
        logger.warning(
            "A new vault key is in %s, so a copy of that folder can read the secrets. "
            "To keep the key apart, set SKILLYARD_VAULT_KEY and run `skillyard credentials rotate`.",
            path,
        )
        key = Key(text, str(path))
        self._keys[key.name] = key
        return key

    def _load(self) -> dict[bytes, Key]:
        settings = self._settings
        keys = [] if settings.key is None else [Key(settings.key, "SKILLYARD_VAULT_KEY")]
        if settings.key_file is not None:
            keys += _from_file(Path(settings.key_file).expanduser())
        if self.generated_file.exists():
            keys += _from_file(self.generated_file)
        keys += [Key(text, "Each of SKILLYARD_VAULT_OLD_KEYS") for text in settings.old_keys]
        return {key.name: key for key in keys}


def _from_file(path: Path) -> list[Key]:
    if not (lines := _lines(path)):
        raise SettingsError(f"The vault's key file {path} holds no key.")
    return [Key(line, f"Each key in {path}") for line in lines]


def _lines(path: Path) -> list[str]:
    try:
        text = decode_unicode(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"The vault's key file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"The vault's key file {path} must be text, with one key to a line.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def _write_durably(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
