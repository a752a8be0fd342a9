"""The demo's history. Each record is of a real request to the simulator; only its date is made up."""

import asyncio
import logging
import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import aiohttp
import sqlalchemy as sa

from tailrace.gateway.accounts.teams import team_named
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import create_key
from tailrace.gateway.admin.seats import change_seat
from tailrace.gateway.admin.teams import create_team
from tailrace.gateway.ledger.reading.selection import DAY
from tailrace.gateway.ledger.totals import take_out_of_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.tables import requests, seats
from tailrace.platforms.call import MESSAGES, VERSION
from tailrace.platforms.request_formats import FIRST_VERSION
from tailrace.protocol.gateway_headers import RECOVERY, REQUEST_ID, REWIND
from tailrace.protocol.request.attribution import Attribution
from tailrace.recovery.policy import Mode

_REQUESTS, _DAYS, _KEPT_AT_TODAY = 300, 30, 25
_AT_ONCE = 150
# So many questions in each of the last two weeks. In the second, a clock in the system prompt breaks the cache.
_QUESTIONS, _MANUAL_TOKENS, _WITH_CLOCK = 10, 40_000, "sample-support-chat"
_SECONDS = 30
_FILLER = "Some words that stand in for a long conversation. "

_log, _gateway_log = logging.getLogger("tailrace.demo"), logging.getLogger("tailrace.gateway")


class _User(NamedTuple):
    share: int
    budget: str | None
    models: list[str]
    prompt_tokens: int
    cached_percent: int
    recovery: Mode
    team: str
    features: Sequence[str] = ()
    customers: Sequence[str] = ()


_OPUS, _SONNET, _HAIKU = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"
_PRODUCT, _ENGINEERING = "sample-product", "sample-engineering"
_CUSTOMERS = [*["acme"] * 6, *["globex"] * 3, *["initech"] * 2, "müller-gmbh", "umbrella", "hooli"]
_USERS = {
    "sample-support-chat": _User(
        40,
        "5",
        [_SONNET, _SONNET, _HAIKU],
        9000,
        50,
        Mode.AUTO,
        _PRODUCT,
        ["chat", "chat", "search", "summary"],
        _CUSTOMERS,
    ),
    "sample-ana": _User(22, "3", [_OPUS, _OPUS, _SONNET], 30_000, 85, Mode.AUTO, _ENGINEERING),
    "sample-code-review": _User(18, "2", [_SONNET, _OPUS], 16_000, 40, Mode.AUTO, _ENGINEERING, ["review"]),
    "sample-nightly-evals": _User(20, None, [_HAIKU, _SONNET], 12_000, 0, Mode.ATOMIC, _PRODUCT, ["chat", "search"]),
}


class _Case(NamedTuple):
    """What happens to a sample. The markers steer the simulator, and the fields and headers go into the request."""

    markers: str
    fields: Mapping[str, object] = {}
    headers: Mapping[str, str] = {}


_TEXT = "[words:{words}] [fault:wait={wait:.3f}]"
_AUTO = {RECOVERY: Mode.AUTO}
_CALLER_LEAVES = _Case(_TEXT + " The caller leaves in the middle.")
# Each key says how often the case occurs: once in that many requests. The first that fits is taken.
_CASES = {
    293: _Case(_TEXT + " [cut] [continuation:rephrase]", headers=_AUTO),
    283: _Case(_TEXT + " [cut] [continuation:refuse]", headers=_AUTO),
    211: _Case("[words:{words}] [fault:stall=0.6@8,error=overloaded_error@12]", headers={RECOVERY: Mode.SAFE}),
    # The fourth event closes the call.
    139: _Case("[tool:look_up_order] [fault:close@4]", headers=_AUTO),
    131: _Case("[search:opening hours] [tool:look_up_order] [cut:tool] [fault:wait={wait:.3f}]", headers=_AUTO),
    127: _Case(_TEXT + " [cut]", {"model": "claude-haiku-4-5"}, _AUTO),
    113: _Case(_TEXT + " [cut]", headers=_AUTO | {REWIND: "true"}),
    97: _Case(_TEXT + " [cut:thinking]", {"thinking": {"type": "adaptive"}}, _AUTO),
    89: _CALLER_LEAVES,
    37: _Case(_TEXT + " [cut]"),
    1: _Case(_TEXT),
}


async def add_samples(store: Store, url: str) -> None:
    """Add the sample history, unless an earlier demo added one in the last week."""
    # Warnings about the planned faults would push the demo's link off the screen.
    _gateway_log.addFilter(_is_an_error)
    try:
        if keys := await store.write(_keys_if_due):
            # This calls our own socket, whose certificate need not name its address.
            connector = aiohttp.TCPConnector(limit=0, ssl=False)
            async with asyncio.timeout(_SECONDS), aiohttp.ClientSession(connector=connector) as session:
                sent = await asyncio.gather(_send_all(session, url, keys), _break_a_cache(session, url, keys))
            await store.write(partial(_spread_over_the_past, *sent))
    except (aiohttp.ClientError, TimeoutError, StoreError) as error:
        _log.warning("the demo has no sample history: %r", error)
    finally:
        _gateway_log.removeFilter(_is_an_error)


def _is_an_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _keys_if_due(connection: sa.Connection) -> dict[str, str]:
    recent = sa.select(requests.c.id).join(seats).where(requests.c.created_at > datetime.now(UTC) - 7 * DAY)
    if connection.scalar(recent.where(seats.c.name.in_(_USERS)).limit(1)):
        return {}
    transaction, keys = AdminTransaction("demo", connection), {}
    for name, user in _USERS.items():
        if not team_named(connection, user.team):
            create_team(transaction, {"name": user.team})
        keys[name] = create_key(transaction, {"seat": name, "name": "sample history", "capture": True}).key
        change_seat(transaction, name, {"budget_usd": None, "team": user.team})
    return keys


async def _send_all(session: aiohttp.ClientSession, url: str, keys: dict[str, str]) -> list[str]:
    """Returns the requests' ids."""
    rng, slots = random.Random(1), asyncio.Semaphore(_AT_ONCE)
    names = rng.choices(list(_USERS), [user.share for user in _USERS.values()], k=_REQUESTS)

    async def send(number: int, name: str, rng: random.Random) -> str:
        user, case = _USERS[name], next(case for every, case in _CASES.items() if number % every == every // 2)
        markers = case.markers.format(words=rng.randint(12, 30), wait=rng.lognormvariate(-1.5, 0.5))
        context = _FILLER * round(user.prompt_tokens * rng.uniform(0.3, 1.7) * 4 / len(_FILLER))
        body = {"model": rng.choice(user.models), "max_tokens": 1024, "stream": True, "system": context}
        body |= {"messages": [{"role": "user", "content": f"[cached:{user.cached_percent}] {markers}"}], **case.fields}
        headers = {"x-api-key": keys[name], VERSION: FIRST_VERSION, RECOVERY: user.recovery, **case.headers}
        tags = {"feature": rng.choice(user.features)} if user.features else {}
        headers |= Attribution(rng.choice(user.customers) if user.customers else None, tags).headers()
        async with slots, session.post(url + MESSAGES, json=body, headers=headers) as response:
            await (response.content.readany() if case is _CALLER_LEAVES else response.read())
            return response.headers.get(REQUEST_ID, "")

    return await asyncio.gather(*(send(n, name, random.Random(n)) for n, name in enumerate(names)))


async def _break_a_cache(session: aiohttp.ClientSession, url: str, keys: dict[str, str]) -> list[str]:
    """Returns the requests' ids, oldest first."""
    headers = {"x-api-key": keys[_WITH_CLOCK], VERSION: FIRST_VERSION}
    headers |= Attribution("wayne-enterprises", {"feature": "manual"}).headers()
    manual, request_ids = {"type": "text", "text": _FILLER * (_MANUAL_TOKENS * 4 // len(_FILLER))}, []
    for number in range(2 * _QUESTIONS):
        ending = f"It is 09:{number}:00." if number >= _QUESTIONS else "It is 09:00:00."
        system = [manual, {"type": "text", "text": ending, "cache_control": {"type": "ephemeral"}}]
        question = {"role": "user", "content": f"[words:20] What does page {number} say?"}
        body = {"model": _SONNET, "max_tokens": 1024, "system": system, "messages": [question]}
        async with session.post(url + MESSAGES, json=body, headers=headers) as response:
            await response.read()
            request_ids.append(response.headers.get(REQUEST_ID, ""))
    return request_ids


def _spread_over_the_past(request_ids: list[str], in_order: list[str], connection: sa.Connection) -> None:
    rng, now = random.Random(2), datetime.now(UTC)
    days = [now - back * DAY for back in range(_DAYS)]
    # Use grows, and weekends are quiet.
    weights = [(1.6 - back / _DAYS) * (0.35 if day.weekday() > 4 else 1) for back, day in enumerate(days)]
    times = {
        request_id: rng.choices(days, weights)[0] - timedelta(hours=rng.uniform(0, 8))
        for request_id in request_ids[_KEPT_AT_TODAY:]
    }
    times |= {one: now - 7 * DAY * (back + 0.5) / _QUESTIONS for back, one in enumerate(reversed(in_order))}
    take_out_of_totals(connection, [*times])
    for request_id, when in times.items():
        connection.execute(requests.update().where(requests.c.id == request_id).values(created_at=when))
    for name, user in _USERS.items():
        change_seat(AdminTransaction("demo", connection), name, {"budget_usd": user.budget})
