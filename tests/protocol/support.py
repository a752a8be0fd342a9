"""What the tests of the protocol core share."""

import json
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import tailrace
from tests.support.frames import STOP, end, start

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])


def splits(stream):
    """The stream in two at every point, then byte by byte."""
    for point in range(len(stream) + 1):
        yield [stream[:point], stream[point:]]
    yield cut_at(stream, range(len(stream)))


def cut_at(stream, points):
    return [stream[begin:stop] for begin, stop in pairwise([0, *sorted(points), len(stream)])]


def chunkings(stream):
    return st.lists(st.integers(0, len(stream))).map(lambda points: cut_at(stream, points))


def frames_of(stream):
    return [lines + b"\n\n" for lines in stream.split(b"\n\n")[:-1]]


def data_of(frame):
    return json.loads(frame.partition(b"data:")[2])


def events_of(*chunks):
    return list(tailrace.Assembler().events(chunks))


def message_with(*frames):
    """The message whose start and end are usual, with these frames between them."""
    return tailrace.assemble([start(), *frames, end(), STOP])


def refusal(*chunks):
    with pytest.raises(tailrace.StreamError) as caught:
        tailrace.assemble(chunks)
    return caught.value


def content_of(message):
    return message and message.to_dict()["content"]
