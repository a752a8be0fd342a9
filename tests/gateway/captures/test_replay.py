import json
import re
import subprocess
import time
from itertools import accumulate

import httpx2
import pytest

import tailrace
from tailrace.protocol.request.void_thinking import VOID_SIGNATURE
from tailrace.simulator import Reply
from tests.support import forks
from tests.support.clouds import CLOUD_KEY, at, cloud_gateway
from tests.support.frames import HELLO, HELLO_CUT, HELLO_FRAMES, error
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, VERSION
from tests.support.isolation import environment
from tests.support.programs import TAILRACE, run_tailrace

INCIDENTS = {
    "a reset inside an event": Reply(body=HELLO, fault="stall=0.05@3.5,reset@3.5"),
    "a close": Reply(body=HELLO, fault="close@4"),
    "an error event, a byte at a time": Reply(body=b"".join(HELLO_FRAMES[:4]) + error(), fault="chunks=1"),
    "bytes that are not UTF-8": Reply(body=HELLO_CUT + b"event: content_block_delta\ndata: \xff\xfe\n\n"),
    "a rate limit": Reply(fault="http=429", headers={"retry-after": "7"}),
    "no response": Reply(fault="hangup"),
    "a proxy's page": Reply(status=502, body=b"<html>Bad gateway</html>", headers={"content-type": "text/html"}),
    "none": Reply(body=HELLO),
}


def seen(answer):
    (attempt,) = answer.record["attempts"]
    headers = [answer.headers["request-id"].replace(answer.record["id"], "ours"), answer.headers.get("retry-after")]
    return answer.status, headers, answer.body, answer.record["error"], attempt["ending"], attempt["usage"]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("incident", INCIDENTS)
def test_an_incident_replays_to_the_same_events_and_the_same_error(captured, export, upstream, incident, stream):
    upstream.queue(Reply() if incident == "none" and not stream else INCIDENTS[incident])
    original = captured.ask(stream=stream)
    assert (original.record["outcome"] == "complete") == (incident == "none")
    upstream.queue(Reply(replay=export(original)))
    # The estimate for a call that is not streamed goes by its time.
    assert seen(captured.ask(stream=stream))[: 5 + stream] == seen(original)[: 5 + stream]


def test_a_fault_that_cost_nothing_is_no_fault_in_the_capture_either(captured, export, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall=0.05@6,reset@6"))
    saved = json.loads(export(captured.ask()).read_text())
    assert (saved["ending"], saved["error"], saved["line"]) == ("complete", None, "broken")


@pytest.mark.parametrize(("rewind", "added"), [("true", b"event: rewind"), ("false", VOID_SIGNATURE.encode())])
def test_the_captures_of_a_recovery_replay_to_the_same_rewind_or_void(captured, export, upstream, rewind, added):
    options = {"mode": "auto", "headers": {"tailrace-rewind": rewind}, "thinking": {"type": "adaptive"}}
    faults = "close@4", "chunks=100000"
    upstream.queue(*(Reply(thinking="Let me think it over.", text="Whole", fault=fault) for fault in faults))
    original = captured.ask(**options)
    # The second attempt came in one chunk, and a replay may be read in others.
    assert original.body.count(b'"thinking_delta"') == 2 + 5
    replies = [Reply(replay=export(original, attempt=attempt), speed=0) for attempt in (1, 2)]
    assert [added in reply.recording.body for reply in replies] == [False, False]
    upstream.queue(*replies)
    assert (added in original.body, captured.ask(**options).body) == (True, original.body)


def test_a_truncated_capture_ends_where_it_was_cut(captured, export, upstream):
    upstream.queue(Reply(body=HELLO_CUT))
    file = export(captured.ask())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"truncated": True, "ended_ms": 10**9}))
    upstream.queue(Reply(replay=file))
    assert captured.ask().ending == ("failed", "cut")


def test_an_answer_that_comes_in_one_chunk_has_a_first_token(captured, export, upstream):
    file = export(captured.ask())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"chunks": [{"ms": 0, "text": HELLO.decode()}]}))
    upstream.queue(Reply(replay=file))
    assert captured.ask().record["attempts"][0]["timing"]["first_token_ms"] is not None


def test_a_stall_replays_as_a_stall(captured, export, upstream, impatient_gateway):
    upstream.queue(Reply(body=HELLO, fault="close@3"))
    file = export(captured.ask())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"ending": "stall", "line": "open"}))
    upstream.queue(Reply(replay=file))
    answer = impatient_gateway.ask()
    assert (answer.ending, answer.body.startswith(HELLO_CUT)) == (("failed", "stall"), True)


def test_from_the_commands_to_a_replay_that_keeps_its_pauses(gateway, admin, upstream, tmp_path):
    seat, file = admin.seat(), tmp_path / "incident.json"
    gateway.run("keys", "set", seat.key_id, "--capture", "on")
    upstream.queue(Reply(fault="http=529"), Reply(body=HELLO, fault="wait=0.3,stall=0.4@3,error@4"))
    request_id = seat.ask(mode="safe").record["id"]
    listed = json.loads(gateway.run("captures", "list", "--json", "--limit", "2"))
    assert [(one["attempt"], one["ending"]) for one in listed] == [(2, "error_event"), (1, "http_error")]
    gateway.run("captures", "export", request_id, "--attempt", "2", "-o", file)
    again = run_tailrace("captures", "export", request_id, "-o", file, home=gateway.home)
    assert (again.returncode, "File exists" in again.stderr, file.stat().st_mode & 0o777) == (2, True, 0o600)
    assert admin.get(f"captures/{request_id}")["status"] == 529

    # As Windows and a formatter would leave it.
    recording = json.loads(file.read_text())
    file.write_text(json.dumps(recording, indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    report = run_tailrace("inspect", file, home=tmp_path)
    assert (report.returncode, "Hello, 世界" in report.stdout, f"{request_id}, attempt 2" in report.stdout) == (
        1,
        True,
        True,
    )
    last = recording["chunks"][-1]["ms"]
    assert (last >= 690, f"at {last:,} ms: overloaded_error" in report.stderr) == (True, True)

    command = [*TAILRACE, "simulate", "--port", "0", "--replay", file, "--speed", "0.5"]
    with forks.start(command, env=environment(tmp_path), stderr=subprocess.PIPE, text=True) as simulator:
        try:
            url, began = re.search(r"http://\S+", simulator.stderr.readline())[0], time.monotonic()
            question, headers = QUESTION | {"stream": True}, {"x-api-key": "any", **VERSION}
            with httpx2.stream(
                "POST", f"{url}/v1/messages", json=question, headers=headers, trust_env=False, timeout=30
            ) as response:
                arrivals = [(time.monotonic(), b""), *((time.monotonic(), chunk) for chunk in response.iter_bytes())]
        finally:
            simulator.terminate()
    sent = "".join(chunk["text"] for chunk in recording["chunks"]).encode()
    assert b"".join(chunk for _, chunk in arrivals) == sent
    # Nothing comes before its time, which is twice the recorded one.
    due = [recording["headers_ms"], *(chunk["ms"] for chunk in recording["chunks"] for _ in chunk["text"].encode())]
    for (arrived, _), size in zip(arrivals, accumulate(len(chunk) for _, chunk in arrivals), strict=True):
        assert (arrived - began) * 1000 >= 2 * due[size] - 5


def test_bedrocks_frames_are_kept_and_replay_on_either_route(captured, export, upstream, tmp_path):
    with cloud_gateway(tmp_path, at(upstream.url, "bedrock-invoke"), recovery="off") as cloud:
        admin = Admin(cloud)
        seat = admin.seat()
        admin.call("PATCH", f"keys/{seat.key_id}", {"capture": "on"})
        upstream.queue(Reply(body=b"".join(HELLO_FRAMES[:4]) + error(message=f"Bad {CLOUD_KEY}")))
        original, file = seat.ask(), tmp_path / "bedrock.json"
        file.write_bytes(admin.send("GET", f"captures/{original.record['id']}").content)
        upstream.queue(Reply(replay=file), Reply(replay=file), Reply(body=HELLO))
        assert (json.loads(file.read_text())["framing"], seen(seat.ask())) == ("bedrock", seen(original))
        assert CLOUD_KEY not in run_tailrace("inspect", file, home=tmp_path).stdout
        assert captured.ask().body.startswith(b"".join(HELLO_FRAMES[:4]))
        upstream.queue(Reply(replay=export(captured.ask())))
        assert seat.ask().body == HELLO
    assert (
        json.loads(run_tailrace("inspect", file, "--json", home=tmp_path).stdout)["partial"]["content"][0]["text"]
        == "Hello, 世界"
    )


def test_a_call_that_did_not_stream_is_inspected_too(captured, export, upstream, tmp_path):
    answer = captured.ask(stream=False)
    done = run_tailrace("inspect", export(answer), "--json", home=tmp_path)
    assert (done.returncode, json.loads(done.stdout)) == (0, json.loads(answer.body))


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda file: b"```json\n" + file + b"```", "this capture is damaged"),
        (lambda file: file[:-30], "this capture is damaged"),
        (lambda file: file.replace(b'capture": 1', b'capture": 2'), "upgrade Tailrace"),
        (lambda file: file.replace(b'"date"', b'"content-length"'), "headers may hold"),
        (lambda file: file.replace(b'"text":"event', b'"txet":"event'), "unknown field `txet`"),
        (lambda file: file.decode().encode("utf-16"), "not UTF-8"),
        (lambda file: file.replace("世".encode(), b"\xe9"), "not UTF-8"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(captured, export, upstream, damage, says):
    upstream.queue(Reply(body=HELLO))
    file = export(captured.ask())
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(tailrace.ProtocolError, match=says):
        Reply(replay=file)
