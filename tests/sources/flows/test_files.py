import subprocess
import sys

import pytest

from skillyard import Provider, skill
from skillyard.sources.flows import FlowFiles, check_flows

echo = skill(name="echo", parameters={"type": "object"})(lambda **arguments: arguments)
GOOD = "description: Café.\ncalls:\n  - name: echo\n    arguments: {no: on, day: 2026-01-02, code: 007, é: 1.5}\n"
HEAD = "description: A flow.\nparameters: {properties: {city: {}}}\ncalls:\n  - name: echo\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_file_reads_the_same_however_it_was_saved(folder, encoding, ending):
    (folder / "main.FLOW.yml").write_bytes(f"---\n{GOOD}---\n".replace("\n", ending).encode(encoding))
    loaded = FlowFiles(folder).load()
    assert [encoding in problem.message for problem in loaded.problems] == [True] * (encoding == "cp1252")
    (flow,) = loaded.skills
    assert (flow.description, flow.replayable) == ("Café.", True)
    result = await Provider([flow, echo]).execute("main")
    assert result == {"echo": {"no": "on", "day": "2026-01-02", "code": "007", "é": 1.5}}


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "A flow is a mapping"),
        ("calls: [{name: a}]", 1, "missing required field `description`"),
        ("description: A flow.\ncalls: []", 2, "length >= 1"),
        ("description: Note: a colon\ncalls: [{name: a}]", 1, "in quotes"),
        ("description: !important thing\ncalls: [{name: a}]", 1, "tag !important"),
        (HEAD + "\targuments: {}", 5, "not tabs"),
        (HEAD + "    arguments: {a: [1, 2}\n", 5, "not valid YAML"),
        (HEAD + "    arguments:\n      a: 1\n      a: 2", 7, "'a' is given twice, first on line 6"),
        (HEAD + "---\ndescription: Another.", 6, "second YAML document"),
        (HEAD + "outputs: 1", 5, "Did you mean 'output'"),
        (HEAD + "name: two words", 5, "must be 1 to 128"),
        (HEAD + "timeout: soon", 5, "Expected `float | null`"),
        (HEAD + "returns:\n  items:\n    type: strng", 7, "In `returns`"),
        (HEAD + "permissions: {skill: [a]}", 5, "unknown field `skill`"),
        (HEAD.replace("{properties: {city: {}}}", "{city: {type: string}}"), 2, "under `properties`"),
        (HEAD.replace("{city: {}}", "[city]"), 2, "In `parameters`"),
        (HEAD + "  - add", 5, "A call is a mapping"),
        (HEAD + "    foreach: [1]", 5, "Did you mean 'for_each'"),
        (HEAD + "  - name: echo", 5, "id 'echo' is already taken"),
        (HEAD + "    id: a/b", 5, "The id 'a/b'"),
        (HEAD + "    after: [b]\n  - {name: b, after: echo}", 5, "in a cycle"),
        (HEAD + "    arguments: {a: {$result: echo}}", 5, "in a cycle"),
        (HEAD + "output:\n  a: 1\n  b: {$result: ecko}", 7, "Did you mean 'echo'"),
        (HEAD + "output: {$result: [echo]}", 5, "by its id"),
        (HEAD + "output: {$results: echo}", 5, "Did you mean '$result'"),
        (HEAD + "output: {$result: echo, pointr: /a}", 5, "Did you mean 'pointer'"),
        (HEAD + "output: {$result: echo, pointer: a.b}", 5, "not a JSON Pointer"),
        (HEAD + "output: {$param: citty}", 5, "Did you mean 'city'"),
        (HEAD + "output: {{city}}", 5, "no {{templates}}"),
        (HEAD + "output: $item", 5, "is text"),
        (HEAD + "    arguments: {a: {$item: ''}}", 5, "with `for_each`"),
        (HEAD + "    arguments: {a: {$first: 1}}", 5, "list of values"),
        (HEAD + "    for_each: city", 5, "takes a list"),
        (HEAD + "    for_each:", 5, "takes a list"),
        (HEAD + "    if: city == 'Oslo'", 5, "never evaluated"),
        (HEAD + "    if: no", 5, "true, false"),
        (HEAD + "    if:", 5, "true, false"),
        (HEAD + "    if: {equal: [1, 1]}", 5, "Did you mean 'equals'"),
        (HEAD + "    if:\n      all:\n        - true\n        - less: [1]", 8, "two values"),
        (HEAD + "output: " + "[" * 300, 5, "nested more than"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_line(load, folder, text, line, message):
    loaded = load(main=text)
    (problem,) = loaded.problems
    assert (loaded.skills, problem.source, problem.line) == ([], str(folder / "main.flow.yaml"), line)
    assert message in problem.message


def test_what_cannot_be_read_is_reported_and_the_rest_loads(load, folder):
    (folder / "binary.flow.yaml").write_bytes(b"\x89PNG\0\0")
    (folder / "folder.flow.yaml").mkdir()
    (folder / ".hidden.flow.yaml").write_text("an editor's lock")
    loaded = load(good=GOOD, huge="#" * 2**21, control=GOOD + "\x07")
    assert [flow.name for flow in loaded.skills] == ["good"]
    causes = ["not a text file", "not valid YAML", "not a regular file", "larger than"]
    assert all(cause in problem.message for cause, problem in zip(causes, loaded.problems, strict=True))


def test_reloading_keeps_unchanged_skills_and_the_last_good_version(folder):
    path, files = folder / "main.flow.yaml", FlowFiles(folder)
    path.write_text(GOOD)
    (first,) = files.load().skills
    assert files.load().skills == [first]
    path.write_text("calls: [")
    for loaded in files.load(), files.load():
        assert loaded.skills == [first]
        assert "last good version" in loaded.problems[0].message
    path.write_text(GOOD.replace("Café", "Mended"))
    assert ([flow.description for flow in files.load().skills], files.load().problems) == (["Mended."], [])
    path.unlink()
    assert files.load().skills == []


def test_yaml_is_not_imported_until_there_is_a_flow(folder):
    code = "import sys, pathlib; from skillyard.sources.flows import *; FlowFiles(pathlib.Path()).load(); "
    subprocess.run([sys.executable, "-c", code + "assert 'yaml' not in sys.modules"], cwd=folder, check=True)


def test_checking_finds_unknown_skills_wrong_arguments_and_cycles(flows):
    @skill
    def weather(city: str, days: int = 1): ...

    loaded = flows(
        a="""
            calls:
              - {name: wether}
              - name: weather
                arguments:
                  citty: Oslo
                  colour: red
              - {id: bare, name: weather}
              - {id: whole, name: weather, arguments: {$result: bare}}
              - {name: echo, arguments: {anything: 1}}
        """,
        b="calls: [{name: c}]",
        c="calls: [{name: b}]",
        d="permissions: {skills: [d]}\ncalls:\n  - name: d\n  - name: echo",
    )
    problems = check_flows(Provider([*loaded, weather, echo]).catalog.snapshot)
    assert [str(problem).rpartition("/")[2] for problem in problems] == [
        "a.flow.yaml:3: There is no skill named 'wether'. Did you mean 'weather'?",
        "a.flow.yaml:6: weather has no parameter 'citty'. Did you mean 'city'?",
        "a.flow.yaml:7: weather has no parameter 'colour'. It has: city, days.",
        "a.flow.yaml:8: weather needs the argument 'city'.",
        "d.flow.yaml:5: The flow's own `permissions` forbid echo.",
        "b.flow.yaml:2: These flows call each other in a cycle: b -> c -> b.",
        "d.flow.yaml:4: These flows call each other in a cycle: d -> d.",
    ]


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        ("+4915112345", "+4915112345"),
        ("Order #12 is paid", "#12"),
        ("#general", "#general"),
        ("'+4915112345' #phone", None),
        ("Order # 12", None),
        ("a#b", None),
    ],
)
def test_an_argument_that_yaml_would_shorten_is_refused(load, value, lost):
    loaded = load(main=f"description: Größe 😀\ncalls:\n  - name: send\n    arguments:\n      to: {value}\n")
    assert [(problem.line, lost in problem.message) for problem in loaded.problems] == ([(5, True)] if lost else [])
    assert len(loaded.skills) == (0 if lost else 1)
