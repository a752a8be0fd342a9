"""One seat's calls, and what their records say of the cache."""

import json

import httpx2

from tests.support.gateway.process import VERSION
from tests.support.isolation import require_loopback_url


class Caller(httpx2.Client):
    def __init__(self, url, key):
        headers = {"x-api-key": key, **VERSION}
        super().__init__(base_url=require_loopback_url(url), headers=headers, trust_env=False, timeout=30)

    def record(self, body, headers=None):
        """A dict is sent as a stream unless it says otherwise."""
        content = body if isinstance(body, bytes) else json.dumps({"stream": True} | body)
        response = self.post("/v1/messages", content=content, headers=headers)
        assert response.status_code == 200, response.text
        return self.get(f"/tailrace/v1/requests/{response.headers['tailrace-request-id']}").json()

    def why(self, body, headers=None):
        return why(self.record(body, headers))

    def talk(self, chat, turns=2):
        """Gives the last record."""
        records = [self.record(chat.next()) for _ in range(turns)]
        assert [record["cache_miss"] for record in records] == [None] * turns
        return records[-1]


def why(record):
    miss = record["cache_miss"]
    return miss and (miss["reason"], miss["at"])


def read(record):
    return record["usage"]["cache_read_input_tokens"]


def cached(record):
    return read(record) + record["usage"]["cache_creation_input_tokens"]
