"""Models' calls, from the wire to what the skills really receive."""

import asyncio
import json
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import botocore.session
import ollama
import pytest
from botocore.validate import validate_parameters
from google.genai import types as gemini
from jsonschema import Draft202012Validator

from skillyard import skill
from tests.support import bfcl
from tests.support.data import shared_data
from tests.support.replies import TEXT_FORMS, anthropic_blocks, chat_message
from tests.support.service import results

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SEARCH = {
    "query": STRING,
    "limit": INTEGER,
    "exact": {"type": "boolean"},
    "tags": {"type": "array", "items": STRING},
    "filter": {"type": "object", "properties": {"lang": STRING}},
}
SIGNATURES = {
    "add": ({"a": INTEGER, "b": INTEGER}, ["a", "b"]),
    "echo": ({"text": STRING}, ["text"]),
    "ping": ({}, []),
    "search": (SEARCH, ["query"]),
}


def recording(ran, name, parameters, description=""):
    async def record(**arguments):
        ran.append({"name": name, "arguments": arguments})

    return skill(name=name, description=description, parameters=parameters)(record)


def sample_skills(ran):
    return [
        recording(
            ran, name, {"type": "object", "properties": fields, "required": needed, "additionalProperties": False}
        )
        for name, (fields, needed) in SIGNATURES.items()
    ]


def exactly(value):
    """As text, because in Python 1 == 1.0 == True."""
    return json.dumps(value, sort_keys=True)


async def send(client, output):
    return await client.ok("POST", "/v1/calls", {"model_output": output, "mode": "sequential"})


@pytest.mark.parametrize("file", ["cases.jsonl", "families.jsonl"])
async def test_every_hard_reply_runs_exactly_what_it_should(serve, file):
    ran = []
    client = await serve(*sample_skills(ran))
    for case in map(json.loads, (shared_data("model-output") / file).read_bytes().splitlines()):
        ran.clear()
        step = await send(client, case["text"])
        errors = [each["error"] for each in (step["additional_output"], *results(step)) if each["error"]]
        assert exactly(ran) == exactly(case["expect"] if isinstance(case["expect"], list) else []), case["id"]
        assert bool(errors) == (case["expect"] == "refuse"), case["id"]
        if case["expect"] == "none":
            assert step["output"], case["id"]


async def test_ollamas_client_takes_the_history(serve):
    client = await serve(recording([], "calculate", {"type": "object"}))
    request = json.loads((shared_data("field") / "ollama-history.json").read_bytes())
    step = await client.ok("POST", "/v1/calls", request)
    assistant, tool = (ollama.Message(**message) for message in step["additional_output"]["messages"])
    assert (assistant.tool_calls[0].function.arguments, tool.tool_name) == ({"expression": "1+1"}, "calculate")


async def test_a_parameter_is_exported_and_called_under_its_alias(serve):
    ran = []
    client = await serve(recording(ran, "rows", {"type": "object", "properties": {"$filter": STRING}}, "List rows."))

    async def tools(format):
        return (await client.ok("GET", f"/v1/skills?format={format}"))["skills"]

    converse = botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
    validate_parameters({"modelId": "m", "toolConfig": {"tools": await tools("bedrock")}}, converse.input_shape)
    declared = gemini.Tool(function_declarations=await tools("gemini")).function_declarations
    [[name]] = (tool.parameters_json_schema["properties"] for tool in declared if tool.name == "rows")
    assert "$" not in name
    [result] = results(await send(client, anthropic_blocks([("rows", {name: "id eq 1"})])))
    assert ran == [{"name": "rows", "arguments": {"$filter": "id eq 1"}}]
    assert "alias" in result["repairs"][0]


async def test_a_reply_cut_at_any_character_never_runs_with_other_arguments(serve):
    ran, arguments = [], {"query": 'a"}', "limit": 250}
    client = await serve(*sample_skills(ran))
    for form in "hermes", "python list", "encoded":
        text = TEXT_FORMS[form]([("search", arguments)])
        for start in range(0, len(text), 16):
            await asyncio.gather(*(send(client, text[: start + n + 1]) for n in range(16)))
        assert {exactly(each) for each in ran} == {exactly({"name": "search", "arguments": arguments})}
        ran.clear()


def apart(questions):
    """Names recur with other schemas, so questions that share a name go to different services."""
    groups = []
    for question in questions:
        names = {function["name"] for function in question.functions}
        if (free := next((group for group in groups if not names & group[0]), None)) is None:
            groups.append(free := (set(), []))
        free[0].update(names)
        free[1].append(question)
    return [members for _, members in groups]


def verdicts(port, question, ran, aliases):
    named = [(aliases[each["name"]], each["arguments"]) for each in question.calls]
    schemas = {function["name"]: Draft202012Validator(function["parameters"]) for function in question.functions}
    messages = {
        "openai": chat_message((name, json.dumps(arguments)) for name, arguments in named),
        "anthropic": {"role": "assistant", "content": anthropic_blocks(named)},
    }
    # Over thousands of requests, httpx would take longer than the service.
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for provider, message in messages.items():
            connection.request("POST", "/v1/calls", json.dumps({"model_output": message, "mode": "sequential"}))
            for sent, entry in zip(question.calls, results(json.load(connection.getresponse())), strict=True):
                schema = schemas[sent["name"]]
                if schema.is_valid(sent["arguments"]):
                    assert (entry["error"], entry["repairs"], exactly(ran.pop(0))) == (None, [], exactly(sent))
                    yield provider, "unchanged"
                elif entry["status"] == "succeeded":
                    assert entry["repairs"] and schema.is_valid(ran.pop(0)["arguments"])
                    yield provider, "repaired"
                else:
                    assert entry["error"]["code"] == "invalid_arguments"
                    yield provider, "refused"
            assert ran == []


async def test_the_right_calls_of_every_bfcl_question_run_unchanged_unless_they_break_their_schema(serve):
    asked, counts = bfcl.questions(), Counter()
    for group in apart(asked):
        logs = {question.id: [] for question in group}
        client = await serve(*(recording(logs[each.id], **function) for each in group for function in each.functions))
        aliases = {each["name"]: each["alias"] for each in (await client.ok("GET", "/v1/skills"))["skills"]}
        checks = [verdicts(client.base_url.port, each, logs[each.id], aliases) for each in group]
        counts += sum(await asyncio.gather(*(asyncio.to_thread(Counter, check) for check in checks)), Counter())
    print(len(asked), "questions:", dict(counts))
    assert counts.total() == 2 * sum(len(question.calls) for question in asked) > 0
