"""Skills that a task's caller declares and runs itself. The service only validates their calls and waits."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.context import Context, port_of
from skillyard.context.port import AskClient
from skillyard.core.errors import DefinitionError, InvalidRequest
from skillyard.core.skills import Skill
from skillyard.core.tasks import Task
from skillyard.core.values import Json, JsonObject

CLIENT = "client"


class ClientSkill(Struct):
    """A skill that the caller runs. Each call of it is an interaction of the kind `client`."""

    name: str
    parameters: JsonObject
    description: str = ""


def declared_skills(task: Task) -> Json:
    later = task.progress.client_skills
    return task.additional_input.get("client_skills") if later is None else later


def redeclare(task: Task, skills: list[JsonObject], catalog: Snapshot) -> None:
    """A skill whose call is open stays as it was, so that the call can take its result."""
    awaited = {asked.name for asked in task.progress.interactions if asked.kind == "client"}
    kept = [skill for skill in declared_skills(task) if skill["name"] in awaited] if awaited else []
    skills = [skill for skill in skills if skill["name"] not in awaited] + kept
    check_client_skills(replace(task, progress=replace(task.progress, client_skills=skills)), catalog)
    task.progress.client_skills = skills


def client_skills(task: Task) -> dict[str, Registered]:
    """By name. A value of any other shape means nothing, and is only kept."""
    given = declared_skills(task)
    if given is None or task.progress.format == 1:
        return {}
    try:
        declared = msgspec.convert(given, list[ClientSkill])
    except msgspec.ValidationError:
        return {}
    found: dict[str, Registered] = {}
    for skill in declared:
        if skill.name in found:
            raise DefinitionError(f"The name {skill.name} is given twice.")
        fields = msgspec.structs.asdict(skill)
        found[skill.name] = Registered(Skill(**fields, run=_run, replayable=True, source=CLIENT))
    return found


def check_client_skills(task: Task, catalog: Snapshot) -> None:
    try:
        skills = client_skills(task)
    except DefinitionError as error:
        raise InvalidRequest(f"A client skill is declared wrongly. {error.message}") from None
    for name in skills:
        if catalog.find_for_code(name):
            raise InvalidRequest(f"The client skill {name} has the name of a skill that the service has.")


async def _run(arguments: JsonObject, context: Context) -> object:
    return await port_of(context).request(AskClient())
