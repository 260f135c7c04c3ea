from datetime import date

from database import Database

from skillyard import skill


@skill(name="deliveries.book", undo="deliveries.cancel")
def book(pool: Database, order: str, day: date) -> dict[str, int]:
    """Book the delivery of an order."""
    with pool.transaction() as db:
        return {"delivery": db.execute("INSERT INTO deliveries VALUES (NULL, ?, ?)", (order, str(day))).lastrowid}


@skill(name="deliveries.cancel", internal=True, idempotent=True)
def cancel(pool: Database, arguments: dict, result: dict) -> None:
    """Take a booking back."""
    with pool.transaction() as db:
        db.execute("DELETE FROM deliveries WHERE number = ? AND order_id = ?", (result["delivery"], arguments["order"]))


@skill(name="deliveries.by_day", idempotent=True)
def by_day(pool: Database) -> dict[str, int]:
    """Count the deliveries that are booked for each day."""
    with pool.transaction() as db:
        return dict(db.execute("SELECT day, COUNT(*) FROM deliveries GROUP BY day"))
