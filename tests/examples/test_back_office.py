import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.data import ROOT
from tests.support.service import Process, call, outcomes, results, until

DAY = "2030-01-07"


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(
        ROOT / "examples/back_office", tmp_path / "shop", ignore=shutil.ignore_patterns("*.db*", ".*")
    )


def rows(file, query):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchall()


def payments(shop):
    return rows(shop / "gateway.db", "SELECT order_id, amount FROM payments")


def order(name, card="good", amount=300):
    return call("place_order", order=name, day=DAY, amount=amount, card=card)


async def test_a_day_in_the_shop(shop):
    async with Process(shop) as service:
        client = service.client
        assert (await client.ok("GET", "/v1/skills"))["problems"] == []
        step = await client.calls(order("A-1"), order("A-2", "declined"), call("payments.reverse"))
        assert outcomes(step)[1:] == [("failed", "declined"), ("failed", "unknown_skill")]
        assert rows(shop / "shop.db", "SELECT order_id FROM deliveries") == [("A-1",)]

        small, step = [await client.calls(call("payments.refund", order="A-1", amount=amount)) for amount in (100, 250)]
        assert outcomes(small) + outcomes(step) == [{"payment": 2, "amount": -100}, ("waiting", None)]
        (asked,) = step["additional_output"]["interactions"]
        path = f"/v1/tasks/{step['task_id']}/interactions/{asked['interaction_id']}"
        for edit, status in ({"order": "A-2"}, 422), ({"amount": -5}, 422), ({"amount": 120}, 200):
            assert (await client.post(path, json={"action": "approve", "arguments": edit})).status_code == status
        assert payments(shop) == [("A-1", 300), ("A-1", -100), ("A-1", -120)]

        nightly = await client.ok("POST", "/v1/triggers", {"scheme": "schedule", "every": 1, "skill": "nightly_report"})

        async def last_report():
            return (await client.ok("GET", f"/v1/triggers/{nightly['trigger_id']}"))["last_task_id"]

        await client.until_status(task_id := await until(last_report), "completed")
        assert outcomes((await client.steps(task_id))[-1]) == [{"balance": 80, "deliveries": {DAY: 1}}]
        assert (shop / "shop.db-wal").exists()
        assert await service.stop() == 0
    # SQLite removes this file when its last connection is closed.
    assert not (shop / "shop.db-wal").exists()


async def test_a_rush_of_charges_keeps_within_the_gateways_limits_and_pays_each_once(shop):
    charges = [call("payments.charge", order=f"B-{number:02}", amount=10, card="good") for number in range(12)]
    async with Process(shop) as service:
        entries = results(await service.client.calls(*charges))
    assert [(entry["status"], entry["attempts"]) for entry in entries] == [("succeeded", 2)] * 12
    assert sorted(payments(shop)) == [(f"B-{number:02}", 10) for number in range(12)]
    assert rows(shop / "gateway.db", "SELECT COUNT(*), SUM(is_refused) FROM requests") == [(24, 0)]


async def test_a_batch_that_fails_gives_back_an_earlier_orders_charge_and_booking(shop):
    async with Process(shop) as service:
        step = await service.client.calls(order("C-1"), order("C-2", "declined"), mode="sequential", on_failure="undo")
    assert [entry["status"] for entry in results(step)] == ["undone", "failed"]
    assert payments(shop) == [("C-1", 300), ("C-1", -300)]
    assert rows(shop / "shop.db", "SELECT * FROM deliveries") == []


async def test_a_charge_that_a_kill_cuts_short_reconciles_itself(shop):
    async with Process(shop) as service:
        await service.client.calls(call("payments.balance"))
        task_id = await service.client.create_task(calls=[order("D-1", "slow")])
        await service.client.ok("POST", f"/v1/tasks/{task_id}/run")
        await until(lambda: asyncio.to_thread(payments, shop))
        service.kill()
    async with Process(shop) as service:
        await service.client.until_status(task_id, "completed", "failed")
        (result,) = outcomes((await service.client.steps(task_id))[-1])
    assert result == {"booking": {"delivery": 1}, "charge": {"payment": 1, "amount": 300}}
    assert payments(shop) == [("D-1", 300)]
