"""Policies as they are declared: in tables, options and flow files. What they then do is the engine's to test."""

import asyncio
import json
from typing import Literal

import pytest

from skillyard import Approval, DefinitionError, Limit, Retry, Skill, skill
from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.errors import SettingsError
from skillyard.core.skills import Loaded
from skillyard.settings import load_settings
from skillyard.settings.policies import policy_tables
from tests.support.service import call, outcomes, skillyard, until

OVER_100 = '{ greater = [{ "$param" = "amount" }, 100] }'
WAITING = ("waiting", None)


def refund(order: str = "1", amount: int = 500, currency: str = "EUR") -> int:
    """Refund."""
    return amount


def reverse(arguments: dict, result: int) -> None:
    """Reverse."""


def find(arguments: dict, idempotency_key: str) -> None:
    """Find."""


def orders() -> list:
    """List."""
    return []


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "skillyard.toml").write_text(text)
        return str(path)

    return write


@pytest.fixture
def merged(config):
    def merge(text, *skills):
        settings, catalog = load_settings({"config": config(text)}), Catalog()
        catalog.set_policies(policy_tables(settings.policy, settings.config))
        catalog.publish(Origin(Rank.PROGRAM, ""), Loaded(skills))
        return catalog.snapshot

    return merge


def asks(skill, **arguments):
    return any(approval.when is None or approval.when(arguments) for approval in skill.approvals)


def test_a_table_wins_over_the_skill_and_a_later_table_over_an_earlier(merged):
    own = skill(refund, name="shop.refund", timeout=5, retry=Retry(9), idempotent=True, limit=Limit("own", 1))
    snapshot = merged(
        """
        [policy."shop.*"]
        timeout = 300
        retry = { attempts = 3 }
        idempotent = false
        undo = "shop.reverse"
        [policy."*.refund"]
        timeout = 7
        isolated = true
        [policy."shop.reverse"]
        internal = true
        """,
        own,
        skill(reverse, name="shop.reverse"),
        other := skill(orders),
    )
    got = snapshot.skills["shop.refund"]
    assert (got.timeout, got.retry, got.idempotent, got.isolated) == (7, Retry(3), False, True)
    assert (got.limit, got.undo, own.timeout) == (Limit("own", 1), "shop.reverse", 5)
    assert snapshot.find("shop.reverse") is None and snapshot.find_for_code("shop.reverse").skill.undo is None
    assert snapshot.skills["orders"] is other and snapshot.problems == []


def test_sequential_false_takes_a_skill_out_of_its_lane(merged):
    skills = [Skill(name=name, description="", parameters={}, run=None, lane="server") for name in "ab"]
    snapshot = merged("[policy.a]\nsequential = false\n[policy.b]\ntimeout = 1", *skills)
    assert [skill.lane for skill in snapshot.skills.values()] == [None, "server"]


def test_a_condition_sees_the_default_of_an_argument_that_was_left_out(merged):
    text = """[policy.refund]\napproval = { when = { equals = [{ "$param" = "currency" }, "EUR"] } }"""
    got = merged(text, skill(refund)).skills["refund"]
    assert [asks(got), asks(got, currency="EUR"), asks(got, currency="USD")] == [True, True, False]


def test_tables_only_add_approvals(merged):
    text = f"[policy.'r*']\napproval = {{ when = {OVER_100} }}\n[policy.'*']\napproval = false"
    snapshot = merged(text, skill(refund, approval=Approval(lambda arguments: arguments["amount"] < 0)))
    assert [asks(snapshot.skills["refund"], amount=amount) for amount in (-1, 50, 101)] == [True, False, True]
    (problem,) = snapshot.problems
    assert (problem.line, problem.severity) == (3, "warning") and "cannot remove an approval" in problem.message


@pytest.mark.parametrize("parameters", [None, {"type": "object"}])
def test_a_condition_on_a_misspelt_parameter_is_reported_and_always_asks(merged, parameters):
    text = """\n[policy."ref*"]\napproval = { when = { equals = [{ "$param" = "amont" }, 5000] } }"""
    snapshot = merged(text, skill(refund, parameters=parameters))
    assert asks(snapshot.skills["refund"], amount=5000) and asks(snapshot.skills["refund"], amount=5000, amont=1)
    (problem,) = snapshot.problems
    assert (problem.line, problem.severity) == (2, "error") and "'amont', which is no parameter" in problem.message


@pytest.mark.parametrize(
    ("when", "is_wrong"),
    [
        ('{ equals = ["100", { "$param" = "amount" }] }', True),
        ('{ in = [{ "$param" = "stage" }, ["staging", "prodution"]] }', True),
        ('{ in = [{ "$param" = "stage" }, ["staging", "production"]] }', False),
    ],
)
def test_a_condition_that_looks_for_an_impossible_value_is_reported_and_always_asks(merged, when, is_wrong):
    def deploy(stage: Literal["test", "staging", "production"], amount: int) -> None:
        """Deploy."""

    snapshot = merged(f"[policy.deploy]\napproval.when = {when}", skill(deploy))
    assert asks(snapshot.skills["deploy"], stage="test", amount=1) == is_wrong
    assert ["cannot be, so every call asks" in problem.message for problem in snapshot.problems] == [True] * is_wrong


def test_a_skill_under_a_glob_that_lacks_the_parameter_always_asks_and_has_nothing_to_edit(merged):
    text = f'[policy."*"]\napproval = {{ editable = ["amount"], when = {OVER_100} }}'
    snapshot = merged(text, skill(refund), skill(orders))
    assert snapshot.skills["orders"].approvals == [Approval(None, [])]
    assert not asks(snapshot.skills["refund"], amount=1)
    assert [(problem.severity, "For orders," in problem.message) for problem in snapshot.problems] == [
        ("warning", True)
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("aproval = true", "Did you mean approval"),
        ("approval = { wen = true }", "Did you mean when"),
        ('approval = "always"', 'policy."ref*".approval'),
        ('approval = { editable = "amount" }', "approval.editable"),
        ('approval = { when = "amount > 100" }', 'skillyard.toml:1: [policy."ref*"]: The approval'),
        ('approval = { when = { grater = [{ "$param" = "amount" }, 1] } }', "Did you mean 'greater'"),
        ('approval = { when = { greater = [{ "$param" = "amount" }] } }', "a list of two values"),
        ('approval = { when = { equals = [{ "$parm" = "amount" }, 1] } }', "Did you mean '$param'"),
        ('approval = { when = { equals = [{ param = "amount" }, 1] } }', "reads no argument"),
        (f'approval = {{ when = {{ any = [{OVER_100}, {{ equals = ["order", "7"] }}] }} }}', "reads no argument"),
        ('approval = { when = { "$result" = "a" } }', "cannot use $result"),
        ('approval = { when = { "$param" = 1 } }', "a parameter's name"),
        ("approval = { when = {} }", "A condition is"),
        ("retry = { attempts = 0 }", 'policy."ref*".retry.attempts'),
        ("retry = 3", 'policy."ref*".retry'),
        ('limit = { name = "shop" }', "needs `concurrent`, `per_second` or both"),
        ("timeout = inf", 'policy."ref*".timeout'),
        ('undo = "two words"', 'policy."ref*".undo'),
    ],
)
def test_a_table_that_cannot_be_read_stops_the_start(merged, line, said):
    with pytest.raises(SettingsError) as refusal:
        merged(f'[policy."ref*"]\n{line}', skill(refund))
    assert "ref*" in refusal.value.message and said in refusal.value.message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[policy.refnd]\napproval = true", "matches no skill. Did you mean 'refund'?"),
        ("[ policy . 'shop.*' ]\ntimeout = 1", "matches no skill."),
        ("policy.refund.undo = 'revers'", "Did you mean 'reverse'?"),
        ("[policy.refund]\nundo = 'find'", "find does not take `result` and needs `idempotency_key`"),
        ("[policy.refund]\nreconcile = 'reverse'", "reverse does not take `idempotency_key` and needs `result`"),
        ("[policy.refund.approval]\neditable = ['sum']", "'sum', which is no parameter of refund"),
    ],
)
def test_a_table_that_cannot_work_is_a_problem_at_its_line(merged, text, said):
    skills = skill(refund), skill(reverse, internal=True), skill(find)
    (problem,) = merged(f"# refund\n{text}", *skills).problems
    assert problem.source.endswith("skillyard.toml") and problem.line == 2 and said in problem.message


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"undo": "missing"}, "no skill named 'missing'"),
        ({"undo": "orders"}, "does not take `arguments` and does not take `result`"),
        ({"reconcile": "reverse"}, "needs `result`"),
        ({"approval": Approval(editable=["sum"])}, "It has: order, amount, currency."),
    ],
)
def test_an_option_that_cannot_work_is_a_problem_at_the_skills_line(merged, options, said):
    snapshot = merged("", skill(refund, **options), skill(reverse, internal=True), skill(orders))
    (problem,) = snapshot.problems
    assert (problem.source, problem.line) == (__file__, refund.__code__.co_firstlineno) and said in problem.message
    assert asks(snapshot.skills["refund"]) == ("approval" in options)


async def is_large(arguments):
    return True


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"approval": lambda arguments: True},
        lambda: {"approval": Approval},
        lambda: {"approval": "false"},
        lambda: {"approval": {"wen": 1}},
        lambda: {"approval": Approval(when=False)},
        lambda: {"approval": Approval(when=is_large)},
        lambda: {"approval": Approval(editable="amount")},
        lambda: {"retry": 3},
        lambda: {"retry": True},
        lambda: {"retry": Retry(attempts=0)},
        lambda: {"retry": Retry(delay=float("nan"))},
        lambda: {"retry": Limit("a", 1)},
        lambda: {"limit": "payments"},
        lambda: {"limit": Limit("payments")},
        lambda: {"undo": reverse},
        lambda: {"undo": ""},
        lambda: {"reconcile": True},
        lambda: {"on_failure": "rollback"},
        lambda: {"internal": "no"},
        lambda: {"isolated": 1},
    ],
)
def test_an_option_of_the_wrong_kind_is_refused_by_name(options):
    with pytest.raises(DefinitionError, match=r"(?i)approval|retry|limit|undo|reconcile|on_failure|internal|isolated"):
        skill(refund, **options())


async def test_tables_hold_for_every_source_and_are_listed(serve, config, tmp_path):
    (tmp_path / "shop.all.flow.yaml").write_text("description: All.\ncalls: [{name: orders}]")
    text = f"""
        [policy."shop.*"]
        approval = true
        limit = {{ name = "shop", per_second = 5 }}
        [policy."shop.refund"]
        approval = {{ editable = ["amount"], when = {OVER_100} }}
        retry = {{ attempts = 2 }}
    """
    own = skill(refund, name="shop.refund", approval=Approval(bool), undo="reverse")
    client = await serve(own, skill(orders), skill(reverse, internal=True), skills=[tmp_path], config=config(text))
    endpoint = {"description": "Far.", "parameters": {}, "url": f"{client.url}/healthz"}
    assert (await client.ok("PUT", "/v1/skills/shop.far", endpoint))["approval"] is True
    assert (await client.put("/v1/skills/reverse", json=endpoint)).status_code == 409
    step = await client.calls(call("shop.refund"), call("shop.all"), call("shop.far"), call("orders"))
    assert outcomes(step) == [WAITING, WAITING, WAITING, []]
    listed = await client.ok("GET", "/v1/skills")
    shown = {entry["name"]: entry for entry in listed["skills"]}
    assert {name: entry["approval"] for name, entry in shown.items()} == {
        "orders": False,
        "shop.all": True,
        "shop.far": True,
        "shop.refund": True,
    }
    assert shown["shop.refund"]["approvals"] == [
        {"when": "function", "editable": []},
        {"when": True, "editable": []},
        {"when": {"greater": [{"$param": "amount"}, 100]}, "editable": ["amount"]},
    ]
    assert (shown["shop.refund"]["retry"]["attempts"], shown["shop.refund"]["undo"]) == (2, "reverse")
    assert (shown["shop.all"]["limit"]["per_second"], listed["problems"]) == (5, [])


PAY = "from skillyard import skill\n@skill({})\ndef pay(amount: int = 1):\n    'Pay.'\n    return {}\n"
FLOW = "description: Pay.\nparameters: {{properties: {{amount: {{}}}}}}\ncalls: [{{name: orders}}]\noutput: {1}\n{0}\n"


@pytest.mark.parametrize(
    ("file", "template", "mistake", "other"),
    [
        ("pay.py", PAY, "aproval=True", "timeout=-1"),
        ("pay.py", PAY, "approval=Approval()", "retry=3"),
        ("pay.py", PAY, "approval=(", "("),
        ("pay.flow.yaml", FLOW, "approval: {when: {greater: [{$param: amont}, 1]}}", "retry: 3"),
        ("pay.flow.yaml", FLOW, "approvel: true", "on_failure: stop"),
    ],
)
async def test_a_reload_that_fails_to_add_an_approval_leaves_the_old_version_asking(
    serve, tmp_path, file, template, mistake, other
):
    (folder := tmp_path / "skills").mkdir()
    (folder / file).write_text(template.format("", 1))
    client = await serve(skill(orders), skills=[folder], reload=True)

    async def gives(outcome, problems):
        listed = await client.ok("GET", "/v1/skills")
        return len(listed["problems"]) == problems and outcomes(await client.calls(call("pay"))) == [outcome]

    for option, result, outcome, problems in (mistake, 2, WAITING, 1), (other, 3, 1, 1), ("", 4, 4, 0):
        (folder / file).write_text(template.format(option, result))
        await until(lambda: gives(outcome, problems))  # noqa: B023


async def test_a_table_still_asks_after_a_reload_renames_the_parameter(serve, config, tmp_path):
    (folder := tmp_path / "skills").mkdir()
    (folder / "pay.py").write_text(PAY.format("", 1))
    text = """[policy.pay]\napproval = { when = { equals = [{ "$param" = "amount" }, 9] } }"""
    client = await serve(skills=[folder], reload=True, config=config(text))
    (folder / "pay.py").write_text(PAY.format("", 1).replace("amount", "cents"))

    async def problems():
        return (await client.ok("GET", "/v1/skills"))["problems"]

    assert "so every call asks" in (await until(problems))[0]["message"]
    assert outcomes(await client.calls(call("pay", cents=9))) == [WAITING]


async def test_a_flow_file_takes_policies_and_its_checks_know_internal_skills(serve, tmp_path):
    (tmp_path / "trip.flow.yaml").write_text(
        "description: Trip.\nparameters: {properties: {amount: {default: 500}}}\non_failure: undo\n"
        "approval: {when: {greater: [{$param: amount}, 100]}, editable: [amount]}\n"
        "limit: {name: trips, concurrent: 2}\nretry: {attempts: 2}\nundo: reverse\ncalls: [{name: orders}]"
    )
    (tmp_path / "inner.flow.yaml").write_text("description: I.\ninternal: true\nundo: nil\ncalls:\n- name: ordrs")
    client = await serve(skill(orders, internal=True), skill(reverse, internal=True), skills=[tmp_path])
    listed = await client.ok("GET", "/v1/skills")
    (trip,) = listed["skills"]
    assert (trip["on_failure"], trip["undo"], trip["limit"]["concurrent"]) == ("undo", "reverse", 2)
    assert (trip["retry"]["attempts"], trip["approvals"][0]["editable"]) == (2, ["amount"])
    assert [(problem["line"], problem["message"]) for problem in listed["problems"]] == [
        (3, "inner: Its `undo` cannot run. There is no skill named 'nil'."),
        (5, "There is no skill named 'ordrs'. Did you mean 'orders'?"),
    ]
    assert outcomes(await client.calls(call("trip"))) == [WAITING]


async def test_check_shows_policies_and_fails_on_a_wrong_one(config, tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/pay.py").write_text(PAY.format("internal=True, undo='nil'", 1))
    config(f"bundled = false\n[policy.pay]\napproval.when = {OVER_100}\nlimit = {{ name = 'a', concurrent = 2 }}")
    text, as_json = await asyncio.gather(
        *(asyncio.to_thread(skillyard, tmp_path, "check", option) for option in ("pay", "--json"))
    )
    assert text.returncode == 1 and text.stdout.splitlines() == [
        "pay",
        '  approval: when={"greater":[{"$param":"amount"},100]}',
        "  limit: name=a concurrent=2 per_tenant=false wait=300",
        "  undo: nil",
        "  internal: true",
        f"{tmp_path}/skills/pay.py:2: pay: Its `undo` cannot run. There is no skill named 'nil'.",
        "Checked 1 skills: 1 problem.",
    ]
    assert json.loads(as_json.stdout)["policies"]["pay"]["limit"]["concurrent"] == 2
