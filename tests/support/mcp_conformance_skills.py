"""A skill file with the tools that the MCP conformance suite calls on a server."""

import asyncio

from skillyard import Context, Image, SkillError, skill

LATE = 1
TEXT = {"type": "string"}
NAME = {"type": "object", "properties": {"name": TEXT}, "required": ["name"]}
CONSENT = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


def tool(name, **options):
    return skill(name=name, description=f"The suite's {name}.", **options)


def asking(name, *schemas):
    @tool(name, replayable=True)
    async def ask(ctx: Context) -> str:
        return f"state-ok: {[await ctx.ask('Please fill this in.', schema=schema) for schema in schemas]}"

    return ask


def form(**fields):
    return {"type": "object", "properties": fields}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


@tool("test_simple_text")
async def simple_text() -> str:
    return "Plain words."


@tool("test_logging_tool")
async def logging_tool() -> str:
    return "Nothing is logged."


@tool("test_image_content")
async def image_content():
    return Image(b"\x89PNG\r\n\x1a\n", "image/png")


@tool("test_error_handling")
async def error_handling():
    raise SkillError("It always fails.")


@tool("test_tool_with_progress")
async def with_progress(ctx: Context) -> str:
    for done in 0, 50, 100:
        ctx.progress("Working", done=done, total=100)
        await asyncio.sleep(0.05)
    return "Done."


@tool("test_reconnection")
async def reconnection() -> str:
    """Slow enough to be answered on a stream, which is what its scenario looks at."""
    await asyncio.sleep(4)
    return "Done."


@tool("test_elicitation", replayable=True)
async def elicitation(ctx: Context, message: str) -> str:
    return f"User response: {await ctx.ask(message, schema=form(username=TEXT, email=TEXT))}"


@tool("route", parameters=form(region=TEXT | {"x-mcp-header": "Region"}))
async def route(region=""):
    return region


@tool(
    "json_schema_2020_12_tool",
    parameters={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", **form(street=TEXT, city=TEXT)}},
        "properties": {
            "name": TEXT,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": TEXT,
            "email": TEXT,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)
async def rich_schema(**arguments):
    return arguments


defaults = asking(
    "test_elicitation_sep1034_defaults",
    form(
        name=TEXT | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=TEXT | {"enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
)
enums = asking(
    "test_elicitation_sep1330_enums",
    form(
        untitledSingle=TEXT | {"enum": ["option1", "option2", "option3"]},
        titledSingle=TEXT | {"oneOf": titled("value1", "value2", "value3")},
        legacyEnum=TEXT | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": TEXT | {"enum": ["option1", "option2", "option3"]}},
        titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2", "value3")}},
    ),
)
streaming = asking("test_streaming_elicitation", NAME)
one_round = asking("test_input_required_result_elicitation", NAME)
two_rounds = asking("test_input_required_result_multi_round", NAME, form(color=TEXT))
with_state = asking("test_input_required_result_request_state", CONSENT)
with_altered_state = asking("test_input_required_result_tampered_state", CONSENT)


@tool("greet")
async def greet(name: str) -> str:
    return f"Hello, {name}!"


@tool("slow_compute", idempotent=True)
async def slow_compute(seconds: float, label: str = "") -> str:
    await asyncio.sleep(seconds)
    return f"Computed {label}."


@tool("failing_job")
async def failing_job():
    await asyncio.sleep(LATE)
    raise SkillError("The job failed.")


@tool("protocol_error_job", timeout=LATE)
async def lost_job():
    """Its outcome is unknown, since it is cut off midway."""
    await asyncio.Event().wait()


@tool("confirm_delete", approval=True)
async def confirm_delete(filename: str) -> str:
    return f"Deleted {filename}."


@tool("multi_input", replayable=True)
async def multi_input(ctx: Context) -> list:
    return await asyncio.gather(*[ctx.call("confirm_delete", {"filename": name}) for name in "ab"])


@tool("test_tool_with_task", replayable=True)
async def ask_then_work(ctx: Context) -> str:
    person = await ctx.ask("Who are you?", schema=NAME)
    await ctx.sleep(LATE)
    return f"Hello, {person['name']}!"
