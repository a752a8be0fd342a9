"""Runs the chat with no account: a gateway and a simulated Claude here, and the backend in a process of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys

from tailrace.simulator import Reply, Simulator
from tailrace.testing import Gateway


def main() -> None:
    port = os.environ.get("CHAT_PORT", "8791")
    try:
        with socket.create_server(("127.0.0.1", int(port))) as probe:
            port = str(probe.getsockname()[1])
    except (OSError, ValueError, OverflowError) as error:
        sys.exit(f"cannot listen on port {port}: {error}; CHAT_PORT sets another")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = [sys.executable, "-m", "uvicorn", "--factory", f"{__package__}.app:from_environment", "--port", port]

    with Simulator(Reply(pace=30)) as simulator, Gateway(simulator) as gateway:
        own = {"CHAT_GATEWAY": gateway.url, "CHAT_API_KEY": gateway.key, "CHAT_SESSION_SECRET": secrets.token_hex()}
        while True:
            backend = subprocess.Popen([*command, "--log-level", "warning"], env=os.environ | own)
            try:
                print(
                    f"The chat is at http://127.0.0.1:{port}. Enter restarts its backend; Ctrl-C ends.", flush=True
                )
                if not sys.stdin.readline():
                    sys.exit(backend.wait())
            except KeyboardInterrupt:
                return
            finally:
                backend.kill()
                backend.wait()


if __name__ == "__main__":
    main()
