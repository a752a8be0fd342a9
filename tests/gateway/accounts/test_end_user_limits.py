"""A seat's budget and rate limit for each of its end users."""

import asyncio
import json

from tailrace.gateway.accounts.limits import open_accounts
from tailrace.gateway.accounts.limits.spending import Level, SeatSpending, Spender
from tailrace.gateway.accounts.seats import find_seat
from tailrace.gateway.store.database import Store
from tests.support.gateway.admin import costing
from tests.support.gateway.budgets import code_in


def named(end_user):
    return {"headers": {"tailrace-end-user": end_user}}


def test_each_end_user_has_a_budget_however_it_is_named(admin, upstream):
    seat, other_seat = admin.seat(end_user_budget_usd="1", period="day"), admin.seat(end_user_budget_usd="1")
    upstream.queue(costing("1"))
    assert seat.ask(**named("Zoë".encode())).status == 200
    refused = seat.ask(metadata={"user_id": "Zoë"})
    assert (refused.status, code_in(refused.body), refused.record["end_user"]) == (402, "end_user_budget", "Zoë")
    assert json.loads(refused.body)["error"]["message"].startswith("This end user's budget of $1.00 a day is used up")
    assert [seat.ask(**named("ben")).status, other_seat.ask(metadata={"user_id": "Zoë"}).status] == [200, 200]


def test_each_end_user_has_a_rate_limit(admin):
    seat = admin.seat(end_user_rpm=2)
    answers = [seat.ask(**named(name)) for name in ("ana", "ana", "ben", "ana")]
    assert [answer.status for answer in answers] == [200, 200, 200, 429]
    assert (code_in(answers[-1].body), 0 < int(answers[-1].headers["retry-after"]) <= 60) == (
        "end_user_rate_limit",
        True,
    )


def test_a_request_that_names_no_end_user_counts_only_against_the_seat(admin, upstream):
    seat = admin.seat(end_user_budget_usd="0", end_user_rpm=1, budget_usd="2")
    upstream.queue(costing("1"), costing("1"))
    assert [seat.ask().status, seat.ask().status, code_in(seat.ask().body)] == [200, 200, "seat_budget"]


def test_idle_end_users_are_forgotten_and_their_spending_is_not(admin, gateway, upstream, monkeypatch):
    seat = admin.seat(end_user_budget_usd="5")
    upstream.queue(costing("2"))
    seat.ask(**named("0"))

    async def come_and_go(store):
        def remembered():
            return [name for name in names if accounts.find(Spender(Level.END_USER, spending.seat.id, name))]

        accounts, names = open_accounts.OpenAccounts(store), [*map(str, range(200))]
        spending = await store.read(lambda connection: SeatSpending.of(connection, find_seat(connection, seat.name)))
        for name in names:
            in_use = await accounts.for_request(spending, None, name)
        await accounts.drop_idle()
        assert remembered() == names
        monkeypatch.setattr(open_accounts, "MINUTE", 0)
        await accounts.drop_idle()
        assert remembered() == [in_use[0].spending.name]
        assert (await accounts.for_request(spending, None, "0"))[0].spending.spent == 2

    with Store(gateway.database.parent) as store:
        asyncio.run(come_and_go(store))
