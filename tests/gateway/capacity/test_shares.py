import random

import pytest

from tailrace.gateway.capacity.memory import cgroup_limits
from tailrace.gateway.capacity.shares import Cap, Shares
from tailrace.gateway.streams.room import StreamRoom


def test_each_greedy_seat_leaves_room_for_the_next():
    shares = Shares(Cap("things", "max_things", "things"), lambda: 1000, lambda: 0.8)
    for seat in (1, 2, 3):
        while shares.fits(seat, 1, 1000):
            shares.take(seat, 1)
    assert (shares.held, shares.fits(4, 6, 1000), shares.fits(4, 7, 1000)) == ({1: 800, 2: 160, 3: 32}, True, False)
    assert [shares.refusal(seat).status for seat in (1, 4)] == [429, 503]


@pytest.mark.parametrize("seats", [2, 5, 50])
@pytest.mark.parametrize("order", ["in turn", "together", "at random"])
def test_streams_that_start_together_stay_under_twice_the_cap_and_leave_room_for_a_small_one(seats, order):
    room = StreamRoom(sizes := Shares(Cap("things", "max_things", "things"), lambda: 10_000, lambda: 0.8))
    share, chance, running = room.share_of(1), random.Random(seats), [*range(1, seats + 1)]
    while running:
        seat = running.pop(chance.randrange(len(running)) if order == "at random" else 0)
        if room.may_grow(seat, 1, share):
            sizes.add(seat, 1)
            running.insert(0 if order == "in turn" else len(running), seat)
    assert 10_000 <= sizes.total < 20_000
    assert (room.may_grow(99, 10_000 // (seats + 1) ** 2, share), room.may_start(99, 1)) == (True, False)


def test_a_containers_memory_is_read_from_either_version_of_cgroups(tmp_path):
    (membership := tmp_path / "cgroup").write_text("5:cpu:/a\n4:memory:/docker/1\n0::/system.slice/tailrace.service\n")
    for name, text in {
        "memory/memory.limit_in_bytes": "100\n",
        "system.slice/tailrace.service/memory.max": "max\n",
        "system.slice/memory.max": "200\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [[*cgroup_limits(file, tmp_path)] for file in (membership, tmp_path / "none")] == [[100, 200], []]
