"""An event that is typed in one pass is the same as one that is built from its fields."""

import json

import pytest

import tailrace
from tailrace.protocol.message.events import event_from_dict
from tailrace.protocol.repairs import Repair
from tailrace.protocol.stream.reader import EventReader
from tests.support import frames

BLOCKS = [
    '{"type":"text","text":""}',
    '{"text":"a","type":"text","text":"b"}',
    '{"type":"text","type":"thinking"}',
    '{"type":"text","citations":null}',
    '{"type":"text","citations":[{"type":"new","more":1}]}',
    '{"type":"text","more":1}',
    '{"type":"text","tailrace:extra":{"a":1}}',
    r'{"type":"text","t\u0061ilrace:extra":{"a":1}}',
    '{"type":"tool_use","id":"a","name":"b","input":{"c":[1.0,123456789012345678901234567890]}}',
    '{"type":"new"}',
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_blocks_start_loses_nothing(block):
    data = f'{{"type":"content_block_start","index":0,"content_block":{block}}}'
    _, event = tailrace.Assembler().feed(frames.start() + f"event: content_block_start\ndata: {data}\n\n".encode())
    assert event == event_from_dict(json.loads(data))


def test_invalid_utf8_in_a_comment_before_it_is_still_repaired():
    reader = EventReader()
    [(_, raw)] = reader.feed(b": \xff\n\n" + frames.PING)
    assert (raw, reader.repairs) == (": \ufffd\n\n".encode() + frames.PING, {Repair.INVALID_UTF8})
