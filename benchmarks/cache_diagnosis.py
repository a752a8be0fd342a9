"""What cache diagnosis adds to the gateway's CPU for a request: python -m benchmarks.cache_diagnosis [WORKLOAD…]

One gateway gets each few bodies twice, with `cache_diagnosis` off and on. Two processes would differ by more than that.
"""

import json
import statistics
import sys
import tempfile
from itertools import count
from operator import truediv
from pathlib import Path

import uvloop

from benchmarks.beside import loads, relays
from tests.support.gateway.admin import Admin
from tests.support.prompts import MARK, block, tool, words

ROUNDS, REQUESTS, AT_A_TIME, TARGET = 5, 40, 5, 1.1
CODE = "".join(file.read_text() for file in sorted((relays.PROJECT / "src").rglob("*.py")))[:950_000]
RESULT_SIZE = 3800
_serial = count()


def body(**fields):
    fields = {"model": "claude-sonnet-5", "max_tokens": 1024, "stream": True} | fields
    return json.dumps(fields, separators=(",", ":")).encode()


def about(document):
    return body(messages=[{"role": "user", "content": [block(document, MARK), block(f"Question {next(_serial)}?")]}])


def agent_turn(opening, calls):
    """As Claude Code sends it: tools, a system prompt, and files that were read, with a marker on the last."""
    messages = [{"role": "user", "content": f"Task {opening}."}]
    for number in range(calls):
        call = {"type": "tool_use", "id": f"toolu_{number:024}", "name": "Read", "input": {"file_path": f"{number}.py"}}
        text = CODE[number * RESULT_SIZE :][:RESULT_SIZE]
        messages += [
            {"role": "assistant", "content": [block("I will read the next file."), call]},
            {"role": "user", "content": [{"tool_use_id": call["id"], "type": "tool_result", "content": text}]},
        ]
    messages[-1]["content"][0]["cache_control"] = MARK
    system = [block(f"x-anthropic-billing-header: cch={next(_serial)};"), block(words("the rules", 2000), MARK)]
    tools = [tool(f"tool_{number}", 700) for number in range(12)]
    settings = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}}
    return body(messages=messages, system=system, tools=tools, **settings)


def conversation():
    opening = next(_serial)
    return [agent_turn(opening, 200 + turn) for turn in range(REQUESTS)]


def each(make):
    return lambda: [make() for _ in range(REQUESTS)]


# Each has its title, its bodies, and the tokens that the upstream reports as read from the cache.
WORKLOADS = {
    "string": ("One large string, asked about again", each(lambda: about(CODE)), 250_000),
    "new-string": ("One large string, new each time", each(lambda: about(f"{next(_serial)} {CODE}")), 250_000),
    "agent": ("An agent's next turn, of about 440 messages", conversation, 250_000),
    "new-agent": ("440 messages that the node has not seen", each(lambda: agent_turn(next(_serial), 220)), 250_000),
    "short": ("A short request with cache_control", each(lambda: about(CODE[:6000])), 1500),
    "unmarked": ("250 messages, repeated without cache_control", each(lambda: loads.body_of(10**6)), 0),
}


async def medians(upstream, relay, admin, bodies, cached):
    """Of the seconds with it off, of those with it on, and of their ratio for each body."""
    spent = {"false": [], "true": []}
    for start in range(0, len(bodies), AT_A_TIME):
        for setting in sorted(spent, reverse=start % 2 == 1):
            (relay.gateway.home / "tailrace.toml").write_text(f"cache_diagnosis = {setting}")
            admin.call("POST", "reload")
            spent[setting] += await loads.cpu_for_each(upstream, relay, bodies[start : start + AT_A_TIME], cached)
    off, on = spent.values()
    return [statistics.median(figures) for figures in (off, on, map(truediv, on, off))]


async def measure(upstream, relay, names):
    admin = Admin(relay.gateway)
    for name in names:
        title, make_bodies, cached = WORKLOADS[name]
        rounds = [await medians(upstream, relay, admin, bodies := make_bodies(), cached) for _ in range(ROUNDS)]
        off, on, ratios = map(sorted, zip(*rounds, strict=True))
        without, with_it = (statistics.median(seconds) * 1000 for seconds in (off, on))
        verdict = "met" if (ratio := statistics.median(ratios)) <= TARGET else "MISSED"
        print(
            f"{title}, {len(bodies[-1]) // 1000:,} KB: {without:.2f} ms off, {with_it:.2f} ms on, "
            f"{ratio:.2f} x ({ratios[0]:.2f} to {ratios[-1]:.2f}); {TARGET} is {verdict}",
            flush=True,
        )


def main(names):
    with (
        tempfile.TemporaryDirectory() as folder,
        relays.upstream(Path(folder)) as upstream,
        relays.tailrace(Path(folder, "gateway"), upstream.url) as relay,
    ):
        uvloop.run(measure(upstream, relay, names))


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
