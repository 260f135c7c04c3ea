"""The Python client of a Skillyard service, with the types that it returns and raises."""

from skillyard.api.views import Task
from skillyard.client.asynchronous import AsyncClient, InputRequired
from skillyard.client.blocking import Client
from skillyard.core.errors import Conflict, Forbidden, InvalidRequest, NotFound, Unauthorized, Unavailable
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.tasks import Artifact, Step

__all__ = [
    "Artifact",
    "AsyncClient",
    "Client",
    "Conflict",
    "Event",
    "Forbidden",
    "InputRequired",
    "Interaction",
    "InvalidRequest",
    "NotFound",
    "Step",
    "Task",
    "Unauthorized",
    "Unavailable",
]
