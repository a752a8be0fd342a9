"""The settings that restrict changes to seats. Every front end checks them in the same way."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from tailrace.billing.prices.price_list import Prices, list_prices
from tailrace.gateway.settings.schema import Settings
from tailrace.problems import BadInput, BadValue
from tailrace.user_input import advice_on, folded

_SAVED = "seat-rules.json"


@dataclass(frozen=True)
class SeatRules:
    upstreams: Sequence[str] | None = None
    """The upstreams that a seat may be pinned to. It is None if they are not known, and then nothing is checked."""
    refuse_unknown_seats: bool = False
    models: Sequence[str] = ()
    """The known models: those that have a price, and those that an upstream's settings name."""
    seats_with_aliases: Sequence[str] = ()
    """Their folded names."""
    teams_of_groups: Sequence[str] = ()
    """The folded names of the teams in `sso_groups`."""

    @classmethod
    def of_gateway(cls, settings: Settings, prices: Prices) -> Self:
        upstreams = settings.upstreams_in_order
        named = [name for own in upstreams for name in (*own.models, *own.only_models) if "*" not in name]
        names, aliased = [own.shown_name for own in upstreams], [*settings.model_aliases.by_seat]
        teams = [folded(rule.team) for rule in settings.sso_groups.values() if rule.team]
        return cls(names, settings.refuse_unknown_seats, [*prices.models, *named], aliased, teams)

    @classmethod
    def of_command(cls, settings: Settings) -> Self:
        """If a command's settings list no upstreams they may not be the gateway's, so its saved rules apply too."""
        try:
            own = cls.of_gateway(settings, settings.prices())
        except BadInput:
            # A mistake in the price file must not keep a key from being revoked.
            own = cls.of_gateway(settings, list_prices())
        if settings.upstreams:
            return own
        saved = _saved_rules(settings)
        refuses = saved.refuse_unknown_seats or own.refuse_unknown_seats
        return cls(
            saved.upstreams,
            refuses,
            [*own.models, *saved.models],
            [*own.seats_with_aliases, *saved.seats_with_aliases],
            [*own.teams_of_groups, *saved.teams_of_groups],
        )

    def pin_warnings(self) -> Iterator[str]:
        if self.upstreams is None:
            yield "The upstreams' names were not checked, since these settings list none; --config names the gateway's."
            yield "A seat gets a 503 from a gateway that has none of its upstreams."

    def check_pin(self, names: Sequence[str], field: str = "upstreams") -> None:
        if self.upstreams is None:
            return
        known = [name.casefold() for name in self.upstreams]
        for name in names:
            if name.casefold() not in known:
                raise BadValue(field, f"there is none named {name}; {advice_on(name, known, 'upstreams')}")


def save_seat_rules(settings: Settings, prices: Prices) -> None:
    """Save the rules for commands that are given only the data folder. With PostgreSQL there is no such folder."""
    if not settings.database_url:
        # A full disk must not stop the start; commands then say that they cannot check a pin.
        with suppress(OSError):
            (settings.data_dir / _SAVED).write_bytes(msgspec.json.encode(SeatRules.of_gateway(settings, prices)))


def _saved_rules(settings: Settings) -> SeatRules:
    if not settings.database_url:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((settings.data_dir / _SAVED).read_bytes(), type=SeatRules)
    return SeatRules()
