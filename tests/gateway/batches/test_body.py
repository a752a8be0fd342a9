import json
import tracemalloc
from types import SimpleNamespace

from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.batches.body import BatchBody, layout_of
from tailrace.gateway.settings.models import ModelAliases
from tailrace.platforms.call import MESSAGES, Call
from tests.gateway.batches.support import entries, params


def test_reading_a_batch_makes_no_second_copy_of_it():
    data = json.dumps({"requests": entries(*[params("w" * 100_000)] * 100)}).encode()
    seat = SimpleNamespace(name="jobs", limits=Limits())
    tracemalloc.start()
    try:
        assert len(BatchBody(data, layout_of(data), Call("POST", MESSAGES, "", []), seat, ModelAliases())) == 100
        assert tracemalloc.get_traced_memory()[1] < len(data) / 10
    finally:
        tracemalloc.stop()
