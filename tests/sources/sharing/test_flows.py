import json

import pytest

from skillyard.sources.flows import FlowFiles
from tests.support.folders import manifest, write_tree
from tests.support.sharing import command, make_zip, refusal, tree

FLOW = "name: greet\ndescription: Says hello.\ncalls:\n  - name: echo\n"


@pytest.mark.parametrize("asked", ["greet", "hello", "hello.flow.yaml", "skills/hello.flow.yaml"])
def test_a_flow_is_packed_installed_and_removed(skills, tmp_path, asked):
    write_tree(skills, {"hello.flow.yaml": FLOW})
    entry = json.loads(command("pack", asked).stdout)
    assert (entry["name"], entry["description"], entry["url"]) == ("greet", "Says hello.", "greet.zip")
    command("install", "greet.zip", "--skills", "other", "--yes")
    assert [flow.name for flow in FlowFiles(tmp_path / "other").load().skills] == ["greet"]
    command("uninstall", "greet", "--skills", "other")
    assert not tree(tmp_path / "other")


def test_a_collection_gives_its_flows_but_not_a_folders_sample_or_a_broken_one(skills, tmp_path):
    files = {"skills/a.flow.yml": FLOW, "skills/bad.flow.yaml": "calls: [", "ci.yaml": FLOW}
    files |= {"skills/demo/SKILL.md": manifest("demo"), "skills/demo/sample.flow.yaml": FLOW}
    result = command("install", make_zip(tmp_path / "a.zip", files), "--yes")
    assert sorted(tree(skills)) == ["a.flow.yml", "demo/SKILL.md", "demo/sample.flow.yaml"]
    assert "Not installed: bad.flow.yaml" in result.stderr


def test_a_broken_flow_is_not_packed(skills):
    write_tree(skills, {"bad.flow.yaml": "calls: ["})
    assert "not valid YAML" in refusal("pack", "bad")


def test_a_flow_does_not_take_the_name_of_another(skills, tmp_path):
    write_tree(skills, {"mine.flow.yaml": FLOW})
    assert "is taken by" in refusal("install", make_zip(tmp_path / "a.zip", {"theirs.flow.yaml": FLOW}), "--yes")
