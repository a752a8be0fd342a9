"""The short cuts that make a large prompt cheap give the same hashes as reading it plainly would."""

import asyncio
import json
import random

import pytest

from tailrace.gateway.cache import reader
from tailrace.gateway.cache.blocks import Blocks, Level, blocks_in, each_digest
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.long_strings import shortened
from tailrace.gateway.cache.reader import BlockReader
from tailrace.gateway.capacity.parsing_process import ParsingProcess
from tests.support.prompts import MARK, block

HASHER = Hasher(b"secret", 1)
PIECES = ["word ", "QUJD", '{"role": "user", "cache_control": {}}', "\\", '"', "é😀", "\n", ": "]


def read(messages, known=None, hasher=HASHER, **notation):
    raw = json.dumps(messages, **notation).encode()
    return asyncio.run((known or BlockReader()).read(raw, Level.MESSAGES, hasher, ParsingProcess()))


def random_message(rng):
    def text():
        unit = "".join(rng.choices(rng.sample(PIECES, rng.randint(1, 4)), k=7))
        return "a" + unit * (rng.choice([10, 300, 3000, 20_000, 33_000, 70_000]) // len(unit))

    call = {"type": "tool_use", "input": {"role": "x", "lines": ["short", text(), text()], "last": text()}}
    blocks = [block(text(), rng.choice([None, MARK])), call, block(text())]
    return {"role": rng.choice(["user", "assistant"]), "content": rng.choice([text(), blocks[:1], blocks])}


@pytest.mark.parametrize("seed", range(6))
def test_a_message_has_the_same_hashes_wherever_it_stands_and_whatever_was_read_before(seed):
    rng, known, messages = random.Random(seed), BlockReader(), []
    notation = {"ensure_ascii": seed % 2 == 0, "separators": [(",", ":"), None, (" , ", ": ")][seed % 3]}
    for _ in range(10):
        messages.append(random_message(rng))
        if rng.random() < 0.3:
            messages[rng.randrange(len(messages))] = random_message(rng)
        blocks = read(messages, known, **notation)
        assert blocks == read(messages, **notation)
    assert blocks.digests == b"".join(read([message], **notation).digests for message in messages)
    plainly = Blocks.joined(
        one for index, item in enumerate(messages) for one in blocks_in(item, Level.MESSAGES, index, HASHER)
    )
    assert blocks._replace(digests=b"", sizes=b"") == plainly._replace(digests=b"", sizes=b"")


@pytest.mark.parametrize("unit", ["word ", "QUJD", '{"key": "value"}, '])
def test_a_long_string_is_not_parsed_but_every_part_of_it_counts(unit):
    text = unit * (200_000 // len(unit))
    assert len(shortened(memoryview(json.dumps([block(text)]).encode()), HASHER)) < 3000
    texts = [text, *(text[:at] + "#" + text[at + 1 :] for at in (0, 700, 100_000, len(text) - 700, len(text) - 1))]
    blocks = read([{"role": "user", "content": one} for one in texts])
    assert len(set(each_digest(blocks.digests))) == len(texts)
    assert read([{"role": "user", "content": [block(text, MARK)]}]).digests == blocks.digests_of(0, 1)


def test_a_conversations_next_turn_parses_only_its_end(monkeypatch):
    messages, known, parsed = [{"role": "user", "content": f"{n} " * 500} for n in range(300)], BlockReader(), []
    read(messages[:200], known)
    monkeypatch.setattr(reader, "loads", lambda item: parsed.append(item) or json.loads(item))
    for count in range(202, 301, 2):
        parsed.clear()
        blocks = read(messages[:count], known)
        assert 2 <= len(parsed) <= 5
    assert blocks == read(messages)


def test_another_secret_or_seat_gives_other_hashes():
    hashers = HASHER, Hasher(b"secret", 2), Hasher(b"other", 1)
    known, messages = BlockReader(), [{"role": "user", "content": "Hi"}] * 2000
    assert len({read(messages, known, hasher).digests_of(0, 1) for hasher in hashers}) == 3
