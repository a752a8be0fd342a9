"""The gateway that users' tests get."""

import asyncio
import socket
import subprocess
import sys
import threading
from decimal import Decimal
from urllib.parse import urlsplit

import httpx2
import pytest

import tailrace
from tailrace.simulator import Reply
from tailrace.testing import Gateway
from tests.simulator.support import HEADERS, request
from tests.support.isolation import environment
from tests.support.programs import wait_until

TEXT = "The tailrace carries the water away from the wheel, and back to the river below the mill."


def client_of(gateway, key=None, **options):
    return tailrace.Client(base_url=gateway.url, api_key=key or gateway.key, **options)


def ask(gateway, key=None):
    with client_of(gateway, key, recovery="off") as client:
        return client.create(**request()).text


def post(gateway, prompt, **changes):
    """As a caller that leaves recovery to the gateway."""
    headers = HEADERS | {"x-api-key": gateway.key}
    httpx2.post(f"{gateway.url}/v1/messages", headers=headers, json=request(prompt, stream=True, **changes))


def outcomes(gateway, **filters):
    return [(record["outcome"], record["status"]) for record in gateway.records(**filters)]


def test_a_change_to_a_seat_or_a_key_applies_to_the_very_next_request(tailrace_gateway):
    gateway = tailrace_gateway
    key = gateway.new_key("ana/web")
    assert "simulator" in ask(gateway, key)
    assert gateway.set_seat("ana/web", budget_usd=Decimal("0.0001"))["name"] == "ana/web"
    with pytest.raises(tailrace.APIError, match="budget") as refused:
        ask(gateway, key)
    gateway.set_seat("ana/web", budget_usd=None)
    ask(gateway, key)
    ask(gateway)
    gateway.admin("post", f"/keys/{gateway.records()[0]['key_id']}/revoke")
    with pytest.raises(tailrace.AuthenticationError):
        ask(gateway, key)

    assert outcomes(gateway, seat="ana/web") == [("complete", 200), ("failed", refused.value.status), ("complete", 200)]
    assert len(gateway.records(limit=1)) == 4
    with pytest.raises(tailrace.APIError, match="budget_usd"):
        gateway.set_seat("new", budget_usd="plenty")
    assert [seat["name"] for seat in gateway.admin("GET", "seats")["data"]] == ["ana/web", "test"]


def test_a_teams_budget_applies_to_the_very_next_request(tailrace_gateway):
    tailrace_gateway.admin("POST", "teams", name="support")
    tailrace_gateway.set_seat(team="support")
    ask(tailrace_gateway)
    tailrace_gateway.admin("PATCH", "teams/support", budget_usd="0.0001")
    with pytest.raises(tailrace.APIError, match="Team support's budget"):
        ask(tailrace_gateway)
    tailrace_gateway.admin("PATCH", "teams/support", budget_usd=None)
    assert "simulator" in ask(tailrace_gateway)


def test_a_reader_that_is_disconnected_resumes_in_async_code(tailrace_gateway, tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, fault="stall@8"))

    async def read():
        client = tailrace.AsyncClient(base_url=tailrace_gateway.url, api_key=tailrace_gateway.key, resumable=True)
        async with client, client.stream(**request()) as stream:
            await anext(stream.text_stream)
            assert tailrace_gateway.disconnect() == 1
            with pytest.raises(TimeoutError, match="still running"):
                tailrace_gateway.records(timeout=0.01)
            tailrace_simulator.release()
            return await stream.get_final_text()

    assert asyncio.run(read()) == TEXT
    (record,) = tailrace_gateway.records()
    assert (record["outcome"], len(record["attempts"])) == ("complete", 1)
    wait_until(lambda: len(tailrace_gateway.admin("GET", f"requests/{record['id']}/reads")["data"]) == 2)


def test_a_resumable_stream_outlives_a_restart(tailrace_gateway, tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, fault="stall@14"), Reply(text=TEXT))
    url = tailrace_gateway.url
    with client_of(tailrace_gateway, resumable=True) as client, client.stream(**request()) as stream:
        next(stream.text_stream)
        tailrace_gateway.restart()
        assert stream.get_final_text() == TEXT
    assert (tailrace_gateway.url, outcomes(tailrace_gateway)) == (url, [("recovered", 200)])


def test_settings_change_while_it_runs_and_a_wrong_one_changes_nothing():
    with Gateway(model_aliases={"fast": "claude-haiku-4-5"}, refuse_unknown_seats=True) as gateway:
        gateway.configure(recovery="off")
        post(gateway, "[cut]")
        for wrong, message in [
            ({"recovery": None, "max_attempts": 0}, "max_attempts"),
            ({"max_atempts": 2}, "max_attempts"),
            ({"prices_file": "missing.toml"}, "missing.toml"),
            ({"upstream": "http://127.0.0.1:1"}, "upstream cannot be set"),
        ]:
            with pytest.raises(ValueError, match=message):
                gateway.configure(**wrong)
        address = gateway.url
        gateway.configure(path_prefix="/claude")
        post(gateway, "[cut]", model="fast")
        gateway.configure(recovery=None)
        post(gateway, "Once more [cut]")

        assert gateway.url == f"{address}/claude"
        assert [record["outcome"] for record in gateway.records()] == ["failed", "failed", "recovered"]
        assert gateway.simulator.received[1].json()["model"] == "claude-haiku-4-5"


def test_it_leaves_nothing_behind_even_with_a_request_running_or_a_failed_start(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = set(threading.enumerate())
    with httpx2.Client(trust_env=False) as http, Gateway() as gateway:
        headers = HEADERS | {"x-api-key": gateway.key, "tailrace-resumable": "true"}
        body = request("[fault:stall@5]", stream=True)
        with http.stream("POST", f"{gateway.url}/v1/messages", headers=headers, json=body) as response:
            assert response.status_code == 200
        port = urlsplit(gateway.url).port
        with pytest.raises(ValueError, match="cannot listen"), Gateway(port=port):
            pass
        assert len(list(tmp_path.iterdir())) == 1
    assert list(tmp_path.iterdir()) == []
    wait_until(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


A_USERS_TESTS = """
import sys

import pytest

import tailrace


def test_the_plugin_is_light():
    assert "tailrace.pytest_plugin" in sys.modules
    assert not {"aiohttp", "sqlalchemy", "httpx2"} & sys.modules.keys()


@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_has_a_new_gateway(tailrace_gateway, tailrace_simulator, monkeypatch, turn):
    tailrace_gateway.configure(max_attempts=2)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with tailrace.Client(base_url=tailrace_gateway.url, api_key=tailrace_gateway.key) as client:
        client.create(model="claude-sonnet-5", max_tokens=99, messages=[{"role": "user", "content": "Hi"}])
    assert [record["recovery"] for record in tailrace_gateway.records()] == ["auto"]
    assert tailrace_simulator.received[0].headers["x-api-key"] == "none"
"""


def test_a_users_project_gets_the_fixture_and_its_settings_and_data_are_left_alone(tmp_path):
    (tmp_path / "test_app.py").write_text(A_USERS_TESTS)
    (tmp_path / "tailrace.toml").write_text("this is not TOML")
    (tmp_path / "tmp").mkdir()
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{never_listening.getsockname()[1]}"
        variables = dict.fromkeys(["HTTP_PROXY", "ANTHROPIC_BASE_URL", "TAILRACE_UPSTREAM"], nowhere)
        variables |= {"TAILRACE_RECOVERY": "off", "TAILRACE_DATA_DIR": "data", "ANTHROPIC_API_KEY": "dummy"}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:cacheprovider", "--assert=plain"],
            cwd=tmp_path,
            env=environment(tmp_path, TMPDIR=str(tmp_path / "tmp"), **variables),
            capture_output=True,
            text=True,
            check=False,
        )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "3 passed" in done.stdout
    left = {path.name for path in tmp_path.rglob("*") if "__pycache__" not in path.parts}
    assert left == {"tailrace.toml", "test_app.py", "tmp"}
