import asyncio
import threading
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from skillyard import Approval, Context, Limit, Provider, Retry, SkillError, hook, skill
from skillyard.testing import Harness
from tests.support.service import call, outcomes, results, serving, until

QUICK = Retry(attempts=3, delay=0.01)


def question(step):
    return step["additional_output"]["interactions"][0]


async def answer(client, step, **body):
    path = f"/v1/tasks/{step['task_id']}/interactions/{question(step)['interaction_id']}"
    return await client.post(path, json={"action": "approve"} | body)


def flaky(failures, name="flaky", error=None, **options):
    tries = []

    async def run(ctx: Context) -> int:
        tries.append(ctx.idempotency_key)
        if len(tries) <= failures:
            raise error or SkillError("Try later.", "unavailable", retryable=True)
        return len(tries)

    return skill(run, name=name, **options), tries


class TestApproval:
    @pytest.fixture
    def refund(self):
        @skill(approval=Approval(when=lambda arguments: arguments["amount"] > 100, editable=["amount"]))
        async def refund(order: str, amount: int) -> list:
            return [order, amount]

        return refund

    async def test_it_asks_only_when_the_rule_holds_for_the_validated_arguments(self, serve, refund):
        step = await (await serve(refund)).calls(
            call("refund", order="a", amount="100"), call("refund", order="b", amount="101")
        )
        assert outcomes(step) == [["a", 100], ("waiting", None)]

    async def test_a_rule_that_raises_asks(self, serve):
        broken = skill(lambda: 1, name="broken", approval=Approval(when=lambda arguments: arguments["missing"]))
        assert outcomes(await (await serve(broken)).calls(call("broken"))) == [("waiting", None)]

    async def test_an_edit_must_be_allowed_and_valid_and_is_reported(self, serve, refund):
        client = await serve(refund)
        step = await client.calls(call("refund", order="a", amount=500))
        assert question(step)["editable"] == ["amount"]
        for edit in {"order": "b"}, {"amount": "lots"}:
            assert (await answer(client, step, arguments=edit)).status_code == 422
        resumed = (await answer(client, step, arguments={"amount": 200})).json()
        assert outcomes(resumed) == [["a", 200]]
        assert "amount to 200" in results(resumed)[0]["repairs"][0]

    async def test_an_edit_in_the_wrong_place_approves_nothing(self, serve, refund):
        client = await serve(refund)
        step = await client.calls(call("refund", order="a", amount=500))
        for stray in {"amount": 50}, {"argument": {"amount": 50}}, {"args": {"order": "b"}}:
            assert (await answer(client, step, **stray)).status_code == 422
        assert outcomes((await answer(client, step, ticket="T-1")).json()) == [["a", 500]]

    async def test_an_argument_is_editable_only_if_all_that_ask_allow_it(self, serve, refund):
        client = await serve(refund, approval=["refund"])
        step = await client.calls(call("refund", order="a", amount=500))
        assert (await answer(client, step, arguments={"amount": 1})).status_code == 422

    async def test_one_approval_and_its_edit_hold_for_every_try(self, serve):
        seen = []

        @skill(approval=Approval(editable=["amount"]), retry=QUICK)
        async def pay(amount: int) -> int:
            seen.append(amount)
            if len(seen) < 3:
                raise SkillError("Busy.", retryable=True)
            return amount

        client = await serve(pay)
        resumed = (await answer(client, await client.calls(call("pay", amount=9)), arguments={"amount": 5})).json()
        assert (outcomes(resumed), seen, len(results(resumed)[0]["repairs"])) == ([5], [5, 5, 5], 1)

    async def test_an_edit_is_reported_for_a_call_that_a_crash_cut_short(self, tmp_path):
        paid, heard = [], []

        @skill(approval=Approval(editable=["amount"]), reconcile="find")
        async def pay(amount: int) -> int:
            paid.append(amount)
            await asyncio.sleep(30)

        @hook("end", skills="pay")
        async def audit(info) -> None:
            heard.append(info.arguments)

        skills = pay, audit, skill(lambda arguments, idempotency_key: arguments["amount"], name="find")
        async with serving(tmp_path, *skills) as client:
            step = await client.calls(call("pay", amount=9))
            path = f"/v1/tasks/{step['task_id']}/interactions/{question(step)['interaction_id']}"
            edit = {"action": "approve", "arguments": {"amount": 5}}
            await client.post(path, json=edit, headers={"Prefer": "respond-async"})
            await until(lambda: paid)
        async with serving(tmp_path, *skills) as client:
            await client.until_status(step["task_id"], "completed")
            (entry,) = results((await client.steps(step["task_id"]))[-1])
        assert (entry["result"], paid, heard) == (5, [5], [{"amount": 5}])
        assert "amount to 5" in entry["repairs"][0]

    async def test_a_child_that_is_cancelled_while_it_asks_keeps_its_arguments(self, serve, refund):
        @skill(replayable=True)
        async def parent(ctx: Context) -> list:
            return await ctx.call("refund", {"order": "a", "amount": 500})

        client = await serve(parent, refund)
        task_id = (await client.calls(call("parent")))["task_id"]
        await client.post(f"/v1/tasks/{task_id}/cancel")
        (found,) = (await client.ok("GET", "/v1/calls?skill=refund"))["calls"]
        assert (found["status"], found["arguments"]) == ("cancelled", {"order": "a", "amount": 500})


class TestRetry:
    @pytest.mark.parametrize(("failures", "expected"), [(0, 1), (2, 3), (3, ("failed", "unavailable"))])
    async def test_it_tries_up_to_its_bound_with_one_key(self, serve, failures, expected):
        made, tries = flaky(failures, retry=QUICK)
        client = await serve(made)
        step = await client.calls(call("flaky"))
        attempts = min(failures + 1, 3)
        assert (outcomes(step), results(step)[0]["attempts"], len(tries), len(set(tries))) == (
            [expected],
            attempts,
            attempts,
            1,
        )
        events = await client.events(step["task_id"], "call.retrying")
        assert [event["data"]["attempt"] for event in events] == list(range(1, attempts))

    @pytest.mark.parametrize("error", [SkillError("No."), ValueError()])
    async def test_another_failure_is_final(self, serve, error):
        made, tries = flaky(1, error=error, retry=QUICK)
        await (await serve(made)).calls(call("flaky"))
        assert len(tries) == 1

    @pytest.mark.parametrize(("idempotent", "expected", "count"), [(False, ("unknown", "timeout"), 1), (True, "ok", 2)])
    async def test_a_timeout_is_tried_again_only_if_that_is_harmless(self, serve, idempotent, expected, count):
        tries = []

        @skill(retry=QUICK, timeout=0.2, idempotent=idempotent)
        async def hang() -> str:
            tries.append(1)
            await asyncio.sleep(30 if len(tries) == 1 else 0)
            return "ok"

        assert (outcomes(await (await serve(hang)).calls(call("hang"))), len(tries)) == ([expected], count)

    @pytest.mark.parametrize("as_date", [False, True])
    async def test_retry_after_is_the_floor_and_past_max_delay_it_stops(self, serve, as_date):
        def later(seconds):
            value = format_datetime(datetime.now(UTC) + timedelta(seconds=seconds), True) if as_date else seconds
            return SkillError("Later.", "rate_limited", True, {"retry_after": value})

        soon, _ = flaky(1, "soon", later(100), retry=QUICK)
        never, _ = flaky(1, "never", later(1000), retry=QUICK)
        step = await (await serve(soon, never)).calls(call("soon"), call("never"))
        assert outcomes(step) == [("waiting", None), ("failed", "rate_limited")]
        (wait,) = step["additional_output"]["waits"]
        assert (wait["kind"], datetime.fromisoformat(wait["until"]) > datetime.now(UTC) + timedelta(seconds=60)) == (
            "retry",
            True,
        )

    async def test_a_parent_that_is_tried_again_repeats_only_the_child_that_failed(self, serve):
        first, first_tries = flaky(0, "first")
        second, second_tries = flaky(2, "second")

        async def both(ctx: Context) -> list:
            return [await ctx.call("first"), await ctx.call("second")]

        client = await serve(first, second, skill(both, replayable=True, retry=QUICK))
        assert outcomes(await client.calls(call("both"))) == [[1, 3]]
        assert (len(first_tries), len(second_tries)) == (1, 3)

    async def test_a_child_that_its_parent_had_already_repeated_does_not_run_a_third_time(self):
        (charge, charges), (ship, _) = flaky(1, "charge"), flaky(1, "ship")

        @skill(replayable=True, retry=QUICK)
        async def order(ctx: Context) -> int:
            try:
                await ctx.call("charge")
            except SkillError:
                await ctx.call("charge")
            return await ctx.call("ship")

        assert (await Provider([order, charge, ship]).execute("order"), len(charges)) == (2, 2)

    async def test_of_two_like_children_side_by_side_the_one_that_failed_runs_again(self):
        @skill(replayable=True, retry=QUICK)
        async def both(ctx: Context) -> list:
            return await asyncio.gather(ctx.call("flaky"), ctx.call("flaky"))

        assert await Provider([both, flaky(1)[0]]).execute("both") == [3, 2]

    async def test_a_parent_that_cannot_be_entered_again_is_not_tried_again(self, serve):
        child, tries = flaky(0)

        @skill(retry=QUICK)
        async def parent(ctx: Context) -> None:
            await ctx.call("flaky")
            raise SkillError("Busy.", retryable=True)

        await (await serve(child, parent)).calls(call("parent"))
        assert len(tries) == 1

    async def test_under_such_a_parent_the_pause_is_spent_in_place(self, serve):
        child, _ = flaky(2, retry=QUICK)

        @skill
        async def parent(ctx: Context) -> int:
            return await ctx.call("flaky")

        client = await serve(child, parent)
        step = await client.calls(call("parent"))
        assert (outcomes(step), await client.events(step["task_id"], "wait.started")) == ([3], [])

    @pytest.mark.parametrize("retry_after", [1e308, "9" * 400, f"Mon, 01 Jan {'9' * 30} 00:00:00 GMT", [], "soon"])
    async def test_an_absurd_retry_after_breaks_nothing(self, serve, retry_after):
        made, _ = flaky(9, error=SkillError("Later.", "later", True, {"retry_after": retry_after}), retry=QUICK)
        assert outcomes(await (await serve(made)).calls(call("flaky"))) == [("failed", "later")]

    async def test_a_question_that_one_try_withdrew_is_asked_again_by_the_next(self, serve):
        @skill(replayable=True, on_failure="undo", retry=QUICK)
        async def both(ctx: Context) -> list:
            return await asyncio.gather(ctx.call("risky"), ctx.call("flaky"))

        client = await serve(both, flaky(1)[0], skill(lambda: "done", name="risky", approval=True))
        step = await client.calls(call("both"))
        assert outcomes(step) == [("waiting", None)]
        assert outcomes((await answer(client, step)).json()) == [["done", 2]]

    async def test_a_child_that_runs_again_has_its_callback_open_again(self):
        urls = []

        @skill(replayable=True)
        async def render(ctx: Context) -> str:
            callback = await ctx.callback()
            urls.append(callback.url)
            if len(urls) == 1:
                raise SkillError("The farm is busy.", retryable=True)
            return await callback.result()

        @skill(replayable=True, retry=QUICK)
        async def job(ctx: Context) -> str:
            return await ctx.call("render")

        assert (await Harness([render], answers=["frames"]).run(job), len(set(urls))) == ("frames", 1)

    async def test_a_waiting_child_is_not_tried_again_once_its_parent_has_timed_out(self, serve):
        @skill(replayable=True, timeout=0.3)
        async def parent(ctx: Context) -> None:
            await asyncio.gather(ctx.call("risky"), ctx.call("slow"))

        risky = skill(lambda: 1, name="risky", approval=True, retry=Retry(delay=100))
        step = await (await serve(parent, risky, Gauge().skill("slow", 30))).calls(call("parent"))
        assert outcomes(step) == [("unknown", "timeout")]

    async def test_a_provider_and_a_harness_retry_too(self):
        assert await Provider([flaky(2, retry=QUICK)[0]]).execute("flaky") == 3
        assert await Harness().run(flaky(2, retry=Retry(delay=100))[0]) == 3


class Gauge:
    def __init__(self):
        self.now = self.most = 0
        self.order, self.times = [], []

    def skill(self, name, seconds=0.03, **options):
        async def run(number: int = 0) -> int:
            self.now += 1
            self.most = max(self.most, self.now)
            self.order.append(number)
            self.times.append(time.time())
            await asyncio.sleep(seconds)
            self.now -= 1
            return number

        return skill(run, name=name, **options)


class TestLimit:
    async def test_the_strictest_bound_holds_over_skills_in_order_and_uses_no_timeout(self, serve):
        gauge = Gauge()
        one = gauge.skill("one", 0.1, limit=Limit("pay", concurrent=2), timeout=1)
        client = await serve(one, gauge.skill("two", 0.1, limit=Limit("pay", concurrent=9), timeout=1))
        step = await client.calls(*(call(("one", "two")[n % 2], number=n) for n in range(24)))
        assert (outcomes(step), gauge.most) == (list(range(24)), 2)
        assert all(abs(place - number) <= 1 for place, number in enumerate(gauge.order))

    async def test_the_rate_holds_over_tasks_whose_steps_have_ended(self, serve):
        gauge = Gauge()
        client = await serve(gauge.skill("one", 0, limit=Limit("pay", per_second=4)), limits={"hold_seconds": 0})
        steps = await asyncio.gather(*(client.calls(call("one", number=n)) for n in range(10)))
        assert "limit" in [wait["kind"] for step in steps for wait in step["additional_output"]["waits"]]
        for step in steps:
            await client.until_status(step["task_id"], "completed")
        assert sorted(gauge.order) == list(range(10))
        assert all(later - earlier >= 1 for earlier, later in zip(gauge.times, gauge.times[4:], strict=False))

    async def test_a_queued_call_that_gives_up_or_is_cancelled_never_started(self, serve):
        gauge = Gauge()
        holder = gauge.skill("holder", 60, limit=Limit("pay", concurrent=1))
        client = await serve(holder, gauge.skill("hasty", limit=Limit("pay", concurrent=1, wait=0.1)))
        tasks = [await client.create_task(calls=[call("holder")]) for _ in range(2)]
        await client.post(f"/v1/tasks/{tasks[0]}/run")
        await until(lambda: gauge.now)
        (entry,) = results(await client.calls(call("hasty")))
        assert (entry["status"], entry["error"]["code"], entry["error"]["retryable"]) == ("failed", "busy", True)
        await client.post(f"/v1/tasks/{tasks[1]}/run")
        await until(lambda: client.events(tasks[1], "wait.started"))
        for task_id, expected in zip(reversed(tasks), ("cancelled", "unknown"), strict=True):
            await client.post(f"/v1/tasks/{task_id}/cancel")
            assert outcomes((await client.steps(task_id))[-1]) == [(expected, "cancelled")]
        assert len(gauge.order) == 1

    @pytest.mark.parametrize("replayable", [False, True])
    async def test_a_descendant_uses_its_calls_slot(self, serve, replayable):
        limit = Limit("pay", concurrent=1, wait=10)

        @skill(limit=limit, replayable=replayable)
        async def parent(ctx: Context) -> int:
            return await ctx.call("child", {"number": 7})

        client = await serve(parent, Gauge().skill("child", limit=limit))
        assert outcomes(await client.calls(call("parent"), call("parent"))) == [7, 7]

    async def test_a_call_that_is_entered_again_for_its_childs_turn_does_not_take_that_turn(self, serve):
        limit, gauge = Limit("pay", per_second=1, concurrent=1, wait=8), Gauge()

        @skill(limit=limit, replayable=True)
        async def parent(ctx: Context) -> list:
            return [await ctx.call("child", {"number": number}) for number in range(2)]

        client = await serve(parent, gauge.skill("child", 0, limit=limit))
        assert outcomes(await client.calls(call("parent"))) == [[0, 1]]
        assert gauge.times[1] - gauge.times[0] >= 1

    async def test_a_call_that_is_half_done_and_finds_no_room_is_not_to_be_called_anew(self, serve):
        limit, gauge = Limit("pay", concurrent=1, wait=0.1), Gauge()

        @skill(limit=limit, replayable=True)
        async def parent(ctx: Context) -> None:
            await ctx.call("flaky")
            await ctx.ask("Go on?")

        client = await serve(parent, flaky(0)[0], gauge.skill("holder", 60, limit=limit))
        step = await client.calls(call("parent"))
        await client.post(f"/v1/tasks/{await client.create_task(calls=[call('holder')])}/run")
        await until(lambda: gauge.now)
        error = results((await answer(client, step)).json())[0]["error"]
        assert (error["code"], error["retryable"], "already made calls" in error["message"]) == ("busy", False, True)

    async def test_a_slot_is_given_up_during_a_wait_and_kept_by_an_overdue_thread(self, serve):
        limit, ending = Limit("pay", concurrent=1, wait=0.5), threading.Event()

        @skill(limit=limit, idempotent=True)
        async def asks(ctx: Context) -> bool:
            return await ctx.ask("Sure?")

        stuck = skill(lambda: ending.wait(30), name="stuck", limit=limit, timeout=0.1)
        client = await serve(asks, stuck, Gauge().skill("other", limit=limit))
        await client.calls(call("asks"))
        assert outcomes(await client.calls(call("stuck"))) == [("unknown", "timeout")]
        assert outcomes(await client.calls(call("other"))) == [("failed", "busy")]
        ending.set()
        assert outcomes(await client.calls(call("other"))) == [0]

    async def test_a_reconciler_whose_call_gave_up_its_slot_takes_one_itself(self):
        limit, gauge, beside = Limit("pay", concurrent=1, per_second=1), Gauge(), []
        charge = Gauge().skill("charge", 30, limit=limit, timeout=0.05, reconcile="find")
        find = skill(lambda arguments, idempotency_key: beside.append(gauge.now) or 7, name="find")
        provider = Provider([charge, find, gauge.skill("other", 1.5, limit=limit)])
        entries = await provider.batch([call("charge"), call("other")])
        assert ([entry.result for entry in entries], beside) == ([7, 0], [0])

    async def test_a_provider_shares_it_between_batches(self):
        gauge = Gauge()
        provider = Provider([gauge.skill("one", limit=Limit("pay", concurrent=2))])
        assert await asyncio.gather(*(provider.execute("one", {"number": n}) for n in range(8))) == list(range(8))
        assert gauge.most == 2


class TestReconcile:
    def skills(self, finding, **options):
        asked, keys = [], []

        @skill(reconcile="find", timeout=0.1, **options)
        async def charge(ctx: Context, amount: int) -> int:
            keys.append(ctx.idempotency_key)
            await asyncio.sleep(30)

        @skill(internal=True, timeout=5)
        async def find(arguments: dict, idempotency_key: str) -> object:
            asked.append((arguments, idempotency_key))
            await asyncio.sleep(0.15)
            if isinstance(finding, Exception):
                raise finding
            return finding

        return [charge, find, skill(lambda: "next", name="next")], asked, keys

    @pytest.mark.parametrize(
        ("finding", "expected"),
        [
            (7, [7, "next"]),
            (SkillError("No such charge.", "not_done", retryable=True), [("failed", "not_done")]),
            (SkillError("Down."), [("unknown", "timeout")]),
            ("not what it returns", [("unknown", "timeout")]),
        ],
    )
    async def test_what_the_reconciler_finds_is_the_outcome(self, serve, finding, expected):
        skills, asked, keys = self.skills(finding, retry=QUICK, limit=Limit("pay", concurrent=1))
        step = await (await serve(*skills)).calls(
            call("charge", "c", amount="5"), call("next", after=["c"]), skills=["charge", "next"]
        )
        assert outcomes(step) == [*expected, ("skipped", "dependency_failed")][:2]
        assert asked == [({"amount": 5}, keys[0])] and len(keys) == 1

    async def test_it_is_asked_only_once_the_thread_has_ended(self, serve):
        effects = []

        @skill(reconcile="find", timeout=0.05)
        def charge() -> bool:
            time.sleep(0.4)
            effects.append(1)
            return True

        find = skill(lambda arguments, idempotency_key: bool(effects), name="find")
        assert outcomes(await (await serve(charge, find)).calls(call("charge"))) == [True]

    async def test_the_permissions_of_a_skill_further_up_need_not_name_an_internal_one(self):
        @skill
        async def pay(ctx: Context) -> str:
            return await ctx.call("inner")

        async def clerk(ctx: Context, names: list[str]) -> list:
            return [await ctx.call(name, {"amount": 5} if name == "charge" else {}) for name in names]

        others = skill(lambda: "paid", name="inner", internal=True), *self.skills(7)[0]
        provider = Provider([pay, skill(clerk, permissions={"skills": ["pay", "charge"]}), *others])
        assert await provider.execute("clerk", {"names": ["pay", "charge"]}) == ["paid", 7]
        with pytest.raises(SkillError, match="not permitted"):
            await provider.execute("clerk", {"names": ["inner"]})

    async def test_an_internal_skill_is_only_for_code(self, serve):
        inner = skill(lambda: "secret", name="inner", internal=True)

        @skill
        async def outer(ctx: Context) -> str:
            return await ctx.call("inner")

        step = await (await serve(inner, outer)).calls(call("inner"), call("outer"), skills=["outer"])
        assert outcomes(step) == [("failed", "unknown_skill"), "secret"]


class Trip:
    def __init__(self, **undo_options):
        self.log = []
        self.gate = asyncio.Event()

        @skill(undo="unbook")
        async def book(what: str, hold: bool = False) -> str:
            self.log.append(what)
            if hold:
                await self.gate.wait()
            return what.upper()

        @skill(internal=True, **undo_options)
        async def unbook(arguments: dict, result: str) -> None:
            assert result == arguments["what"].upper()
            if arguments["what"] == "final":
                raise SkillError("It cannot be refunded.")
            self.log.append(f"-{arguments['what']}")

        @skill
        async def fail() -> None:
            raise SkillError("Sold out.", "sold_out")

        async def trip(ctx: Context, ending: str) -> str:
            await ctx.call("book", {"what": "flight"})
            await ctx.call("book", {"what": "hotel"})
            if ending == "caught":
                await ctx.batch([{"name": "fail"}])
                await ctx.batch([{"name": "book", "arguments": {"what": "car"}}])
            if ending == "raises":
                raise SkillError("No.")
            await asyncio.sleep(30 * (ending == "hangs"))
            return "booked"

        @skill(approval=True)
        async def risky() -> None:
            self.log.append("risky")

        self.skills = [book, unbook, fail, risky, skill(trip, on_failure="undo", timeout=1), skill(trip, name="plain")]


UNDONE = ("undone", "undone")


class TestUndo:
    async def test_a_failure_undoes_the_rest_last_first_and_starts_nothing_more(self, serve):
        trip = Trip()
        calls = (
            call("book", what="a"),
            call("book", what="final"),
            call("book", what="b"),
            call("fail"),
            call("book", what="c"),
        )
        step = await (await serve(*trip.skills)).calls(*calls, mode="sequential", on_failure="undo")
        assert outcomes(step) == [UNDONE, "FINAL", UNDONE, ("failed", "sold_out"), ("skipped", "dependency_failed")]
        assert results(step)[1]["undo_error"]["message"] == "It cannot be refunded."
        assert trip.log == ["a", "final", "b", "-b", "-a"]

    async def test_a_running_call_ends_first_and_a_waiting_one_is_cancelled(self, serve):
        trip = Trip()
        client = await serve(*trip.skills)
        task_id = await client.create_task()
        calls = [call("risky"), call("book", what="a", hold=True), call("fail")]
        running = asyncio.create_task(client.step(task_id, calls=calls, on_failure="undo"))
        await until(lambda: client.events(task_id, "interaction.submitted"))
        trip.gate.set()
        assert outcomes(await running) == [("cancelled", "cancelled"), UNDONE, ("failed", "sold_out")]
        assert trip.log == ["a", "-a"]

    @pytest.mark.parametrize("on_failure", [None, "something else"])
    async def test_nothing_is_undone_unless_asked_for(self, serve, on_failure):
        trip = Trip()
        await (await serve(*trip.skills)).calls(call("book", what="a"), call("fail"), on_failure=on_failure)
        assert trip.log == ["a"]

    @pytest.mark.parametrize(
        ("ending", "expected"),
        [("caught", ("failed", "sold_out")), ("raises", ("failed", "skill_error")), ("hangs", ("unknown", "timeout"))],
    )
    async def test_a_skills_children_are_undone_however_it_fails(self, serve, ending, expected):
        trip = Trip()
        step = await (await serve(*trip.skills)).calls(call("trip", ending=ending))
        assert (outcomes(step), trip.log) == ([expected], ["flight", "hotel", "-hotel", "-flight"])
        assert "undone: book, book" in results(step)[0]["error"]["message"]

    async def test_a_call_with_no_undo_is_undone_through_its_children(self, serve):
        trip = Trip()
        calls = call("plain", "p", ending="well"), call("fail", after=["p"])
        step = await (await serve(*trip.skills)).calls(*calls, on_failure="undo")
        assert (outcomes(step)[0], trip.log) == (UNDONE, ["flight", "hotel", "-hotel", "-flight"])

    async def test_a_failed_call_says_what_the_batchs_undo_did_with_its_children(self, serve):
        @skill
        async def journey(ctx: Context) -> None:
            await ctx.call("book", {"what": "flight"})
            await ctx.call("book", {"what": "final"})
            await ctx.call("fail")

        client = await serve(journey, *Trip(approval=True).skills)
        step = await client.calls(call("journey"), on_failure="undo")
        for _ in range(2):
            step = (await answer(client, step)).json()
        message = results(step)[0]["error"]["message"]
        assert message == "Sold out. These were then undone: book. These could not be undone: book."

    async def test_an_undone_call_names_the_children_whose_effect_stands(self, serve):
        @skill
        async def journey(ctx: Context) -> None:
            for name, arguments in ("mail", {}), ("book", {"what": "flight"}):
                await ctx.call(name, arguments)

        client = await serve(journey, skill(lambda: 1, name="mail"), *Trip().skills)
        step = await client.calls(call("journey"), call("fail"), mode="sequential", on_failure="undo")
        message = results(step)[0]["error"]["message"]
        assert (outcomes(step)[0], "no effect" in message) == (UNDONE, False)
        assert message.endswith("These have no undo, and stand: mail.")

    async def test_a_skill_that_was_undone_names_a_child_that_is_unknown(self, serve):
        @skill(on_failure="undo")
        async def journey(ctx: Context) -> None:
            await ctx.call("book", {"what": "flight"})
            await asyncio.gather(ctx.call("hang"), ctx.call("fail"))

        client = await serve(journey, Gauge().skill("hang", 30, timeout=0.3), *Trip().skills)
        message = results(await client.calls(call("journey")))[0]["error"]["message"]
        assert message.endswith("These were then undone: book. These may or may not have happened: hang.")

    @pytest.mark.parametrize("nested", [False, True])
    async def test_after_a_cancel_an_undo_may_wait_and_an_unknown_call_is_left(self, serve, nested):
        trip = Trip(approval=True)

        @skill(on_failure="undo")
        async def pair(ctx: Context) -> None:
            await ctx.call("book", {"what": "a"})
            await ctx.call("book", {"what": "b", "hold": True})

        client = await serve(pair, *trip.skills)
        calls = [call("pair")] if nested else [call("book", what="a"), call("book", what="b", hold=True)]
        task_id = await client.create_task(calls=calls, mode="sequential", on_failure=None if nested else "undo")
        await client.post(f"/v1/tasks/{task_id}/run")
        await until(lambda: "b" in trip.log)
        task = await client.ok("POST", f"/v1/tasks/{task_id}/cancel")
        assert (task["status"], task["interactions"][0]["name"]) == ("waiting", "unbook")
        resumed = (await client.answer(task_id, task["interactions"][0], "approve")).json()
        assert outcomes(resumed) == [*([] if nested else [UNDONE]), ("unknown", "cancelled")]
        assert ((await client.task(task_id))["status"], trip.log) == ("cancelled", ["a", "b", "-a"])

    async def test_a_call_that_was_undone_is_not_tried_again(self, serve):
        trip, (busy, _) = Trip(), flaky(1)

        @skill(on_failure="undo", replayable=True, retry=QUICK)
        async def pair(ctx: Context) -> None:
            await ctx.call("book", {"what": "a"})
            await ctx.call("flaky")

        await (await serve(pair, busy, *trip.skills)).calls(call("pair"))
        assert Counter(trip.log) == {"a": 1, "-a": 1}

    async def test_a_provider_undoes_too(self):
        trip = Trip()
        entries = await Provider(trip.skills).batch(
            [call("book", what="a"), call("fail")], sequential=True, on_failure="undo"
        )
        assert [entry.status for entry in entries] == ["undone", "failed"]
