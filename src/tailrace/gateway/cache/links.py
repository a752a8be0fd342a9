"""How a request finds the one that it follows.

A request is kept under a few keys, each a hash of the parts that a later request might share with it. The later one
works out the keys that its predecessor would have, and tries them from the closest match to the loosest.
"""

from enum import Enum, auto

from tailrace.gateway.cache.blocks import each_digest
from tailrace.gateway.cache.fingerprint import Fingerprint
from tailrace.gateway.cache.hashing import Hasher

# The gateway may not have seen the latest turns, for example if a node died while it answered one.
_TURNS_BACK = 3
# The bytes by which a time or an id can change the size of a system prompt.
_LONGEST_STAMP = 64
_ASSISTANT, _USER = b"\1", b"\0"


class Link(Enum):
    """What a request has in common with the one that it follows. Its setup is its model, tools and system prompt."""

    CONVERSATION = auto()
    """The setup and the messages. If this one adds a turn, they may have an edit."""
    MESSAGES = auto()
    """The earlier request's messages, to which this one adds a turn, under another setup."""
    SAME_MESSAGES = auto()
    """The very same messages, under another setup."""
    PREFIX = auto()
    """The setup, and whatever else was to be cached. What comes after that differs, as a new question does."""


class Links:
    def __init__(self, fingerprint: Fingerprint, model: bytes, scope: bytes, hasher: Hasher) -> None:
        """Only requests with the same `scope` are ever linked."""
        self._fingerprint, self._blocks, self._scope, self._hasher = fingerprint, fingerprint.blocks, scope, hasher
        self._start, self._turns = fingerprint.messages_start, fingerprint.blocks.from_assistant
        # A new order of the tools or a new timestamp loses the cache, but does not make it another conversation.
        tools = sorted(each_digest(self._blocks.digests_of(0, fingerprint.system_start)))
        self._setup = hasher.digest(b"".join([model, *tools, self._blocks.undated]))
        end = self._blocks.length
        self._whole, self._messages = self._exact(end), self._bare(end)
        shared = fingerprint.marked_length or end - 1
        self._prefix = self._key(b"prefix", self._setup, self._blocks.digests_of(self._start, shared))

    def own_keys(self) -> list[bytes]:
        return [self._whole, self._messages, *self._edited(self._blocks.length), self._prefix]

    def keys_to_try(self) -> dict[bytes, Link]:
        ends = [self._blocks.length]
        while len(ends) <= _TURNS_BACK and (end := self._start_of_answer(ends[-1])):
            ends.append(end)
        keys = {self._whole: Link.CONVERSATION}
        for end in ends[1:2]:
            keys |= {self._exact(end): Link.CONVERSATION, self._bare(end): Link.MESSAGES}
            keys |= dict.fromkeys(self._edited(end), Link.CONVERSATION)
        # An edit counts only with a new turn. Without one, it looks just like another document in the same template.
        keys |= dict.fromkeys(map(self._exact, ends[2:]), Link.CONVERSATION)
        return keys | {self._prefix: Link.PREFIX, self._messages: Link.SAME_MESSAGES}

    def _exact(self, end: int) -> bytes:
        return self._key(b"exact", self._setup, self._blocks.digests_of(self._start, end))

    def _bare(self, end: int) -> bytes:
        return self._key(b"bare", self._blocks.digests_of(self._start, end))

    def _edited(self, end: int) -> list[bytes]:
        """The keys that outlast an edit of the last turn, of anything before the last answer, and of the middle."""
        if not (answer := self._start_of_answer(end)):
            return []
        digests, last_turn = self._blocks.digests_of, self._turns.rfind(_ASSISTANT, 0, end) + 1
        first_turn = digests(self._start, self._turns.find(_ASSISTANT))
        answers = b"%d" % self._turns.count(_USER + _ASSISTANT, 0, end)
        return [
            self._key(b"all but the last", self._setup, digests(self._start, last_turn)),
            self._key(b"last two", self._setup, digests(answer, end)),
            self._key(b"first and last", self._setup, answers, first_turn, digests(last_turn, end)),
        ]

    def _start_of_answer(self, end: int) -> int:
        """Return where the last assistant turn before `end` begins, or 0 if there is none."""
        return self._turns.rfind(_USER + _ASSISTANT, self._start, end) + 1

    def _key(self, *parts: bytes) -> bytes:
        return self._hasher.digest(b"".join([self._scope, *parts]))


def is_side_call(link: Link, later: Fingerprint, earlier: Fingerprint, *, same_model: bool) -> bool:
    """Whether the later request only gives the same messages to some other job, such as writing a title."""
    if link not in (Link.MESSAGES, Link.SAME_MESSAGES):
        return False
    if not later.breakpoints:
        return True
    # Hashes do not show how alike two texts are, so this goes by their sizes.
    smaller, larger = sorted(one.blocks.size_of(one.system_start, one.messages_start) for one in (later, earlier))
    if link is Link.SAME_MESSAGES:
        return larger - smaller > _LONGEST_STAMP
    same_tools = later.blocks.digests_of(0, later.system_start) == earlier.blocks.digests_of(0, earlier.system_start)
    return smaller < 0.75 * larger and not (same_model and same_tools)
