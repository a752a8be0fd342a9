import subprocess
import sys
from pathlib import Path

from tests.support.isolation import environment


def test_the_live_tests_pass_against_the_simulator(tmp_path, upstream):
    variables = environment(tmp_path, TAILRACE_LIVE_API_KEY="dummy", TAILRACE_LIVE_BASE_URL=upstream.url)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "live", Path(__file__).with_name("test_live.py")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert "4 passed" in done.stdout
    assert [received.headers["x-api-key"] for received in upstream.received] == ["dummy"] * 5
