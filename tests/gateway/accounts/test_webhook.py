from unittest.mock import ANY

from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.process import Gateway
from tests.support.gateway.webhook import Hook
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread


def test_each_threshold_is_told_once_through_a_failure_and_a_restart(tmp_path, upstream):
    def spend(seat, dollars):
        upstream.queue(costing(dollars))
        assert seat.ask().status == 200

    def told(count):
        wait_until(lambda: len(hook.taken) >= count)
        return [(alert["seat"], alert["percent"], alert["budget_usd"]) for alert in hook.taken]

    with serving_in_thread(Hook) as hook:
        hook.status, hook.taken, hook.never_started = 500, [], []
        with Gateway(tmp_path, upstream.url, budget_webhook=f"{hook.url}/secret-path") as gateway:
            admin = Admin(gateway)
            team = admin.seat("<!channel>", budget_usd="10")
            spend(team, "7.99999")
            spend(team, "0.00001")
            wait_until(lambda: "did not take" in gateway.log)
            assert "secret-path" not in gateway.log
            hook.status = 204
            assert told(1) == [("<!channel>", 80, "10")]
            spend(team, "1")
        with gateway:
            spend(team, "2")
            assert team.ask().status == 402
            spend(admin.seat("other", budget_usd="1"), "5")
            admin.call("POST", "prune", {"before": "90d"})
            told(4)
            team.change(budget_usd="13")
            spend(team, "0.01")
            assert told(5) == [
                ("<!channel>", 80, "10"),
                ("<!channel>", 100, "10"),
                ("other", 80, "1"),
                ("other", 100, "1"),
                ("<!channel>", 80, "13"),
            ]
    assert hook.never_started[0] == hook.taken[0]
    assert hook.taken[0] == {
        "id": ANY,
        "type": "budget_threshold",
        "level": "seat",
        "seat": "<!channel>",
        "team": None,
        "percent": 80,
        "budget_usd": "10",
        "spent_usd": "8",
        "period": "month",
        "resets_at": ANY,
        "text": ANY,
    }
    assert hook.taken[0]["text"].startswith("Seat &lt;!channel&gt; has reached 80% of its budget of $10.00 a month: $8")
