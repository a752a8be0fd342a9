"""Adds up what records' costs are made of, and their cache misses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from tailrace.billing.prices.billable import ADVISOR
from tailrace.billing.prices.cost import WEB_SEARCH, usd_of
from tailrace.billing.prices.money import total
from tailrace.gateway.ledger.cache_miss import CacheMiss
from tailrace.gateway.ledger.measures import GROUPS
from tailrace.gateway.ledger.record import RecordedBatch
from tailrace.gateway.store.tables import requests
from tailrace.platforms.model_ids import api_name
from tailrace.protocol.message.usage import Usage, prompt_size
from tailrace.recovery.table import CONTINUATIONS

# The items of the totals, beside those of a cost line. Between them they hold each dollar once.
ANSWERS = "answers"
"""It counts the requests whose tokens are in the other items."""
UNREPORTED = "unreported"
"""The requests for which the upstream reported no usage, and what they were guessed to cost."""
RECOVERY, OTHER_MODELS = "recovery", "other_models"
NO_DETAIL = "no_detail"
"""What was spent with no record of the reasons. It counts the requests that have no cost either."""
ESTIMATED = "estimated"
"""Only this one repeats dollars of the others."""

WITHOUT_MODEL = (UNREPORTED, RECOVERY, ADVISOR, OTHER_MODELS, NO_DETAIL)
LONG_PROMPT = "long_prompt"
_OF_THE_ANSWER = ("output", WEB_SEARCH)


class Item(NamedTuple):
    seat_id: int
    team_id: int
    model: str
    item: str
    multipliers: str
    """Their names, with commas between them."""


class Miss(NamedTuple):
    seat_id: int
    team_id: int
    reason: str
    at: str


class _Line(msgspec.Struct, gc=False):
    model: str | None
    item: str
    count: int
    rate: str
    usd: str
    fallback_rate: bool
    multipliers: dict[str, str] | None = None
    long_prompt_above: int | None = None


class _Attempt(msgspec.Struct, gc=False):
    """The few fields of a `PricedAttempt` that are needed here. Decoding them all takes several times as long."""

    estimated: bool = False
    method: str = ""
    cost_lines: list[_Line] = []
    reported_usage: msgspec.Raw = msgspec.Raw(b"null")
    retry_after: msgspec.Raw = msgspec.Raw()
    """The versions that did not write this field did not note a line's multipliers either."""

    @property
    def usage(self) -> Usage:
        try:
            return msgspec.json.decode(self.reported_usage, type=Usage)
        except ValueError:
            return Usage()

    @property
    def is_all_guessed(self) -> bool:
        # A batch keeps no reported usage, and counts as estimated if its model has no price.
        return not (prompt_size(self.usage.billed()) or self.cost_lines[0].fallback_rate)


_read_attempts = msgspec.json.Decoder(list[_Attempt]).decode
_read_miss = msgspec.json.Decoder(CacheMiss).decode
_read_batch = msgspec.json.Decoder(RecordedBatch).decode
RECORDS = sa.select(
    *requests.c["id", "seat_id", "model", "cost_usd", "estimated_cost_usd"],
    GROUPS["team_id"],
    *(sa.cast(requests.c[name], sa.Text) for name in ("attempts", "batch", "cache_miss")),
    # The migration gave an earlier version's totals no detail. `OldRecords` takes each out, and adds it with detail.
    requests.c.upstream.is_not(None),
)
"""The rows that a `Tally` takes."""


class Tally:
    def __init__(self) -> None:
        self._counts: defaultdict[tuple[int, int, str, str, str, str], int] = defaultdict(int)
        self._amounts: defaultdict[tuple[int, int, str], list[str]] = defaultdict(list)
        self._misses: defaultdict[tuple[int, int, str, str], list[tuple[str, CacheMiss]]] = defaultdict(list)

    def add(self, rows: Iterable[tuple[Any, ...]]) -> None:
        for request_id, seat, model, cost, estimated, team, attempts, batch, missed, with_detail in rows:
            if estimated and estimated != "0":
                self._amounts[seat, team, ESTIMATED].append(estimated)
            if cost is None:
                self._counts[seat, team, "", NO_DETAIL, "", "0"] += 1
            elif cost != "0" and not (with_detail and self._add_detail(seat, team, model, attempts, batch)):
                self._amounts[seat, team, NO_DETAIL].append(cost)
            if missed and with_detail:
                miss = _read_miss(missed)
                self._misses[seat, team, miss.reason, _place(miss.at)].append((request_id, miss))

    def items(self) -> Iterator[tuple[Item, int, Decimal]]:
        """Yield each item with a count and a cost. One item can come more than once."""
        for (seat, team, model, item, multipliers, rate), count in self._counts.items():
            yield Item(seat, team, model, item, multipliers), count, usd_of(item, count, Decimal(rate))
        for (seat, team, item), amounts in self._amounts.items():
            yield Item(seat, team, "", item, ""), 0, total(map(Decimal, amounts))

    def misses(self) -> Iterator[tuple[Miss, int, int, Decimal, str]]:
        """Yield each kind of miss with its requests, tokens and cost, and the id of the newest."""
        for kind, found in self._misses.items():
            tokens, cost = sum(miss.tokens for _, miss in found), total(Decimal(miss.cost_usd) for _, miss in found)
            yield Miss(*kind), len(found), tokens, cost, max(request_id for request_id, _ in found)

    def _add_detail(self, seat: int, team: int, model: str | None, stored: str, batch: str | None) -> bool:
        """Return False, and add nothing, if the record does not say enough."""
        try:
            attempts, answers = _read_attempts(stored), _answers_in(_read_batch(batch)) if batch else 1
        except (ValueError, RecursionError):
            # An upstream's words can hold a lone surrogate, which msgspec refuses. That must not stop the totals.
            return False
        if not (answers and attempts and attempts[0].retry_after and any(one.cost_lines for one in attempts)):
            return False
        first, lines, lost = _answer_among(attempts)
        if lost:
            self._amounts[seat, team, RECOVERY] += [line.usd for line in lost]
        if not lines:
            return True
        counts = self._counts
        if first.estimated and first.is_all_guessed:
            counts[seat, team, "", UNREPORTED, "", "0"] += answers
            self._amounts[seat, team, UNREPORTED] += [line.usd for line in lines]
            return True
        model = model if model and model == lines[0].model else _answering(model, first)
        counts[seat, team, model, ANSWERS, "", "0"] += answers
        for line in lines:
            if (line.model or "") == model or line.item == WEB_SEARCH:
                names = _multipliers_of(line) if line.multipliers or line.long_prompt_above else ""
                counts[seat, team, model, line.item, names, line.rate] += line.count
            else:
                advised = any(one.type == ADVISOR for one in first.usage.iterations or ())
                self._amounts[seat, team, ADVISOR if advised else OTHER_MODELS].append(line.usd)
        return True


def _answer_among(attempts: list[_Attempt]) -> tuple[_Attempt, list[_Line], list[_Line]]:
    """Return the attempt that began the answer, the lines that it would have had with no fault, and all other lines."""
    if len(attempts) == 1:
        return attempts[0], attempts[0].cost_lines, []
    start = max((at for at, one in enumerate(attempts) if one.method not in CONTINUATIONS), default=0)
    first, later = attempts[start], [line for one in attempts[start + 1 :] for line in one.cost_lines]
    kept = [line for line in later if first.cost_lines and line.item in _OF_THE_ANSWER]
    lost = [line for line in later if not (first.cost_lines and line.item in _OF_THE_ANSWER)]
    return first, first.cost_lines + kept, lost + [line for one in attempts[:start] for line in one.cost_lines]


def _answering(recorded: str | None, attempt: _Attempt) -> str:
    """A record has the upstream's name for the model, and a line has the price list's."""
    priced = [line.model or "" for line in attempt.cost_lines]
    if recorded and len({*priced}) > 1:
        return next((name for name in (recorded, api_name(recorded)) if name in priced), priced[0])
    return priced[0]


def _answers_in(batch: RecordedBatch) -> int | None:
    return batch.answers or batch.succeeded or batch.requests


def _multipliers_of(line: _Line) -> str:
    # The operator's own multiplier is a price, and not something that a request asked for.
    names = [name for name in line.multipliers or () if name != "price_multiplier"]
    return ",".join([*names, LONG_PROMPT] if line.long_prompt_above else names)


def _place(at: str | None) -> str:
    """One mistake in a conversation is at another index in each turn."""
    return "messages" if at and at.startswith("messages[") else at or ""
