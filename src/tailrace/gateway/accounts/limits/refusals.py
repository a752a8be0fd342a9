"""The errors that a caller gets when a limit refuses a request."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tailrace.billing.metering.attempt import as_name
from tailrace.billing.prices.money import EXACT, ZERO, exact, for_people
from tailrace.gateway.accounts.limits.spending import Level, SeatSpending, Spending
from tailrace.gateway.accounts.seats import Seat
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.named_models import UNNAMED
from tailrace.recovery.fault import DO_NOT_RETRY, WORTH_RETRYING
from tailrace.text import one_line

_SECONDS_FOR_ROOM = 5
_SUBJECTS = {
    Level.END_USER: "This end user",
    Level.SEAT: "This seat",
    Level.TEAM: "This seat's team",
    Level.OVERALL: "The whole gateway",
}


class Refusal(Exception):
    """An error for the caller, with the headers of its response."""

    def __init__(self, error: APIError, headers: Mapping[str, str] = {}) -> None:
        super().__init__(error.message)
        self.error, self.headers = error, headers


def refusal_if_suspended(spending: SeatSpending) -> Refusal | None:
    if spending.seat.limits.suspended:
        return _refusal(403, "seat_suspended", "This seat is suspended. Ask the gateway's operator.")
    return None


def refusal_of_models(seat: Seat, models: Sequence[str], asked_for: str | None) -> Refusal | None:
    """`models` has every model that a request may use, with its own first. `asked_for` is its name for that one."""
    for limits in seat.model_lists:
        for name in models:
            if name == UNNAMED or not limits.allows(name):
                level = Level.SEAT if limits is seat.limits else Level.TEAM
                was_replaced = name == models[0] and as_name(name) != as_name(asked_for)
                return _model_not_allowed(
                    level, name, limits.models or (), as_name(asked_for) if was_replaced else None
                )
    return None


def _model_not_allowed(level: Level, model: str, allowed: tuple[str, ...], in_place_of: str | None) -> Refusal:
    why = f", which the gateway sends in place of {in_place_of}" if in_place_of else ""
    message = f"{_SUBJECTS[level]} may not use {one_line(model, 200)}{why}. It may use {', '.join(allowed)}."
    return _refusal(403, "model_not_allowed", message)


def too_many_at_once(limit: int) -> Refusal:
    message = f"This seat is at its limit of concurrent requests, which is {limit:,}."
    return _too_soon("seat_concurrency_limit", message, 1)


def token_is_used_up(limit: int) -> Refusal:
    message = (
        f"This token has started all the streams that it may, which is {limit:,}. Ask the application for a new one."
    )
    return _refusal(403, "token_streams_limit", message)


def too_many_a_minute(level: Level, limit: int, seconds: float) -> Refusal:
    message = f"{_SUBJECTS[level]} is at its limit of requests per minute, which is {limit:,}."
    return _too_soon(f"{level}_rate_limit", message, seconds)


def over_budget(spending: Spending, held: Decimal, needed: Decimal, *, with_figures: bool) -> Refusal:
    code, resets_at = f"{spending.spender.level}_budget", spending.resets_at
    resets = f"It resets at {resets_at:%Y-%m-%d %H:%M} UTC."
    if not (with_figures and spending.spender.level.shows_figures):
        return _refusal(402, code, f"{_budget_in_general(spending, with_figures)} does not cover the request. {resets}")
    is_used_up = spending.spent >= (spending.limits.budget or 0)
    state = "is used up" if is_used_up else f"does not cover this request, which would hold {for_people(needed)}"
    message, figures = _with_figures(spending, state, held)
    return _refusal(402, code, f"{message} {resets}", DO_NOT_RETRY, **figures, resets_at=resets_at)


def no_room(spending: Spending, held: Decimal, needed: Decimal, *, with_figures: bool) -> Refusal:
    """A strict budget is not used up, but too much of it is held for now."""
    code, state = f"{spending.spender.level}_budget_held", "has no room for this request until others end"
    if not (with_figures and spending.spender.level.shows_figures):
        return _too_soon(code, f"{_budget_in_general(spending, with_figures)} {state}.", _SECONDS_FOR_ROOM)
    message, figures = _with_figures(spending, f"{state}, since it could cost {for_people(needed)}", held)
    return _too_soon(code, message, _SECONDS_FOR_ROOM, **figures)


def _budget_in_general(spending: Spending, by_key: bool) -> str:
    """Browser tokens are in the hands of the public, so their holders learn no figure and no name."""
    if by_key or spending.spender.level is Level.END_USER:
        return f"{_SUBJECTS[spending.spender.level]}'s budget"
    return "This application's budget"


def _with_figures(spending: Spending, state: str, held: Decimal) -> tuple[str, dict[str, Any]]:
    limits, spent, level = spending.limits, spending.spent, spending.spender.level
    budget, held = limits.budget or ZERO, EXACT.add(held, spending.held_by_batches)
    whose = f"Team {spending.name}" if level is Level.TEAM else _SUBJECTS[level]
    batches = " and batches" if spending.held_by_batches else ""
    message = (
        f"{whose}'s budget of {for_people(budget)} a {limits.period} {state}: {for_people(spent)} is spent, "
        f"and {for_people(held)} is held by running requests{batches}."
    )
    return message, {"budget_usd": exact(budget), "spent_usd": exact(spent), "held_usd": exact(held)}


def _too_soon(code: str, message: str, seconds: float, **details: object) -> Refusal:
    after = max(math.ceil(seconds), 1)
    headers = {"retry-after": str(after), **WORTH_RETRYING}
    return _refusal(429, code, f"{message} Try again in {after} s.", headers, **details)


def _refusal(
    status: int, code: str, message: str, headers: Mapping[str, str] = DO_NOT_RETRY, **details: object
) -> Refusal:
    return Refusal(APIError.new(status, message, details={"error_code": code, **msgspec.to_builtins(details)}), headers)
