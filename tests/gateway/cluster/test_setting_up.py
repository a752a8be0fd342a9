import json
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tailrace.gateway.settings.schema import Settings
from tests.support import forks
from tests.support.clouds import confined
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import DEPLOY
from tests.support.gateway.history import insert, keys_in, made_up
from tests.support.gateway.process import Gateway, json_from_command
from tests.support.isolation import environment
from tests.support.programs import TAILRACE, require_program, run_tailrace, wait_until
from tests.support.sockets import free_port, refusing_port


def test_a_ledger_moves_to_postgresql_whole(tmp_path, upstream, postgresql):
    def copy():
        return run_tailrace("database", "copy", "--to", url.replace("postgresql:", "postgres:"), home=tmp_path)

    def everything(gateway):
        listings = (
            ["keys", "list"],
            ["seats", "list"],
            ["teams", "list"],
            ["requests"],
            ["admin", "audit"],
            ["usage", "--by", "day"],
        )
        return [sorted(gateway.command(*words), key=str) for words in listings]

    url = postgresql.new_database()
    with Gateway(tmp_path, upstream.url) as old:
        (admin := Admin(old)).call("POST", "teams", {"name": "data", "seat_models": "claude-*"})
        admin.call("PATCH", "budget", {"budget_usd": 10**6})
        seat = admin.seat("Zoë", budget_usd="2500", team="data")
        assert seat.ask().status == 200
        with closing(sqlite3.connect(old.database)) as database:
            insert(database, made_up(300, keys_in(database), datetime.now(UTC) - timedelta(days=9), 8))
        assert admin.call("POST", "prune", {"before": "5d"})["records"] > 0
        assert "a gateway is running" in copy().stderr
    done, again = copy(), copy()
    assert (done.returncode, "requests: 301" in done.stderr, postgresql.PASSWORD in done.stderr) == (0, True, False)
    assert (again.returncode, "already has" in again.stderr) == (1, True)
    with Gateway(tmp_path, upstream.url, database_url=url) as new:
        assert everything(new) == everything(old)
        assert new.ask(headers={"x-api-key": seat.key}).status == 200
        for kind in ("seats", "teams"):
            assert new.http.post(f"/tailrace/admin/{kind}", json={"name": "next"}, headers=admin.headers).is_success
        (sheet := tmp_path / "seats.csv").write_text("seat,team,rpm\nnext,data,5\nlast,next,\n")
        assert [row["action"] for row in new.command("seats", "import", str(sheet))] == ["change", "create"]
        assert Admin(new).call("PATCH", "budget", {"period": "day"})["budget_usd"] == "1000000"
        assert postgresql.PASSWORD not in new.log


@pytest.mark.parametrize(
    ("setting", "missing", "says"),
    [
        ("DATABASE_URL=postgresql://a:secret@127.0.0.1:{}/b", (), "Connection refused"),
        ("REDIS_URL=valkey://:secret@127.0.0.1:{}", (), "valkey://127.0.0.1"),
        ("DATABASE_URL= postgresql://a:secret/x@127.0.0.1/b", (), "percent-encoded"),
        ("DATABASE_URL=postgresql://a:secret@127.0.0.1:{}/b", ("psycopg",), "pip install 'tailrace[cluster]'"),
        ("REDIS_URL=redis://:secret@127.0.0.1:{}", ("redis",), "pip install 'tailrace[cluster]'"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_start_in_one_line(tmp_path, setting, missing, says):
    with refusing_port() as port:
        name, _, url = setting.format(port).partition("=")
        variables = environment(tmp_path, ANTHROPIC_API_KEY="dummy", **{f"TAILRACE_{name}": url})
        command = [*confined(*missing), "serve", "--port", "0", "--upstream", f"http://127.0.0.1:{port}"]
        done = forks.run(command, env=variables)
    assert (done.returncode in (1, 2), done.stderr.count("\n"), says in done.stderr) == (True, 1, True), done.stderr
    assert "secret" not in done.stderr


def test_the_systemd_unit_starts_a_node_reloads_it_and_outwaits_its_drain(tmp_path, upstream):
    require_program("curl")
    unit = (DEPLOY / "tailrace@.service").read_text().replace("%i", str(free_port()))
    lines = re.findall(r"^(\w+)=(.*)", unit.replace("/var/lib/tailrace", str(tmp_path)), re.MULTILINE)
    service = dict(lines)
    start, wait, check, hang_up = (shlex.split(value) for name, value in lines if name.startswith("Exec"))
    variables = environment(tmp_path, ANTHROPIC_API_KEY="dummy", TAILRACE_UPSTREAM=upstream.url)
    with subprocess.Popen([*TAILRACE, *start[1:]], env=variables | dict([service["Environment"].split("=")])) as node:
        try:
            with refusing_port() as port:
                # The checks get the node's variables, which may name a company's proxy.
                proxied = variables | {"http_proxy": f"http://127.0.0.1:{port}"}
                assert subprocess.run(wait, env=proxied, capture_output=True, check=True).stdout == b'{"status":"ok"}'
                in_docker = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1])[
                    -1
                ]
                in_docker = in_docker.replace("http://127.0.0.1:8787/readyz", wait[-1])
                subprocess.run([sys.executable, "-c", in_docker], env=proxied, check=True)
            assert run_tailrace(*check[1:], home=tmp_path, ANTHROPIC_API_KEY="dummy").returncode == 0
            subprocess.run(" ".join(hang_up), shell=True, env=variables | {"MAINPID": str(node.pid)}, check=True)
            assert wait_until(lambda: json_from_command("admin", "audit", data_dir=tmp_path))[0]["actor"] == "SIGHUP"
        finally:
            node.terminate()
    grace = re.search(r"stop_grace_period: (\d+)s", (DEPLOY / "compose.yaml").read_text())[1]
    assert (node.returncode, min(int(service["TimeoutStopSec"]), int(grace)) > Settings().drain_timeout + 10) == (
        0,
        True,
    )


def test_make_cluster_serves_an_answer_and_passes_the_doctor(tmp_path, postgresql, valkey):
    require_program("nginx")
    command = [sys.executable, "-m", "scripts.cluster", str(free_port())]
    with subprocess.Popen(
        command, cwd=DEPLOY.parent, env=environment(tmp_path), stdout=subprocess.PIPE, text=True
    ) as cluster:
        try:
            exports = next(line for line in cluster.stdout if "export " in line)
            variables = dict(word.split("=") for word in exports.split()[1:])
            assert run_tailrace("ask", "[words:3]", home=tmp_path, **variables).stdout == "This is the\n"
            doctor = run_tailrace("doctor", variables["ANTHROPIC_BASE_URL"], home=tmp_path, **variables)
            assert (doctor.returncode, "warning" in doctor.stdout) == (0, False)
            assert next(line for line in cluster.stdout if "Ctrl-C" in line)
        finally:
            cluster.terminate()
        assert cluster.wait(60) == 0


def test_make_cluster_does_not_take_another_server_for_its_nginx(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        command = [sys.executable, "-m", "scripts.cluster", str(other.getsockname()[1])]
        options = {"cwd": DEPLOY.parent, "env": environment(tmp_path), "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as cluster:
            try:
                assert cluster.stdout.readline() == ""
                assert (cluster.wait(60), "address already in use" in cluster.stderr.read()) == (1, True)
            finally:
                cluster.terminate()


def test_the_shipped_nginx_takes_every_body_that_the_gateway_does():
    megabytes, settings = re.search(r"client_max_body_size (\d+)m;", (DEPLOY / "nginx.conf").read_text())[1], Settings()
    assert int(megabytes) * 2**20 == max(settings.max_body_size, settings.max_batch_size, settings.max_upload_size)
