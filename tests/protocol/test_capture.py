"""Promises about captures that take too many cases to check through the command."""

import pytest

from tailrace.protocol.inspection import inspect_capture
from tests import fixtures
from tests.support import corpus

HEAD = b"HTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_capture_cut_before_its_stop_reason_is_never_whole(line_end):
    saved = HEAD + fixtures.stream("text").replace(b"\n", line_end)
    enough = len(saved.partition(b"event: message_stop")[0].rstrip())
    whole = [size for size in range(len(saved) + 1) if inspect_capture(saved[:size]).error is None]
    assert whole == list(range(enough, len(saved) + 1))


@pytest.mark.parametrize("recording", corpus.recordings(lambda recording: recording.real and recording.complete)[::5])
def test_a_real_stream_saved_on_windows_gives_its_message(recording):
    inspection = inspect_capture(b"\xef\xbb\xbf" + HEAD + b"\r\n".join(recording.stream.rstrip().splitlines()))
    assert inspection.error is None
    assert corpus.comparable(inspection.message.to_dict()) == corpus.comparable(recording.expected)
