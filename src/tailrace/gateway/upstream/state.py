"""What a node knows of its upstreams just now, for the operator."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.gateway.upstream.rate_limits import RateLimit


class UpstreamState(NamedTuple):
    rate_limits: list[RateLimit]
    """The oldest come first."""
    rests: dict[str, float]
    """By each upstream's name, the seconds for which it is still passed over."""


def combined_state(states: Sequence[UpstreamState]) -> UpstreamState:
    """Take the newest figure of each rate limit, and the longest rest."""
    by_age = sorted((one for state in states for one in state.rate_limits), key=lambda one: one.seen_at)
    newest = {(one.upstream, one.model, one.kind): one for one in by_age}
    rests = sorted((rest for state in states for rest in state.rests.items()), key=lambda rest: rest[1])
    return UpstreamState([one for one in by_age if newest[one.upstream, one.model, one.kind] is one], dict(rests))
