"""What a node and `store/scripts/limits.lua` tell each other about an account."""

import math
from decimal import Decimal
from time import monotonic, time
from typing import Any

from tailrace.billing.prices.money import EXACT, ZERO
from tailrace.gateway.accounts.limits.account import MINUTE, AnyAccount, RemoteLoad
from tailrace.gateway.accounts.limits.spending import Level, Spender
from tailrace.gateway.accounts.secret import digest_of

NO_LOAD = "0 0 0 0"


def id_of(spender: Spender) -> str:
    """A seat has its bare id, as on nodes of the first release. An end user's name is kept out of Valkey."""
    if spender.end_user is not None:
        return f"{spender.level}:{spender.id}:{digest_of(spender.end_user)[:32]}"
    return str(spender.id) if spender.level is Level.SEAT else f"{spender.level}:{spender.id}"


def report_on(account: AnyAccount, with_batches: bool) -> dict[str, Any]:
    spending, limits = account.spending, account.limits
    report: dict[str, Any] = {"id": id_of(spending.spender), "load": _load_of(account)}
    if limits.budget is not None:
        report["period"] = f"{limits.period}:{spending.period_start:%F}"
        report |= {"in_ledger": _rounded_down(_in_ledger(account)), "settled": _rounded_down(account.unshared)}
    if with_batches:
        report["new_batches"] = _rounded_down(spending.held_by_batches)
    return report


def room_in_budget(account: AnyAccount) -> dict[str, int]:
    """The most that may be spent, and held on other nodes, for this node's admissions to stand."""
    if (budget := account.limits.budget) is None:
        return {}
    batches = account.spending_in_all.held_by_batches
    # A request that runs alone may exceed the budget, but only if the other nodes' load has not grown.
    last_known = EXACT.add(account.remote_load.held, max(account.spent_by_valkey, _in_ledger(account)))
    room = budget - account.own_held() - batches
    return {"dollars": _rounded_up(max(room, last_known)), "batches": _rounded_up(batches)}


def room_for_traffic(account: AnyAccount) -> dict[str, int]:
    limits, room = account.limits, {}
    if limits.concurrency:
        room["slots"] = limits.concurrency - len(account.holds)
    if limits.rpm:
        room["requests"] = limits.rpm - len(account.recent())
    return room


def remote_load_in(answer: list[Any]) -> RemoteLoad:
    _, running, held, recent, frees_at, refills_at, paused, waiting, first_ticket, batches, spent = answer
    traffic = running, _in_dollars(held), recent, frees_at or math.inf, refills_at
    return RemoteLoad(*traffic, paused, waiting, first_ticket.decode(), _in_dollars(batches), _in_dollars(spent))


def _load_of(account: AnyAccount) -> str:
    recent = account.recent() if account.limits.rpm else ()
    times = [math.ceil(recent[at][0] + MINUTE - monotonic() + time()) for at in (0, -1)] if recent else [0]
    figures = " ".join(map(str, [len(account.holds), _rounded_up(account.own_held()), len(recent), *times]))
    if not (account.paused or account.line):
        return figures
    return f"{figures};{len(account.paused)} {len(account.line)} {account.line[0].ticket if account.line else ''}"


def _in_ledger(account: AnyAccount) -> Decimal:
    return account.in_ledger.spent if account.in_ledger.period_start == account.spending.period_start else ZERO


def _rounded_down(dollars: Decimal) -> int:
    return int(EXACT.scaleb(dollars, 9))


def _rounded_up(dollars: Decimal) -> int:
    return math.ceil(EXACT.scaleb(dollars, 9))


def _in_dollars(billionths: bytes) -> Decimal:
    return EXACT.scaleb(Decimal(int(billionths)), -9)
