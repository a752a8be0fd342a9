"""Amounts of US dollars: reading them as people type them, adding them, and writing them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from functools import reduce

EXACT = Context(prec=120)
"""A decimal context wide enough for any product of our figures. The program's own context may be narrower."""

ZERO = Decimal(0)

# A larger one is most likely a percentage, written by mistake.
_LARGEST_MULTIPLIER = 10
_NUMBER = r"(?:\d{1,12}|[1-9]\d{0,2}(?:,\d{3}){1,3})(?:\.\d{0,12})?|\.\d{1,12}"
_AMOUNT = re.compile(rf"(?:(?:us)?\$|usd)? *({_NUMBER}) *(?:\$|usd|dollars?)?", re.ASCII)
_FACTOR = re.compile(r"(\d{1,3}(?:\.\d{1,12})?|\.\d{1,12}) *x?", re.ASCII)


def read_dollars(value: object) -> Decimal:
    """Read an amount as a person typed it, such as `$25`. Raises ValueError."""
    if not (amount := _AMOUNT.fullmatch(_as_text(value))):
        raise ValueError("expected an amount in US dollars, such as 25, 0.50 or '$1,000'")
    return Decimal(amount[1].replace(",", ""))


def read_multiplier(value: object) -> Decimal:
    """Read a price multiplier as a person typed it. Raises ValueError."""
    if not ((factor := _FACTOR.fullmatch(_as_text(value))) and 0 < Decimal(factor[1]) <= _LARGEST_MULTIPLIER):
        raise ValueError("expected a multiplier above 0 and up to 10, such as 1.1 or 0.85")
    return Decimal(factor[1])


def total(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


def exact(amount: Decimal) -> str:
    """The amount in full, with no exponent and no trailing zero."""
    return f"{EXACT.normalize(amount):f}"


def exact_total(amounts: Sequence[str]) -> str:
    """Add up amounts that `exact` has written."""
    if len(amounts) < 2:
        return amounts[0] if amounts else "0"
    # Nearly every estimate and cost of recovery is zero, and reading an amount takes longer than adding it.
    spent = [Decimal(amount) for amount in amounts if amount != "0"]
    return exact(total(spent)) if spent else "0"


def for_people(amount: Decimal) -> str:
    """The amount to the cent if it is a dollar or more, and otherwise to three significant figures."""
    places = 2 if amount >= 1 or not amount else 2 - amount.adjusted()
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def _as_text(value: object) -> str:
    number = Decimal(str(value)) if isinstance(value, float | Decimal) else None
    # Written out in full, a huge exponent would fill the memory.
    text = f"{number:f}" if number is not None and abs(number.adjusted()) < 20 else str(value)
    return unicodedata.normalize("NFKC", text).strip().lower()
