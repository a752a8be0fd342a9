"""The programs that are measured. Each has one core to itself, and the upstream and the load share another."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.gateway.admin import Admin
from tests.support.gateway.process import VERSION, Gateway
from tests.support.isolation import environment
from tests.support.outside.nginx import nginx_with
from tests.support.programs import wait_until
from tests.support.sockets import accepts, free_port

PROJECT = Path(__file__).parents[2]
LITELLM = PROJECT / ".cache/litellm/bin/litellm"
*_, LOAD_CORE, RELAY_CORE = sorted(os.sched_getaffinity(0))
LIMITS = {"budget_usd": "1000000", "concurrency": 10_000, "rpm": 1_000_000}
"""Each is checked for every request, and none is reached."""

_REMOTE_LISTS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS", "POLICY_TEMPLATES")
_NGINX = """
upstream claude {{ server {upstream}; keepalive 256; keepalive_requests 1000000; }}
server {{
    listen 127.0.0.1:{port} backlog=2048; keepalive_requests 1000000; client_max_body_size 32m;
    client_body_buffer_size 256k;
    location / {{
        proxy_pass http://claude; proxy_http_version 1.1; proxy_set_header Connection "";
        proxy_buffering off; proxy_request_buffering off;
    }}
}}
"""


class Relay(NamedTuple):
    url: str
    headers: dict
    process: psutil.Process | None = None
    exact: bool = True
    """Whether it passes a stream on byte for byte."""
    gateway: Gateway | None = None

    def cpu_seconds(self):
        # Linux's id for a process's CPU clock. psutil counts in hundredths of a second, which nginx takes long to fill.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def memory(self):
        return self.process.memory_info().rss


def _on_its_core(pid):
    process = psutil.Process(pid)
    for thread in process.threads():
        os.sched_setaffinity(thread.id, {RELAY_CORE})
    return process


@contextmanager
def _running(command, port, folder, **variables):
    with (
        (folder / f"{port}.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment(folder, **variables), stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or accepts(port), 180)
            assert process.poll() is None, Path(log.name).read_text()
            yield process
        finally:
            process.kill()


@contextmanager
def upstream(folder):
    os.sched_setaffinity(0, {LOAD_CORE})
    command = [sys.executable, "-m", "benchmarks.beside.upstream", str(port := free_port())]
    with _running(command, port, folder, PYTHONPATH=str(PROJECT)):
        yield Relay(f"http://127.0.0.1:{port}", VERSION)


@contextmanager
def nginx(folder, upstream_url):
    folder.mkdir()
    servers = _NGINX.format(upstream=upstream_url.removeprefix("http://"), port=(port := free_port()))
    with nginx_with(servers, port, folder) as (url, process):
        yield Relay(url, VERSION, _on_its_core(process.pid))


@contextmanager
def tailrace(folder, upstream_url, **options):
    """With its defaults, which are a ledger on SQLite and `auto` recovery, and a key whose seat has `LIMITS`."""
    folder.mkdir()
    with Gateway(folder, upstream_url, **options) as gateway:
        headers = VERSION | {"x-api-key": Admin(gateway).seat(**LIMITS).key}
        yield Relay(gateway.url, headers, _on_its_core(gateway.process.pid), gateway=gateway)


@contextmanager
def litellm(folder, upstream_url):
    """With a master key and no database. Gives its own route, and the one that passes requests through."""
    key, port = "sk-dummy-master-key-of-the-benchmark-0123456789", free_port()
    model = {"model": "anthropic/*", "api_base": upstream_url, "api_key": "dummy"}
    config = {"model_list": [{"model_name": "*", "litellm_params": model}], "general_settings": {"master_key": key}}
    (file := folder / "litellm.yaml").write_text(json.dumps(config))
    command = [LITELLM, "--config", file, "--host", "127.0.0.1", "--port", str(port)]
    local = {f"LITELLM_LOCAL_{name}": "True" for name in _REMOTE_LISTS}
    passing = {"ANTHROPIC_API_BASE": upstream_url, "ANTHROPIC_API_KEY": "dummy"}
    with _running(
        command, port, folder, LITELLM_LOG="ERROR", LITELLM_TELEMETRY_DISABLED="true", **local, **passing
    ) as process:
        relay = Relay(f"http://127.0.0.1:{port}", VERSION | {"x-api-key": key}, _on_its_core(process.pid), exact=False)
        yield relay, relay._replace(url=f"{relay.url}/anthropic")
