from typing import Annotated

from gateway import Gateway
from msgspec import Meta

from skillyard import Approval, Context, SkillError, skill

Amount = Annotated[int, Meta(gt=0)]


@skill(name="payments.charge", reconcile="payments.find", undo="payments.reverse")
def charge(ctx: Context, gateway: Gateway, order: str, amount: Amount, card: str) -> dict[str, int]:
    """Charge a card for an order."""
    return gateway.pay(ctx.idempotency_key, order, amount, card)


@skill(
    name="payments.refund",
    approval=Approval(when=lambda arguments: arguments["amount"] > 100, editable=["amount"]),
    reconcile="payments.find",
)
def refund(ctx: Context, gateway: Gateway, order: str, amount: Amount) -> dict[str, int]:
    """Give money back for an order."""
    return gateway.pay(ctx.idempotency_key, order, -amount)


@skill(name="payments.balance", idempotent=True)
def balance(ctx: Context, gateway: Gateway) -> int:
    """Tell what the shop has taken, less refunds."""
    return gateway.balance(ctx.idempotency_key)


@skill(name="payments.find", internal=True, idempotent=True)
def find(gateway: Gateway, arguments: dict, idempotency_key: str) -> dict[str, int]:
    """Ask the gateway what became of a payment whose answer never came."""
    if payment := gateway.find(idempotency_key):
        return payment
    raise SkillError("The gateway has no such payment.", "not_done")


@skill(name="payments.reverse", internal=True, reconcile="payments.find")
def reverse(ctx: Context, gateway: Gateway, arguments: dict, result: dict) -> dict[str, int]:
    """Give a whole charge back."""
    return gateway.pay(ctx.idempotency_key, arguments["order"], -result["amount"])
