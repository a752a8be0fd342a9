"""A real model behind the gateway."""

import os
import subprocess
from contextlib import suppress

import anthropic
import httpx2
import pytest

import tailrace
from tests.support.gateway import Gateway
from tests.support.isolation import environment
from tests.support.programs import require_program, wait_until
from tests.support.sockets import free_port

pytestmark = pytest.mark.llama

FRANCE = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 40}
LONG = {"messages": [{"role": "user", "content": "Tell me a very long story."}], "max_tokens": 2000}


@pytest.fixture
def llama(tmp_path):
    model = os.environ.get("TAILRACE_TEST_MODEL") or pytest.skip("TAILRACE_TEST_MODEL names no model")
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [require_program("llama-server"), "-m", model, "--host", "127.0.0.1", "--port", str(port), "--temp", "0"]

    def is_ready():
        with suppress(httpx2.ConnectError):
            return httpx2.get(f"{url}/health").status_code == 200

    with subprocess.Popen(command, env=environment(tmp_path)) as process:
        try:
            wait_until(is_ready, 90)
            with Gateway(tmp_path, url) as gateway:
                yield gateway, process
        finally:
            process.kill()


def test_the_sdk_gets_a_real_answer_and_the_record_holds_its_counts(llama):
    gateway, _ = llama
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key, max_retries=0)
    with client.messages.stream(model="smollm2", **FRANCE) as stream:
        streamed = stream.get_final_message()
    whole = client.messages.create(model="smollm2", **FRANCE)
    for message, record in zip((whole, streamed), gateway.records(), strict=True):
        assert "Paris" in message.content[0].text
        assert (record["outcome"], record["estimated"], record["repairs"]) == ("complete", False, [])
        assert record["usage"] == {name: getattr(message.usage, name) or 0 for name in record["usage"]}
    assert tailrace.assemble([gateway.ask(**FRANCE).body]).text == streamed.content[0].text
    assert client.messages.count_tokens(model="smollm2", messages=FRANCE["messages"]).input_tokens > 5


def test_a_model_that_dies_in_the_middle_gives_an_error(llama):
    gateway, process = llama
    with gateway.open(**LONG) as live:
        live.read_until(b"text_delta", times=3)
        process.kill()
        answer = live.finish()
    assert (answer.error[0], answer.ending, answer.record["estimated"]) == ("api_error", ("failed", "cut"), True)
