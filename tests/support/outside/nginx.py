"""nginx as a reverse proxy, with its defaults but for what a test sets."""

import subprocess
from contextlib import contextmanager

from tests.support.isolation import environment, require_loopback_url
from tests.support.programs import require_program, wait_until
from tests.support.sockets import accepts, free_port

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 12000; }}
worker_rlimit_nofile 12000;
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path a; uwsgi_temp_path b; scgi_temp_path c;
    {servers}
}}
"""


def nginx_before(target, folder, directives="", *, location="/", beside=""):
    """Gives its URL and its process. `directives` go inside the location, and `beside` after it."""
    port, passing = free_port(), f"proxy_pass {require_loopback_url(target)}; {directives}"
    return nginx_with(
        f"server {{ listen 127.0.0.1:{port}; location {location} {{ {passing} }} {beside} }}", port, folder
    )


@contextmanager
def nginx_with(servers, port, folder):
    (config := folder / "nginx.conf").write_text(_CONFIG.format(servers=servers))
    command = [require_program("nginx"), "-p", folder, "-c", config, "-e", "stderr"]
    with subprocess.Popen(command, env=environment(folder)) as process:
        try:
            wait_until(lambda: accepts(port))
            yield f"http://127.0.0.1:{port}", process
        finally:
            # Without a master process, nginx misses a SIGTERM that comes just before it waits for events.
            process.kill()
