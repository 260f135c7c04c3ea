"""What client generators need of the OpenAPI document."""

import pytest
from jsonschema import Draft202012Validator

from skillyard.core.events import EVENT_DATA
from tests.support.service import TASKS, call


@pytest.fixture
async def document(client):
    return await client.ok("GET", "/openapi.json")


def shape(document, reference):
    return document["components"]["schemas"][reference["$ref"].rpartition("/")[2]]


async def test_a_batch_has_one_reply_and_needs_no_optional_field(document):
    operation = document["paths"]["/v1/calls"]["post"]
    successes = [reply["content"] for status, reply in operation["responses"].items() if status < "400"]
    assert successes == [{"application/json": {"schema": {"$ref": "#/components/schemas/Step"}}}]
    batch = shape(document, operation["requestBody"]["content"]["application/json"]["schema"])
    one_call = document["components"]["schemas"]["RequestedCall"]
    assert (batch["required"], one_call["required"]) == ([], ["name"])
    assert not any("default" in field for each in (batch, one_call) for field in each["properties"].values())


async def test_each_event_fits_the_member_of_the_union_that_its_type_names(client, document):
    members = document["components"]["schemas"]["Event"]["discriminator"]["mapping"]
    assert members.keys() == EVENT_DATA.keys()
    step = await client.calls(call("echo"))
    page = await client.ok("GET", f"/v1/tasks/{step['task_id']}/events")
    validator = Draft202012Validator({"$ref": "#/components/schemas/EventPage", "components": document["components"]})
    validator.validate(page)
    assert not validator.is_valid(page | {"events": [page["events"][0] | {"type": "log"}]})


async def test_it_says_how_to_send_a_key_and_a_file(document):
    schemes = document["components"]["securitySchemes"]
    assert (schemes["bearer"]["scheme"], schemes["apiKey"]["name"]) == ("bearer", "X-API-Key")
    assert ({"bearer": []} in document["security"], document["paths"]["/healthz"]["get"]["security"]) == (True, [])
    body = document["paths"][f"{TASKS}/{{task_id}}/artifacts"]["post"]["requestBody"]
    form = shape(document, body["content"]["multipart/form-data"]["schema"])
    assert (form["required"], form["properties"]["file"]["format"]) == (["file"], "binary")
