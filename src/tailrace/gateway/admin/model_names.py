"""Warnings about the models that a seat or the settings name. An unknown name is accepted: the model may be new."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Protocol

import sqlalchemy as sa

from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.seats import Seat, list_seats
from tailrace.gateway.accounts.teams import Team
from tailrace.gateway.settings.models import ModelAliases
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.paging import WHOLE
from tailrace.platforms.model_ids import api_name
from tailrace.protocol.message.models import is_among
from tailrace.text import one_line
from tailrace.user_input import closest_name, folded

# Spaces separate the names in a list, so "Claude Sonnet 5.6" has been read as three.
_AS_TYPED = re.compile(r"(?:claude )?[a-z]+ \d[\d.]*(?!\S)|\S+", re.IGNORECASE)
_FAMILY = re.compile(r"claude-[a-z]+-")
_SEATS_NAMED = 10


class _SeatOrPlan(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def team(self) -> Team | None: ...
    @property
    def limits(self) -> Limits: ...


def model_warnings(patterns: Sequence[str], known: Collection[str], whose: str = "The seat") -> Iterator[str]:
    unknown = [pattern for pattern in patterns if not _is_known(pattern, known)]
    for typed in _AS_TYPED.findall(" ".join(unknown)):
        yield _unknown_model(typed, known)
    if unknown and len(unknown) == len(patterns):
        yield f"{whose} is refused every known model until its list of models is corrected."


def team_model_warnings(seats: Iterable[_SeatOrPlan], known: Collection[str]) -> Iterator[str]:
    """A model must be in both the seat's list and its team's."""
    share_a_model = cache(partial(_share_a_model, tuple(known)))
    if refused := [
        seat.name for seat in seats if seat.team and not share_a_model(seat.limits.models, seat.team.limits.models)
    ]:
        yield f"No known model is in both the team's list of models and that of {seats_in_words(refused)}."


def model_table_warnings(settings: Settings, known: Collection[str]) -> Iterator[str]:
    aliases, fallbacks = settings.model_aliases, settings.model_fallbacks
    pairs = [pair for table in (aliases.for_all, *aliases.by_seat.values()) for pair in table.items()]
    alias_names = {name for name, _ in pairs}
    named = {
        "model_aliases": [
            *(model for name, model in pairs if model != name),
            *(name for name, model in pairs if _looks_misspelt(name, model, known)),
        ],
        "model_fallbacks": [
            name for own, rest in fallbacks.items() for name in (own, *rest) if name not in alias_names
        ],
        "model_retirements": [name for name in settings.model_retirements if _looks_misspelt(name, "", known)],
    }
    for table, names in named.items():
        for name in dict.fromkeys(names):
            if not _is_known(api_name(name), known):
                yield f"{table}: {_unknown_model(name, known)}"
    for name in fallbacks:
        if "*" not in name and not is_among(model := aliases.resolve("", name), [name]):
            yield f"model_fallbacks: {name} is an alias, so list its fallbacks under {model}."


def settings_warnings(connection: sa.Connection, settings: Settings, known: Collection[str]) -> list[str]:
    return [*model_table_warnings(settings, known), *_seat_alias_warnings(connection, settings.model_aliases)]


def _seat_alias_warnings(connection: sa.Connection, aliases: ModelAliases) -> Iterator[str]:
    if not (aliases.for_all or aliases.by_seat):
        return
    seats = {folded(seat.name): seat for seat in list_seats(connection, WHOLE)}
    for name in aliases.by_seat:
        if name not in seats:
            advice = f"; did you mean {seats[close].name}?" if (close := closest_name(name, seats)) else "."
            yield f"model_aliases: there is no seat named {one_line(name, 100)}{advice}"
    yield from refused_alias_warnings(seats.values(), aliases)


def refused_alias_warnings(seats: Collection[Seat], aliases: ModelAliases) -> Iterator[str]:
    """An alias can move a seat to a model that its own list refuses."""
    refused: dict[tuple[str, str], list[str]] = {}
    for seat in (seat for seat in seats if seat.listed_models):
        own = aliases.by_seat.get(folded(seat.name), {})
        for name in aliases.for_all | own:
            was_usable = name in own or seat.may_use(name) or any(is_among(one, [name]) for one in seat.listed_models)
            if was_usable and not seat.may_use(model := aliases.resolve(seat.name, name)):
                refused.setdefault((name, model), []).append(seat.name)
    for (name, model), names in refused.items():
        yield f"model_aliases: {name} stands for {model}, which {seats_in_words(names)} may not use."


def seats_in_words(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SEATS_NAMED:,} more" if len(names) > _SEATS_NAMED else ""
    return f"the seat{'s' * (len(names) > 1)} {', '.join(sorted(names)[:_SEATS_NAMED])}{more}"


def _share_a_model(known: Collection[str], one: Sequence[str] | None, other: Sequence[str] | None) -> bool:
    return not (one and other) or any(
        is_among(model, one) and is_among(model, other) for model in (*known, *one, *other)
    )


def _is_known(pattern: str, known: Collection[str]) -> bool:
    return any(is_among(model, [pattern]) for model in known)


def _unknown_model(typed: str, known: Collection[str]) -> str:
    meant = _probably_meant(typed, known)
    advice = f"did you mean {meant}?" if meant else "`tailrace prices` lists them."
    return f"{typed} matches no known model; {advice}"


def _looks_misspelt(name: str, stands_for: str, known: Collection[str]) -> bool:
    """An alias may have any name, and a retired model has no price. But that one's name is made of the usual words."""
    words = {"latest", *(word for model in known for word in model.split("-"))}
    is_regular = all(word in words or word.isdecimal() or "*" in word for word in name.split("-"))
    return name.startswith("cl") and not is_regular and _probably_meant(name, known) not in (None, stands_for)


def _probably_meant(typed: str, known: Collection[str]) -> str | None:
    families = {f"{found[0]}*" for model in known if (found := _FAMILY.match(model))}
    candidates = {_stem_of(model): model for model in (*known, *families)}
    return candidates.get(closest_name(_stem_of(typed), candidates) or "")


def _stem_of(name: str) -> str:
    """Every name would be close to every other if the parts that they share were compared too."""
    return re.sub(r"[ ._]", "-", name.lower()).removeprefix("claude-").rstrip("-*")
