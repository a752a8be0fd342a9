"""Why a request did not find its prompt in the cache, what that cost, and how to avoid it."""

from enum import StrEnum

import msgspec


class MissReason(StrEnum):
    SYSTEM_CHANGED = "system_changed"
    TOOLS_CHANGED = "tools_changed"
    MESSAGES_CHANGED = "messages_changed"
    MODEL_CHANGED = "model_changed"
    SETTINGS_CHANGED = "settings_changed"
    UPSTREAM_CHANGED = "upstream_changed"
    EXPIRED = "expired"
    NOT_REQUESTED = "not_requested"
    TOO_SHORT = "too_short"
    UNKNOWN = "unknown"

    @property
    def fix(self) -> str:
        """What to do about it, in one sentence."""
        return _FIXES[self]

    @property
    def is_avoidable(self) -> bool:
        """Whether a change to the caller's requests would have made it a hit."""
        return self not in (MissReason.UPSTREAM_CHANGED, MissReason.TOO_SHORT, MissReason.UNKNOWN)


_FIXES = {
    MissReason.SYSTEM_CHANGED: "Keep the system prompt fixed, and put what varies, like the time, in the last turn.",
    MissReason.TOOLS_CHANGED: "Send the same tools, in the same order, in every request of a conversation.",
    MissReason.MESSAGES_CHANGED: "Add to the end of a conversation, and send its earlier turns back unchanged.",
    MissReason.MODEL_CHANGED: "Keep a conversation on one model, since each model has a cache of its own.",
    MissReason.SETTINGS_CHANGED: "Keep tool_choice, thinking, effort and speed the same throughout a conversation.",
    MissReason.UPSTREAM_CHANGED: "Find out why the first upstream failed, since each upstream has a cache of its own.",
    MissReason.EXPIRED: 'If the pauses are under an hour, put "ttl": "1h" in cache_control. Its writes cost more.',
    MissReason.NOT_REQUESTED: "Put cache_control on the last block that repeats, and every 20 blocks of a turn.",
    MissReason.TOO_SHORT: "Put cache_control later if you can, since the model caches no prefix this short.",
    MissReason.UNKNOWN: "Ask for the API's own diagnostics, since the gateway saw nothing that explains this miss.",
}


class CacheMiss(msgspec.Struct, frozen=True):
    reason: MissReason
    at: str | None
    """The first part of the request that differs, such as `system[1]`."""
    tokens: int
    """The input that a hit would have read from the cache, and this request did not."""
    cost_usd: str
    """What those tokens cost beyond the price of reading them from the cache."""
