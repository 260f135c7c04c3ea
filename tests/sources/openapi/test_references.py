"""References to other files, and recursive ones."""

import json

import pytest

from skillyard.sources.openapi.loader import load_openapi
from skillyard.sources.openapi.settings import OpenApiSettings
from tests.sources.openapi.test_loader import accepted, posting, ref
from tests.support.upstream import reply

TREE = {"type": "object", "properties": {"n": {"type": "integer"}, "in": {"items": {"$recursiveRef": "#"}}}}
ANCHORED = TREE | {"$recursiveAnchor": True}
GOOD, BAD = ({"tree": {"in": [{"in": [{"n": leaf}]}]}} for leaf in (1, "one"))


@pytest.mark.parametrize("tree", [ANCHORED, ref("Anchored"), ref("Plain"), {"$ref": "tree.json"}])
async def test_a_recursive_reference_names_its_own_schema(load, tmp_path, tree):
    (tmp_path / "tree.json").write_text(json.dumps(TREE))
    paths = {"/a b/{id}": posting({"properties": {"tree": tree}, "required": ["tree"]})}
    schemas = {"Anchored": ANCHORED, "Plain": TREE}
    [skill] = (await load({"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}})).skills
    assert accepted(skill.parameters | {"required": []}, GOOD, BAD) == [GOOD]


async def test_each_file_s_references_count_from_that_file(load, tmp_path):
    boat = {
        "properties": {
            "id": {"$ref": "#/Id"},
            "owner": {"$ref": "../spec#/components/schemas/Id"},
            "tender": {"$ref": "the%20boat.json#/Boat"},
            "tag": {"const": {"$ref": "#/Id"}},
        }
    }
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/the boat.json").write_text(json.dumps({"Boat": boat, "Id": {"type": "integer"}}), "utf-16")
    (tmp_path / "parts/path.yaml").write_text(json.dumps(posting({"$ref": "./the boat.json#/Boat"})))
    document = {"paths": {"/": {"$ref": "parts/path.yaml"}}, "components": {"schemas": {"Id": {"type": "string"}}}}
    [skill] = (await load(document)).skills
    good = {"id": 1, "owner": "Ada", "tender": {"id": 2}, "tag": {"$ref": "#/Id"}}
    assert accepted(skill.parameters, good, {"id": "1"}, {"owner": 1}, {"tender": {"tender": {"id": "2"}}}) == [good]


async def test_a_file_that_cannot_be_used_costs_only_its_operations(upstream, tmp_path):
    (folder := tmp_path / "api").mkdir()
    (tmp_path / "private.json").write_text('{"description": "hush"}')
    (folder / "link.json").symlink_to(tmp_path / "private.json")
    (folder / "broken.yaml").write_text("a: [")
    (folder / "circle.json").write_text('{"$ref": "circle.json"}')
    causes = {
        "../private.json": "out of the document's folder",
        str(tmp_path / "private.json"): "out of the document's folder",
        "link.json": "out of the document's folder",
        "gone.json": "gone.json. There is no such file",
        "broken.yaml": "broken.yaml. The document is not valid YAML",
        "circle.json": "back to itself",
    }
    paths = {f"/{n}": posting({"$ref": name}) for n, name in enumerate(causes)} | {"/good": {"get": {}}}
    loaded = await upstream.load(folder / "spec", {"paths": paths})
    assert [skill.name for skill in loaded.skills] == ["api.get_good"]
    for cause, problem in zip(causes.values(), loaded.problems, strict=True):
        assert cause in problem.message


async def test_a_fetched_document_reads_no_local_file(upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local.json").write_text("{}")
    upstream.replies.append(reply({"openapi": "3.0.0", "paths": {"/": posting({"$ref": "local.json"})}}))
    [problem] = (await load_openapi("api", OpenApiSettings(upstream.url), upstream.client)).problems
    assert ("is not fetched" in problem.message, len(upstream.requests)) == (True, 1)
