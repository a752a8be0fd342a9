"""nginx in front, with its default buffering and a read timeout of two seconds."""

import httpx2
import pytest

from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_FRAMES
from tests.support.gateway.process import OUR_PING, QUESTION, Live
from tests.support.outside.nginx import nginx_before

SHORT_TIMEOUT = "proxy_read_timeout 2s;"


def post(url, gateway):
    return httpx2.stream("POST", f"{url}/v1/messages", headers=gateway.headers, json=QUESTION | {"stream": True})


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_events_arrive_as_they_are_sent(gateway, upstream, tmp_path, version):
    with nginx_before(gateway.url, tmp_path, f"proxy_http_version {version};") as (url, _):
        upstream.queue(Reply(body=HELLO, fault="stall@3,stall@4"))
        with post(url, gateway) as response:
            live = Live(gateway, response)
            for sent in (3, 4):
                assert live.read_until(HELLO_FRAMES[sent - 1]) == b"".join(HELLO_FRAMES[:sent])
                upstream.release()
            assert live.finish().body == HELLO


@pytest.mark.parametrize("fault", ["wait=3", "stall=3@3"])
def test_a_quiet_stream_survives(pinging_gateway, upstream, tmp_path, fault):
    with nginx_before(pinging_gateway.url, tmp_path, SHORT_TIMEOUT) as (url, _):
        upstream.queue(Reply(body=HELLO, fault=fault))
        with post(url, pinging_gateway) as response:
            assert Live(pinging_gateway, response).finish().body.replace(OUR_PING, b"") == HELLO


def test_without_the_gateway_the_same_nginx_gives_up_on_a_quiet_stream(gateway, upstream, tmp_path):
    with nginx_before(upstream.url, tmp_path, SHORT_TIMEOUT) as (url, _):
        upstream.queue(Reply(body=HELLO, fault="wait"))
        with post(url, gateway) as response:
            assert response.status_code == 504


def test_a_reader_that_leaves_nginx_closes_the_upstream(gateway, upstream, tmp_path):
    with nginx_before(gateway.url, tmp_path) as (url, _):
        upstream.queue(Reply(body=HELLO, fault="stall@3"))
        with post(url, gateway):
            pass
        assert upstream.received[0].finished.wait(10)
