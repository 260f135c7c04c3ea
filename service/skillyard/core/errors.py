"""The one error shape, and the exceptions that carry it."""

from msgspec import Struct

from skillyard.core.values import Json


class Error(Struct, frozen=True):
    """What went wrong, for a call, a step or a request."""

    code: str
    message: str
    retryable: bool = False
    details: Json = None


class SkillyardError(Exception):
    """The root of Skillyard's exceptions. Its message is written for the caller."""

    code = "error"
    # For a subclass whose own __init__ sets none of these.
    message = ""
    retryable = False
    details: Json = None

    def __init__(self, message: str, code: str | None = None, retryable: bool = False, details: Json = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retryable = retryable
        self.details = details

    @property
    def error(self) -> Error:
        return Error(
            str(self.code), str(self.message or self) or type(self).__name__, bool(self.retryable), self.details
        )


class SkillError(SkillyardError):
    """A call failed. Raise it in a skill to tell the caller why."""

    code = "skill_error"


class PartFailed(SkillError):
    """Something that a skill asked for failed: a child, a model or a request. `retryable` is about that alone."""


class Interrupted(SkillError):
    """The work was handed over and no answer came, so it may or may not have been done."""

    code = "interrupted"


class WorkerDied(Interrupted):
    """For its call, the death of a worker process is a crash."""

    code = "worker_died"


class DefinitionError(SkillyardError, ValueError):
    """A skill, or its schema, is declared wrongly."""

    code = "invalid_skill"


class SettingsError(SkillyardError):
    """The service cannot start, or a command cannot run, as it is set up."""

    code = "invalid_settings"


class ModelError(SkillyardError):
    """A model gave no usable reply."""

    code = "model_error"


class ContextOverflow(ModelError):
    """The prompt is larger than the model's window."""


class InvalidRequest(SkillyardError):
    code = "invalid_request"


class NotFound(SkillyardError):
    code = "not_found"


class Conflict(SkillyardError):
    code = "conflict"


class Unauthorized(SkillyardError):
    code = "unauthorized"


class Forbidden(SkillyardError):
    code = "forbidden"


class TooLarge(SkillyardError):
    code = "too_large"


class Overloaded(SkillyardError):
    code = "overloaded"


class Unavailable(SkillyardError):
    """The store cannot be reached or written, so nothing was acknowledged."""

    code = "unavailable"
