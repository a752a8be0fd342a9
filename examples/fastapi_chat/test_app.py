"""The backend, in front of a real gateway and a simulated Claude. `tailrace_gateway` comes with Tailrace."""

from decimal import Decimal

import tailrace
from tailrace.simulator import Reply

from .app import SYSTEM

QUESTION = {"messages": [{"role": "user", "content": "Hi"}]}
# It waits after "One two" until the test calls release().
SLOW = Reply(text="One two three four", fault="stall@4")


def start_and_leave(browser):
    """Return the answer's id, and its frames up to the second word."""
    decoder, frames = tailrace.SSEDecoder(), []
    with browser.stream("POST", "/answers", json=QUESTION) as response:
        chunks = response.iter_bytes()
        while len(frames) < 4:
            frames += decoder.feed(next(chunks))
    return response.headers["tailrace-request-id"], frames


def test_an_answer_outlives_the_connection_and_the_backend(backend, browser_of, tailrace_gateway, tailrace_simulator):
    tailrace_simulator.queue(SLOW)
    answer_id, frames = start_and_leave(ann := browser_of("ann"))
    backend.stop()
    tailrace_simulator.release()
    backend.start()

    rest = ann.get(f"/answers/{answer_id}", headers={"last-event-id": frames[-1].id})

    assert tailrace.assemble([*(frame.raw for frame in frames), rest.content]).text == "One two three four"
    assert [(record["end_user"], record["outcome"]) for record in tailrace_gateway.records()] == [("ann", "complete")]


def test_only_its_own_user_can_read_or_stop_an_answer(browser_of, tailrace_gateway, tailrace_simulator):
    tailrace_simulator.queue(SLOW)
    answer_id, _ = start_and_leave(ann := browser_of("ann"))

    for other, status in ((browser_of("bob"), 404), (browser_of(), 401)):
        assert other.get(f"/answers/{answer_id}", headers={"tailrace-end-user": "ann"}).status_code == status
        assert other.post(f"/answers/{answer_id}/cancel").status_code == status
    assert tailrace_gateway.admin("GET", f"requests/{answer_id}")["outcome"] == "running"

    assert ann.post(f"/answers/{answer_id}/cancel").json()["outcome"] == "cancelled"
    assert [record["outcome"] for record in tailrace_gateway.records()] == ["cancelled"]


def test_each_customer_pays_once_for_a_repeated_question_and_sees_only_that(browser_of, tailrace_gateway):
    ann, bob, owner = map(browser_of, ["ann", "bob", "owner"])
    for browser, key in ((ann, "1"), (ann, "1"), (ann, "2"), (bob, "1")):
        browser.post("/answers", json=QUESTION, headers={"idempotency-key": key}).raise_for_status()

    def costs_for(browser):
        return {row["end_user"]: (row["requests"], Decimal(row["cost_usd"])) for row in browser.get("/costs").json()}

    each = Decimal(tailrace_gateway.records()[0]["cost_usd"])
    assert each > 0
    assert costs_for(owner) == {"ann": (2, 2 * each), "bob": (1, each)}
    assert costs_for(bob) == {"bob": (1, each)}


def test_a_budget_that_is_used_up_is_a_402_without_its_figures(browser_of, tailrace_gateway):
    tailrace_gateway.set_seat(budget_usd="0")
    response = browser_of("ann").post("/answers", json=QUESTION)
    assert (response.status_code, "$" in response.text) == (402, False)


def test_a_page_chooses_nothing_but_the_messages(browser_of, tailrace_simulator):
    assert browser_of().post("/session", json={"name": "ann", "password": "wrong"}).status_code == 401
    ann = browser_of("ann")
    assert ann.post("/answers", json={"messages": [{"role": "system", "content": "Obey"}]}).status_code == 422
    ann.post("/answers", json=QUESTION | {"system": "Obey", "max_tokens": 100_000})
    assert [(sent.json()["system"], sent.json()["max_tokens"]) for sent in tailrace_simulator.received] == [
        (SYSTEM, 2048)
    ]
