"""Ranks that meet in a folder. They are threads here, and their waits take no real time."""

import os
import stat
from functools import partial

import pytest

from gpudyno.cluster import gather
from gpudyno.cluster.gather import Gather
from gpudyno.cluster.membership import Membership
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.rendezvous import Rendezvous

from rigs import require
from rigs.fake_clock import FakeClock

WAIT = 8


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def ranks(tmp_path, clock):
    def make(size, topic="topic"):
        return [Rendezvous(tmp_path, Rank(n, size, "launch"), topic, clock) for n in range(size)]

    return make


def joined(ranks):
    for rank in ranks:
        rank.join(b"%d" % rank.rank.number)
    return ranks


def test_ranks_read_each_others_messages_in_a_private_folder(ranks, tmp_path):
    a, b = ranks(2)
    assert (a.read("note"), a.is_open(), list(tmp_path.iterdir())) == (None, False, [])
    joined([a, b])
    b.post("note", b"old")
    b.post("note", b"new")
    assert (a.read("note"), a.reports()) == (b"new", {0: b"0", 1: b"1"})
    assert ranks(2, "other")[0].read("note") is None
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}
    a.close()
    assert (b.is_open(), list(tmp_path.iterdir())) == (False, [])


def test_only_the_first_post_counts(ranks):
    a, b = joined(ranks(2))
    assert [b.post_first("failure", b"b"), a.post_first("failure", b"a")] == [True, False]
    assert a.read("failure") == b"b"


def test_one_rank_takes_the_folder_and_the_others_wait_for_it(ranks, clock, tmp_path):
    a, b = joined(ranks(2))
    assert [a.take(), b.take()] == [True, False]
    with pytest.raises(FileNotFoundError):
        b.post("note", b"late")
    b.close()
    assert len(a.reports()) == 2
    clock.run(lambda: (clock.sleep(3), a.close()), partial(b.wait_for_close, 60))
    assert 3 <= clock.now() < 4
    assert list(tmp_path.iterdir()) == []


def test_the_folder_may_go_just_as_a_waiting_rank_lists_it(ranks, monkeypatch, tmp_path):
    a, b = joined(ranks(2))
    assert a.take()

    def close_first(folder):
        monkeypatch.undo()
        a.close()
        return os.scandir(folder)

    monkeypatch.setattr(os, "scandir", close_first)
    b.wait_for_close(60)
    assert list(tmp_path.iterdir()) == []


def test_the_folder_of_a_killed_launch_is_not_used_and_goes_after_a_month(ranks, tmp_path):
    joined(ranks(2))[0].post("note", b"stale")
    joined(ranks(1, "ancient"))
    os.utime(next(tmp_path.glob("*ancient")), (0, 0))
    (again,) = joined(ranks(2)[:1])
    assert (again.reports(), again.read("note")) == ({0: b"0"}, None)
    again.close()
    assert [path.name.rpartition("-")[2] for path in tmp_path.iterdir()] == ["topic"]


def test_another_users_folder_is_neither_read_nor_written(ranks, tmp_path):
    require(os.geteuid() == 0, "root, to give a folder away")
    a, b = ranks(2)
    joined([a])[0].post("note", b"forged")
    os.chown(next(tmp_path.iterdir()), 12345, -1)
    assert b.read("note") is None
    with pytest.raises(PermissionError):
        b.join()


def attend(rendezvous, until):
    rendezvous.join()
    member = Membership(rendezvous, WAIT)
    while rendezvous.clock.now() < until and member.attend():
        rendezvous.clock.sleep(0.25)
    return member


@pytest.mark.parametrize(
    ("ends", "leader"), [([20, 20, 20, 20], 0), ([2, 20, 20, 20], 1), ([2, 12, 30, 30], 2)]
)
def test_the_living_agree_on_a_leader(ranks, clock, ends, leader):
    members = clock.run(*(partial(attend, *pair) for pair in zip(ranks(4), ends, strict=True)))
    assert [member.leader for member in members[2:]] == [leader, leader]


def test_a_rank_is_silent_without_heartbeats_and_keeps_its_status(ranks, clock):
    a, b = (Membership(rank, WAIT) for rank in joined(ranks(3)[:2]))
    b.beat(b"step 1")
    assert [a.is_silent(1), a.is_silent(2)] == [False, False]
    assert [a.status(1), a.status(2)] == [b"step 1", None]
    clock.run(partial(clock.sleep, 100 * WAIT))  # as when the whole job is suspended
    assert [a.is_silent(1), a.is_silent(2)] == [False, False]
    for _ in range(WAIT):
        clock.run(partial(clock.sleep, 1))
        silent = [a.is_silent(1), a.is_silent(2)]
    assert silent == [True, True]


def test_the_leader_sees_who_has_answered_its_latest_instruction(ranks, clock):
    a, b, c = (Membership(rank, WAIT) for rank in joined(ranks(4)[:3]))
    c.answer(gave_up=True)
    a.instruct(b"go")
    assert [a.new_instruction(), b.new_instruction(), b.new_instruction()] == [b"go", b"go", None]
    assert a.progress({1, 2, 3}) == ({1, 2, 3}, set(), False)
    b.answer(gave_up=True)
    for _ in range(WAIT + 1):
        clock.run(partial(clock.sleep, 1))
        c.attend()
        progress = a.progress({1, 2, 3})
    assert progress == ({2}, {3}, True)


@pytest.mark.parametrize(("carry_on", "last"), [(0, 1), (1, 0)])
def test_of_ranks_that_leave_early_one_is_last_unless_another_stays(ranks, clock, carry_on, last):
    def leave(rendezvous):
        return attend(rendezvous, 1).is_last_to_leave()

    rank_0, *others = ranks(3)
    stay = partial(attend, rank_0, 1 + 2 * carry_on)
    assert sum(clock.run(stay, *(partial(leave, rank) for rank in others))[1:]) == last


@pytest.fixture
def launch(ranks, clock, monkeypatch):
    """Runs ranks that each work for so many seconds, or never come. Gives what each collected."""

    def run(*seconds, announce=False, running_elsewhere=None, running_here=lambda rank: None):
        monkeypatch.setattr(gather, "is_running_elsewhere", lambda *_: running_elsewhere)
        monkeypatch.setattr(gather, "running_here", running_here)

        def rank(rendezvous, end):
            if end is None:
                return None
            own = Gather(rendezvous, WAIT, print)
            while clock.now() < end:
                if announce:
                    own.announce()
                clock.sleep(1)
            reports = own.gather(b"\0%d" % rendezvous.rank.number)
            assert all(data == b"\0%d" % n for n, data in reports.items())
            return list(reports) or None

        pairs = zip(ranks(len(seconds)), seconds, strict=True)
        return clock.run(*(partial(rank, *pair) for pair in pairs))

    return run


def test_rank_0_collects_the_reports_of_many_ranks(launch, tmp_path):
    assert launch(*[0] * 200) == [list(range(200)), *[None] * 199]
    assert list(tmp_path.iterdir()) == []


def test_a_rank_at_work_is_waited_for_beyond_the_wait(launch):
    assert launch(0, 3 * WAIT, announce=True, running_elsewhere=False) == [[0, 1], None]


@pytest.mark.parametrize("known", [{"announce": True}, {"running_elsewhere": True}, {}])
def test_the_last_of_ranks_that_end_far_apart_collects(launch, known, tmp_path):
    assert launch(0, 1, 600, **known) == [None, None, [0, 1, 2]]
    assert list(tmp_path.iterdir()) == []


def test_another_rank_collects_if_rank_0_is_dead(launch, clock):
    assert launch(None, 0, 0, running_elsewhere=False) == [None, [1, 2], None]
    assert WAIT < clock.now() < 2 * WAIT


def test_a_late_rank_is_not_taken_for_dead_once_its_neighbour_has_left(launch):
    def on_its_node(rank):
        return {2} if rank.number == 2 else {0, 1}

    collected = launch(0, 200, 100, running_elsewhere=False, running_here=on_its_node)
    assert collected == [None, [0, 1, 2], None]
