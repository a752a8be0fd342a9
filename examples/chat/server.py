"""Serves the chat page, against the demo or against your own gateway."""

import argparse
import os
import socket
import sys
from contextlib import ExitStack

from aiohttp import web
from backend import Backend
from demo_gateway import demo_gateway


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=os.environ.get("CHAT_PORT", "8790"), help="0 picks a free one")
    parser.add_argument("--gateway", default=os.environ.get("CHAT_GATEWAY"), help="its URL; the key is CHAT_API_KEY")
    parser.add_argument("--model", default=os.environ.get("CHAT_MODEL"), help="needed with --gateway")
    options = parser.parse_args()
    if options.gateway and not (options.model and os.environ.get("CHAT_API_KEY")):
        parser.error("--gateway needs --model, and one of the gateway's keys in CHAT_API_KEY")

    # The port is taken first, because the demo has to be told which origin to allow.
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except OSError as error:
        sys.exit(f"cannot listen on port {options.port}: {os.strerror(error.errno or 0)}; CHAT_PORT sets another")
    port = listener.getsockname()[1]

    with ExitStack() as stack:
        if options.gateway:
            url, key = options.gateway.rstrip("/"), os.environ["CHAT_API_KEY"]
        else:
            url, key = stack.enter_context(demo_gateway(port))
        backend = Backend(url, key, options.model or "claude-simulated")
        greeting = f"The chat is at http://127.0.0.1:{port} and uses the gateway at {url}. Ctrl-C stops it."
        web.run_app(backend.app(), sock=listener, print=lambda _: print(greeting, file=sys.stderr, flush=True))


if __name__ == "__main__":
    main()
