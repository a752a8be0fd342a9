import anthropic
import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.frames import error, start
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import restart
from tests.support.gateway.console import Visitor
from tests.support.gateway.process import Gateway, events_in
from tests.support.gateway.resumable import RESUMABLE, read, started
from tests.support.gateway.telemetry import scrape
from tests.support.programs import wait_until

OPUS, SONNET, HAIKU = "claude-opus-5-6", "claude-sonnet-5", "claude-haiku-4-5"
OVERLOADED = Reply(fault="http=529")
TEXT = " ".join(f"word{number}" for number in range(60))


def tried(record):
    return [(attempt["model"], attempt["status"]) for attempt in record["attempts"]]


@pytest.mark.parametrize("options", [{}, {"stream": False}, {"headers": RESUMABLE}, {"mode": "atomic"}])
def test_an_overloaded_model_gives_way_to_its_fallback_at_the_fallbacks_price(aliasing, upstream, options):
    upstream.queue(OVERLOADED)
    record = aliasing.ask(model="claude-opus-4-1", **options).record
    assert (record["requested_model"], record["model"], record["outcome"]) == ("claude-opus-4-1", SONNET, "recovered")
    assert tried(record) == [(OPUS, 529), (SONNET, 200)]
    assert [[line["rate"] for line in attempt["cost_lines"]] for attempt in record["attempts"]] == [[], ["2", "10"]]
    first, second = upstream.received
    assert second.body == first.body.replace(OPUS.encode(), SONNET.encode())


@pytest.mark.parametrize("headers", [{}, RESUMABLE])
def test_after_an_overload_that_follows_message_start_the_message_names_the_fallback(aliasing, upstream, headers):
    upstream.queue(Reply(body=start(model=OPUS) + error()))
    answer = aliasing.ask(model=OPUS, headers=headers)
    assert tailrace.assemble([answer.body]).model == answer.record["model"] == SONNET


@pytest.mark.parametrize("status", [529, 400, 404, 500])
def test_when_no_fallback_answers_the_model_itself_has_all_its_retries(aliasing, upstream, status):
    upstream.queue(OVERLOADED, *[Reply(fault=f"http={status}")] * 2, OVERLOADED, OVERLOADED)
    record = aliasing.ask(model=OPUS).record
    assert tried(record) == [(OPUS, 529), (SONNET, status), (HAIKU, status), (OPUS, 529), (OPUS, 529), (OPUS, 200)]


def test_the_caller_gets_the_overload_and_not_a_fallbacks_refusal(aliasing, upstream):
    upstream.queue(OVERLOADED, *[Reply(fault="http=400")] * 2, *[OVERLOADED] * 3)
    answer = aliasing.ask(model=OPUS)
    assert (answer.status, answer.headers["x-should-retry"], len(upstream.received)) == (529, "false", 6)
    assert [one["give_up_reason"] for one in answer.record["attempts"]] == [None] * 5 + ["max_attempts"]


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        ("http=500", {}),
        ("http=429", {}),
        ("error=overloaded_error@8", {}),
        ("http=529", {"mode": "off"}),
        ("http=529", {"fallback_credit_token": "token"}),
        ("http=529", {"resumption": {"type": "enabled"}}),
    ],
)
def test_no_other_model_is_tried(aliasing, upstream, fault, options):
    upstream.queue(Reply(text=TEXT, fault=fault), Reply(text=TEXT))
    aliasing.ask(model=OPUS, **options)
    assert {received.json()["model"] for received in upstream.received} == {OPUS}


def test_an_answer_that_a_fallback_began_is_finished_by_it(aliasing, upstream):
    upstream.queue(OVERLOADED, Reply(text=TEXT, fault="error=overloaded_error@8"), Reply(text=TEXT))
    answer = aliasing.ask(model=OPUS)
    assert tried(answer.record) == [(OPUS, 529), (SONNET, 200), (SONNET, 200)]
    assert tailrace.assemble([answer.body]).content[0].text == TEXT


def test_a_fallback_that_the_seat_the_token_or_the_request_rules_out_is_passed_over(aliasing, operator, upstream):
    terms = {"scope": "start", "models": [OPUS, "fast"], "max_tokens": 4096}
    token = aliasing.http.post("/tailrace/v1/tokens", headers=aliasing.headers, json=terms).json()["token"]
    for caller, options in [
        (operator.seat(models=[OPUS, HAIKU]), {}),
        (aliasing, {"headers": {"x-api-key": token}}),
        (aliasing, {"fallbacks": [{"model": SONNET}]}),
    ]:
        upstream.queue(OVERLOADED)
        assert tried(caller.ask(model=OPUS, **options).record) == [(OPUS, 529), (HAIKU, 200)]


def test_a_fallback_that_the_budget_does_not_cover_is_passed_over(operator, upstream):
    seat, model = operator.seat(budget_usd="0.01"), "claude-haiku-5-5"
    upstream.queue(OVERLOADED)
    assert tried(seat.ask(model=model).record) == [(model, 529), (model, 200)]
    upstream.queue(*[OVERLOADED] * 4)
    answer = seat.ask(model=model)
    assert (answer.status, tried(answer.record)) == (529, [(model, 529)] * 4)
    assert (len(upstream.received), seat.usage("held_usd")) == (6, ("0",))


def test_the_record_says_why_the_gateway_gave_up_after_it_passed_a_fallback_over(operator, upstream):
    upstream.queue(Reply(fault="http=529", headers={"retry-after": "3600"}))
    answer = operator.seat(budget_usd="0.01").ask(model="claude-haiku-5-5")
    assert (answer.status, [one["give_up_reason"] for one in answer.record["attempts"]]) == (529, ["max_retry_wait"])


def test_the_budget_holds_the_fallbacks_price_and_the_request_counts_once(operator, upstream):
    seat = operator.seat(budget_usd="10", rpm=5)
    held = []
    for model, replies in [(SONNET, []), (OPUS, [OVERLOADED])]:
        upstream.queue(*replies, Reply(text=TEXT, fault="stall@4"))
        with seat.open(model=model) as live:
            live.read_until(b"text_delta")
            wait_until(lambda: upstream.stalled)
            held += seat.usage("held_usd")
            upstream.release()
            answer = live.finish()
    assert float(held[1]) == pytest.approx(float(held[0]), rel=0.05)
    assert (answer.headers["anthropic-ratelimit-requests-remaining"], seat.usage("held_usd")) == ("3", ("0",))


@pytest.mark.parametrize(
    ("replies", "models"),
    [
        ([OVERLOADED], [SONNET, OPUS]),
        ([Reply(), *[OVERLOADED] * 5], [OPUS, SONNET]),
    ],
    ids=["made by a fallback", "overloaded later"],
)
def test_the_sdks_tool_runner_keeps_its_conversation_when_a_threads_model_changes(aliasing, upstream, replies, models):
    @anthropic.beta_tool
    def clock() -> str:
        """Tells the time."""
        return "12:00"

    upstream.queue(*replies)
    messages = [{"role": "user", "content": "What time is it? [tool:clock]"}]
    with anthropic.Anthropic(base_url=aliasing.url, api_key=aliasing.key, max_retries=0) as client:
        turns = list(client.beta.messages.tool_runner(model=OPUS, max_tokens=1024, tools=[clock], messages=messages))
    assert [(turn.model, turn.stop_reason) for turn in turns] == [(models[0], "tool_use"), (models[1], "end_turn")]
    assert [received.json()["model"] for received in upstream.received if len(received.json()["messages"]) == 3][
        -1:
    ] == [models[1]]


def test_a_mismatch_of_the_callers_own_making_reaches_it_unchanged(aliasing, upstream):
    made = events_in(aliasing.ask(model=SONNET, thread={"type": "create"}).body)[0]["message"]["id"]
    thread = {"type": "continue", "previous_message_id": made}
    assert b"thread_fingerprint_mismatch" in aliasing.ask(model=OPUS, thread=thread).body
    assert b"thread_not_found" in aliasing.ask(model="fast", thread=thread).body


def test_the_console_and_the_metrics_show_a_fallback(aliasing, operator, upstream):
    aliasing.admin, labels = operator, {"model": OPUS, "fallback": SONNET, "ending": "complete"}
    before = scrape(aliasing).total("tailrace_model_fallbacks_total", **labels)
    upstream.queue(OVERLOADED)
    record = aliasing.ask(model=OPUS).record
    assert scrape(aliasing).total("tailrace_model_fallbacks_total", **labels) == before + 1
    with Visitor(aliasing.url) as visitor:
        visitor.sign_in(operator.headers["authorization"].split()[1])
        page = visitor.says(f"requests/{record['id']}")
    assert f"{OPUS} was overloaded, so its fallback {SONNET} answered." in page
    assert f"Attempt 2 with {SONNET}" in page


def test_every_upstream_is_tried_first_and_a_takeover_stays_with_the_fallback(tmp_path, upstream):
    def write_settings(tables):
        upstreams = f"""
            [[upstreams]]
            name = "first"
            base_url = "{upstream.url}"
            api_key_env = "ANTHROPIC_API_KEY"
            [[upstreams]]
            name = "second"
            base_url = "{upstream.url}"
            api_key_env = "ANTHROPIC_API_KEY"
            models = {{ {SONNET} = "my-sonnet" }}
        """
        (tmp_path / "tailrace.toml").write_text(tables + upstreams)

    write_settings(f"model_aliases = {{ smart = '{OPUS}' }}\nmodel_fallbacks = {{ {OPUS} = '{SONNET}' }}")
    upstream.queue(Reply(fault="hangup"), OVERLOADED, OVERLOADED, Reply(text=TEXT, fault="stall@12"), Reply(text=TEXT))
    with Gateway(tmp_path) as gateway:
        with started(gateway, model="smart") as live:
            live.read_until(b"text_delta", 10)
            gateway.process.kill()
        write_settings("")
        restart(gateway)
        message = tailrace.assemble([read(gateway, live.id).content])
        (record,) = Admin(gateway).all("requests")
    assert (message.content[0].text, record["requested_model"], record["outcome"]) == (TEXT, "smart", "recovered")
    assert [(one["upstream"], one["model"]) for one in record["attempts"]] == [
        *[("first", OPUS), ("second", OPUS)],
        *[("first", SONNET), ("second", SONNET), ("second", SONNET)],
    ]
    assert [received.json()["model"] for received in upstream.received][2:] == [SONNET, "my-sonnet", "my-sonnet"]
