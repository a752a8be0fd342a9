"""A change of one thing alone lands wholly in its own cause."""

from decimal import Decimal

import pytest

from tailrace.simulator import Reply
from tests.gateway.batches.support import Caller, params
from tests.gateway.causes.support import HAIKU, OPUS, SONNET, amounts, drivers, move_back, send, using
from tests.support.frames import STOP, close_block, frame, open_block, start, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import Gateway

USUAL, SMALL = using(), using(HAIKU, fresh=50, read=0, output=7)
ANSWER = {"type": "message", "input_tokens": 1000, "cache_read_input_tokens": 9000, "output_tokens": 100}
ADVICE = {"type": "advisor_message", "model": OPUS, "input_tokens": 500, "output_tokens": 50}
ENDING = frame("message_delta", delta={"stop_reason": "end_turn"})
NO_USAGE = Reply(body=start(usage=None) + open_block() + text("Hi") + close_block() + ENDING + STOP)

# In each case, what a seat's two requests like USUAL become, the amount if it is easy to say, and the explanation.
CASES = {
    "model_mix: to a new model": ([using(OPUS)] * 2, "0.006", "the model's share of requests went from 0% to 67%"),
    "model_mix: in part": ([USUAL, using(OPUS)], "0.003", "the model's share of requests went from 0% to 33%"),
    "model_mix: to a model in use": ([using(HAIKU), USUAL], "-0.00456", "the model's share of requests went from 67%"),
    "prompt_size": ([using(fresh=3000, read=27_000)] * 2, "0.0152", "tokens in a prompt went from 10,000 to 30,000"),
    "cache: not read": ([using(fresh=10_000, read=0)] * 2, "0.0324", "cache hits went from 90% to 0%"),
    "cache: written": ([using(fresh=0, written=1000)] * 2, "0.001", "5-minute writes went from 0% to 10%"),
    "output": ([USUAL, using(output=400)], "0.003", "tokens in an answer went from 100 to 250"),
    "tools: searches": ([USUAL, using(server_tool_use={"web_search_requests": 3})], "0.03", "web searches in a"),
    "tools: the advisor": (
        [USUAL, using(iterations=[ANSWER, ADVICE])],
        "0.003",
        "the share spent on the advisor went from 0% to 24%",
    ),
    "multipliers: fast": ([USUAL, using(speed="fast")], "0.0048", "tokens in fast mode went from 0% to 50%"),
    "multipliers: region": ([using(inference_geo="us")] * 2, "0.00096", "tokens kept in the US went from 0% to 100%"),
}


def explained(admin, seat):
    return admin.get("explain", seat=seat.name)


def seat_with_past(admin, upstream, *replies, **options):
    move_back(admin.gateway.home, send(seat := admin.seat(), upstream, *replies, **options), days=10)
    return seat


@pytest.mark.parametrize("case", CASES)
def test_one_change_has_one_cause(admin, upstream, case):
    (replies, amount, detail), cause = CASES[case], case.partition(":")[0]
    # The requests to another model, which stay as they are, must not blur it.
    seat = seat_with_past(admin, upstream, USUAL, USUAL, SMALL)
    send(seat, upstream, *replies, SMALL)
    report = explained(admin, seat)
    assert amounts(report) == {cause: Decimal(amount)}
    (driver,) = drivers(report, cause)
    assert (driver["seat"], driver["change_usd"], driver["detail"][: len(detail)]) == (seat.name, amount, detail)


def test_more_requests_count_and_refused_ones_do_not(admin, upstream):
    seat = seat_with_past(admin, upstream, USUAL, SMALL)
    send(seat, upstream, USUAL, SMALL, USUAL, SMALL, Reply(fault="http=400"))
    assert seat.ask(content=b"{").record["status"] == 400
    report = explained(admin, seat)
    assert amounts(report) == {"requests": Decimal("0.0048085")}
    assert [(one["model"], one["detail"]) for one in drivers(report, "requests")] == [
        (SONNET, "the seat's requests went from 2 to 4")
    ]


def test_a_retry_is_recovery(admin, upstream):
    seat = seat_with_past(admin, upstream, USUAL)
    upstream.queue(Reply(body=USUAL.body, fault="close@1"), USUAL)
    record = seat.ask(mode="safe").record
    assert amounts(explained(admin, seat)) == {"recovery": Decimal(record["recovery_cost_usd"])}


def test_a_continuation_is_recovery_and_not_a_longer_prompt_or_a_shorter_answer(admin, upstream):
    def ask(seat, content):
        return seat.ask(
            mode="continue", model="claude-haiku-4-5", messages=[{"role": "user", "content": content}]
        ).record

    move_back(admin.gateway.home, [(whole := ask(seat := admin.seat(), "[words:200] [all]"))["id"]], days=10)
    cut = ask(seat, "[words:200] [cut]")
    found = amounts(explained(admin, seat))
    # The first attempt's output is an estimate.
    more_output = cut["usage"]["output_tokens"] - whole["usage"]["output_tokens"]
    assert found.pop("output", 0) == more_output * Decimal("0.000005")
    assert found == {"recovery": cut["attempts"][1]["usage"]["input_tokens"] * Decimal("0.000001")}


def test_usage_that_was_not_reported_is_an_estimate_and_no_smaller_prompt(admin, upstream):
    seat = seat_with_past(admin, upstream, USUAL, USUAL)
    send(seat, upstream, USUAL, NO_USAGE)
    report = explained(admin, seat)
    assert [*amounts(report)] == ["estimates"]
    assert report["notes"][-1].startswith("Estimates make up $0.0")


def test_a_prompt_that_passes_the_long_prompt_line_pays_for_its_size_and_for_the_rate(admin, upstream):
    seat = seat_with_past(admin, upstream, using(HAIKU, fresh=100_000, read=0))
    send(seat, upstream, using(HAIKU, fresh=110_000, read=0))
    report = explained(admin, seat)
    assert ([*amounts(report)], amounts(report)["prompt_size"]) == (["prompt_size", "multipliers"], Decimal("0.001"))
    assert drivers(report, "multipliers")[0]["detail"] == "tokens at the long-prompt rate went from 0% to 100%"


def test_the_same_requests_in_a_batch_change_only_the_multipliers(admin):
    caller, sent = Caller(admin), [params(), params(), params(model="claude-haiku-4-5")]
    records = [caller.seat.ask(stream=False, **request).record for request in sent]
    move_back(admin.gateway.home, [record["id"] for record in records], days=10)
    list(caller.batches.results(caller.send(*sent).id))
    assert amounts(explained(admin, caller.seat)) == {
        "multipliers": -sum(Decimal(one["cost_usd"]) for one in records) / 2
    }


def test_a_new_price_or_discount_is_a_change_of_prices(tmp_path, upstream):
    (prices := tmp_path / "prices.toml").write_text("")
    (settings := tmp_path / "tailrace.toml").write_text('prices_file = "prices.toml"\n')
    with Gateway(tmp_path, upstream.url) as gateway:
        seat = seat_with_past(admin := Admin(gateway), upstream, USUAL, using(speed="fast"))
        prices.write_text(f"[models.{SONNET}]\noutput = 30\n")
        settings.write_text(settings.read_text() + "price_multiplier = 0.9\n")
        admin.call("POST", "reload")
        send(seat, upstream, USUAL, using(speed="fast"))
        report = explained(admin, seat)
    assert amounts(report) == {"prices": Decimal("0.00396")}
    assert drivers(report, "prices")[0]["detail"] == "the price of a million output tokens went from $20.00 to $54.00"


def test_a_seat_that_is_new_or_gone_is_a_change_in_requests(admin, upstream):
    gone = seat_with_past(admin, upstream, USUAL)
    send(new := admin.seat(), upstream, using(speed="fast"))
    assert amounts(explained(admin, gone)) == {"requests": Decimal("-0.0048")}
    assert amounts(report := explained(admin, new)) == {"requests": Decimal("0.0096")}
    assert report["notes"] == ["Nothing was spent in the earlier period, so all of the change counts as new requests."]
    assert explained(admin, admin.seat())["summary"] == "Nothing was spent in either period."
