"""Paths that take many seconds to check. The time is spent waiting, so all the checks start before the first test."""

import itertools
from types import SimpleNamespace

import pytest

from tests.doctor.support import DoctorRuns
from tests.support.faulty_proxy import faulty_proxy
from tests.support.gateway.admin import Admin
from tests.support.sockets import server_that_says

pytestmark = pytest.mark.usefixtures("slow_paths", "limited_paths", "timeout_paths")


@pytest.fixture(scope="module")
def new_doctor(gateway, tmp_path_factory):
    # Each has a seat of its own, because a seat runs only so many probes at once.
    return lambda: DoctorRuns(gateway, tmp_path_factory.mktemp("doctor"), Admin(gateway).seat().key)


@pytest.fixture(scope="module")
def slow_paths(new_doctor, gateway):
    with new_doctor() as doctor:
        hanging = f"location /tailrace/ {{ proxy_pass {doctor.enter_context(server_that_says())}; }}"
        yield SimpleNamespace(
            # The first answer comes well within its 8 s, and the streams begin just before the check's 15 s are up.
            too_slow=doctor.start(doctor.tcp_proxy(gateway.url, delays=[5, 9.7])),
            stalled_upload=doctor.check(doctor.tcp_proxy(gateway.url, upload=100_000)),
            slow=doctor.check(doctor.tcp_proxy(gateway.url, delays=[5.2])),
            silent=doctor.check(doctor.enter_context(server_that_says())),
            stalled=doctor.check(doctor.enter_context(faulty_proxy(gateway.url, itertools.repeat(600), silent=True))),
            resuming_hangs=doctor.check(doctor.nginx(beside=hanging)),
        )


@pytest.fixture(scope="module")
def limited_paths(new_doctor, gateway, pinging_gateway):
    def check(directives, duration=None):
        url = doctor.limiting_nginx(directives, target=pinging_gateway.url)
        return doctor.check(url, duration=duration, key=pinging_gateway.key)

    limits = ["limit_req zone=brisk;", "limit_req zone=brisk; limit_req_status 429;", "limit_conn open 1;"]
    # Only quiet streams get so short a timeout, since a busy machine can silence a steady one for as long.
    if_quiet = "limit_conn open 3; error_page 418 = @quiet; if ($if_quiet) { return 418; }"
    quiet = f"location @quiet {{ proxy_pass {gateway.url}; limit_conn open 3; proxy_read_timeout 500ms; }}"
    with new_doctor() as doctor:
        limited_url = doctor.limiting_nginx("limit_req zone=brisk;", target=pinging_gateway.url)
        yield SimpleNamespace(
            idle=doctor.check(doctor.limiting_nginx(if_quiet, beside=quiet), duration=60),
            # A quiet stream lasts only 0.2 s here, so the two steady ones must be enough to fill the limit.
            crowded=check("limit_conn open 2;", duration=1),
            no_quiet=check("if ($if_quiet) { return 503; }", duration=1),
            limited_url=limited_url,
            wrong_path=doctor.check(f"{limited_url}/v1", key=pinging_gateway.key),
            spent=check("limit_req zone=rare;"),
            passing=[check(limit) for limit in limits],
        )


@pytest.fixture(scope="module")
def timeout_paths(new_doctor, gateway, pinging_gateway):
    impatient = "proxy_read_timeout 2s; client_max_body_size 32m;"
    with new_doctor() as doctor:
        plain = doctor.nginx()
        pinged = doctor.nginx(impatient, target=pinging_gateway.url)
        dying = doctor.tcp_proxy(gateway.url, lifetime=4, dies=True)
        yield SimpleNamespace(
            idle=doctor.check_by_command(doctor.nginx(impatient), "--long"),
            total=doctor.check_by_command(doctor.tcp_proxy(plain, lifetime=4), "--duration", "1m"),
            pinged=doctor.check(pinged, duration=3, key=pinging_gateway.key),
            lost=doctor.check(doctor.tcp_proxy(plain, lifetime=4, dies=True), duration=60),
            lost_behind=doctor.check(doctor.nginx(target=dying), duration=60),
        )


def test_no_path_keeps_the_check_from_ending_and_a_slow_one_is_not_called_cut(slow_paths):
    assert "no response came" in slow_paths.silent.result().cause_of_only_failure("connection")
    assert "nothing more came" in slow_paths.stalled.result().cause_of_only_failure("cut")
    assert "no response came" in slow_paths.resuming_hangs.result().cause_of_only_failure("resuming")
    for report in (slow_paths.stalled_upload.result(), slow_paths.slow.result()):
        assert (report.at("failed"), report.at("warning")) == ([], ["body-limit"])
        assert "no time left" in report.findings["body-limit"]["cause"]
    too_slow = slow_paths.too_slow.result()
    assert too_slow.returncode == 0
    assert "warning cut: On POST /v1/messages and GET /tailrace/, it is not known" in too_slow.stdout
    assert "Streams get through" not in too_slow.stderr


def test_a_limit_that_the_probes_trip_is_not_called_a_cut_or_a_timeout(limited_paths):
    for passed in limited_paths.passing:
        assert passed.result().at("ok") == ["base-path", "key", "resuming", "cut", "buffering", "compression"]
        assert "limits request bodies to 1 MB" in passed.result().findings["body-limit"]["cause"]
    wrong_path, idle = limited_paths.wrong_path.result(), limited_paths.idle.result()
    assert wrong_path.cause_of_only_failure("base-path").endswith(f"The gateway is at {limited_paths.limited_url}")
    assert limited_paths.crowded.result().at("ok")[-2:] == ["idle-timeout", "total-timeout"]
    assert "Trying each alone" in limited_paths.crowded.result().stderr
    assert idle.cause_of_only_failure("idle-timeout").startswith("On POST /v1/messages and GET /tailrace/")
    assert "total-timeout" not in idle.findings
    for refused in (limited_paths.spent.result(), limited_paths.no_quiet.result()):
        assert "limit requests or connections: HTTP 503" in refused.cause_of_only_failure("connection")
        assert "limit_req" in refused.findings["connection"]["fixes"]["nginx"]


def test_the_long_check_tells_an_idle_timeout_a_total_one_and_a_lost_gateway_apart(timeout_paths):
    for run, ending in ((timeout_paths.lost, "the connection was closed"), (timeout_paths.lost_behind, "HTTP 502")):
        cause = run.result().cause_of_only_failure("connection")
        assert cause.startswith("The gateway was lost")
        assert ending in cause
    cause = timeout_paths.idle.result().cause_of_only_failure("idle-timeout")
    assert "shorter than the gateway's ping_interval of 15 s" in cause
    assert "while it waited for its headers: HTTP 504" in cause
    assert "proxy_read_timeout" in timeout_paths.idle.result().findings["idle-timeout"]["fixes"]["nginx"]
    assert "takes 330 s" in timeout_paths.idle.result().stderr
    assert "never quiet" in timeout_paths.total.result().cause_of_only_failure("total-timeout")
    assert timeout_paths.pinged.result().at("ok") == list(timeout_paths.pinged.result().findings)
    assert timeout_paths.pinged.result().at("ok")[-3:] == ["body-limit", "idle-timeout", "total-timeout"]
