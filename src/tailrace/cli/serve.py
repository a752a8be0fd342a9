"""`tailrace serve`."""

import os
import shlex
import signal
from functools import partial

from tailrace.cli.options.data import DataOptions
from tailrace.gateway.accounts.keys import count_active_keys
from tailrace.gateway.admin.model_names import settings_warnings
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.server.app import serving, tune_interpreter
from tailrace.gateway.server.configuration import check_can_start, read_configuration
from tailrace.gateway.server.demo.serving import RunningDemo, serving_demo
from tailrace.gateway.server.reload import ConfigurationSource
from tailrace.gateway.server.workers.supervisor import Supervisor, supervising
from tailrace.gateway.settings.current import Current
from tailrace.gateway.settings.load import SettingsSource
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.opening import new_or_existing
from tailrace.gateway.telemetry.logs import log_for_operator, set_up_logging
from tailrace.hosting import run_until_stopped
from tailrace.problems import BadInput
from tailrace.text import printable

_STDERR = 2
_DEMO_BODY = '{"model":"claude-simulated","max_tokens":200,"stream":true,"messages":[{"role":"user","content":"Hi"}]}'


def serve(
    *,
    host: str | None = None,
    port: int | None = None,
    workers: int | None = None,
    upstream: str | None = None,
    samples: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Run the gateway. With --demo it needs no account: the simulator answers, and it prints a key.

    Parameters
    ----------
    host
        The address to listen on; 127.0.0.1 by default.
    port
        The port to listen on; 8787 by default, and 0 picks a free one.
    workers
        The number of processes that share the port; 1 by default. Several need redis_url.
    upstream
        The base URL to call in place of the Claude API.
    samples
        With --demo, make the sample history at once, and not at the first sign-in to the console.
    """
    if samples and not data.demo:
        raise BadInput("--samples makes up the demo's history, and needs --demo")
    if data.demo and upstream:
        raise BadInput("--demo calls the simulator and --upstream calls a URL; give one of them")
    if data.demo and workers not in (None, 1):
        raise BadInput("--demo runs in one process, with its simulator; leave out --workers")
    source = SettingsSource.of(
        data.config, demo=data.demo, data_dir=data.data_dir, host=host, port=port, workers=workers, upstream=upstream
    )
    settings = source.load()
    set_up_logging(settings)
    tune_interpreter()
    if data.demo:
        _serve_demo(settings, source, samples)
    else:
        _serve(settings, source)


def _serve(settings: Settings, source: SettingsSource) -> None:
    read = partial(read_configuration, file=source.file)
    configuration = Current(read(settings))
    check_can_start(settings)
    addresses = ", then ".join(access.upstream.base_url for access in configuration.now.upstreams)

    def announce(url: str) -> None:
        with store.reading() as connection:
            has_keys = count_active_keys(connection) > 0
            known_models = SeatRules.of_gateway(settings, configuration.now.prices).models
            warnings = settings_warnings(connection, settings, known_models)
        _announce(f"Tailrace is listening on {url} and calls {addresses}. Its data is in {settings.where}")
        for remark in [*configuration.now.remarks(), *warnings]:
            _announce(remark)
        for access in configuration.now.upstreams:
            if proxy := access.network.proxy:
                _announce(f'It calls the upstream "{access.upstream.name}" through the proxy {proxy.shown}')
        console = f"{settings.address_to_print(url)}/console"
        _announce(f"The console is at {console}, and `tailrace admin token` makes a token for it.")
        if settings.database_url and not settings.redis_url:
            _announce("Without redis_url, each node counts its own running requests against a seat's limits.")
        if not has_keys:
            _announce("It has no keys yet. `tailrace keys create --seat NAME` makes one, which works at once.")

    with new_or_existing(Store.of(settings)) as store:
        if settings.workers > 1:
            watch = partial(Supervisor.watch, announce=announce)
            run_until_stopped(supervising(source, settings), lambda _: None, Supervisor.drain, Supervisor.reload, watch)
        else:
            service = serving(ConfigurationSource(source, read), configuration, store)
            run_until_stopped(
                service, lambda node: announce(node.url), lambda node: node.drain(), lambda node: node.reload()
            )


def _serve_demo(settings: Settings, source: SettingsSource, samples: bool) -> None:
    had_terminal = os.isatty(_STDERR)

    def announce(demo: RunningDemo) -> None:
        _announce(f"Tailrace is listening on {demo.url} and calls the simulator, which is not a model.")
        _announce(f"Open the console with this link, which works once:\n\n{demo.sign_in_link}\n")
        _announce("Or paste this into another terminal:\n")
        headers = (f"x-api-key: {demo.key}", "anthropic-version: 2023-06-01", "content-type: application/json")
        options = [word for header in headers for word in ("-H", header)]
        print(shlex.join(["curl", "-N", f"{demo.address}/v1/messages", *options, "-d", _DEMO_BODY]), flush=True)
        _announce(
            '\nChange "Hi" to "[cut]" to see a broken answer finished. `tailrace requests --demo` shows the records.'
        )
        _announce(
            f"The admin token for the console and {demo.address}/tailrace/admin/seats is {demo.admin_token.token}"
        )
        _announce("Ctrl-C stops the demo.")

    async def on_hangup(demo: RunningDemo) -> None:
        # Closing a terminal sends SIGHUP too, and nobody means to leave a demo running.
        if had_terminal and not os.isatty(_STDERR):
            signal.raise_signal(signal.SIGINT)
        else:
            await demo.reload()

    with new_or_existing(Store.of(settings)) as store:
        run_until_stopped(serving_demo(settings, store, samples=samples, source=source), announce, reload=on_hangup)


def _announce(message: str) -> None:
    log_for_operator(printable(message))
