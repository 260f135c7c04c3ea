import numbers
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from skillyard import Provider, SkillError, skill
from skillyard.schema import normalise


class Order(BaseModel):
    amount: Decimal
    weight: float = 0


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Decimal, lambda number: number),
        (list[Decimal | None], lambda number: [number]),
        (Annotated[Decimal, Field(max_digits=30)], lambda number: number),
        (Order, lambda number: {"amount": number, "weight": 2 / 3}),
    ],
)
async def test_a_decimal_keeps_its_digits_or_is_refused(kind, wrap):
    @skill
    def pay(value: kind) -> str:
        """Pay."""
        return repr(value)

    provider = Provider([pay])
    for exact in "7.987654321098765432", 19.99, 123456789.012345, 10**25 + 1:
        assert f"Decimal('{exact}')" in await provider.execute("pay", {"value": wrap(exact)})
    for rounded in 7.987654321098765432, 12345678901234567.89:
        with pytest.raises(SkillError, match="in quotes"):
            await provider.execute("pay", {"value": wrap(rounded)})


@numbers.Real.register
class Precise:
    """A number with more digits than a float, as mpmath's are."""

    def __init__(self, digits):
        self.digits = digits

    def __float__(self):
        return float(self.digits)

    def __eq__(self, other):
        return Decimal(self.digits) == other

    def __str__(self):
        return self.digits


@numbers.Integral.register
class Count:
    def __int__(self):
        return 10**30 + 1


class Bare(numbers.Number):
    def __float__(self):
        return 0.1


def test_any_number_converts_and_loses_no_digit():
    long = "3.14159265358979323846"
    assert normalise([Precise("2.5"), Precise(long), Count(), Bare()]) == [2.5, long, 10**30 + 1, 0.1]
