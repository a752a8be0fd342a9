"""Reading the value of each limit, and applying changes to limits."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from tailrace.billing.prices.money import exact, read_dollars
from tailrace.gateway.accounts.limits.seat_limits import Budget, BudgetRule, Period
from tailrace.gateway.admin.fields import Readers, read_choice, read_count, read_text, read_words, says_all, says_none
from tailrace.text import one_line

_Limits = TypeVar("_Limits", bound=Budget)
_MODEL = re.compile(r"[\w*][\w*.:@/\[\]-]{0,199}", re.ASCII)
_MAX_NAMES = 100
_ADJECTIVES = {"daily": Period.DAY, "weekly": Period.WEEK, "monthly": Period.MONTH}


def with_changes(limits: _Limits, changes: Mapping[str, Any]) -> _Limits:
    """A budget that is taken off takes its rule with it, so that a later one starts strict like any other."""
    is_taken_off = limits.budget_usd is not None and changes.get("budget_usd", "") is None
    return replace(replace(limits, budget_rule=BudgetRule.STRICT) if is_taken_off else limits, **changes)


def says_no_team(name: str) -> bool:
    return name.strip().lower() in ("", "none")


def read_team_name(value: object) -> str | None:
    return None if value is None or says_no_team(name := read_text(value)) else name


def _read_amount(value: object) -> str | None:
    return None if says_none(value) else exact(read_dollars(value))


def _read_limit(value: object) -> int | None:
    try:
        return None if says_none(value) else read_count(value)
    except ValueError as error:
        # 0 is refused, because some programs take it for "nothing" and others for "no limit".
        raise ValueError(f"{error}, or none; to stop a seat, suspend it") from None


def _read_suspended(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _read_models(value: object) -> tuple[str, ...] | None:
    names = ["all"] if value is None else read_words(value)
    if says_all(names):
        return None
    if not 0 < len(names) <= _MAX_NAMES or not all(map(_MODEL.fullmatch, names)):
        raise ValueError(f"expected all, or up to {_MAX_NAMES} model ids such as claude-haiku-5-5,claude-sonnet-*")
    return tuple(names)


def _read_upstreams(value: object) -> tuple[str, ...] | None:
    """Only commas separate the names, since an upstream's name may have spaces."""
    items = ["all"] if value is None else value if isinstance(value, list) else [value]
    names = {
        name.strip().casefold(): name.strip() for item in items for name in read_text(item).split(",") if name.strip()
    }
    if says_all([*names]):
        return None
    if not 0 < len(names) <= _MAX_NAMES or any(one_line(name, 100) != name for name in names.values()):
        raise ValueError("expected all, or the names of upstreams from the gateway's settings")
    return tuple(names.values())


BUDGET: Readers = {
    "budget_usd": _read_amount,
    "period": lambda value: _ADJECTIVES.get(str(value).strip().lower()) or read_choice(Period, value),
    "budget_rule": partial(read_choice, BudgetRule),
}
TEAM_LIMITS: Readers = {**BUDGET, "models": _read_models}
SEAT_LIMITS: Readers = {
    **TEAM_LIMITS,
    "concurrency": _read_limit,
    "rpm": _read_limit,
    "suspended": _read_suspended,
    "upstreams": _read_upstreams,
    "end_user_budget_usd": _read_amount,
    "end_user_rpm": _read_limit,
}
