import shutil

import pytest

from skillyard.sources.folders import folder_skills, list_files, read_file
from skillyard.sources.sandbox import Sandbox, SandboxSettings, run_python_skill
from tests.support.folders import failure, make_folder, needs_bubblewrap, provider_for, write_tree


async def read(provider, name):
    return await provider.execute("read_skill_resource", {"skill_name": "demo", "resource_name": name})


async def test_load_skill_gives_the_instructions_and_the_files(tmp_path):
    make_folder(tmp_path, files={"scripts/a.py": "", "b.md": "", ".git/config": "", "scripts/__pycache__/a.pyc": ""})
    loaded = await provider_for(tmp_path).execute("load_skill", {"skill_name": "demo"})
    assert loaded == {"name": "demo", "instructions": "Do it.", "files": ["scripts/a.py", "b.md"]}


@pytest.mark.parametrize("crowd", ["", "assets/", "references/", "scripts/lib/"])
async def test_a_long_list_of_files_keeps_the_scripts_and_references(tmp_path, crowd):
    wanted = ["references/api.md", "scripts/run.py"] if "/" in crowd else ["references/a/b.md", "tools/deep/run.py"]
    make_folder(tmp_path, files=dict.fromkeys([*wanted, *(f"{crowd}z{n}.svg" for n in range(250))], ""))
    loaded = await provider_for(tmp_path).execute("load_skill", {"skill_name": "demo"})
    assert (len(loaded["files"]), loaded["more_files"]) == (200, 52)
    assert set(wanted) <= set(loaded["files"])


async def test_near_names_are_suggested_and_never_used(tmp_path):
    make_folder(tmp_path, files={"scripts/count.py": ""})
    provider = provider_for(tmp_path)
    assert (await failure(provider, "load_skill", skill_name="Demos")).details == {"suggestions": ["demo"]}
    error = await failure(provider, "run_skill_script", skill_name="demo", script_name="count.py")
    assert (error.code, error.details) == ("not_found", {"suggestions": ["scripts/count.py"]})


async def test_a_folder_that_was_removed_says_so(tmp_path):
    folder, provider = make_folder(tmp_path), provider_for(tmp_path)
    shutil.rmtree(folder)
    assert (await failure(provider, "load_skill", skill_name="demo")).code == "unreadable"


@pytest.mark.parametrize("name", ["refs/Guide.md", "REFS/guide.MD", "./refs/Guide.md", "refs\\Guide.md", "link.md"])
async def test_a_resource_is_found_however_its_path_is_spelt(tmp_path, name):
    folder = make_folder(tmp_path, files={"refs/Guide.md": "Grüße\r\n".encode("utf-16")})
    (folder / "link.md").symlink_to("refs/Guide.md")
    assert await read(provider_for(tmp_path), name) == "Grüße\n"


async def test_a_resource_whose_encoding_was_guessed_says_so(tmp_path):
    make_folder(tmp_path, files={"a.md": "Zażółć gęślą jaźń".encode("cp1250")})
    call = {"name": "read_skill_resource", "arguments": {"skill_name": "demo", "resource_name": "a.md"}}
    [entry] = await provider_for(tmp_path).batch([call])
    assert entry.result == "Zażółć gęślą jaźń" and "cp1250" in entry.repairs[0]


async def test_the_wrong_letter_case_is_refused_when_it_is_ambiguous(tmp_path):
    make_folder(tmp_path, files={"ab.md": "lower", "AB.md": "upper"})
    provider = provider_for(tmp_path)
    assert await read(provider, "AB.md") == "upper"
    error = await failure(provider, "read_skill_resource", skill_name="demo", resource_name="Ab.md")
    assert error.details == {"suggestions": ["AB.md", "ab.md"]}


@pytest.mark.parametrize(
    "name", ["../secret", "{root}/secret", "out", "up/secret", ".env", "env", "data/db", "db", "conf.toml", "a\0", ""]
)
async def test_reads_stay_inside_the_folder_and_away_from_hidden_files(tmp_path, name):
    write_tree(tmp_path, {"secret": "x"})
    folder = make_folder(tmp_path, files={".env": "x", "data/db": "x", "conf.toml": "x"})
    for link, target in [("out", "../secret"), ("up", ".."), ("db", "data/db"), ("env", ".env"), ("loop", ".")]:
        (folder / link).symlink_to(target)
    hidden = [folder / "data", folder / "conf.toml"]
    arguments = {"skill_name": "demo", "resource_name": name.format(root=tmp_path)}
    assert (await failure(provider_for(folder, hidden), "read_skill_resource", **arguments)).code == "not_found"
    assert list_files(folder, hidden) == ["SKILL.md"]


@pytest.mark.parametrize(("size", "code"), [(10, "not_text"), ((1 << 20) + 1, "too_large")])
async def test_binary_and_huge_resources_are_refused_as_text_but_read_as_bytes(tmp_path, size, code):
    folder = make_folder(tmp_path, files={"blob": bytes(size)})
    error = await failure(provider_for(tmp_path), "read_skill_resource", skill_name="demo", resource_name="blob")
    assert (error.code, read_file(folder, "blob")) == (code, bytes(size))


async def test_the_examples_hold_and_only_reading_is_idempotent(tmp_path):
    sandbox = Sandbox(SandboxSettings())
    for skill in (*folder_skills(dict, sandbox), run_python_skill(sandbox)):
        (example,) = skill.examples
        assert (await failure(provider_for(tmp_path), skill.name, **example["arguments"])).code == example["error"]
        assert skill.sequential == skill.name.startswith("run_") != skill.idempotent


@needs_bubblewrap
@pytest.mark.parametrize("unconfined", [False, True])
async def test_a_script_turns_a_file_of_the_task_into_an_artifact(tmp_path, monkeypatch, unconfined):
    script = "import sys\nfrom scripts.case import up\nopen('out.txt', 'w').write(up(open(sys.argv[1]).read()))"
    make_folder(tmp_path, files={"scripts/shout.py": script, "scripts/case.py": "up = str.upper"})
    if unconfined:
        monkeypatch.setenv("PATH", str(tmp_path))
    shout = {"skill_name": "demo", "script_name": "scripts/shout.py", "args": ["in.txt"]}
    _, ran, stored = await provider_for(tmp_path, unconfined=unconfined).batch(
        [
            {"name": "put", "arguments": {"path": "in.txt", "content": "hello"}},
            {"name": "run_skill_script", "arguments": shout},
            {"name": "artifacts", "arguments": {"paths": ["out.txt"]}},
        ]
    )
    assert ran.result == {"exit_code": 0, "stdout": "", "stderr": "", "files": ["out.txt"]}
    assert stored.result == {"count": 2, "out.txt": "HELLO"}


SHELL = '. "$(dirname "$0")/lib.sh"\r\nif true; then\r\n  say "$@"\r\nfi\r\n'
PYTHON = "import sys\r\nprint(*sys.argv[1:], sep='|', end='|')\r\n"


@needs_bubblewrap
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", "#!/usr/bin/env -S uv run --script\r\n" + PYTHON),
        ("a.py", PYTHON.encode("utf-16")),
        ("a", "#!/home/author/venv/bin/python3.9\r\n" + PYTHON),
        ("a.sh", "printf '%s|' \"$@\"\n"),
        ("a.sh", SHELL),
        ("a", ("#!/usr/bin/env bash\r\n" + SHELL).encode("utf-8-sig")),
    ],
    ids=["uv", "utf-16", "foreign-shebang", "shell", "crlf", "bom"],
)
async def test_scripts_run_as_saved_and_get_their_arguments_untouched(tmp_path, name, content):
    make_folder(tmp_path, files={name: content, "lib.sh": "say() {\r\n  printf '%s|' \"$@\"\r\n}\r\n"})
    args = ["$(echo x); *", "--help", "", "日本 語"]
    ran = await provider_for(tmp_path).execute(
        "run_skill_script", {"skill_name": "demo", "script_name": name, "args": args}
    )
    assert (ran["stdout"], ran["stderr"]) == ("|".join([*args, ""]), "")


@needs_bubblewrap
@pytest.mark.parametrize(
    ("script", "args", "code"),
    [
        ("SKILL.md", [], "no_interpreter"),
        ("odd", [], "no_interpreter"),
        ("a.py", ["a\0b"], "invalid_arguments"),
        ("a.py", ["x" * 200_000], "invalid_arguments"),
    ],
)
async def test_what_cannot_run_is_refused(tmp_path, script, args, code):
    make_folder(tmp_path, files={"a.py": "", "odd": "#!/usr/bin/env no-such-language\n"})
    error = await failure(provider_for(tmp_path), "run_skill_script", skill_name="demo", script_name=script, args=args)
    assert error.code == code


@pytest.mark.parametrize("broken", [b"", b"---\nname: demo\n", b"---\nname: demo\n---\nHalf", b"\0\1"])
async def test_a_broken_edit_keeps_the_instructions_that_were_loaded(tmp_path, broken):
    folder, provider = make_folder(tmp_path), provider_for(tmp_path)
    good = (folder / "SKILL.md").read_text()
    before = await provider.execute("load_skill", {"skill_name": "demo"})
    (folder / "SKILL.md").write_bytes(broken)
    assert await provider.execute("load_skill", {"skill_name": "demo"}) == before
    (folder / "SKILL.md").write_text(f"{good}\nAnd more.")
    assert (await provider.execute("load_skill", {"skill_name": "demo"}))["instructions"].endswith("And more.")
