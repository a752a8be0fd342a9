"""The access rules trust these searches, which read a body in blocks of up to 64 bytes."""

import pytest

from tailrace.protocol.request.body import RequestBody


def body_with(text, before, after):
    return RequestBody(b'{"model":"m","a":[%b%b%b]}' % (b" " * before, text, b" " * after))


@pytest.mark.parametrize(
    ("text", "is_there", "may_be_spelled"),
    [
        (rb'"file_id"', True, True),
        (rb'"file_i","file_idd","file_id"', True, True),
        (rb'"file\u005fid"', False, True),
        (rb'"\u0066ile_id"', False, True),
        (rb'"\u00e9\u007a"', False, True),
        (rb'"file_ix","\u00e9\u001b"', False, False),
    ],
)
def test_a_word_is_found_wherever_it_stands(text, is_there, may_be_spelled):
    bodies = [body_with(text, before, after) for before in range(200) for after in (0, 1, 63, 200)]
    found = {(body.contains(b'"file_id"'), body.may_spell(b'"file_id"')) for body in bodies}
    assert found == {(is_there, may_be_spelled)}
