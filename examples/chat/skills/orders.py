from skillyard import SkillError, skill

ORDERS = {7: {"item": "Blue teapot", "cents": 2400}, 8: {"item": "Two cups", "cents": 1100}}


@skill(idempotent=True)
def find_order(number: int) -> dict[str, str | int]:
    """Look up what an order holds and what it cost."""
    if number not in ORDERS:
        raise SkillError(f"There is no order {number}.", "not_found")
    return ORDERS[number]


@skill(approval=True)
def refund(number: int) -> str:
    """Give the customer an order's money back."""
    return f"Order {number} has had {find_order(number)['cents']} cents back."
