"""Compares a request with the one that it follows. The usage says whether it missed, and the fingerprints say why."""

from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from tailrace.gateway.cache.blocks import Kind, Level, Mark
from tailrace.gateway.cache.fingerprint import SETTINGS, SWITCHING_BLOCKS, Fingerprint
from tailrace.gateway.ledger.cache_miss import MissReason
from tailrace.protocol.message.models import shortest_cached_prompt
from tailrace.protocol.message.usage import count_at

_LOOK_BACK = 20
# The size of a part of a prompt is estimated from its bytes.
_MARGIN_OF_ESTIMATE = 1.25
_LEAST_UNEXPLAINED_TOKENS = 100
_CHANGED = {
    Level.TOOLS: MissReason.TOOLS_CHANGED,
    Level.SYSTEM: MissReason.SYSTEM_CHANGED,
    Level.MESSAGES: MissReason.MESSAGES_CHANGED,
}
_VERDICTS = (MissReason.MODEL_CHANGED, *_CHANGED.values())


class Sent(msgspec.Struct, frozen=True, array_like=True):
    """A prompt that an upstream has read, and what that upstream reported. This is all that the history keeps."""

    fingerprint: Fingerprint
    model: bytes
    upstream: str
    started_at: float
    fresh: int
    written: int
    read: int

    @property
    def cached(self) -> int:
        return self.read + self.written

    @property
    def tokens(self) -> int:
        return self.fresh + self.cached

    def has_expired_at(self, time: float) -> bool:
        return time - self.started_at >= self.fingerprint.lifetime

    def cached_part_of(self, later: Fingerprint) -> bool:
        """Whether the later prompt could read anything that this one left in the cache."""
        breakpoints = self.fingerprint.breakpoints
        if not (self.cached and breakpoints and later.breakpoints):
            return False
        return later.length_shared_with(self.fingerprint) > breakpoints[0]


class Finding(NamedTuple):
    reason: MissReason
    at: str | None
    tokens: int


class Circumstances(NamedTuple):
    model: str
    on_claude_api: bool
    was_edited_upstream: bool
    """Whether the API's context editing took something out of the prompt."""


def diagnose(sent: Sent, earlier: Sent, circumstances: Circumstances) -> Finding | None:
    ours, theirs = sent.fingerprint, earlier.fingerprint
    if not (sent.cached or earlier.cached):
        return _never_cached(sent, earlier, circumstances.model)
    # Some servers cache without being asked, by rules of their own.
    if not theirs.breakpoints:
        return None
    # After a compaction the model reads a summary in place of the earlier turns.
    if ours.blocks.kinds.count(Kind.COMPACTION) > theirs.blocks.kinds.count(Kind.COMPACTION):
        return None
    has_changed = ours.length_shared_with(theirs) < theirs.marked_length
    # What takes the place of a part that changed may be shorter.
    tokens = min(earlier.cached, sent.cached if has_changed and sent.cached else sent.tokens) - sent.read
    if tokens <= 0:
        return None
    reason, at = _cause(sent, earlier, circumstances)
    return None if reason is MissReason.UNKNOWN and tokens < _LEAST_UNEXPLAINED_TOKENS else Finding(reason, at, tokens)


def with_verdict(own: Finding | None, diagnostics: Any, sent: Sent) -> Finding | None:
    """Put the API's reason in place of ours, if the caller asked for one and it names a change."""
    verdict = diagnostics.get("cache_miss_reason") if isinstance(diagnostics, dict) else None
    if not (isinstance(verdict, dict) and verdict.get("type") in _VERDICTS):
        return own
    reason = MissReason(verdict["type"])
    if own:
        return own if own.reason is reason else Finding(reason, None, own.tokens)
    tokens = min(count_at(verdict, "cache_missed_input_tokens") or 0, sent.written if sent.cached else sent.fresh)
    return Finding(reason, None, tokens) if tokens else None


def _never_cached(sent: Sent, earlier: Sent, model: str) -> Finding | None:
    ours, theirs, least = sent.fingerprint, earlier.fingerprint, shortest_cached_prompt(model)
    is_in_time = sent.started_at - earlier.started_at < (ours.lifetime or 60 * Mark.SHORT)
    if not (is_in_time and sent.model == earlier.model and sent.upstream == earlier.upstream):
        return None
    shared = ours.length_shared_with(theirs)
    if not ours.breakpoints:
        tokens = min(theirs.share_of(shared, earlier.tokens), sent.tokens)
        return Finding(MissReason.NOT_REQUESTED, None, tokens) if tokens >= least else None
    if not (tokens := min(theirs.share_of(min(shared, theirs.marked_length), earlier.tokens), sent.tokens)):
        return None
    margin = 1 if theirs.marked_length == theirs.blocks.length else _MARGIN_OF_ESTIMATE
    if theirs.share_of(theirs.marked_length, earlier.tokens) < least * margin:
        return Finding(MissReason.TOO_SHORT, None, tokens)
    return Finding(MissReason.UNKNOWN, None, tokens) if tokens >= least else None


def _cause(sent: Sent, earlier: Sent, circumstances: Circumstances) -> tuple[MissReason, str | None]:
    """Of several causes, return the one that loses the most."""
    ours, theirs = sent.fingerprint, earlier.fingerprint
    difference, setting = ours.first_difference_from(theirs), _changed_setting(ours, theirs)
    # No cache lives longer, so nothing else about the request made a difference.
    if sent.started_at - earlier.started_at >= 60 * Mark.LONG:
        return MissReason.EXPIRED, None
    if not ours.breakpoints:
        return MissReason.NOT_REQUESTED, None
    if sent.model != earlier.model:
        return MissReason.MODEL_CHANGED, "model"
    if earlier.cached_part_of(ours):
        if earlier.has_expired_at(sent.started_at):
            return MissReason.EXPIRED, None
        if sent.upstream != earlier.upstream:
            return MissReason.UPSTREAM_CHANGED, None
    if difference and not (setting and difference.level is Level.MESSAGES):
        return _CHANGED[difference.level], difference.at
    if setting:
        return MissReason.SETTINGS_CHANGED, setting
    if circumstances.was_edited_upstream:
        return MissReason.MESSAGES_CHANGED, "context_management"
    if not _reaches(ours, theirs.marked_length - 1, merges_tool_blocks=circumstances.on_claude_api):
        return MissReason.NOT_REQUESTED, ours.place_of(theirs.marked_length - 1).at
    for kind, (name, level) in SWITCHING_BLOCKS.items():
        if (kind in ours.blocks.kinds) != (kind in theirs.blocks.kinds) and _was_cached(level, theirs):
            return MissReason.SETTINGS_CHANGED, name
    return MissReason.UNKNOWN, None


def _changed_setting(ours: Fingerprint, theirs: Fingerprint) -> str | None:
    changed = (name for name in SETTINGS if ours.settings.get(name) != theirs.settings.get(name))
    return next((name for name in changed if _was_cached(SETTINGS[name], theirs)), None)


def _was_cached(level: Level, fingerprint: Fingerprint) -> bool:
    return fingerprint.marked_length > fingerprint.start_of(level)


def _reaches(fingerprint: Fingerprint, position: int, *, merges_tool_blocks: bool) -> bool:
    """Whether one of the request's breakpoints looks back as far as that position."""
    if (nearest := next((one for one in fingerprint.breakpoints if one >= position), None)) is None:
        return False
    merged = (Kind.CALL, Kind.RESULT) if merges_tool_blocks else ()
    runs = groupby(fingerprint.blocks.kinds[position : nearest + 1])
    return sum(1 if kind in merged else len(list(run)) for kind, run in runs) <= _LOOK_BACK
