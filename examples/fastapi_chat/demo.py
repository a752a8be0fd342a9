"""Runs the chat with no account: a gateway and a simulated Claude here, and the backend in a process of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from tailrace.simulator import Reply, Simulator
from tailrace.testing import Gateway


def run_backend(port: int, variables: dict[str, str]) -> None:
    """Return when Enter is pressed. The backend is killed, as in a crash."""
    app = ["--factory", f"{__package__}.app:from_environment", "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen([sys.executable, "-m", "uvicorn", *app], env=os.environ | variables) as backend:
        try:
            while not is_listening(port):
                if backend.poll() is not None:
                    sys.exit("the backend did not start")
                time.sleep(0.05)
            print(f"The chat is at http://127.0.0.1:{port} now. Enter restarts its backend. Ctrl-C ends.", flush=True)
            if not sys.stdin.readline():
                sys.exit(backend.wait())
        finally:
            backend.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    port = os.environ.get("CHAT_PORT", "8791").strip()
    if not (port.isdecimal() and 0 < int(port) < 65536) or is_listening(int(port)):
        sys.exit(f"cannot listen on port {port}; set CHAT_PORT to a free one")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Simulator(Reply(pace=30)) as simulator, Gateway(simulator) as gateway, suppress(KeyboardInterrupt):
        own = {"CHAT_GATEWAY": gateway.url, "CHAT_API_KEY": gateway.key, "CHAT_SESSION_SECRET": secrets.token_hex()}
        while True:
            run_backend(int(port), own)


if __name__ == "__main__":
    main()
