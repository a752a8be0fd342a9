"""When a reader counts as stuck."""

from tailrace.gateway.http.caller_connection import CHECKS_PER_TIMEOUT, CallerTransport


class FakeTransport:
    def __init__(self):
        self.unsent, self.aborted = 0, False

    def write(self, data):
        self.unsent += len(data)

    def writelines(self, parts):
        self.write(b"".join(parts))

    def get_write_buffer_size(self):
        return self.unsent

    def is_closing(self):
        return self.aborted

    def abort(self):
        self.aborted = True


def test_a_reader_that_falls_behind_is_kept_until_it_has_taken_nothing_for_a_whole_timeout():
    transport = CallerTransport(socket := FakeTransport(), counted=None)
    for _ in range(3 * CHECKS_PER_TIMEOUT):
        transport.write(b"more")
        transport.writelines(iter([b"and", b"more"]))
        socket.unsent -= 1
        transport.drop_if_stuck()
    for _ in range(CHECKS_PER_TIMEOUT):
        assert not socket.aborted
        transport.write(b"ping")
        transport.drop_if_stuck()
    assert socket.aborted
