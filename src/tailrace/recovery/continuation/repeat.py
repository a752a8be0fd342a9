"""Verifying a reply to a user turn. It must repeat the end of the delivered text, which shows where the two meet."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec.structs import replace

from tailrace.protocol.message.blocks import TextBlock, is_thinking
from tailrace.protocol.message.deltas import TextDelta
from tailrace.protocol.message.events import ContentBlockDelta, ContentBlockStart, ContentBlockStop, Event, MessageDelta
from tailrace.recovery.continuation.ending import TextEnding, is_in_code, letters_of
from tailrace.recovery.continuation.new_text import LETTERS_TO_CHECK, check_new_text
from tailrace.recovery.fault import CannotSplice

_LONGEST_PREAMBLE = 200
_LETTERS_BETWEEN_CHECKS = 400
_MOST_EVENTS = 500_000

_LEAD_IN = r"[\s.…]*+"
_ONLY_LEAD_IN = re.compile(_LEAD_IN)
_PREAMBLE = re.compile(rf"\s*+(?:[^\n]*[.:!。：！][ *]*+\n\s*+){{0,2}}(?P<fence>```[^\n]*+\n)?{_LEAD_IN}")


class RepeatCheck:
    """Holds the reply's text back until it is verified, and then lets through what follows the repeat."""

    def __init__(self, ending: TextEnding) -> None:
        self.only_repeated = False
        """Whether the reply ended with the repeat, which says that the answer was complete."""
        self._ending = ending
        self._held: list[ContentBlockStart | ContentBlockDelta | ContentBlockStop] | None = []
        self._text_blocks: set[int] = set()
        self._fragments: list[str] = []
        self._latest_letters = ""
        self._letter_count = self._next_check = 0
        self._repeat_ends_at: int | None = None

    def add(self, event: Event) -> Iterator[Event]:
        """Raises CannotSplice once the reply is known not to verify."""
        if self._held is None:
            yield event
            return
        if type(event) is ContentBlockStart and type(event.content_block) is TextBlock:
            self._text_blocks.add(event.index)
        if (
            isinstance(event, ContentBlockStart | ContentBlockDelta | ContentBlockStop)
            and event.index in self._text_blocks
        ):
            self._held.append(event)
            self._add_text(text_in(event))
            if self._repeat_ends_at is not None and self._letter_count >= self._repeat_ends_at + LETTERS_TO_CHECK:
                yield from self._release()
            elif len(self._held) > _MOST_EVENTS:
                raise CannotSplice("it did not repeat the end of the text")
            return
        if type(event) is MessageDelta and event.delta.stop_reason:
            yield from self._release()
            self.only_repeated = self._letter_count == self._repeat_ends_at
        elif type(event) is ContentBlockStart and not is_thinking(event.content_block):
            yield from self._release()
        yield event

    def _add_text(self, fragment: str) -> None:
        self._fragments.append(fragment)
        key, letters = self._ending.key, letters_of(fragment)
        recent = self._latest_letters + letters
        self._letter_count += len(letters)
        self._latest_letters = recent[-len(key) :]
        if self._repeat_ends_at is not None:
            return
        if (at := recent.find(key)) >= 0:
            self._repeat_ends_at = self._letter_count - len(recent) + at + len(key)
        elif self._letter_count > self._next_check + _LETTERS_BETWEEN_CHECKS:
            self._next_check = self._letter_count
            # Only a reply that has started over, and is reproducing the text, can still reach its end.
            is_too_long = self._letter_count > len(self._ending.letters) + _LONGEST_PREAMBLE
            if self._ending.recurs or is_too_long or self._latest_letters not in self._ending.letters:
                raise CannotSplice("it did not repeat the end of the text")

    def _release(self) -> Iterator[Event]:
        held, self._held = self._held or [], None
        if self._repeat_ends_at is None:
            raise CannotSplice("it did not repeat the end of the text")
        reply = "".join(self._fragments)
        places = list(islice((at for at, each in enumerate(reply) if not each.isspace()), self._repeat_ends_at))
        size = places[-1] + 1
        _check_beginning(self._ending, reply, places)
        check_new_text(self._ending, reply[size:])
        return _without_first(size, held)


def _check_beginning(ending: TextEnding, reply: str, places: list[int]) -> None:
    """`places` has the position in the reply of each letter, up to the end of the repeat."""
    pairs = zip(reversed(places), reversed(ending.letters), strict=False)
    matched = sum(1 for _ in takewhile(lambda pair: reply[pair[0]] == pair[1], pairs))
    latest = len(places) - len(ending.key)
    must_come_first = ending.recurs or ending.is_short
    for start in range(latest if must_come_first else len(places) - matched, min(latest, _LONGEST_PREAMBLE) + 1):
        before = reply[: places[start]]
        if _ONLY_LEAD_IN.fullmatch(before):
            return
        # A fence that the reply opens would leave a stray one at its end, unless the text has one open.
        preamble = None if must_come_first else _PREAMBLE.fullmatch(before)
        if preamble and (not preamble["fence"] or is_in_code(ending.text)):
            return
    raise CannotSplice("it did not begin with the end of the text")


def _without_first(size: int, held: list[ContentBlockStart | ContentBlockDelta | ContentBlockStop]) -> Iterator[Event]:
    """The events without their first `size` characters. A block that loses all its words loses its citations too."""
    blocks: dict[int, list[ContentBlockStart | ContentBlockDelta | ContentBlockStop]] = {}
    for event in held:
        text = text_in(event)
        skipped, size = min(size, len(text)), max(size - len(text), 0)
        blocks.setdefault(event.index, []).append(_with_text(event, text[skipped:]) if skipped else event)
    for index, events in blocks.items():
        text = "".join(map(text_in, events))
        if text.strip() or type(events[-1]) is not ContentBlockStop:
            yield from events
        elif text:
            yield from (ContentBlockStart(index, TextBlock(text)), ContentBlockStop(index))


def text_in(event: Event) -> str:
    match event:
        case ContentBlockStart(content_block=TextBlock(text=text)) | ContentBlockDelta(delta=TextDelta(text=text)):
            return text
    return ""


def _with_text(
    event: ContentBlockStart | ContentBlockDelta | ContentBlockStop, text: str
) -> ContentBlockStart | ContentBlockDelta:
    if type(event) is ContentBlockStart:
        return replace(event, content_block=replace(event.content_block, text=text))
    return ContentBlockDelta(event.index, TextDelta(text))
