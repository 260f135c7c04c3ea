from pathlib import Path

import pytest

from skillyard.core.errors import SettingsError
from skillyard.settings import load_settings
from skillyard.sources.folders import scan_folders
from tests.support.folders import failure, make_folder, manifest, needs_bubblewrap, provider_for, write_tree

RULES = "../../common/house rules.md"


@pytest.fixture
def skills(tmp_path):
    files = {"common/house rules.md": "Keep left.", "common/.env": "x", "common/data/db": "x", "other/notes.md": "x"}
    write_tree(tmp_path, files)
    body = "Read [the rules](../../common/house%20rules.md#top) first.\n"
    make_folder(tmp_path / "skills", files={"SKILL.md": manifest("demo", body=body)})
    return tmp_path / "skills"


def sharing(skills):
    common = skills.parent / "common"
    return provider_for(skills, [common / "data"], shared_folders=[str(common)])


def warnings(skills, *shared):
    return [problem.message for problem in scan_folders(skills, shared=shared).problems]


async def test_a_link_is_followed_once_its_folder_is_listed(skills):
    arguments, common = {"skill_name": "demo", "resource_name": RULES}, skills.parent / "common"
    [warning] = warnings(skills)
    assert RULES in warning and f"add {common} to `shared_folders`" in warning
    assert "shared_folders" in (await failure(provider_for(skills), "read_skill_resource", **arguments)).message

    assert warnings(skills, common) == []
    assert (await sharing(skills).execute("load_skill", {"skill_name": "demo"}))["files"] == [RULES]
    assert await sharing(skills).execute("read_skill_resource", arguments) == "Keep left."


async def test_a_symbolic_link_is_treated_alike(skills):
    (skills / "demo" / "refs").symlink_to("../../common")
    assert "refs" in warnings(skills)[0]
    assert warnings(skills, skills.parent / "common") == []
    loaded = await sharing(skills).execute("load_skill", {"skill_name": "demo"})
    assert loaded["files"] == [RULES, "refs/house rules.md"]


@pytest.mark.parametrize("name", [".env", "data/db", "../other/notes.md", "out.md", "", "a\0", "x" * 5000])
async def test_the_rest_stays_closed(skills, name):
    (skills.parent / "common" / "out.md").symlink_to("../other/notes.md")
    arguments = {"skill_name": "demo", "resource_name": f"../../common/{name}"}
    assert (await failure(sharing(skills), "read_skill_resource", **arguments)).code == "not_found"


@pytest.mark.parametrize(
    ("body", "missing"),
    [
        ("See [a](references/gone.md).", "references/gone.md"),
        ("See [a].\n\n[a]: <../gone file.md>", "../gone file.md"),
        ("See [a](REFS/Guide.md), [b](./refs/guide.md 'Guide') and [c](refs/).", None),
        ("[a](https://example.com/a.md) [b](#top) [c](/docs/a.md) [d](url) [e](mailto:a@example.com)", None),
        ("Write `[a](gone.md)` or\n```md\n![b](gone.png)\n```", None),
    ],
)
def test_a_link_to_no_file_is_a_warning(tmp_path, body, missing):
    make_folder(tmp_path, files={"SKILL.md": manifest("demo", body=body), "refs/guide.md": ""})
    assert warnings(tmp_path) == ([f"It links to {missing}, where there is no file."] if missing else [])


@needs_bubblewrap
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_script_reads_shared_files_and_nothing_beside_them(skills, ending):
    lines = ['cd "$(dirname "$0")/../.."', "cat common/*.md", "cat common/data/db other/* ; touch common/new", "ls"]
    write_tree(skills, {"demo/a.sh": ending.join([*lines, ""]), "../common/b.py": "print('shared')"})
    ran = await sharing(skills).execute("run_skill_script", {"skill_name": "demo", "script_name": "a.sh"})
    assert ran["stdout"] == "Keep left.common\nskills\n"
    assert not (skills.parent / "common" / "new").exists()
    ran = await sharing(skills).execute("run_skill_script", {"skill_name": "demo", "script_name": "../../common/b.py"})
    assert ran["stdout"] == "shared\n"


def test_the_setting_is_relative_to_its_file_and_must_name_a_folder(tmp_path):
    (tmp_path / "own.toml").write_text('[sandbox]\nshared_folders = ["common"]')
    [folder] = load_settings({"config": str(tmp_path / "own.toml")}).sandbox.shared_folders
    assert Path(folder) == tmp_path / "common"
    with pytest.raises(SettingsError, match="not a folder"):
        provider_for(tmp_path, shared_folders=[folder])
